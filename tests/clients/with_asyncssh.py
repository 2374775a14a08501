"""Uses a server through asyncssh, and fails unless it behaves.

Usage: with_asyncssh.py PORT LOGIN KEY HOST_KEY REMOTE_FOLDER ACTION
"""

import asyncio
import os
import sys

import asyncssh

port, login, key_file, host_key, folder, action = sys.argv[1:]


async def commands(connection):
    runs = (connection.run(f"cat; echo problem >&2; exit {n}", input=str(n)) for n in range(8))
    for n, result in enumerate(await asyncio.gather(*runs)):
        assert (result.stdout, result.stderr, result.exit_status) == (str(n), "problem\n", n)

    result = await connection.run("stty size", term_type="xterm", term_size=(101, 31))
    assert result.stdout == "31 101\r\n", result


async def files(connection):
    data = os.urandom(1 << 20)
    async with connection.start_sftp_client() as sftp:
        await sftp.chdir(folder)
        async with sftp.open("sent", "wb") as file:
            await file.write(data)
            await file.fsync()
        await sftp.posix_rename("sent", b"not-utf8-\xff")
        await sftp.link(b"not-utf8-\xff", "hard")
        await sftp.copy("hard", "copy")
        async with sftp.open("copy", "rb") as file:
            assert await file.read() == data
        names = set(await sftp.listdir(b".")) - {b".", b".."}
        assert names == {b"not-utf8-\xff", b"hard", b"copy"}, names
        assert (await sftp.statvfs(folder)).blocks > 0


async def links(connection):
    async with connection.start_sftp_client() as sftp:
        await sftp.symlink(f"{folder}/target", f"{folder}/link")
    result = await connection.run(f"cd {folder} && find . -type l -printf '%f -> %l'")
    assert result.stdout == f"link -> {folder}/target", result.stdout


async def tunnels(connection):
    """Connects from the sandbox to a port and a socket that it forwards back to us."""

    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        writer.close()

    async def expect_shout(reader, writer):
        writer.write(b"hello")
        writer.write_eof()
        reply = await reader.read()
        assert reply == b"HELLO", reply

    listener = await connection.start_server(lambda *_: shout, "127.0.0.1", 0)
    # `close` sends no EOF first. Whether the reply before it arrives could be a race, so repeat.
    for _ in range(20):
        await expect_shout(*await connection.open_connection("localhost", listener.get_port()))
    await connection.start_unix_server(lambda: shout, f"{folder}/socket")
    await expect_shout(*await connection.open_unix_connection(f"{folder}/socket"))


async def main():
    actions = {"commands": commands, "files": files, "links": links, "tunnels": tunnels}
    async with asyncssh.connect(
        "127.0.0.1",
        int(port),
        username=login,
        client_keys=[key_file],
        known_hosts=([asyncssh.import_public_key(host_key)], [], []),
        config=None,
        agent_path=None,
        x509_trusted_certs=None,
    ) as connection:
        await actions[action](connection)


asyncio.run(main())
