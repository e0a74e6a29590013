"""`python -m lab.setup_conda PACKAGE PREFIX CACHE`: install one conda-forge package, with no root."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(package: str, prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors share no base class
        print(f"{type(error).__name__}: {error}", flush=True)
        status = 1
    os._exit(status)  # its worker threads may still run while the interpreter is taken apart
