"""A Python index, an apt repository and a git host, on loopback.

Usage: repositories.py FOLDER http|https [AUTHORIZATION]

It fills the empty FOLDER, and prints `listening on PORT`. With AUTHORIZATION, each request must
have that header. FOLDER/ca.pem signs for 127.0.0.1 and *.example.com.

    /simple/greet/                     the wheel `greet`
    /apt/                              the Debian package `greet`, unsigned
    /team/app.git, /team/other.git     empty repositories that take pushes
"""

import hashlib
import os
import ssl
import subprocess
import sys
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def run(command):
    subprocess.run(command.split(), check=True, capture_output=True)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def make_wheel():
    name, info = "greet-1.0-py3-none-any.whl", "greet-1.0.dist-info"
    index = write("simple/greet/index.html", f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(index.with_name(name), "w") as wheel:
        wheel.writestr("greet.py", "print('hello from pip')\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def make_deb():
    control = (
        "Package: greet\nVersion: 1.0\nArchitecture: all\n"
        "Maintainer: A <a@example.com>\nDescription: greets\n"
    )
    write("deb/DEBIAN/control", control)
    write("deb/usr/bin/greet", "#!/bin/sh\necho hello from apt\n").chmod(0o755)
    Path("apt").mkdir()
    run("dpkg-deb --root-owner-group -Zgzip --build deb apt/greet.deb")
    deb = Path("apt/greet.deb").read_bytes()
    digest = hashlib.sha256(deb).hexdigest()
    write("apt/Packages", f"{control}Filename: greet.deb\nSize: {len(deb)}\nSHA256: {digest}\n")


def make_tls_context():
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    run(f"{new} -subj /CN=authority -keyout ca.key -out ca.pem")
    run(
        f"{new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:*.example.com"
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    return context


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.read_body()
        if self.headers.get("authorization") != self.server.authorization:
            self.send_error(401)
        elif self.path.startswith("/team/"):
            self.serve_git(body)
        else:
            super().do_GET()

    do_POST = do_GET

    def read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def serve_git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "anyone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("git-protocol", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, stdout=subprocess.PIPE, check=False
        )
        head, _, content = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def main(folder, scheme, authorization=None):
    os.chdir(folder)
    os.umask(0o022)
    make_wheel()
    make_deb()
    for name in ("app", "other"):
        run(f"git init --bare --initial-branch main team/{name}.git")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.authorization = authorization
    serve(server, scheme)


def serve(server, scheme):
    context = make_tls_context()
    if scheme == "https":
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    print(f"listening on {server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
