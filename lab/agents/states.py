"""The state that the commands give a real agent after each kind of change. The mock's log is the truth."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from controlplane.harnesses.harness import shows
from controlplane.harnesses.hooks import codex_trust, command_hooks
from controlplane.sdk import wait_for
from controlplane.store.home import Home
from lab.agents.dialects import ASKING, Event
from lab.agents.mock import ANSWER, LIMIT_SECONDS, Reply
from lab.agents.trial import BRIEF, TASK, Failed, Trial, eventually, require

#: Plays one change, leaves the agent at rest, and returns the seconds that `wait` took to notice.
Change = Callable[[Trial], float]
LONGEST_DELAY = 2
#: The mock holds a response back for this long, so that `wait` has started by the time of the change.
_HELD = 1.5
_COLOURS = [{"label": "Amber", "description": "Warm"}, {"label": "Teal", "description": "Cool"}]
_QUESTION = {"question": "Which colour?", "header": "Colour", "options": _COLOURS, "multiSelect": False}
ASKING_TOOLS: dict[str, tuple[str, Event]] = {
    "claude": ("AskUserQuestion", {"questions": [_QUESTION]}),
    "codex": ("request_user_input", {"questions": [{**_QUESTION, "id": "colour"}]}),
    "opencode": ("question", {"questions": [_QUESTION]}),
    "gemini": ("ask_user", {"questions": [{**_QUESTION, "type": "choice"}]}),
    "qwen": ("ask_user_question", {"questions": [_QUESTION]}),
}
_JOB = "until [ -e job-may-end ]; do sleep 1; done; rm job-may-end"
_JOBS: dict[str, Event] = {
    "claude": {"command": _JOB, "run_in_background": True},
    "codex": {"cmd": _JOB, "yield_time_ms": 300},
    "copilot": {"command": _JOB, "description": "Wait", "mode": "async"},
    "qwen": {"command": _JOB, "is_background": True},
}
# The others try again for minutes, and work meanwhile as far as anything shows.
_GIVE_UP = ("claude", "codex", "pi", "copilot")
_CLEAR = {"claude": "/clear", "codex": "/clear", "copilot": "/clear", "qwen": "/clear"} | dict.fromkeys(
    ("opencode", "pi"), "/new"
)
_numbers = itertools.count()


def _row(trial: Trial) -> dict[str, Any]:
    row: dict[str, Any] = trial.control("status", "--json").json
    return row


def _send(trial: Trial, reply: Reply, tool: tuple[str | None, Event] | None = None) -> str:
    text = f"Errand {next(_numbers)} is next"
    trial.mock.reply, trial.mock.tool, trial.mock.pause = reply, tool, _HELD
    trial.control("send", text)
    return text


def _notice(trial: Trial, text: str, state: str, changed_at: float | None = None) -> float:
    """Wait as a user would, and return for how long the change had been true by then."""
    result = trial.control("wait", "--json", "--timeout=120").json["result"]
    noticed_at = time.time()
    require(trial.mock.turns, f"wait lasts until the model is asked: {result}")
    last = trial.mock.turns[-1]
    require(text in last.body and (changed_at or last.ended_at), f"wait lasts until the change: {result}")
    require(result == ("idle" if state == "finished" else state), f"wait gives {state}, not {result}")
    require((shown := _row(trial)["state"]) == state, f"status gives {state}, not {shown}")
    trial.mock.reply, trial.mock.pause = "answer", 0
    return noticed_at - (changed_at or last.ended_at or 0)


def _answer(trial: Trial, answer: str) -> None:
    trial.control("answer", answer)
    result = trial.control("wait", "--json", "--timeout=120").json["result"]
    require(result == "idle", f"it comes to rest after the answer, and is not {result}")


def plain(trial: Trial) -> float:
    delay = _notice(trial, _send(trial, "answer"), "finished")
    since = _row(trial)["since"]
    trial.control("peek")
    pane = trial.sandbox.record(TASK)["tmux_pane_id"]
    width = int(trial.tmux.show(pane, "pane_width"))
    trial.tmux.tmux("resize-window", "-t", pane, "-x", str(width ^ 1))
    trial.await_activity("idle")
    require((_row(trial)["state"], _row(trial)["since"]) == ("idle", since), "a redraw changes nothing")
    return delay


def permission(trial: Trial) -> float:
    trial.mock.tool_command = ASKING
    delay = _notice(trial, _send(trial, "tool"), "blocked")
    _answer(trial, "yes")
    return delay


def _plan_mode(trial: Trial, *, on: bool) -> None:
    """For codex, which asks and plans only in that mode."""
    if ("Plan mode" in trial.screen().rstrip().rpartition("\n")[2]) != on:
        trial.type("\x1b[Z")
    eventually(lambda: ("Plan mode" in trial.screen().rstrip().rpartition("\n")[2]) == on, "the mode changes")


def question(trial: Trial) -> float:
    if trial.program.name == "codex":
        _plan_mode(trial, on=True)
    delay = _notice(trial, _send(trial, "tool", ASKING_TOOLS[trial.program.name]), "blocked")
    choices = trial.control("answer", "--json").json["choices"]
    require(choices[:2] == ["Amber", "Teal"], f"answer lists the choices: {choices}")
    before = trial.mock.turns[-1].body
    _answer(trial, "2")
    added = [trial.mock.turns[-1].body.count(each) - before.count(each) for each in ("Amber", "Teal")]
    require(added[1] > added[0], "the model is told of the second choice")
    if trial.program.name == "codex":
        _plan_mode(trial, on=False)
    return delay


def plan(trial: Trial) -> float:
    if trial.program.name == "codex":
        _plan_mode(trial, on=True)
        trial.mock.answer = "<proposed_plan>\n1. Dig\n2. Build\n</proposed_plan>"
        text = _send(trial, "answer")
    else:
        trial.control("send", "/plan", "--wait")
        text = _send(trial, "tool", ("ExitPlanMode", {}))
    delay = _notice(trial, text, "blocked")
    trial.mock.answer = ANSWER
    _answer(trial, "1")
    return delay


def _stream(trial: Trial) -> str:
    text = _send(trial, "stream")
    eventually(lambda: "Thought 2" in trial.screen().rpartition(text)[2], "the answer streams")
    require(_row(trial)["state"] == "working", "it is working")
    return text


def _press_escape(trial: Trial) -> None:
    """As a person would, so that only the agent's own witnesses can tell."""
    for key in trial.harness().interrupt_keys:
        time.sleep(trial.harness().interrupt_gap)
        trial.type(key.decode())


