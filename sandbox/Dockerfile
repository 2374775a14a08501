# The stack's sandbox: Ubuntu with everyday tools, the user `dev` and the demo agent.
# Its build context is this folder.
ARG UBUNTU_IMAGE=ubuntu:24.04
FROM ${UBUNTU_IMAGE}

# en_US.UTF-8 is the locale that SSH clients most often ask for.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bash-completion ca-certificates curl file git iproute2 jq less locales make nano \
        ncurses-term nodejs npm openssh-client patch procps python3 python3-pip python3-venv \
        ripgrep rsync tini tmux unzip vim-tiny xz-utils zip \
    && localedef -i en_US -f UTF-8 en_US.UTF-8 \
    && rm -rf /var/lib/apt/lists/*

# Ubuntu's image comes with a user of its own on UID 1000.
RUN if getent passwd ubuntu >/dev/null; then userdel ubuntu && rm -rf /home/ubuntu; fi \
    && useradd --uid 1000 --user-group --create-home --shell /bin/bash dev \
    && chmod 755 /home/dev \
    && install -d -o dev -g dev /workspace

COPY agent-runner.sh entrypoint.sh /usr/local/bin/
RUN chmod 755 /usr/local/bin/agent-runner.sh /usr/local/bin/entrypoint.sh

ENV LANG=C.UTF-8
WORKDIR /workspace
USER dev
ENTRYPOINT ["tini", "--", "/usr/local/bin/entrypoint.sh"]
CMD ["sleep", "infinity"]
