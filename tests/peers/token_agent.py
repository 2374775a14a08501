"""An ssh-agent that holds one security key made of software (OpenSSH's PROTOCOL.u2f).

Usage: token_agent.py SOCKET PUBLIC_KEY_FILE ed25519|ecdsa genuine|forged
It prints "ready" and serves until it is killed. A forged token signs with another key.
"""

import base64
import hashlib
import socketserver
import struct
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

FAILURE, LIST, LIST_ANSWER, SIGN, SIGN_ANSWER = 5, 11, 12, 13, 14
APPLICATION = b"ssh:"
TOUCHED_AND_COUNTER = struct.pack(">BI", 1, 1)


def string(data):
    return struct.pack(">I", len(data)) + data


def split_string(data):
    end = 4 + int.from_bytes(data[:4], "big")
    return data[4:end], data[end:]


class Ed25519:
    name = b"sk-ssh-ed25519@openssh.com"

    def __init__(self):
        self.key = ed25519.Ed25519PrivateKey.generate()

    def public(self):
        return string(self.key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw))

    def sign(self, data):
        return self.key.sign(data)


class Ecdsa:
    name = b"sk-ecdsa-sha2-nistp256@openssh.com"

    def __init__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())

    def public(self):
        point = self.key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        return string(b"nistp256") + string(point)

    def sign(self, data):
        numbers = utils.decode_dss_signature(self.key.sign(data, ec.ECDSA(SHA256())))
        return b"".join(string(n.to_bytes(n.bit_length() // 8 + 1, "big")) for n in numbers)


socket_path, public_file, kind, honesty = sys.argv[1:]
token = {"ed25519": Ed25519, "ecdsa": Ecdsa}[kind]()
signer = token if honesty == "genuine" else type(token)()
blob = string(token.name) + token.public() + string(APPLICATION)


def answer(request):
    if request[0] == LIST:
        return struct.pack(">BI", LIST_ANSWER, 1) + string(blob) + string(b"token")
    if request[0] == SIGN:
        _key, rest = split_string(request[1:])
        data, _flags = split_string(rest)
        signed = hashlib.sha256(APPLICATION).digest() + TOUCHED_AND_COUNTER
        signature = signer.sign(signed + hashlib.sha256(data).digest())
        print("signed", flush=True)
        body = string(token.name) + string(signature) + TOUCHED_AND_COUNTER
        return bytes([SIGN_ANSWER]) + string(body)
    return bytes([FAILURE])


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while length := self.rfile.read(4):
            self.wfile.write(string(answer(self.rfile.read(int.from_bytes(length, "big")))))


Path(public_file).write_bytes(token.name + b" " + base64.b64encode(blob) + b"\n")
with socketserver.UnixStreamServer(socket_path, Handler) as server:
    print("ready", flush=True)
    server.serve_forever()
