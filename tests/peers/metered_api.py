"""A model's API that replies as its request says. It prints its port.

A request's `reply` is sent as it stands, compressed if it has `gzip`. With `stall`, the reply then
stays open, and `hung up` is printed once the client has closed it.
"""

import gzip
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = request["reply"].encode()
        is_stream = not reply.startswith(b"{")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        if request.get("gzip"):
            reply = gzip.compress(reply)
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        self.wfile.write(reply)
        if request.get("stall"):
            self.rfile.read(1)
            print("hung up", flush=True)


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"port {server.server_port} is open", flush=True)
server.serve_forever()
