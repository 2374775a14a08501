"""Sockets that never log in to the gateway on a loopback port.

Usage: strangers.py PORT SOCKETS ADDRESSES
Opens SOCKETS silent sockets from the first ADDRESSES of 127.0.1.1 onwards, and prints "silent".
Then sends rubbish from 127.0.2.1, prints "noisy" after one of each kind, and goes on until stdin
ends. Prints last how many connections carried rubbish.
"""

import contextlib
import random
import select
import socket
import sys

MOST_ROUNDS = 2000
VERSION = b"SSH-2.0-stranger\r\n"

port, sockets, addresses = map(int, sys.argv[1:])
noise = random.Random(1).randbytes


def connect(source):
    return socket.create_connection(("127.0.0.1", port), 60, (source, 0))


def packet(payload):
    padding = 4 + -(len(payload) + 9) % 8
    length = 1 + len(payload) + padding
    return length.to_bytes(4, "big") + bytes([padding]) + payload + bytes(padding)


def rubbish():
    return [
        b"",
        noise(2000),
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"SSH-1.5-old\r\n",
        b"SSH-2.0-" + b"x" * 70_000,
        b"\r\n" * 5000,
        VERSION + noise(2000),
        VERSION + b"\xff\xff\xff\xff" + noise(100),
        VERSION + bytes(64),
        # A KEXINIT that is noise, and messages that are not due before one.
        VERSION + packet(b"\x14" + noise(300)),
        VERSION + packet(b"\x32" + noise(30)),
        VERSION + packet(b"\x5a" + noise(30)),
    ]


def send(data):
    """Returns once the gateway has closed the connection."""
    with connect("127.0.2.1") as stream:
        try:
            stream.sendall(data)
            # This fails if the gateway has reset the connection already.
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_WR)
            while stream.recv(65536):
                pass
        except ConnectionError:
            pass


silent = [connect(f"127.0.1.{1 + number % addresses}") for number in range(sockets)]
print("silent", flush=True)
sent = 0
for round_number in range(MOST_ROUNDS):
    for data in rubbish():
        send(data)
        sent += 1
    if round_number == 0:
        print("noisy", flush=True)
    if select.select([sys.stdin], [], [], 0.01)[0]:
        break
sys.stdin.read()
print(sent)
