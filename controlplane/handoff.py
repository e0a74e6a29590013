"""A verb that would stop its own caller runs in a detached worker, which outlives the caller."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any, NoReturn

from controlplane.endpoints.subject import own_tag
from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.outcome import Outcome
from controlplane.paths import canonical, inside
from controlplane.processes.table import Process, find_pinned, own_lineage
from controlplane.task import Task


def caller_belongs_to(task: Task) -> bool:
    """Whether this command may be one of the task's processes, or stand on its pane.

    It errs towards yes, which costs a fork and changes no result.
    """
    context, record = task.context, task.record
    if context.callers is not None:
        return False
    if context.callers_tag and context.callers_tag.names(task.home, task.task):
        return True
    pins = [record.get("fm_agent"), record.get("fm_pane")] if own_tag(task.home, task.task, record) else []
    pins += (task.journal.get("sighting") or {}).get("pane", [])[2:3]
    worktree = canonical(record.get("worktree") or os.devnull)

    def may_end(process: Process) -> bool:
        if process.pin in pins:
            return True
        # With no pin, only the runtime could say whose agent or pane this is, and it is not asked yet.
        on_a_pane = task.verb == "teardown" and process.tty is not None
        return inside(process.cwd, worktree) and (on_a_pane or bool(context.harnesses.matcher.match(process)))

    return any(map(may_end, own_lineage()[1:]))


def run_detached(task: Task, verb: Callable[[], Outcome]) -> Outcome:
    """Relay the worker's result for as long as this process is left alive."""
    reading, writing = os.pipe()
    callers = [process.pin for process in own_lineage()]
    if (go_between := os.fork()) == 0:
        os.close(reading)
        os.setsid()
        if os.fork() == 0:
            _work(task, verb, writing, callers)
        os._exit(0)
    os.close(writing)
    os.waitpid(go_between, 0)
    task.changed("handed the verb to a detached worker")
    with open(reading, "rb") as pipe:
        worker = find_pinned(pipe.readline().decode().strip())
        if worker and not _is_under_an_agent(task):
            # A person's Ctrl+C is meant for the work. An agent's may be the effect of its own stop.
            signal.signal(signal.SIGINT, lambda *_: worker.signal(signal.SIGINT))
        line = pipe.readline()
    if not line.endswith(b"\n"):
        raise ControlError(
            "outcome_unknown",
            "the worker that ran this command ended without a result",
            next_step="run the same command again",
        )
    result = json.loads(line)
    task.context.changes, task.context.warnings = result["changes"], result["warnings"]
    if "outcome" in result:
        return Outcome(**result["outcome"])
    raise (Refusal if result["refusal"] else ControlError)(**result["error"])


def _is_under_an_agent(task: Task) -> bool:
    context = task.context
    return bool(context.callers_tag) or any(map(context.harnesses.matcher.match, own_lineage()[1:]))


def _work(task: Task, verb: Callable[[], Outcome], pipe: int, callers: list[str]) -> NoReturn:
    context = task.context
    context.callers = callers
    result: dict[str, Any]
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        try:
            os.write(pipe, f"{own_lineage()[0].pin}\n".encode())
            outcome = verb()
            result, summary = {"outcome": outcome._asdict()}, " ".join(outcome.lines[:1])
        except BaseException as error:
            failure = as_control_error(error)
            result = {"error": vars(failure), "refusal": isinstance(failure, Refusal)}
            summary = f"{failure.prefix}: {failure.message}"
        with contextlib.suppress(ControlError, OSError):
            _journal_result(task, summary, ok="outcome" in result)
        with open(pipe, "w") as file:
            print(json.dumps({**result, "changes": context.changes, "warnings": context.warnings}), file=file)
    finally:
        os._exit(0)


def _journal_result(task: Task, summary: str, *, ok: bool) -> None:
    with Task(task.context, "report", task.task) as report:
        report.take_control()
        report.load()
        report.journal.put(worker={"verb": task.verb, "ok": ok, "message": summary, "at": int(time.time())})
