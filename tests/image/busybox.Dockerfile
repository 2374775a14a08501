# An image that holds one program and no C library, to show how little the guest needs.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends busybox-static \
    && mkdir -p /out/bin /out/etc /out/home/dev \
    && install -d -m 1777 /out/tmp \
    && cp /bin/busybox /out/bin/ \
    && chroot /out /bin/busybox --install -s /bin \
    && printf '%s\n' root:x:0:0::/:/bin/sh dev:x:1000:1000::/home/dev:/bin/sh >/out/etc/passwd

FROM scratch
COPY --from=packages /out /
USER dev
WORKDIR /tmp
CMD ["sleep", "2147483647"]
