# A node, less the programs of Kubernetes, which are mounted at /opt/kubernetes.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS node
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        catatonit containerd curl iproute2 nftables openssl runc \
    && rm -rf /var/lib/apt/lists/*
COPY . /node
ENV PATH=/run/bin:/node:/opt/kubernetes/bin:/usr/sbin:/usr/bin:/sbin:/bin KUBECONFIG=/run/node/kubeconfig
CMD ["boot.sh"]

# What holds a Pod's namespaces open.
FROM scratch AS pause
COPY --from=node /usr/bin/catatonit /pause
USER 65535:65535
ENTRYPOINT ["/pause", "-P"]
