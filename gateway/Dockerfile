# The gateway's image. Its build context is the repository's root.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

# /skeleton is the workspace with empty programs for sources and without its test targets. It changes
# only with a manifest or the lock file, so the layer that compiles the dependencies stays cached.
FROM ${DEBIAN_IMAGE} AS plan
COPY . /source
WORKDIR /source
RUN set -eu; \
    for manifest in $(find . -name Cargo.toml); do \
        crate=/skeleton/$(dirname "$manifest"); \
        mkdir -p "$crate/src"; \
        touch "$crate/src/lib.rs"; \
        awk '/^\[/ { skip = /^\[\[(test|bench|example)\]\]/ } !skip' "$manifest" >"$crate/Cargo.toml"; \
    done; \
    for program in $(find . -path '*/src/main.rs' -o -path '*/src/bin/*.rs' -o -name build.rs ! -path '*/src/*'); do \
        mkdir -p "/skeleton/$(dirname "$program")"; \
        echo 'fn main() {}' >"/skeleton/$program"; \
    done; \
    cp Cargo.lock /skeleton/; \
    rm -rf tests

FROM ${RUST_IMAGE} AS build
# `unoptimised` compiles in less than half the time.
ARG PROFILE=release
WORKDIR /build
COPY --from=plan /skeleton .
RUN cargo build --profile "$PROFILE" --locked -p arq-gateway && rm -rf gateway sandbox
COPY --from=plan /source .
# Cargo goes by modification times, and the real sources may be older than the skeleton's build.
RUN find gateway sandbox -type f -exec touch {} + \
    && cargo build --profile "$PROFILE" --locked -p arq-gateway \
    && mv "target/$PROFILE/arq-gateway" /arq-gateway

FROM ${DEBIAN_IMAGE}
COPY --from=build /arq-gateway /usr/local/bin/arq-gateway
# The roots that credentials' upstreams are verified against. The slim base has none.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
ENV ARQ_CONFIG=/etc/arq/gateway.toml
EXPOSE 2222
ENTRYPOINT ["arq-gateway"]
CMD ["serve"]
