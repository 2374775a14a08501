"""A program that reports its state as an agent does. It takes one order from each line.

work        works until the file `go` exists, and removes that
ask TEXT    is blocked until the next line
fail TEXT   ends its turn with an error
quick TEXT  answers TEXT in a record like Claude Code's, with no report
late TEXT   is very slow to begin, while another conversation answers TEXT
stall N     waits as if for the disk for N seconds before it begins
exit N      exits
flood       reports as fast as it can for two seconds
(other)     is slow to begin, and then shows the line

With `stall N` or `sleep N` as its last arguments it is held up as it starts, and drops what was
typed meanwhile. With `linger N` it keeps that.
"""

import base64
import json
import os
import select
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path


def report(state: str, message: str = "") -> None:
    text = base64.b64encode(message.encode()).decode()
    sequence = f"\x1b]7501;state={state}:kind=question:msg={text}\x07".encode()
    os.write(1, sequence[:9])
    os.write(1, sequence[9:])


def record(name: str, prompt: str, answer: str) -> None:
    folder = Path.home() / ".claude/projects"
    folder.mkdir(parents=True, exist_ok=True)
    time.sleep(0.1)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    messages = [
        {"role": "user", "content": prompt},
        {"id": answer, "content": [{"text": answer}], "stop_reason": "end_turn"},
    ]
    lines = [json.dumps({"timestamp": now, "message": it}) for it in messages]
    (folder / f"{name}.jsonl").write_text("\n".join(lines))


def stall(seconds: int) -> None:
    """A parent is in uninterruptible sleep until its child has opened these files and started."""
    os.mkfifo("gate")
    with subprocess.Popen(["sh", "-c", f"sleep {seconds}; : >gate"], start_new_session=True):
        opening = (os.POSIX_SPAWN_OPEN, 0, "gate", os.O_RDONLY, 0)
        os.waitpid(os.posix_spawnp("true", ["true"], {}, file_actions=[opening]), 0)
    os.unlink("gate")


if sys.argv[1:]:
    how, seconds = sys.argv[-2:]
    (stall if how == "stall" else time.sleep)(int(seconds))
    while how != "linger" and select.select([0], [], [], 0)[0]:
        os.read(0, 4096)
report("idle")
for line in sys.stdin:
    order, _, rest = line.strip().partition(" ")
    if order == "quick":
        record("own", line, rest)
        print(rest, flush=True)
        continue
    if order == "late":
        record("other", "something else", rest)
        time.sleep(5)
        record("own", line, "Its own.")
        print("Its own.", flush=True)
    if order == "stall":
        stall(int(rest))
    if order not in ("work", "ask", "fail", "exit", "flood"):
        time.sleep(0.5)
    report("working", order)
    match order:
        case "work":
            while not Path("go").exists():
                time.sleep(0.2)
            Path("go").unlink()
        case "ask":
            report("blocked", rest.replace("ESC", "\x1b"))
            continue
        case "fail":
            report("error", rest)
            continue
        case "exit":
            sys.exit(int(rest))
        case "flood":
            end = time.monotonic() + 2
            while time.monotonic() < end:
                report("blocked", f"{time.monotonic()}")
    print(f"did {line.strip()!r}", flush=True)
    report("done")
