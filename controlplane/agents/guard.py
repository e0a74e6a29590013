"""The guard: a script that the pane's shell runs as soon as an agent that we launched has ended.

During a paste it throws away whatever still arrives, so that no shell reads the rest of a message. It works
even if the sender has been killed. It removes itself, so while its file is there it is still to run.
"""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator

from controlplane.agents.launcher import utility
from controlplane.endpoints.transaction import Transaction
from controlplane.processes.table import Process
from controlplane.store import files

_QUIET_TENTHS = 15


def post(task: Transaction, *, draining: bool = False) -> None:
    path = task.home.guard_path(task.task)
    lines = [f"# {task.record['spawn_gen']}", f"{utility('rm')} -f {shlex.quote(str(path))}"]
    if draining:
        stty = utility("stty")
        lines += [
            f"{stty} raw -echo min 0 time {_QUIET_TENTHS}",
            f"{utility('cat')} >/dev/null",
            f"{stty} sane",
        ]
    files.write_or_overwrite(path, "\n".join(lines) + "\n", durable=False)


def stands_behind(task: Transaction, agent: Process) -> bool:
    with contextlib.suppress(OSError, files.BadFile):
        script = files.read_bytes(task.home.guard_path(task.task))
        return (
            script.startswith(f"# {task.record.get('spawn_gen')}\n".encode())
            and task.view.pin("fm_agent") == agent.pin
        )
    return False


@contextlib.contextmanager
def draining(task: Transaction, agent: Process) -> Iterator[None]:
    """Leave the block once the agent has read the paste. After a failure the guard goes on draining."""
    post(task, draining=True)
    yield
    if stands_behind(task, agent):
        post(task)
