import asyncio
import contextlib
import os

import pytest

from controlplane.dashboard.app import Dashboard
from controlplane.dashboard.feed import feeding


class Person:
    """At the dashboard, through Textual's pilot."""

    def __init__(self, pilot):
        self.app, self.press = pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def line(self, text):
        return next((line for line in self.screen.splitlines() if text in line), "")

    async def until(self, evidence):
        """`evidence` is text on the screen, or a function."""
        for _ in range(600):
            if evidence() if callable(evidence) else evidence in self.screen:
                return
            await asyncio.sleep(0.1)
        pytest.fail(f"no {evidence!r} on\n{self.screen}")


@pytest.fixture
def inside(sandbox, monkeypatch):
    """In `with inside():` this process has the sandbox's environment."""

    @contextlib.contextmanager
    def enter():
        with monkeypatch.context() as patch:
            for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
                patch.delenv(name)
            for name, value in sandbox.env.items():
                patch.setenv(name, value)
            yield

    return enter


@pytest.fixture
def at_dashboard(inside):
    """Runs `story(person)` at 80x24, in this process."""

    def run(story, hosts=()):
        async def play(feeds):
            async with Dashboard(feeds).run_test(size=(80, 24)) as pilot:
                await story(Person(pilot))

        with inside(), feeding(hosts) as feeds:
            asyncio.run(play(feeds))

    return run
