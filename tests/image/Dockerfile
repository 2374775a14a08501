# The image that the tests land in, with the sshd that the gateway is compared with.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# Host keys are made in each container. `*` unlocks the account without giving it a password.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        curl git openssh-server procps python3 rsync socat \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && useradd --create-home --uid 1000 --shell /bin/bash --password '*' dev

COPY start-sshd.sh /usr/local/sbin/start-sshd
USER dev
WORKDIR /home/dev
CMD ["sleep", "infinity"]
