"""Commands with a great deal to print."""

from __future__ import annotations

import json
import time
from functools import partial

from controlplane.store import history
from controlplane.store.home import Home
from controlplane.testing import Sandbox
from lab.bench.fleets import commit_everything, write_files
from lab.bench.report import Row, compared, judged, memory
from lab.bench.run import Run
from lab.bench.timing import GIT, OURS, printing, require, timed

_LINES_IN_100_KB = 2000
# What a person would type to see the same, with the worktree's own index left alone.
_GIT_DIFF = """
cd "$1" && cp "$(git rev-parse --git-path index)" "$2" && export GIT_INDEX_FILE="$2" &&
git add --intent-to-add . && git diff --stat main
"""


def streams(run: Run) -> list[Row]:
    """The memory of a diff of 50 MB, and of events on a full history."""
    with run.product() as tool:
        tool.spawn("task")
        sandbox, files = tool.sandbox, run.size(500)
        write_files(sandbox.worktree("task"), files // 2, "committed", _LINES_IN_100_KB)
        commit_everything(sandbox, sandbox.worktree("task"))
        write_files(sandbox.worktree("task"), files - files // 2, "untracked", _LINES_IN_100_KB)
        diff = timed(sandbox, "fm-control", "task", "diff")
        require(diff.stdout.count("\n+  ") == files * _LINES_IN_100_KB, "diff left lines out")
        rows = [memory(f"diff of {files / 10:g} MB", diff.peak_bytes, under_megabytes=50)]
        entries = _fill_history(sandbox, run.size(history.LIMIT))
        for command in ("events", "events --json"):
            events = timed(sandbox, "fm-fleet", *command.split())
            require(events.stdout.count("\n") == entries, f"{command} left entries out")
            rows.append(memory(f"{command}, {entries:,} entries", events.peak_bytes, under_megabytes=50))
    return rows


def untracked(run: Run) -> list[Row]:
    """diff --stat of 40,000 untracked files beside git, and beside a quarter as many."""
    timings, quarter = run.timings(), run.size(10_000)
    few, many = (f"diff --stat of {count:,} untracked files" for count in (quarter, 4 * quarter))
    with run.product() as tool:
        tool.spawn("task")
        sandbox, worktree = tool.sandbox, tool.sandbox.worktree("task")
        for row, added, count in ((few, quarter, quarter), (many, 3 * quarter, 4 * quarter)):
            write_files(worktree, added, f"new-{count}")
            shows_all = partial(printing, f" {count} files changed", sandbox)
            runs = {
                OURS: partial(shows_all, "fm-control", "task", "diff", "--stat"),
                GIT: partial(shows_all, "sh", "-c", _GIT_DIFF, "-", worktree, sandbox.root / "index"),
            }
            timings.repeat(row, runs, run.slow_rounds)
    growth = timings.median(many) / timings.median(few)
    return [
        compared(timings, many, GIT, 3),
        judged("the same, beside a quarter as many", f"{growth:.2f} times", "at most 4", growth <= 4),
    ]


def _fill_history(sandbox: Sandbox, size: int) -> int:
    """Fill both of its files to `size` bytes, and return the number of entries."""
    count, began = 0, time.time() - 86400
    for path in history.paths(Home.at(sandbox.home)):
        with path.open("w") as file:
            while file.tell() < size:
                entry = {"task": f"task-{count % 500}", "event": "idle", "at": round(began + count / 7, 3)}
                more = {"verb": "watch", "message": "its agent is idle", "version": history.VERSION}
                print(json.dumps(entry | more), file=file)
                count += 1
    return count
