"""Fills a folder with a mirror of packages for pip, cargo, npm and Maven, to be served as it is.

Usage: mirror.py FOLDER URL

FOLDER/wheels holds the wheels to offer. The other tools each get a package named `greet`.
"""

import base64
import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def tarball(top: str, files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def for_pip(folder: Path) -> None:
    wheels = sorted(wheel.name for wheel in (folder / "wheels").iterdir())
    links = "".join(f'<a href="wheels/{name}">{name}</a>' for name in wheels)
    write(folder / "wheels.html", f"<!DOCTYPE html>{links}")


def for_cargo(folder: Path, url: str) -> None:
    files = {
        "Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": 'pub fn greet(name: &str) -> String { format!("Hello, {name}") }\n',
    }
    crate = tarball("greet-1.0.0", files)
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    write(folder / "crates/greet/1.0.0/download", crate)
    write(folder / "index/config.json", json.dumps({"dl": f"{url}/crates"}))
    write(folder / "index/gr/ee/greet", json.dumps(entry))


def for_npm(folder: Path, url: str) -> None:
    manifest = {"name": "greet", "version": "1.0.0", "type": "module", "main": "index.js"}
    files = {
        "package.json": json.dumps(manifest),
        "index.js": "export const greet = (name) => `Hello, ${name}`;\n",
    }
    package = tarball("package", files)
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{url}/greet.tgz", "integrity": integrity}}
    listing = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    write(folder / "greet.tgz", package)
    write(folder / "npm/greet", json.dumps(listing))


def for_maven(folder: Path, group: str, name: str, version: str) -> None:
    pom = (
        f"<project><modelVersion>4.0.0</modelVersion><groupId>{group}</groupId>"
        f"<artifactId>{name}</artifactId><version>{version}</version></project>"
    )
    jar = io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("greeting.txt", "Hello")
    place = folder.joinpath("maven", *group.split("."), name, version)
    for suffix, content in [("pom", pom.encode()), ("jar", jar.getvalue())]:
        write(place / f"{name}-{version}.{suffix}", content)
        write(place / f"{name}-{version}.{suffix}.sha1", hashlib.sha1(content).hexdigest())


def main(folder: Path, url: str) -> None:
    for_pip(folder)
    for_cargo(folder, url)
    for_npm(folder, url)
    for_maven(folder, "com.example", "greet", "1.0")
    # Maven 3.8 adds this to every extension.
    for_maven(folder, "org.codehaus.plexus", "plexus-utils", "1.1")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
