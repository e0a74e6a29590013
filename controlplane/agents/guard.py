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


def post(txn: Transaction, *, draining: bool = False) -> None:
    """Write the guard for the recorded launch. If `draining`, it discards the terminal's input."""
    path = txn.home.guard_path(txn.task_id)
    lines = [f"# {txn.record['spawn_gen']}", f"{utility('rm')} -f {shlex.quote(str(path))}"]
    if draining:
        stty = utility("stty")
        lines += [
            f"{stty} raw -echo min 0 time {_QUIET_TENTHS}",
            f"{utility('cat')} >/dev/null",
            f"{stty} sane",
        ]
    files.write_or_overwrite(path, "\n".join(lines) + "\n", durable=False)


def stands_behind(txn: Transaction, agent: Process) -> bool:
    """Return whether the guard will run when this agent ends."""
    with contextlib.suppress(OSError, files.BadFile):
        script = files.read_bytes(txn.home.guard_path(txn.task_id))
        return (
            script.startswith(f"# {txn.record.launch}\n".encode()) and txn.view.pin("fm_agent") == agent.pin
        )
    return False


@contextlib.contextmanager
def draining(txn: Transaction, agent: Process) -> Iterator[None]:
    """Have the guard swallow any input that a dying agent leaves unread during the block.

    Leave the block once the agent has read the paste. After a failure the guard goes on draining.
    """
    post(txn, draining=True)
    yield
    if stands_behind(txn, agent):
        post(txn)
