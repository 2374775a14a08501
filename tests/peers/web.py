"""A web server that stands for an outside host, or for an application inside a sandbox.

It prints its port. Each request, and each TLS greeting, is appended to --record as a line of JSON
before it is answered. A file under --folder is served as it is; any other request is answered by
the last segment of its path:

    events     one server-sent event, and a second once `release` has been asked for
    release    lets `events` go on
    redirect   302 to the query's `to`
    socket     upgrades to a WebSocket that echoes bytes, with no framing
    (other)    the request, as JSON; with --folder, 404
"""

import argparse
import base64
import hashlib
import json
import socket
import ssl
import threading
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs, urlsplit

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

parser = argparse.ArgumentParser()
parser.add_argument("address")
parser.add_argument("port", type=int)
parser.add_argument("--record", default="/dev/null")
parser.add_argument("--tls", help="a PEM file with the key and its certificate")
parser.add_argument("--folder")
parser.add_argument("--demand", help="'NAME: VALUE'; a request without that header gets 401")
options = parser.parse_args()
released = threading.Semaphore(0)


def record(entry):
    with open(options.record, "ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, *args):
        super().__init__(*args, directory=options.folder)

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.send_chunk(b"data: first\n\n")
        released.acquire()
        self.send_chunk(b"data: last\n\n")
        self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def upgrade(self):
        if self.headers["upgrade"] != "websocket":
            return self.reply(426)
        key = self.headers.get("sec-websocket-key", "") + WEBSOCKET_GUID
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        self.begin(101, headers)
        self.close_connection = True
        while data := self.rfile.read1():
            self.wfile.write(data)

    def answer(self):
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        request = {
            "method": self.command,
            "path": self.requestline.split()[1],
            "headers": headers,
            "body": self.read_body().decode(errors="replace"),
        }
        record({**request, "port": self.client_address[1]})
        if options.demand:
            name, value = options.demand.split(": ", 1)
            if self.headers[name] != value:
                return self.reply(401)
        url = urlsplit(self.path)
        match url.path.rpartition("/")[2]:
            case "events":
                self.stream()
            case "release":
                released.release()
                self.reply(200)
            case "redirect":
                self.reply(302, headers={"Location": parse_qs(url.query)["to"][0]})
            case "socket":
                self.upgrade()
            case _ if options.folder:
                super().do_HEAD() if self.command == "HEAD" else super().do_GET()
            case _:
                self.reply(200, json.dumps(request).encode(), {"Content-Type": "application/json"})

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = answer


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def finish_request(self, request, address):
        if not options.tls:
            return super().finish_request(request, address)
        if request.recv(1, socket.MSG_PEEK):
            record({"greeting": True})
            with context.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, address)

    def handle_error(self, *_):
        """Clients that hang up, or that refuse the certificate, are expected."""


if options.tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.tls)
with Server((options.address, options.port), Handler) as server:
    print(f"port {server.server_address[1]} is open", flush=True)
    server.serve_forever()
