"""Creates a conda-forge prefix on a machine that has no conda installer.

Usage: rattler_install.py PREFIX SPEC...
"""

from __future__ import annotations

import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
