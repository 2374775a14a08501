"""Runs in a sandbox, and sends requests to its proxy byte for byte.

Stdin is JSON: a list of connections, each a list of requests. Stdout is JSON: a [status, body] for
each request. The test puts this text between single quotes, so it must hold none.
"""

import contextlib
import json
import socket
import sys
from http.client import HTTPResponse

answers = []
for requests in json.load(sys.stdin):
    with socket.create_connection(("127.0.0.1", 3128), timeout=60) as proxy:
        for request in requests:
            # A refusal may come before the whole request has been read.
            with contextlib.suppress(ConnectionError):
                proxy.sendall(request.encode())
            response = HTTPResponse(proxy)
            response.begin()
            tunnel = request.startswith("CONNECT") and response.status == 200
            answers.append([response.status, "" if tunnel else response.read().decode()])
json.dump(answers, sys.stdout)
