"""Install from conda-forge without a conda client: `conda_forge.py PREFIX SPEC...`."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix, specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(os.path.abspath(sys.argv[1]), sys.argv[2:]))
