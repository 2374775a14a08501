"""A forge on loopback: real `git http-backend`, LFS, and the API of GitHub, GitLab or Gitea.

Usage: forge.py FOLDER github|gitlab|gitea|git TOKEN

It prints `listening on PORT`, and speaks TLS for 127.0.0.1 and *.example.com by FOLDER/ca.pem.
Repositories are FOLDER/OWNER/NAME.git. Those of the owner `public` can be read with no token.
Each request is added to FOLDER/requests. While FOLDER/limited exists, the API's rate is spent.
"""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import forge_api
from repositories import serve

STORAGE = "storage.example.com"
SIGNATURE = "signed-7c1d"
PIECE = 1 << 18


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.route, _, self.query = self.path.partition("?")
        self.host = self.headers["host"]
        with open("requests", "a") as log:
            print(self.command, self.host, self.path, self.has_token(), file=log)
        repository = re.fullmatch(r"/(.+?)\.git(/.*)", self.route)
        if self.host.startswith(STORAGE):
            self.serve_storage()
        elif self.route.startswith("/api/"):
            self.serve_api()
        elif self.may_use(repository):
            name, rest = repository.groups()
            self.serve_lfs(name, rest) if rest.startswith("/info/lfs/") else self.serve_git()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass

    def has_token(self):
        scheme, _, value = self.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            value = base64.b64decode(value).decode().partition(":")[2]
        return value == self.server.token

    def may_use(self, repository):
        is_open = self.route.startswith("/public/") and "receive-pack" not in self.path
        if not self.has_token() and ("authorization" in self.headers or not is_open):
            return self.reply(401, b"who are you?", {"WWW-Authenticate": 'Basic realm="forge"'})
        if not repository or not Path(f"{repository[1]}.git").is_dir():
            return self.reply(404, b"no such repository")
        return True

    def pieces(self):
        is_chunked = self.headers.get("transfer-encoding") == "chunked"
        left = int(self.headers.get("content-length", 0))
        while left or (is_chunked and (left := int(self.rfile.readline(), 16))):
            piece = self.rfile.read(min(left, PIECE))
            if not piece:
                raise ConnectionError
            left -= len(piece)
            yield piece
            if is_chunked and not left:
                self.rfile.readline()
        if is_chunked:
            self.rfile.readline()

    def json_body(self):
        return json.loads(b"".join(self.pieces()) or b"{}")

    def reply(self, status, body, headers=None):
        is_json = not isinstance(body, bytes)
        body = json.dumps(body).encode() if is_json else body
        self.send_response(status)
        usual = {
            "Content-Type": "application/json" if is_json else "text/plain",
            "Content-Length": len(body),
            "Connection": "close",
            "Set-Cookie": f"session={self.server.token}",
        }
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def serve_git(self):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "anyone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.route,
            "QUERY_STRING": self.query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("git-protocol", ""),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["git", "http-backend"], env=variables, **pipes) as backend:

            def feed():
                with backend.stdin:
                    backend.stdin.writelines(self.pieces())

            feeder = threading.Thread(target=feed)
            feeder.start()
            lines = iter(lambda: backend.stdout.readline().decode().strip(), "")
            headers = dict(line.split(": ", 1) for line in lines)
            feeder.join()
            self.send_response(int(headers.pop("Status", "200")[:3]))
            for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
                self.send_header(name, value)
            self.end_headers()
            while piece := backend.stdout.read1(PIECE):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    def serve_lfs(self, name, rest):
        """As Gitea does, it echoes `Authorization`. Downloads lead to another host."""
        stored = Path("lfs", rest.rpartition("/")[2])
        if rest == "/info/lfs/objects/batch":
            batch = self.json_body()
            echo = {"Authorization": self.headers.get("authorization", "")}

            def actions(oid):
                own = f"https://{self.host}/{name}.git/info/lfs"
                if batch["operation"] == "upload":
                    verify = {"href": f"{own}/verify", "header": echo}
                    return {
                        "upload": {"href": f"{own}/put/{oid}", "header": echo},
                        "verify": verify,
                    }
                return {"download": {"href": f"{own}/get/{oid}", "header": echo}}

            objects = [it | {"actions": actions(it["oid"])} for it in batch["objects"]]
            self.reply(200, {"objects": objects}, {"Content-Type": "application/vnd.git-lfs+json"})
        elif rest.startswith("/info/lfs/put/"):
            content = b"".join(self.pieces())
            assert hashlib.sha256(content).hexdigest() == stored.name
            stored.write_bytes(content)
            self.reply(200, b"")
        elif rest.startswith("/info/lfs/get/"):
            self.reply(302, b"", {"Location": self.storage_url(stored)})
        else:
            self.reply(200, {"ours": [], "theirs": []} if self.json_body() else {})

    def storage_url(self, path):
        return f"https://{STORAGE}:{self.server.server_port}/{path}?signature={SIGNATURE}"

    def serve_storage(self):
        """As S3 does, it refuses a request that has both a signature and a token."""
        if "authorization" in self.headers or self.query != f"signature={SIGNATURE}":
            return self.reply(400, b"only one way of signing in is allowed")
        return self.reply(200, Path(self.route[1:]).read_bytes())

    def serve_api(self):
        request = forge_api.Request(
            self.command, self.route, dict(parse_qsl(self.query)), self.json_body(), self
        )
        if not self.has_token():
            return self.reply(401, {"message": "Bad credentials"})
        return self.reply(*self.server.api.answer(request))


def main(folder, kind, token):
    os.chdir(folder)
    Path("lfs").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.token, server.api = token, forge_api.KINDS[kind]()
    serve(server, "https")


if __name__ == "__main__":
    main(*sys.argv[1:])
