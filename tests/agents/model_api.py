"""A stand-in for Anthropic's Messages API and OpenAI's Responses API, on loopback.

Usage: model_api.py KEY_FILE [PORT]

It prints `listening on PORT`, and logs `STATUS METHOD PATH` to stderr. A request must hold
the key in KEY_FILE, in its provider's header, and no other credential.

The model answers the newest turn, so a conversation can go on for any number of them:

    a prompt that holds <run>COMMAND</run>    calls the agent's shell tool with COMMAND
    a prompt that holds <fetch>URL</fetch>    calls Claude Code's WebFetch with URL
    a prompt that holds <ask>QUESTION</ask>   calls Claude Code's AskUserQuestion
    a prompt that holds <say>TEXT</say>       says TEXT
    a prompt that holds <fail>TEXT</fail>     gets status 400 with TEXT
    a tool's result                           says "The task is finished."
    any other prompt                          says "There is nothing to run."

If MODEL_API_RECORD names a file, the body of each request is added to it as a line. The
TOKENS of each reply go to that name with `.served`.
"""

import json
import os
import re
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FINISHED = "The task is finished."
IDLE = "There is nothing to run."
# Of each reply: input without cached tokens, output, and tokens read from the cache.
TOKENS = INPUT, OUTPUT, CACHED = 1000, 30, 200


class ApiError(Exception):
    """The model is told to fail."""


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def tagged(turn: list[dict], tag: str) -> str | None:
    text = "\n".join(block.get("text", "") for block in turn)
    found = re.findall(rf"<{tag}>(.*?)</{tag}>", text, re.DOTALL)
    return found[-1] if found else None


def answer_to(turn: list[dict], finished: bool) -> str:
    if message := tagged(turn, "fail"):
        raise ApiError(message)
    return FINISHED if finished else tagged(turn, "say") or IDLE


def messages_events(request):
    turn = []
    for message in request["messages"]:
        turn = [] if message["role"] == "assistant" else turn + blocks(message)
    tool, arguments = None, None
    if command := tagged(turn, "run"):
        tool, arguments = "Bash", {"command": command}
    elif url := tagged(turn, "fetch"):
        tool, arguments = "WebFetch", {"url": url, "prompt": "What does it say?"}
    elif question := tagged(turn, "ask"):
        options = [{"label": label, "description": label} for label in ("Left", "Right")]
        asked = {"question": question, "header": "Way", "options": options, "multiSelect": False}
        tool, arguments = "AskUserQuestion", {"questions": [asked]}

    # Requests on the side, such as for a title, quote the prompt and offer no tools.
    if tool and any(offered.get("name") == "Bash" for offered in request.get("tools", [])):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        stop = "tool_use"
    else:
        finished = any(block["type"] == "tool_result" for block in turn)
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": answer_to(turn, finished)}
        stop = "end_turn"

    usage = {"input_tokens": INPUT, "output_tokens": 1, "cache_read_input_tokens": CACHED}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    return [
        ("message_start", {"message": {**message, "model": request["model"], "usage": usage}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}}),
        ("message_stop", {}),
    ]


def responses_events(request):
    turn, finished = [], False
    for item in request["input"]:
        if item.get("role") == "user":
            turn, finished = turn + blocks(item), False
        elif item.get("role") == "assistant":
            turn = []
        elif item.get("type") == "function_call_output":
            turn, finished = [], True

    if command := tagged(turn, "run"):
        item = {
            "type": "function_call",
            "id": new_id("fc"),
            "call_id": new_id("call"),
            "name": "exec_command",
            "arguments": json.dumps({"cmd": command}),
        }
    else:
        content = [{"type": "output_text", "text": answer_to(turn, finished)}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}

    response = {"id": new_id("resp"), "model": request["model"]}
    usage = {
        "input_tokens": INPUT + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "total_tokens": sum(TOKENS),
    }
    return [
        ("response.created", {"response": response}),
        ("response.output_item.done", {"output_index": 0, "item": item}),
        ("response.completed", {"response": {**response, "usage": usage}}),
    ]


# The header that holds the key, its format, and the model.
ENDPOINTS = {
    "/v1/messages": ("x-api-key", "{}", messages_events),
    "/v1/responses": ("authorization", "Bearer {}", responses_events),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        endpoint = ENDPOINTS.get(self.path.partition("?")[0])
        if not endpoint:
            return self.refuse(404, "not_found_error", "no such endpoint")
        header, form, model = endpoint
        credentials = [
            (name.lower(), value)
            for name, value in self.headers.items()
            if name.lower() in ("x-api-key", "authorization")
        ]
        if credentials != [(header, form.format(self.server.key))]:
            return self.refuse(401, "authentication_error", "not the real key")
        request = json.loads(body)
        if record := os.environ.get("MODEL_API_RECORD"):
            with open(record, "ab", buffering=0) as file:
                file.write(json.dumps(request).encode() + b"\n")
        try:
            events = model(request)
        except ApiError as error:
            return self.refuse(400, "invalid_request_error", str(error))
        if record:
            with open(f"{record}.served", "a") as file:
                file.write("{} {} {}\n".format(*TOKENS))
        self.stream(events)

    def stream(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for name, fields in events:
            event = f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def refuse(self, status, kind, message):
        body = json.dumps({"type": "error", "error": {"type": kind, "message": message}}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code="-", size="-"):
        print(f"{int(code)} {self.command} {self.path}", file=sys.stderr)


def main(key_file, port="0"):
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    server.key = Path(key_file).read_text().strip()
    print(f"listening on {server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
