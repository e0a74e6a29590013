"""The runtimes besides tmux by name, so that a test runs on each double and each real release on PATH."""

from __future__ import annotations

from controlplane.testing import Runtime, Sandbox
from lab.runtimes.cmux import DoubleCmux
from lab.runtimes.herdr import DoubleHerdr, RealHerdr
from lab.runtimes.orca import DoubleOrca
from lab.runtimes.releases import installed_releases
from lab.runtimes.zellij import private_zellij

_DOUBLES = {"herdr": DoubleHerdr, "cmux": DoubleCmux, "orca": DoubleOrca}


def every_runtime() -> list[str]:
    """Such as `cmux-double` and `zellij-0.45.1`. Of herdr only the first on PATH is used."""
    return [
        *(f"{name}-double" for name in (*_DOUBLES, "zellij")),
        *(f"herdr-{release}" for release in list(installed_releases("herdr"))[:1]),
        *(f"zellij-{release}" for release in installed_releases("zellij")),
    ]


def private_runtime(sandbox: Sandbox, name: str) -> Runtime:
    backend, _, release = name.partition("-")
    if backend == "zellij":
        return private_zellij(sandbox, release)
    return _DOUBLES[backend](sandbox) if release == "double" else RealHerdr(sandbox)
