"""What the commands say that a real agent has replied and spent, against what the mock served."""

from __future__ import annotations

from pathlib import Path

from controlplane.store.home import Home
from controlplane.transcripts.tasks import kept_usage
from controlplane.transcripts.values import Tokens
from lab.agents.dialects import Event
from lab.agents.mock import ANSWER
from lab.agents.trial import BRIEF, TASK, Trial, eventually, require, working_in

_ERRAND = {"description": "Look", "prompt": "Look around"}
#: The tool that starts a subagent. codex keeps its own in a namespace, which the mock cannot call.
_DELEGATING: dict[str, tuple[str, Event]] = {
    "claude": ("Agent", {**_ERRAND, "subagent_type": "general-purpose", "run_in_background": False}),
    "copilot": ("task", {**_ERRAND, "agent_type": "general-purpose", "name": "look"}),
    "gemini": ("invoke_agent", {"agent_name": "generalist", "prompt": "Look around"}),
    "opencode": ("task", {**_ERRAND, "subagent_type": "general"}),
    "qwen": ("agent", {**_ERRAND, "subagent_type": "general-purpose", "run_in_background": False}),
}
#: These record nowhere the call that makes a conversation's title.
_UNRECORDED_TITLES = ("codex", "opencode")
_LONG_REPLY = "\n".join(f"Line {number} of the report." for number in range(70))


def _served(trial: Trial) -> Tokens:
    skips_titles = trial.program.name in _UNRECORDED_TITLES
    recorded = [each.usage for each in trial.mock.served if not (each.aside and skips_titles)]
    return Tokens(
        input=sum(each.input for each in recorded),
        cache_read=sum(each.cached for each in recorded),
        output=sum(each.output for each in recorded),
    )


def _replies(trial: Trial, last: int) -> list[str]:
    return [each["text"] for each in trial.control("reply", f"--last={last}", "--json").json["replies"]]


def _converse(trial: Trial, text: str, answer: str) -> None:
    trial.mock.answer = answer
    sent = trial.control("send", text, "--wait", "--timeout=120", "--json").json
    require(sent.get("reply") == answer, f"send --wait gives the reply '{answer[:20]}': {sent}")


def tokens_and_replies(trial: Trial) -> None:
    """Over a subagent, a resume and a fresh conversation. For a harness that has a format of transcript."""
    mock = trial.mock
    trial.start()
    mock.reply, mock.tool_command, mock.tool = "tool", "echo hello", _DELEGATING.get(trial.program.name)
    _converse(trial, "Run the errand", "The errand is done.")
    if mock.tool:
        require(any("Look around" in turn.said for turn in mock.turns), "a subagent has run")
    for mock.answer, options in (("Resumed.", ["--resume"]), ("Begun afresh.", [])):
        trial.control("relaunch", "--note", "Go on", *options)
        trial.control("wait", "--timeout=120")
        eventually(lambda: _replies(trial, 1) == [mock.answer], f"reply gives '{mock.answer}'", 30)
    _converse(trial, "Write the report", _LONG_REPLY)
    trial.control("exit")
    require(trial.control("reply").stdout == f"{_LONG_REPLY}\n", "reply is whole once the agent has stopped")
    said = _replies(trial, 3)
    require(said == ["Resumed.", "Begun afresh.", _LONG_REPLY], f"--last goes back over launches: {said}")

    served, row = _served(trial), trial.control("status", "--json").json
    require(row["tokens"] == served.total, f"{row['tokens']} tokens are what was served: {mock.served}")
    words = (row["title"], row["said"])
    require(words == (BRIEF, _LONG_REPLY.splitlines()[0]), f"the row has the title and the reply: {words}")
    # Only claude is given the name of a real model.
    priced = trial.program.name == "claude"
    require(bool(row["cost"]) if priced else row["cost"] is None, f"only a known model has a cost: {row}")
    require(row["partial"] != priced, f"the figure is partial only for want of a price: {row}")
    trial.run("fm-teardown", TASK, "--force")
    totals = trial.run("fm-fleet", "report", "--json").json["totals"]
    require((totals["tokens"], totals["cost"]) == (row["tokens"], row["cost"]), f"they are kept: {totals}")
    (kept,) = kept_usage(Home.at(Path(trial.sandbox.home)), TASK).values()
    require(kept.tokens == served, f"each kind of token is as served: {kept.tokens}, and {served}")
    trial.notes.append(f"{served.total:,} tokens in {len(mock.served)} responses")


def adopting(trial: Trial) -> None:
    """A conversation that a person began in a worktree of their own becomes a task's."""
    sandbox, folder = trial.sandbox, trial.sandbox.home / "worktrees" / TASK
    sandbox.git(sandbox.project, "worktree", "add", "-qb", "by-hand", folder)
    pane = trial.tmux.open_window("theirs", "by-hand", folder)
    trial.tmux.type(pane, f"{trial.command_by_hand(BRIEF)}\r")
    eventually(lambda: ANSWER in trial.tmux.screen(pane), "the person's agent answers")
    adopt = ("fm-spawn", TASK, "--backend=tmux", f"--worktree={folder}", "--resume", "--json")
    refused = sandbox.run(*adopt, cwd=sandbox.project)
    require(refused.status == 1, f"it is not taken from an agent that still runs: {refused.stdout}")
    trial.tmux.tmux("kill-pane", "-t", pane)
    eventually(lambda: not working_in(folder), "the person's agent has ended")

    turns = len(trial.mock.turns)
    harness = trial.run(*adopt, f"--model={trial.program.model}").json["harness"]
    require(harness == trial.program.name, f"the harness is the conversation's, and not {harness}")
    require(_replies(trial, 1) == [ANSWER], "reply gives what was said before the adoption")
    trial.control("wait", "--timeout=120")
    require(len(trial.mock.turns) == turns, "the adoption prompts nothing")
    _converse(trial, "Carry on by daylight", "Adopted.")
    require(BRIEF in trial.mock.turns[-1].body, "the agent has the person's conversation")
    trial.control("relaunch", "--resume", "--note", "The teal note")
    sent = trial.await_turn("The teal note").body
    require(BRIEF in sent and "by daylight" in sent, "a relaunch resumes that conversation too")
