"""A step of the image's build: installs the conda packages that a file lists.

Usage: install.py PACKAGES_FILE PREFIX
"""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(packages_file: str, prefix: str) -> None:
    lines = Path(packages_file).read_text().splitlines()
    specs = [line for line in lines if line and not line.startswith("#")]
    records = await solve(
        ["conda-forge"], specs, virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
