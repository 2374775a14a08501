# The agents' image, for amd64 and arm64. Its build context is this folder.
ARG DEBIAN_IMAGE=debian:bookworm-slim
FROM ${DEBIAN_IMAGE}

# The small steps come first: on some storage drivers, each step takes longer as the image grows.
#
# The root is read-only, so pip, npm and the others install into the home. Debian's /etc/profile
# sets PATH anew for a login shell, which profile.d undoes.
ENV LANG=C.UTF-8 \
    NPM_CONFIG_PREFIX=/home/dev/.local \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    MAMBA_ROOT_PREFIX=/home/dev/.mamba \
    PATH=/home/dev/.local/bin:/home/dev/.mamba/bin:/home/dev/.bun/bin:/home/dev/.cargo/bin:/home/dev/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The agents' settings and their note, in the operator's layer. Codex takes the note from a TOML file.
COPY etc/claude-code /etc/claude-code
COPY etc/codex /etc/codex
COPY toolchain /opt/toolchain/recipe
COPY requirements.txt extras.sh /opt/agents/
RUN echo "export PATH=$PATH" >/etc/profile.d/path.sh \
    && printf "additional_developer_instructions = '''\n%s\n'''\n" "$(cat /etc/claude-code/CLAUDE.md)" \
        >/etc/codex/requirements.toml \
    && chmod -R u=rwX,go=rX /etc/claude-code /etc/codex \
    && if getent passwd ubuntu >/dev/null; then userdel ubuntu && rm -rf /home/ubuntu; fi \
    && useradd --uid 1000 --user-group --create-home --shell /bin/bash dev \
    && install -d -o dev -g dev /workspace
WORKDIR /workspace
CMD ["bash"]

# en_US.UTF-8 is the locale that SSH clients most often ask for.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl g++ git git-lfs jq less locales make ncurses-term openssh-client \
        patch procps python3 python3-dev python3-pip python3-venv ripgrep rsync socat unzip \
        vim-tiny xz-utils \
    && localedef -i en_US -f UTF-8 en_US.UTF-8 \
    && rm -rf /var/lib/apt/lists/*

# Debian's Node is too old for current web tools, and Debian lacks the others.
RUN pip install --no-cache-dir --no-compile --no-deps --only-binary :all: --require-hashes \
        --cert /etc/ssl/certs/ca-certificates.crt --root-user-action ignore \
        --target /tmp/build --requirement /opt/toolchain/recipe/requirements.txt \
    && HOME=/tmp/build PYTHONPATH=/tmp/build python3 /opt/toolchain/recipe/install.py \
        /opt/toolchain/recipe/packages.txt /opt/toolchain \
    && HOME=/tmp/build PYTHONPATH=/tmp/build python3 /opt/toolchain/recipe/install.py \
        /opt/toolchain/recipe/bun.txt /opt/bun \
    && ln -s /opt/bun/bin/bun /usr/local/bin/ && ln -s bun /usr/local/bin/bunx \
    && rm -rf /tmp/build \
    && for name in node npm npx corepack uv uvx gh micromamba; do \
        ln -s "/opt/toolchain/bin/$name" /usr/local/bin/ || exit; \
    done

# Only the programs in these packages are used, so their Python dependencies are left out.
# A profile's `tools` adds /opt/agents to other images, so nothing in it may need the rest of this one.
RUN pip install --no-cache-dir --no-compile --no-deps --only-binary :all: --require-hashes \
        --cert /etc/ssl/certs/ca-certificates.crt --root-user-action ignore \
        --target /opt/agents --requirement /opt/agents/requirements.txt \
    && mkdir /opt/agents/bin \
    && ln -s ../claude_agent_sdk/_bundled/claude ../codex_cli_bin/bin/codex /opt/agents/bin/ \
    && ln -s /opt/agents/bin/* /usr/local/bin/ \
    && claude --version && codex --version \
    && rm -rf /root/.claude* /root/.codex

# Optional programs. Each is installed only if its version is given.
ARG NODE_VERSION NODE_SHA256 \
    BUN_VERSION BUN_SHA256 \
    PI_VERSION PI_SHA256 \
    CURSOR_AGENT_VERSION CURSOR_AGENT_SHA256 \
    HERDR_VERSION HERDR_SHA256 HERDR_CRATE
RUN bash /opt/agents/extras.sh

USER dev
