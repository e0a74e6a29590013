"""A finished task's backlog item: a reminder to close it, or with a later firstmate the closing itself."""

from __future__ import annotations

import os
import re
import shlex
import shutil

from controlplane import next_steps
from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.store.config import one_word

_OLDEST_TOOL = (0, 2, 4)
_THEN = "dispatch only work whose blockers are gone and date is due."


def is_closed_by_teardown(call: Call) -> bool:
    home = call.home
    if call.record.kind == "secondmate" or "descendant" in call.options or _is_manual(call):
        return False
    return (home.data / "backlog.md").is_file() and (
        os.path.lexists(home.state / f"{call.task}.backlog-close")
        or checkout.script(home, "fm-backlog-transition-lib.sh") is not None
        or checkout.mentions(home, "backlog-close", "fm-teardown.sh")
    )


def check(call: Call) -> None:
    """Refuse whatever only that firstmate's own teardown can settle."""
    task = call.task
    if not call.record.launch:
        if "legacy_record" not in call.options:
            cause = f"task {task} has no spawn_gen, which ties a backlog item to one launch"
            raise Refusal("legacy_record", cause, next_step=next_steps.teardown(task, "--legacy-record"))
        if call.agent_runs():
            cause = f"--legacy-record needs an endpoint with no agent, and task {task} has one"
            raise Refusal("agent_alive", cause, next_step=next_steps.control(task, "exit"))
    if os.path.lexists(call.home.state / f"{task}.backlog-close"):
        raise _left_to_firstmate(call, "it has begun to close this one")
    if not _has_tool(call):
        raise _left_to_firstmate(call, "tasks-axi 0.2.4 or later is not on PATH")
    shown = checkout.ask_gate(call.home, "the backlog", *_command(call, "show"))
    if shown.status and "NOT_FOUND" not in shown.text:
        raise _left_to_firstmate(call, f"the item cannot be read: {shown.complaint}")
    if re.search(r"(?m)^\s*held: yes$", shown.text):
        raise _left_to_firstmate(call, "this one is held, so it has to be reopened instead")


def close(call: Call) -> None:
    """Close the task's backlog item. The record is still there, so if this fails a rerun tries again."""
    done = checkout.run(call.home, *_command(call, "done"), *_evidence(call))
    if done.status and "NOT_FOUND" not in done.text:
        raise ControlError("backlog_failed", f"the backlog item {call.task} was not closed: {done.complaint}")
    if done.status:
        call.warn(f"the backlog has no item {call.task} to close")


def last_line(call: Call, *, closed: bool) -> str:
    task = call.task
    if closed:
        return f"Backlog: {task} just finished, and no item of it is open. Run tasks-axi ready, and {_THEN}"
    if _is_manual(call) or not _has_tool(call):
        step = f"Update data/backlog.md - move {task} to Done, keep Done to the 10 most recent,"
        return f"Backlog: {task} just finished. {step} then re-scan Queued and {_THEN}"
    option, value = _evidence(call) or ("--pr", "PR_URL")
    command = (
        f"""tasks-axi done {task} {option} {f'"{value}"' if option == "--note" else shlex.quote(value)}"""
    )
    step = f"Run {command}, then run tasks-axi ready for dependency-cleared candidates, check date gates,"
    return f"Backlog: {task} just finished. {step} and {_THEN}"


def _evidence(call: Call) -> tuple[str, ...]:
    if call.record.kind == "scout":
        return "--report", f"data/{call.task}/report.md"
    if call.record.mode == "local-only":
        return "--note", "local main"
    return ("--pr", call.record.pr) if call.record.pr else ()


def _command(call: Call, verb: str) -> list[str]:
    return ["tasks-axi", verb, call.task, "--file", str(call.home.data / "backlog.md")]


def _is_manual(call: Call) -> bool:
    return one_word(call.home.config / "backlog-backend") == "manual"


def _has_tool(call: Call) -> bool:
    try:
        said = checkout.run(call.home, "tasks-axi", "--version").text if shutil.which("tasks-axi") else ""
    except ControlError:
        return False
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", said)
    return version is not None and tuple(map(int, version.groups())) >= _OLDEST_TOOL


def _left_to_firstmate(call: Call, cause: str) -> Refusal:
    return Refusal(
        "backlog_unsettled",
        f"this firstmate closes the backlog item of task {call.task} at teardown, and {cause}",
        next_step=f"put that right, or use its own: {checkout.BYPASS}=1 bin/fm-teardown.sh {call.task}",
    )
