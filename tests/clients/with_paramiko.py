"""Uses a server through paramiko, and fails unless it behaves.

Usage: with_paramiko.py PORT LOGIN KEY HOST_KEY REMOTE_FOLDER ACTION
"""

import io
import os
import sys

import paramiko

port, login, key_file, host_key, folder, action = sys.argv[1:]


def commands(client):
    stdin, stdout, stderr = client.exec_command("cat; echo problem >&2; exit 7")
    stdin.write("input")
    stdin.channel.shutdown_write()
    assert (stdout.read(), stderr.read()) == (b"input", b"problem\n")
    assert stdout.channel.recv_exit_status() == 7

    shell = client.invoke_shell(width=101, height=31)
    shell.sendall(b"stty size; exit\n")
    assert b"31 101" in shell.makefile("rb").read()


def files(client):
    data, back = os.urandom(1 << 20), io.BytesIO()
    sftp = client.open_sftp()
    sftp.chdir(folder)
    sftp.putfo(io.BytesIO(data), "sent")
    sftp.posix_rename("sent", "café")
    sftp.chmod("café", 0o640)
    sftp.symlink("café", "link")
    sftp.getfo("link", back)
    assert back.getvalue() == data
    listing = {entry.filename: entry.st_mode for entry in sftp.listdir_attr()}
    assert listing == {"café": 0o100640, "link": 0o120777}, listing
    try:
        sftp.stat("sent")
    except FileNotFoundError:
        return
    sys.exit("the renamed file is still there")


def tunnels(client):
    """Connects from the sandbox to a port that it forwards back to us."""
    transport = client.get_transport()
    listening = transport.request_port_forward("127.0.0.1", 0)
    near = transport.open_channel("direct-tcpip", ("127.0.0.1", listening), ("127.0.0.1", 0))
    far = transport.accept(30)
    near.sendall(b"there")
    near.shutdown_write()
    assert far.makefile("rb").read() == b"there"
    far.sendall(b"back")
    far.close()
    assert near.makefile("rb").read() == b"back"
    transport.cancel_port_forward("127.0.0.1", listening)


with paramiko.SSHClient() as ssh:
    known = paramiko.hostkeys.HostKeyEntry.from_line(f"[127.0.0.1]:{port} {host_key}")
    ssh.get_host_keys().add(known.hostnames[0], known.key.get_name(), known.key)
    key = paramiko.Ed25519Key(filename=key_file)
    ssh.connect("127.0.0.1", int(port), login, pkey=key, allow_agent=False, look_for_keys=False)
    {"commands": commands, "files": files, "tunnels": tunnels}[action](ssh)
