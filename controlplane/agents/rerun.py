"""Finishing a launch whose command was killed after the agent had started."""

from __future__ import annotations

import time
import zlib
from typing import Any

from controlplane.agents.start import confirm_up
from controlplane.endpoints.observe import Observation
from controlplane.processes.table import Process
from controlplane.task import Task

# Past this many seconds the user means a new launch, not the end of the old one.
_STILL_NEW = 600


def request_of(task: Task) -> dict[str, Any]:
    """What the journal keeps to tell a rerun of this command from another command."""
    digest = zlib.crc32(ascii(sorted(task.options.items())).encode())
    return {
        "digest": digest,
        "from": task.record.get("harness", ""),
        "replaces": task.record.get("spawn_gen"),
    }


def is_rerun(task: Task) -> bool:
    request = task.journal.get("request") or {}
    return task.journal.unfinished == task.verb and request.get("digest") == request_of(task)["digest"]


def finish_killed_launch(task: Task, seen: Observation) -> Process | None:
    """If this same command had already started the agent that runs now, see it come up and return it."""
    if task.dry_run or not is_rerun(task) or seen.others or not seen.where.pane:
        return None
    agent = seen.census.table.pinned(task.subject.pin("fm_agent"))
    launched = task.journal.get("request")["replaces"] != task.record.get("spawn_gen")
    if not (launched and agent and agent.in_foreground) or time.time() - agent.started_at > _STILL_NEW:
        return None
    task.context.say(f"an interrupted {task.verb} had already started {agent}; finishing that")
    with task.transaction(seen):
        task.stage("confirm")
        confirm_up(task, task.context.harnesses.named(task.record["harness"]), seen.where.pane, agent)
    return agent
