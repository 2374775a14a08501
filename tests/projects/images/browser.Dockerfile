# The browser on a user's laptop, and the wheels that the mirror serves.
ARG DEBIAN
FROM ${DEBIAN}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates chromium chromium-driver python3-pip python3-selenium \
    && rm -rf /var/lib/apt/lists/* \
    && pip download --no-cache-dir --only-binary :all: --cert /etc/ssl/certs/ca-certificates.crt \
        --dest /opt/wheels 'pg8000==1.31.*'
