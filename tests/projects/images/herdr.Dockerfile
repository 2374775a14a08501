# The agents' image, as it is when built with HERDR_CRATE.
ARG AGENTS
FROM ${AGENTS}
USER root
RUN HERDR_CRATE=0.1.0 bash /opt/agents/extras.sh
USER dev
