# The agents' image with code-server, installed as its user would: with micromamba and no root.
ARG AGENTS
FROM ${AGENTS}

USER root
RUN install -d -o dev -g dev /opt/editor
USER dev
RUN MAMBA_ROOT_PREFIX=/tmp/mamba micromamba create --quiet --yes --prefix /opt/editor/env \
        --ssl-verify /etc/ssl/certs/ca-certificates.crt --override-channels --channel conda-forge code-server \
    && rm -rf /tmp/mamba
ENV PATH=/opt/editor/env/bin:$PATH
