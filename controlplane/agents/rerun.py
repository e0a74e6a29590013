"""Finishing a launch whose command was killed after the agent had started."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable
from typing import Any

from controlplane.agents.start import confirm_up
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.processes.table import Process

# Past this many seconds the user means a new launch, not the end of the old one.
_STILL_NEW = 600


def request_of(txn: Transaction) -> dict[str, Any]:
    """What the journal keeps to tell a rerun of this command from another command."""
    digest = zlib.crc32(ascii(sorted(txn.call.options.items())).encode())
    return {
        "digest": digest,
        "from": txn.record.harness,
        "replaces": txn.record.launch,
    }


def is_rerun(txn: Transaction) -> bool:
    request = txn.journal.state["request"] or {}
    return txn.journal.unfinished == txn.verb and request.get("digest") == request_of(txn)["digest"]


def killed_launch(txn: Transaction, seen: Observation) -> Callable[[], Process] | None:
    """Return a function that finishes the launch, if a killed run of this command started the live agent."""
    request, pane = txn.journal.state["request"], seen.where.pane
    if txn.dry_run or not (request and is_rerun(txn) and pane) or seen.others:
        return None
    agent = seen.census.table.pinned(txn.view.pin("fm_agent"))
    launched = request["replaces"] != txn.record.launch
    if not (launched and agent and agent.in_foreground) or time.time() - agent.started_at > _STILL_NEW:
        return None

    def finish() -> Process:
        txn.context.say(f"an interrupted {txn.verb} had already started {agent}; finishing that")
        with txn.journalled(seen):
            txn.stage("confirm")
            confirm_up(txn, txn.context.harnesses.named(txn.record.harness), pane, agent)
            txn.journal.put(intent="running")
        return agent

    return finish