def _run_a_tool(trial: Trial) -> None:
    _send(trial, "tool")
    eventually(trial.tool_runs, "the tool runs")
    trial.await_activity("working")


def escape(trial: Trial) -> float:
    text = _stream(trial)
    _press_escape(trial)
    delay = _notice(trial, text, "finished", time.time())
    eventually(lambda: not trial.mock.streaming, "the turn has ended", 15)
    return delay


def error(trial: Trial) -> float:
    return _notice(trial, _send(trial, "error"), "failed")


def limit(trial: Trial) -> float:
    delay = _notice(trial, _send(trial, "limit"), "limited")
    resets_at = _row(trial)["resets_at"]
    # With an API key, claude does not pass the time on.
    if resets_at or trial.program.name in ("codex", "opencode"):
        off_by = (resets_at or 0) - time.time() - LIMIT_SECONDS
        require(abs(off_by) < 120, f"the time of the reset is the mock's: {resets_at}")
    if trial.program.name == "opencode":  # which would wait for it
        trial.control("interrupt")
    return delay


def background(trial: Trial) -> float:
    text = _send(trial, "tool", (None, _JOBS[trial.program.name]))

    def turn_is_over() -> bool:
        if _row(trial)["state"] == "blocked":
            trial.control("answer", "yes")
        requests = [turn for turn in trial.mock.turns if text in turn.body]
        return len(requests) > 1 and not requests[-1].open

    eventually(turn_is_over, "the model has ended the turn")
    trial.mock.pause = 0
    waited = trial.sandbox.run("fm-control", TASK, "wait", "--timeout=3")
    require(waited.status == 1, f"wait goes on while the job runs: {waited.stdout}")
    trial.refused("agent_working", "sleep")
    (flag := trial.sandbox.worktree(TASK) / "job-may-end").touch()
    eventually(lambda: not flag.exists(), "the job ends")
    ended_at = time.time()
    trial.control("wait", "--for=idle", "--timeout=120")
    return time.time() - max(ended_at, trial.mock.turns[-1].ended_at or 0)


