"""More terminals, commands and connections than one ssh process for each could make.

Usage: crowd.py PORT LOGIN KEY
Each line of stdin is "ACTION COUNT". When the Nth has been done, "<N>" is printed.
"""

import asyncio
import itertools
import resource
import sys

import asyncssh

AT_ONCE = 8
# Containers share 3,072 pseudo-terminals by the kernel's default, so 10,000 sessions get 3,000.
TERMINAL_PERCENT = 30

port, login, key_file = sys.argv[1:]
options = asyncssh.SSHClientConnectionOptions(
    username=login,
    client_keys=[key_file],
    known_hosts=None,
    config=None,
    agent_path=None,
    x509_trusted_certs=None,
    kex_algs=["curve25519-sha256"],
    encryption_algs=["aes128-gcm@openssh.com"],
)
connections, terminals, sessions = [], [], []
session_numbers = itertools.count()


def connect(name: str = login):
    return asyncssh.connect("127.0.0.1", int(port), config=None, options=options, username=name)


async def repeat(count, job):
    numbers = iter(range(count))

    async def work():
        for number in numbers:
            await job(number)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def run(connection, number):
    result = await connection.run(f"echo {number}; exit {number % 7}")
    outcome = (result.stdout, result.stderr, result.exit_status)
    assert outcome == (f"{number}\n", "", number % 7), (number, outcome)


async def open_terminal(_):
    """On a connection of its own."""
    connection = await connect()
    connections.append(connection)
    terminal = await connection.create_process("echo ready; exec cat", term_type="xterm")
    line = await terminal.stdout.readline()
    assert line == "ready\r\n", line
    terminals.append(terminal)


async def type_line(number):
    """The terminal echoes the line, and then the program does."""
    terminal = terminals[number]
    terminal.stdin.write(f"{number}\n")
    lines = [await terminal.stdout.readline() for _ in range(2)]
    assert lines == [f"{number}\r\n"] * 2, (number, lines)


async def spread(_):
    """Opens a session on a connection of its own. Each hundred of them fill three sandboxes."""
    hundreds, rest = divmod(next(session_numbers), 100)
    connection = await connect(f"{login}.n{3 * hundreds + rest % 3}")
    connections.append(connection)
    term_type = "xterm" if rest < TERMINAL_PERCENT else None
    session = await connection.create_process("echo ready; exec cat", term_type=term_type)
    line = await session.stdout.readline()
    assert line.strip() == "ready", line
    sessions.append(session)


async def greet(_):
    """On the session that has waited longest."""
    session = sessions.pop(0)
    session.stdin.write("hello\n")
    line = await session.stdout.readline()
    assert line.strip() == "hello", line
    sessions.append(session)


async def stay(_):
    connections.append(await connect())


async def command(number):
    """On the first connection."""
    await run(connections[0], number)


async def visit(number):
    """One command on a new connection. Every other one is dropped with no farewell."""
    connection = await connect()
    await run(connection, number)
    if number % 2:
        connection.abort()
    else:
        connection.close()
    await connection.wait_closed()


async def main():
    actions = {
        "open": open_terminal,
        "type": type_line,
        "spread": spread,
        "greet": greet,
        "stay": stay,
        "command": command,
        "visit": visit,
    }
    done = 0
    while line := await asyncio.to_thread(sys.stdin.readline):
        action, count = line.split()
        await repeat(int(count), actions[action])
        done += 1
        print(f"<{done}>", flush=True)


_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
asyncio.run(main())
