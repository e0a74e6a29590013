"""Turns that run in a harness's shared daemon, where no signal of ours may go."""

from __future__ import annotations

from pathlib import Path

from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.harnesses.census import Census
from controlplane.harnesses.harness import Harness
from controlplane.paths import canonical
from controlplane.processes.table import Process


def daemon_turns(txn: Transaction, census: Census, harness: Harness) -> list[str]:
    """The conversations in the task's worktree that a daemon holds open in the middle of a turn."""
    from controlplane.harnesses.history import running_codex_turn

    worktree = canonical(txn.record.worktree)
    return sorted(filter(None, (running_codex_turn(path, worktree) for path in _held(txn, census, harness))))


def daemon_holds(txn: Transaction, harness: Harness, conversation: str) -> bool:
    """Whether a daemon has this conversation open. An agent that keeps away from it can then only read it."""
    return any(conversation in path.name for path in _held(txn, txn.context.census(), harness))


def _held(txn: Transaction, census: Census, harness: Harness) -> set[Path]:
    if harness.history != "codex" or not census.serves(harness):
        return set()
    matcher = txn.context.harnesses.matcher
    daemons = [each for each in census.table if (match := matcher.match(each)) and match.is_daemon]
    return {Path(file.path) for daemon in daemons for file in daemon.detail("open_files") or ()}


def may_use_daemon(txn: Transaction, agent: Process) -> bool:
    match = txn.context.harnesses.matcher.match(agent)
    return bool(match and (flag := match.harness.standalone_flag) and flag not in agent.argv)


def require_no_daemon_turn(txn: Transaction, next_harness: Harness | None = None) -> None:
    """Refuse while a turn that has outlived its agent works in the task's worktree."""
    last = txn.context.harnesses.family(txn.record.harness)
    for harness in (next_harness, last):
        if harness and harness.daemon_commands:
            if turns := daemon_turns(txn, txn.context.census(), harness):
                raise turn_goes_on(txn, harness, turns[0])
            return


def turn_goes_on(txn: Transaction, harness: Harness, conversation: str) -> Refusal:
    rejoin = " ".join((harness.programs[0], *harness.resume)).replace("{conversation}", conversation)
    return Refusal(
        "turn_in_daemon",
        f"a turn still runs in {txn.record.worktree}, in the shared {harness.name} daemon",
        next_step=f"wait, or end it with Escape in its agent or in `{rejoin}`; then run this command again",
    )
