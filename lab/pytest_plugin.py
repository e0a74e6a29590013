"""How this checkout's tests run: the fork server, the quick subset, and the clean-up after a timeout."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from controlplane.testing import Sandbox
from controlplane.testing.sandbox import ROOTS_FILE, clear_away
from lab.doubles import darwin
from lab.forking.client import Forker

_UNWINDING_SECONDS = 20


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="run only a sample of every area")
    parser.addoption("--real-commands", action="store_true", help="start every command afresh; fork none")
    parser.addoption("--darwin", action="store_true", help="run the commands on the double of macOS")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "darwin: on Linux, its commands run on the double of macOS")
    if config.option.quick:
        config.option.markexpr = f"quick and ({config.option.markexpr or 'quick'})"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Mark the first test of each file and class `quick`, so that no new area is left out of the sample."""
    sampled = set()
    for item in items:
        if item.parent not in sampled and not item.get_closest_marker("slow"):
            sampled.add(item.parent)
            item.add_marker("quick")
    # Begun last, a slow test would leave the other workers idle.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer() -> Generator[None, object, object]:
    """Make the timeout repeat: a test that has timed out may hang again as it leaves `with Popen(...)`."""
    result = yield
    signal.setitimer(signal.ITIMER_REAL, signal.getitimer(signal.ITIMER_REAL)[0], _UNWINDING_SECONDS)
    return result


@pytest.fixture(scope="session")
def forker(pytestconfig: pytest.Config) -> Iterator[Forker]:
    with contextlib.closing(Forker(**(darwin.VARIABLES if pytestconfig.option.darwin else {}))) as forker:
        yield forker


@pytest.fixture(autouse=True)
def _like_macos(request: pytest.FixtureRequest) -> Iterator[None]:
    def enter(sandbox: Sandbox) -> Sandbox:
        darwin.like_macos(sandbox)
        return sandbox

    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux" and (
            request.config.option.darwin or request.node.get_closest_marker("darwin")
        ):
            patch.setattr(Sandbox, "__enter__", enter)
        yield


@pytest.fixture(autouse=True)
def _forked_commands(request: pytest.FixtureRequest, forker: Forker) -> Iterator[None]:
    # On the class, since the conformance suite and the demo make sandboxes of their own.
    with pytest.MonkeyPatch.context() as patch:
        if not (request.config.option.real_commands or request.node.get_closest_marker("real_commands")):
            patch.setattr(Sandbox, "execute", staticmethod(forker.execute))
        yield


@pytest.fixture(autouse=True)
def _no_sandbox_left(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """At the end, clear away the sandboxes of programs, such as the soak, that a timeout killed."""
    listing = tmp_path_factory.getbasetemp() / "sandboxes"
    listing.write_text("")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ROOTS_FILE, str(listing))
        yield
    for root in filter(Path.exists, map(Path, listing.read_text().splitlines())):
        clear_away(root)
