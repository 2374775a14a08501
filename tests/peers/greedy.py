"""One user who asks the gateway on a loopback port for too much of everything at once.

Usage: greedy.py PORT KEY PROXY_URLS PERCENT
PERCENT scales every amount. The name of each stage is printed as "<NAME>" once it is under way.
A line on stdin then removes the sandbox dev.big, and "<removed>" is printed. When stdin ends, the
last line says as JSON how often each kind of request was served and refused.
"""

import asyncio
import collections
import json
import resource
import sys

import asyncssh

ROUNDS = 10_000
PAUSE_AFTER_REFUSAL = 1
UNREAD_INPUT = bytes(9 << 20)
HOLD_TERMINALS = """python3 -c '
import contextlib, os, time
with contextlib.suppress(OSError):
    for _ in range({count}):
        os.openpty()
print("held", flush=True)
time.sleep(600)'"""

port, key_file, proxy_urls, percent = sys.argv[1:]
own_key = asyncssh.read_private_key(key_file)
unlisted_keys = [asyncssh.generate_private_key("ssh-ed25519") for _ in range(5)]
tally = collections.defaultdict(collections.Counter)
held = []
workers = []


def scaled(amount):
    return max(1, amount * int(percent) // 100)


def connect(login="dev", keys=(own_key,)):
    return asyncssh.connect(
        "127.0.0.1",
        int(port),
        username=login,
        client_keys=list(keys),
        known_hosts=None,
        config=None,
        agent_path=None,
        x509_trusted_certs=None,
        kex_algs=["curve25519-sha256"],
        encryption_algs=["aes128-gcm@openssh.com"],
    )


async def attempt(kind, request):
    """Counts one request, and returns whether it was served."""
    try:
        served = await request()
    except (asyncssh.Error, OSError):
        served = False
    tally[kind]["served" if served else "refused"] += 1
    return served


async def repeat(kind, request):
    for _ in range(ROUNDS):
        if not await attempt(kind, request):
            await asyncio.sleep(PAUSE_AFTER_REFUSAL)


async def flood(kind, width, request):
    """Keeps `width` requests going from now on, and returns once the first has been served."""
    workers.extend(asyncio.create_task(repeat(kind, request)) for _ in range(width))
    while not tally[kind]["served"]:
        await asyncio.sleep(0.05)
    print(f"<{kind}>", flush=True)


async def hoard(kind, count, request):
    """Makes `count` requests for something that is then kept, or fewer if one is refused."""
    for _ in range(count):
        if not await attempt(kind, request):
            break
    print(f"<{kind}>", flush=True)


async def succeeds(connection, command):
    return (await connection.run(command)).exit_status == 0


async def scan_log(connection):
    """Only a scan of the whole log shows that there never was such a sandbox."""
    return "no sandbox" in (await connection.run("log dev.never")).stderr


async def hold(connection, command, **options):
    process = await connection.create_process(command, **options)
    held.append(process)
    return "held" in await process.stdout.readline()


async def stall_input():
    connection = await connect()
    held.append(connection)
    # All start first, since the connection waits once the user's share of input is full.
    processes = [await connection.create_process("sleep 600", encoding=None) for _ in range(3)]
    for process in processes:
        process.stdin.write(UNREAD_INPUT)
    held.extend(processes)
    return True


async def hold_connection():
    held.append(connection := await connect())
    return await succeeds(connection, "true")


async def visit():
    async with connect() as connection:
        return await succeeds(connection, "true")


async def knock():
    """The gateway serves this request by denying it."""
    try:
        await connect("é" * 250, unlisted_keys)
    except asyncssh.PermissionDenied:
        return True
    sys.exit("an unlisted key was let in")


async def main():
    scans, inspects, removal = [await connect("arq") for _ in range(3)]
    inside = await connect()
    curl = f"curl -s -Z --parallel-immediate --parallel-max {scaled(200)} {proxy_urls} >/dev/null"

    # What is hoarded comes first: the floods would make it slow to get.
    cat = "echo held; exec cat"
    await hoard("terminals", scaled(100), lambda: hold(inside, cat, term_type="xterm"))
    await hoard("ptys", 1, lambda: hold(inside, HOLD_TERMINALS.format(count=scaled(500))))
    await hoard("stalled inputs", scaled(48), stall_input)
    await hoard("connections", scaled(3000), hold_connection)
    workers.extend(asyncio.create_task(repeat("connections", visit)) for _ in range(scaled(8)))
    await flood("unlisted keys", scaled(4), knock)
    await flood("egress", 1, lambda: succeeds(inside, curl))
    await flood("inspects", scaled(40), lambda: succeeds(inspects, "inspect dev"))
    await flood("log scans", scaled(600), lambda: scan_log(scans))

    if await asyncio.to_thread(sys.stdin.readline):
        await attempt("removal", lambda: succeeds(removal, "rm dev.big"))
        print("<removed>", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    for worker in workers:
        # A worker that has crashed shows its error here.
        if worker.done():
            worker.result()
    print(json.dumps(tally), flush=True)


_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
asyncio.run(main())
