"""A program that reports its state as an agent does. It takes one order from each line.

work        works until the file `go` exists, and removes that
ask TEXT    is blocked until the next line
fail TEXT   ends its turn with an error
exit N      exits
flood       reports as fast as it can for two seconds
(other)     is slow to begin, and then shows the line
"""

import base64
import os
import sys
import time
from pathlib import Path


def report(state: str, message: str = "") -> None:
    text = base64.b64encode(message.encode()).decode()
    sequence = f"\x1b]7501;state={state}:kind=question:msg={text}\x07".encode()
    os.write(1, sequence[:9])
    os.write(1, sequence[9:])


report("idle")
for line in sys.stdin:
    order, _, rest = line.strip().partition(" ")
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
