"""Changes trees of files at random, and describes them exactly. Paths are bytes throughout.

Usage: tree.py grow SEED FOLDER...    makes about a hundred changes, the same for the same tree
       tree.py show FOLDER...         prints a line for each file, with all that a copy must keep
"""

import contextlib
import hashlib
import os
import random
import shutil
import stat
import sys
from collections.abc import Iterator

NAMES = [
    b"a",
    b"b",
    b"c",
    b"a b",
    b"a.b",
    b"\xff\xfe",
    "é".encode(),
    b"new\nline",
    b'q"\\',
    b"x" * 200,
]
MODES = [0o644, 0o600, 0o755, 0o444, 0o000, 0o4755, 0o2750, 0o1777, 0o555]
SIZES = [0, 1, 100, 5000, 256 << 10, (1 << 20) + 1]
TIMES = [0, 1_700_000_000_123_456_789, -1_500_000_001, 4_000_000_000_000_000_001]


@contextlib.contextmanager
def opened_up(path: bytes) -> Iterator[None]:
    mode = os.lstat(path).st_mode
    wanted = 0o500 if stat.S_ISDIR(mode) else 0o400
    if stat.S_ISLNK(mode) or mode & wanted == wanted:
        yield
        return
    os.chmod(path, mode | wanted)
    yield
    os.chmod(path, mode)


def walk(path: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    """Each path can be read at the time that it is given."""
    found = os.lstat(path)
    with opened_up(path):
        yield path, found
        if stat.S_ISDIR(found.st_mode):
            for name in sorted(os.listdir(path)):
                yield from walk(path + b"/" + name)


def content(path: bytes, size: int) -> str:
    """The digest of its blocks that are not all zeros, and whether it has large holes."""
    digest, at = hashlib.sha256(), 0
    with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while at < size:
            at = file.seek(at, os.SEEK_DATA) // 4096 * 4096
            block = os.pread(file.fileno(), 4096, at)
            if any(block):
                digest.update(b"%d:" % at + block)
            at += 4096
    is_sparse = os.lstat(path).st_blocks * 512 + (2 << 20) < size
    return f"{size} {digest.hexdigest()[:16]} sparse={is_sparse}"


def show(roots: list[bytes]) -> None:
    for index, root in enumerate(roots):
        first_names: dict[int, bytes] = {}
        for path, found in walk(root):
            name = path[len(root) :]
            line = f"{index} {name!r} {found.st_mode:o} {found.st_mtime_ns}"
            if stat.S_ISLNK(found.st_mode):
                line += f" to {os.readlink(path)!r}"
            elif not stat.S_ISFIFO(found.st_mode):
                line += f" {[(it, os.getxattr(path, it)) for it in sorted(os.listxattr(path))]!a}"
            if stat.S_ISREG(found.st_mode):
                line += " " + content(path, found.st_size)
            if not stat.S_ISDIR(found.st_mode):
                line += f" {found.st_nlink} of {first_names.setdefault(found.st_ino, name)!r}"
            print(line)


def change(dice: random.Random, root: bytes) -> None:
    found = list(walk(root))
    old, was = dice.choice(found)
    new = (
        dice.choice([path for path, it in found if stat.S_ISDIR(it.st_mode)])
        + b"/"
        + dice.choice(NAMES)
    )
    is_plain = stat.S_ISREG(was.st_mode)
    match dice.randrange(16):
        case 0 | 1 | 2:
            os.mkdir(new)
        case 3 | 4:
            with open(new, "xb") as file:
                file.write(dice.randbytes(dice.choice(SIZES)))
        case 5:
            with open(new, "xb") as file:
                for _ in range(dice.randrange(3)):
                    file.seek(dice.randrange(5 << 20))
                    file.write(b"island")
                file.truncate(dice.choice([6 << 20, 3 << 30]))
        case 6:
            os.symlink(dice.choice([b"/etc/passwd", b"../..", b"\xff", b"y" * 300, b"a"]), new)
        case 7:
            os.mkfifo(new)
        case 8:
            os.link(old, new, follow_symlinks=False)
        case 9 if old != root and not stat.S_ISLNK(was.st_mode):
            os.chmod(old, dice.choice(MODES))
        case 10:
            os.utime(old, ns=(0, dice.choice(TIMES)), follow_symlinks=False)
        case 11 if is_plain or stat.S_ISDIR(was.st_mode):
            name = b"user." + dice.choice([b"a", b"=%3D", b"\xff"])
            os.setxattr(old, name, dice.choice([b"", b"\0\n=", dice.randbytes(50)]))
        case 12 if is_plain:
            # The size and the time stay, so only the ctime tells of it.
            with open(old, "r+b") as file:
                file.write(dice.randbytes(min(was.st_size, 8)))
            os.utime(old, ns=(0, was.st_mtime_ns))
        case 13 | 14 if old != root:
            os.rename(old, new)
        case 15 if old != root:
            (shutil.rmtree if stat.S_ISDIR(was.st_mode) else os.unlink)(old)


def grow(seed: str, roots: list[bytes]) -> None:
    dice = random.Random(seed)
    for _ in range(100):
        # A name may be taken, or a mode may forbid it.
        with contextlib.suppress(OSError):
            change(dice, dice.choice(roots))


if sys.argv[1] == "grow":
    grow(sys.argv[2], [os.fsencode(it) for it in sys.argv[3:]])
else:
    show([os.fsencode(it) for it in sys.argv[2:]])
