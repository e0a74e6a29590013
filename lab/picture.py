"""`fm-lab picture`: the README's picture of the dashboard, from a real run with stand-in agents."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Sequence

from controlplane import Fleet
from controlplane.dashboard.app import Dashboard
from controlplane.dashboard.feed import Feed, feeding
from controlplane.testing import Sandbox
from lab.doubles.chat import install_chat
from lab.setup import CHECKOUT

PICTURE = CHECKOUT / "docs/dashboard.svg"
#: Each task's project and brief, the lines of each commit, its last turn, and the state that comes of it.
TASKS = {
    "flaky-test": ("api", "Find out why test_retry is flaky.", [9], "!(sleep 1; kill $PPID) &", "died"),
    "rate-limit": ("api", "Limit each API key to 100 requests a minute.", [84, 37], "ask", "blocked"),
    "fix-login": ("shop", "Fix the failing login test.", [23], "done", "finished"),
    "dark-mode": ("shop", "Add a dark theme.", [140, 61, 12], "done", "finished"),
    "search": ("shop", "Search by product name.", [58], "!seq 31 > index.py; sleep 600", "working"),
    "pagination": ("api", "Page the list of orders.", [], "!seq 17 > pages.py; sleep 600", "working"),
    "changelog": ("shop", "Write the changelog.", [46], "done", "idle"),
}
_CONFLICTING = ("dark-mode", "search")
_FOLLOW_UPS = ("Answer with 429 and a Retry-After header.", "Now run the migration on the test database.")


def stage(sandbox: Sandbox, fleet: Fleet) -> None:
    for name in {project for project, *_ in TASKS.values()}:
        sandbox.make_project(sandbox.root / name)
    for task, (project, brief, commits, last, state) in TASKS.items():
        name = "page" if task in _CONFLICTING else task
        work = [
            f"seq {lines} > {name}{at}.py; git add .; git commit -m {task}"
            for at, lines in enumerate(commits)
        ]
        fleet.spawn(task, sandbox.root / project, harness="chat", prompt=f"{brief}\n!{'; '.join(work)}")
        fleet.wait(task)
        if state == "blocked":
            fleet.send(task, _FOLLOW_UPS[0], wait=True)
        fleet.send(task, f"{_FOLLOW_UPS[1]}\n{last}", wait=state != "working")
        if state == "idle":
            fleet.peek(task)
    wanted = {task: state for task, (*_, state) in TASKS.items()}
    sandbox.eventually(lambda: {row.task: row.state for row in fleet.status().tasks} == wanted)


async def photograph(feed: Feed) -> str:
    async with (app := Dashboard([feed])).run_test(size=(124, 23)) as pilot, asyncio.timeout(30):
        while len(feed.prospects.work) < len(TASKS):
            await pilot.pause(0.2)
        await pilot.press("down")
        while "Allow" not in (picture := app.export_screenshot()):
            await pilot.pause(0.2)
    # Its fonts would be fetched from elsewhere.
    return re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)


def main(argv: Sequence[str]) -> int:
    with Sandbox() as sandbox:
        install_chat(sandbox)
        os.environ.clear()
        os.environ.update(sandbox.env)
        stage(sandbox, Fleet())
        with feeding(()) as (feed,):
            picture = asyncio.run(photograph(feed))
    if sandbox.root.name in picture:
        print("error: the picture shows a path of this machine, so it was not kept", file=sys.stderr)
        return 1
    PICTURE.write_text(picture)
    print(f"wrote {PICTURE.relative_to(CHECKOUT)}")
    return 0
