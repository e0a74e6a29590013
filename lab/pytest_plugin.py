"""How this checkout's tests run: with forked commands, unless a test is marked `real_commands`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

from controlplane.testing import Sandbox
from lab.forking.client import Forker


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--real-commands", action="store_true", help="start every command afresh; fork none")


@pytest.fixture(scope="session")
def forker() -> Iterator[Forker]:
    with contextlib.closing(Forker()) as forker:
        yield forker


@pytest.fixture(autouse=True)
def _forked_commands(request: pytest.FixtureRequest, forker: Forker) -> Iterator[None]:
    # On the class, since the conformance suite and the demo make sandboxes of their own.
    with pytest.MonkeyPatch.context() as patch:
        if not (request.config.option.real_commands or request.node.get_closest_marker("real_commands")):
            patch.setattr(Sandbox, "execute", staticmethod(forker.execute))
        yield
