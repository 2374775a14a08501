# Debian's Maven, with its settings as they come.
ARG DEBIAN
FROM ${DEBIAN}

RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends maven \
    && rm -rf /var/lib/apt/lists/*
