# The gateway and one shared sandbox. Every variable is optional, and may also be set in `.env`.
services:
  gateway:
    build:
      context: .
      dockerfile: gateway/Dockerfile
      network: ${ARQ_BUILD_NETWORK:-default}
      args:
        RUST_IMAGE: ${ARQ_RUST_IMAGE:-rust:1.95-slim-bookworm}
        DEBIAN_IMAGE: ${ARQ_DEBIAN_IMAGE:-debian:bookworm-slim}
        PROFILE: ${ARQ_BUILD_PROFILE:-release}
    ports:
      - "${ARQ_BIND:-127.0.0.1}:${ARQ_PORT:-2222}:2222"
    environment:
      ARQ_CONFIG: /etc/arq/${ARQ_CONFIG_FILE:-gateway.toml}
      # Logins to private registries.
      DOCKER_CONFIG: /etc/arq/docker
      ARQ_LOG: ${ARQ_LOG:-info}
      ARQ_LOG_FORMAT: ${ARQ_LOG_FORMAT:-text}
    volumes:
      # Whoever holds this socket is root on the host.
      - ${ARQ_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # The folder, not its files: a mounted file goes stale when an editor replaces it.
      - ${ARQ_CONFIG_DIR:-./config}:/etc/arq:ro
      - state:/var/lib/arq
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    # The config belongs to the host's user, and may be closed to others.
    cap_add: [DAC_OVERRIDE]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: ["CMD", "arq-gateway", "health", "--address", "127.0.0.1:2222"]
      interval: 10s
      timeout: 5s
      retries: 3
      start_period: 10s
    # Longer than the gateway's own deadline for stopping.
    stop_grace_period: 15s
    restart: unless-stopped
    depends_on: [agent-sandbox]

  agent-sandbox:
    # Must equal `container` in gateway.toml.
    container_name: ${ARQ_SANDBOX_NAME:-agent-sandbox}
    hostname: agent-sandbox
    build:
      context: sandbox
      network: ${ARQ_BUILD_NETWORK:-default}
      args:
        UBUNTU_IMAGE: ${ARQ_UBUNTU_IMAGE:-ubuntu:24.04}
    volumes:
      - ${ARQ_WORKSPACE:-./test-workspace}:/workspace
    # Root and CHOWN let the entrypoint match `dev` to the workspace's owner. Sessions run as `dev`.
    user: root
    cap_drop: [ALL]
    cap_add: [CHOWN]
    security_opt: ["no-new-privileges:true"]
    pids_limit: 1024
    mem_limit: ${ARQ_SANDBOX_MEMORY:-2g}
    memswap_limit: ${ARQ_SANDBOX_MEMORY:-2g}
    # Apart from the gateway's network.
    networks: [sandbox]
    restart: unless-stopped

networks:
  sandbox: {}

volumes:
  state: {}
