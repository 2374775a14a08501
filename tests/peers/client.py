"""An SSH client for the requests that stock ssh cannot make.

Usage: client.py PORT LOGIN KEY ACTION [ARGUMENT...]
"""

import asyncio
import sys

import asyncssh

port, login, key_file, action, *arguments = sys.argv[1:]


def connect(key):
    """Connects to loopback, reading nothing from ~/.ssh."""
    return asyncssh.connect(
        "127.0.0.1",
        int(port),
        username=login,
        client_keys=[key],
        known_hosts=None,
        config=None,
        agent_path=None,
        x509_trusted_certs=None,
    )


async def signal(command, terminal, *names):
    """Sends one signal after each line of output; prints the output and how the command ended."""
    async with connect(key_file) as connection:
        process = await connection.create_process(
            command, term_type="xterm" if terminal == "terminal" else None
        )
        for name in names:
            print(await process.stdout.readline(), end="")
            process.send_signal(name)
        result = await process.wait()
        print(result.stdout, end="")
        print(result.exit_signal[0] if result.exit_signal else result.exit_status)


async def sign_with(algorithm):
    """Signs with this algorithm, whatever the server says it takes, and prints the verdict."""
    (pair,) = asyncssh.load_keypairs([key_file])
    pair.set_sig_algorithm(algorithm.encode())
    asyncssh.SSHClientConnection._choose_signature_alg = lambda *_: True
    try:
        async with connect(pair):
            print("admitted")
    except (asyncssh.PermissionDenied, asyncssh.ConnectionLost):
        print("refused")


async def exec_twice():
    """Asks for a second command on a running channel; prints the answer and all the output."""
    async with connect(key_file) as connection:
        process = await connection.create_process("echo first; cat")
        print(await process.stdout.readline(), end="")
        second = asyncssh.packet.String("echo second")
        print("accepted" if await process.channel._make_request(b"exec", second) else "refused")
        process.stdin.write_eof()
        print((await process.wait()).stdout, end="")


async def exec_later(command):
    """Opens a channel, and asks for its command only after a line on stdin; prints all output."""
    request = asyncssh.SSHClientChannel._make_request

    async def delayed(channel, kind, *fields):
        if kind == b"exec":
            print("open", flush=True)
            await asyncio.to_thread(sys.stdin.readline)
        return await request(channel, kind, *fields)

    asyncssh.SSHClientChannel._make_request = delayed
    async with connect(key_file) as connection:
        result = await connection.run(command)
        print(result.stdout, result.stderr, result.exit_status)


async def ask_socket(path, request):
    """Sends a request to a Unix socket on the server's side; prints the answer, or the refusal."""
    async with connect(key_file) as connection:
        try:
            reader, writer = await connection.open_unix_connection(path, encoding="utf-8")
        except asyncssh.ChannelOpenError:
            print("refused")
            return
        writer.write(request)
        writer.write_eof()
        print(await reader.read())


actions = {
    "signal": signal,
    "sign-with": sign_with,
    "exec-twice": exec_twice,
    "exec-later": exec_later,
    "ask-socket": ask_socket,
}
asyncio.run(actions[action](*arguments))
