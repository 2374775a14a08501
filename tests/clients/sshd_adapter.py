#!/usr/bin/python3
"""Stands in for sshd in OpenSSH's regression tests, as TEST_SSH_SSHD, and runs the gateway.

Usage: sshd_adapter.py -f SSHD_CONFIG [-t | -i] [-E LOG]

ARQ_ADAPTER_GATEWAY names the binary. ARQ_ADAPTER_TABLES holds the config's engine and profile.
The port, the host key and the authorized keys come from SSHD_CONFIG.
"""

import argparse
import contextlib
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


def read_sshd_config(path):
    """Returns the settings by keyword. Of the host keys, the gateway can use only Ed25519."""
    settings = {}
    for line in path.read_text().splitlines():
        match line.split(maxsplit=1):
            case ["HostKey", key] if not key.endswith("ssh-ed25519"):
                pass
            case [keyword, value]:
                settings.setdefault(keyword, value)
    return settings


@contextlib.contextmanager
def configured(settings, port):
    """Yields a gateway's config, in a folder of its own: one gateway may outlast the next's start."""
    with tempfile.TemporaryDirectory(dir=Path(settings["PidFile"]).parent) as folder:
        state = Path(folder, "state")
        state.mkdir(mode=0o700)
        shutil.copy(settings["HostKey"], state / "host_key")
        keys = settings["AuthorizedKeysFile"].replace("%u", pwd.getpwuid(os.getuid()).pw_name)
        config = Path(folder, "gateway.toml")
        config.write_text(
            f"listen = '127.0.0.1:{port}'\n"
            f"[users.tester]\nauthorized_keys = '{keys}'\n{os.environ['ARQ_ADAPTER_TABLES']}"
        )
        yield config


def gateway(subcommand, config):
    return [os.environ["ARQ_ADAPTER_GATEWAY"], subcommand, "--config", config]


@contextlib.contextmanager
def serving(settings, port):
    """Runs a gateway, with its log on stderr, and yields its port once it listens."""
    with configured(settings, port) as config:
        process = subprocess.Popen(
            [*gateway("serve", config), "--log-format", "json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            for line in process.stderr:
                sys.stderr.write(line)
                if '"listening"' in line:
                    break
            else:
                sys.exit("the gateway did not start")
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
            yield int(json.loads(line)["address"].rpartition(":")[2])
        finally:
            process.terminate()
            process.wait()


def check_config(settings):
    """sshd -t. Of the commands that read the config, this one needs no engine."""
    with configured(settings, settings["Port"]) as config:
        subprocess.run(gateway("ssh-config", config), stdout=subprocess.DEVNULL, check=True)


def serve_stdio(settings):
    """sshd -i: one connection, on stdin and stdout."""

    def upload(connection):
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    with serving(settings, 0) as port, socket.create_connection(("127.0.0.1", port)) as connection:
        threading.Thread(target=upload, args=[connection], daemon=True).start()
        with contextlib.suppress(ConnectionError):
            while data := connection.recv(1 << 16):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()


def serve_in_background(settings):
    """Plain sshd: returns once it listens, and keeps a pid file until it is told to end."""
    ready, tell_ready = os.pipe()
    if os.fork():
        os.close(tell_ready)
        sys.exit(0 if os.read(ready, 1) else 1)
    os.dup2(2, 1)
    pid_file = Path(settings["PidFile"])
    try:
        with serving(settings, settings["Port"]):
            pid_file.write_text(f"{os.getpid()}\n")
            os.write(tell_ready, b".")
            threading.Event().wait()
    finally:
        pid_file.unlink(missing_ok=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-f", dest="config", type=Path, required=True)
    parser.add_argument("-E", dest="log")
    parser.add_argument("-t", dest="mode", action="store_const", const=check_config)
    parser.add_argument("-i", dest="mode", action="store_const", const=serve_stdio)
    options = parser.parse_args()

    if options.log:
        os.dup2(os.open(options.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
    # ssh hangs up on its proxy command. Exiting by exception stops the gateway on the way out.
    for number in signal.SIGHUP, signal.SIGTERM:
        signal.signal(number, lambda *_: sys.exit())
    (options.mode or serve_in_background)(read_sshd_config(options.config))


main()