def clear(trial: Trial) -> float:
    """A wake goes to the conversation that `/clear` began."""
    old = _send(trial, "answer")
    _notice(trial, old, "finished")
    if trial.program.name == "opencode":  # which takes a pasted command for a message
        trial.draft(_CLEAR["opencode"])
        eventually(lambda: shows(trial.harness().popup, trial.screen()), "the completions show")
        trial.type("\r")
        eventually(lambda: old not in trial.screen(), "the conversation has gone")
    else:
        trial.control("send", _CLEAR[trial.program.name], "--wait")
    new = _send(trial, "answer")
    delay = _notice(trial, new, "finished")
    trial.control("sleep")
    require(_row(trial)["state"] == "finished", "the news outlasts the sleep")
    _notice(trial, _send(trial, "answer"), "finished")
    sent = trial.mock.turns[-1].body
    require(new in sent and old not in sent, "it wakes in the new conversation")
    return delay


def changes_for(name: str) -> dict[str, Change]:
    changes: list[tuple[str, Change, bool]] = [
        ("turn", plain, True),
        ("asks", permission, name not in ("pi", "aider")),
        ("question", question, name in ASKING_TOOLS),
        ("plan", plan, name in ("claude", "codex")),
        ("escape", escape, True),
        ("error", error, name in _GIVE_UP),
        ("limit", limit, name in (*_GIVE_UP, "opencode")),
        ("background", background, name in _JOBS),
        ("clear", clear, name in _CLEAR),
    ]
    if name not in (*_CLEAR, "gemini"):
        return {}
    return {label: change for label, change, applies in changes if applies}


def _start(trial: Trial) -> None:
    trial.configure(f"[harnesses.{trial.program.name}]\n{trial.program.cautious or ''}\n")
    trial.spawn(BRIEF, unattended=False)
    _notice(trial, BRIEF, "finished")


def once(trial: Trial, change: Change) -> None:
    _start(trial)
    trial.notes.append(f"noticed after {change(trial):.2f} s")


def many(trial: Trial) -> None:
    """Play the changes in turn. One that is missed, or noticed late, fails the scenario at its end."""
    _start(trial)
    changes, faults, delays, loads = changes_for(trial.program.name), 0, [], []
    for label, change in itertools.islice(itertools.cycle(changes.items()), trial.changes):
        try:
            delays.append(delay := change(trial))
        except Failed as failure:
            trial.notes.append(f"{label}: MISSED: {failure}")
            trial.mock.reply, trial.mock.answer, faults = "answer", ANSWER, faults + 1
            trial.control("relaunch")
            trial.control("wait", "--timeout=120")
        else:
            loads.append(os.getloadavg()[0])
            trial.notes.append(f"{label}: {delay:.2f} s at load {loads[-1]:.1f}")
    late = sum(delay > LONGEST_DELAY for delay in delays)
    trial.notes.append(f"{trial.changes} changes: {faults} missed, {late} late")
    if delays:
        trial.notes.append(
            f"median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s; "
            f"load {min(loads):.1f} to {max(loads):.1f} on {os.cpu_count()} cores"
        )
    require(not faults and not late, f"every change is noticed within {LONGEST_DELAY} s")


def quit_by_its_user(trial: Trial) -> None:
    _start(trial)
    trial.draft("/exit" if trial.program.name in ("claude", "opencode") else "/quit")

    def has_quit() -> bool:
        # An Enter that follows the text closely is taken for part of a paste.
        trial.type("\r")
        return wait_for(lambda: not trial.processes(), 2)

    eventually(has_quit, "it quits")
    require((state := _row(trial)["state"]) == "stopped", f"it is stopped, not {state}")


