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


def request_of(task: Transaction) -> dict[str, Any]:
    """What the journal keeps to tell a rerun of this command from another command."""
    digest = zlib.crc32(ascii(sorted(task.options.items())).encode())
    return {
        "digest": digest,
        "from": task.record.get("harness", ""),
        "replaces": task.record.get("spawn_gen"),
    }


def is_rerun(task: Transaction) -> bool:
    request = task.journal.state["request"] or {}
    return task.journal.unfinished == task.verb and request.get("digest") == request_of(task)["digest"]


def killed_launch(task: Transaction, seen: Observation) -> Callable[[], Process] | None:
    """If this same command had already started the agent that runs now: what sees it come up."""
    request, pane = task.journal.state["request"], seen.where.pane
    if task.dry_run or not (request and is_rerun(task) and pane) or seen.others:
        return None
    agent = seen.census.table.pinned(task.view.pin("fm_agent"))
    launched = request["replaces"] != task.record.get("spawn_gen")
    if not (launched and agent and agent.in_foreground) or time.time() - agent.started_at > _STILL_NEW:
        return None

    def finish() -> Process:
        task.context.say(f"an interrupted {task.verb} had already started {agent}; finishing that")
        with task.journalled(seen):
            task.stage("confirm")
            confirm_up(task, task.context.harnesses.named(task.record["harness"]), pane, agent)
            task.journal.put(intent="running")
        return agent

    return finish
