# Debian's Rust, laid out like the official image: no USER, and programs that only the image's PATH
# finds, in a CARGO_HOME outside any home.
ARG DEBIAN
FROM ${DEBIAN}

ENV CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates cargo-web gcc git libc6-dev rustc-web \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir -p $CARGO_HOME/bin \
    && mv /usr/bin/cargo /usr/bin/rustc /usr/bin/rustdoc $CARGO_HOME/bin \
    && chmod -R a+w $CARGO_HOME