def shut_down(trial: Trial) -> None:
    """Some programs exit with 0 on SIGTERM. The keys just before it were ours, so nobody has quit."""

    def terminate() -> None:
        running = trial.processes()
        for process in running:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        guard = Home.at(trial.sandbox.home).guard_path(TASK)
        eventually(lambda: not trial.processes() and not guard.exists(), "its shell has the terminal back")
        require((state := _row(trial)["state"]) == "died", f"it has died, and is not {state}")
        trial.run("fm-fleet", "recover")
        require(trial.processes(), "recover brings it back")
        trial.await_activity("idle")

    _start(trial)
    terminate()
    _notice(trial, _send(trial, "answer"), "finished")
    terminate()


def recover(trial: Trial) -> None:
    """After its terminal has gone, only the agent that was in a turn is told to go on."""

    def is_told_to_go_on() -> bool:
        trial.mock.reply, trial.mock.pause, before = "answer", 0, len(trial.mock.turns)
        running = trial.processes()
        trial.tmux.close(trial.sandbox.record(TASK))
        eventually(lambda: not any(each.is_running() for each in running), "it ends with its terminal")
        require(_row(trial)["state"] == "died", "it has died")
        trial.run("fm-fleet", "recover")
        trial.control("wait", "--timeout=120")
        return any("carry on" in turn.said for turn in trial.mock.turns[before:])

    _start(trial)
    escape(trial)
    require(not is_told_to_go_on(), "an agent that a person stopped is told nothing")
    if trial.program.name in ASKING_TOOLS:
        if trial.program.name == "codex":
            _plan_mode(trial, on=True)
        _notice(trial, _send(trial, "tool", ASKING_TOOLS[trial.program.name]), "blocked")
        require(not is_told_to_go_on(), "an agent that was asking is told nothing")
    # From its next launch on, it runs tools without asking.
    trial.configure("")
    trial.sandbox.edit_record(TASK, fm_unattended="yes")
    trial.await_turn(_send(trial, "silence"))
    trial.await_activity("working")
    _press_escape(trial)
    eventually(lambda: not trial.mock.streaming, "the turn has ended", 15)
    require(not is_told_to_go_on(), "an agent that was stopped before the model's first word is told nothing")
    _run_a_tool(trial)
    _press_escape(trial)
    eventually(lambda: not trial.harness().is_working(trial.screen()), "the turn has ended", 15)
    require(not is_told_to_go_on(), "an agent that was stopped in a tool is told nothing")
    _run_a_tool(trial)
    if trial.program.name == "pi":  # which, given the time, aborts its turn just as it does on Escape
        for process in trial.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    require(is_told_to_go_on(), "an agent that was cut off is told to go on")


def own_hooks(trial: Trial) -> None:
    """The user's hooks run beside ours."""
    home, mark = Path(trial.sandbox.env["HOME"]), trial.sandbox.root / "their-hook-ran"
    table = command_hooks({"Stop": f"touch {mark}"}, timeout=3)
    if trial.program.name == "claude":
        (home / ".claude/settings.json").write_text(json.dumps({"hooks": table}))
    else:
        (source := home / ".codex/hooks.json").write_text(json.dumps({"hooks": table}))
        with (home / ".codex/config.toml").open("a") as settings:
            for key, trust in codex_trust(str(source), table).items():
                print(f'[hooks.state."{key}"]\ntrusted_hash = "{trust["trusted_hash"]}"', file=settings)
    _start(trial)
    require(mark.exists(), "their hook has run")
    turns = [
        each["event"] for each in trial.control("log", "--json").json["events"] if each["verb"] == "watch"
    ]
    require(turns == ["working", "idle"], f"ours have logged the turn: {turns}")


def scenarios(name: str) -> dict[str, Callable[[Trial], None]]:
    if not (changes := changes_for(name)):
        return {}
    singles: dict[str, Callable[[Trial], None]]
    singles = {label: partial(once, change=change) for label, change in changes.items()}
    if name in _CLEAR:  # which are those with hooks
        singles["recover"] = recover
    if name in ("claude", "codex"):
        singles["own-hooks"] = own_hooks
    return {**singles, "quit": quit_by_its_user, "shutdown": shut_down, "changes": many}
