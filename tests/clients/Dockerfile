# The test image, with full-screen programs, Squid, an image registry and OpenSSH's regression tests.
ARG BASE
FROM ${BASE}

USER root
WORKDIR /tmp
# The regression tests are only unpacked: the suite copies them out and runs them on the host.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        docker-registry squid tmux vim-tiny \
    && apt-get download openssh-tests \
    && dpkg-deb --extract openssh-tests_*.deb unpacked \
    && mv unpacked/usr/lib/openssh/regress /opt/regress \
    && rm -rf /var/lib/apt/lists/* openssh-tests_*.deb unpacked
USER dev
WORKDIR /home/dev
