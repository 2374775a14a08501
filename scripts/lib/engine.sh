# shellcheck shell=bash
# The check that a Docker engine answers. Needs report.sh.

need_engine() {
    local answer
    need docker "see https://docs.docker.com/engine/install/"
    answer=$(docker version --format '{{.Server.Version}}' 2>&1) ||
        die "the Docker engine does not answer; start it, and check that you may use its socket: ${answer//$'\n'/ }"
}
