"""A task's tokens and replies, as its real agent's transcripts have them, against what the mock served."""

from __future__ import annotations

from pathlib import Path

from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog
from controlplane.store.home import Home
from controlplane.store.record import read_record
from controlplane.transcripts.tasks import kept_usage, replies_of, usage_of
from controlplane.transcripts.values import Tokens
from lab.agents.dialects import Event
from lab.agents.trial import TASK, Trial, eventually, require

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


def tokens_and_replies(trial: Trial) -> None:
    """Over a subagent, a resume and a fresh conversation. For a harness that has a format of transcript."""
    mock, home, catalog = trial.mock, Home.at(Path(trial.sandbox.home)), Catalog(BUILT_IN)

    def counted() -> Tokens | None:
        usage = usage_of(home, read_record(home, TASK), catalog, variable=trial.sandbox.env.get)
        return usage.tokens if usage else None

    def said(last: int) -> list[str]:
        record = read_record(home, TASK)
        return [each.text for each in replies_of(home, record, catalog, last=last)]

    def await_reply(text: str) -> None:
        eventually(lambda: counted() and said(1) == [text], f"the last reply is '{text[:20]}'", 90)
        trial.await_activity("idle")

    trial.start()
    mock.tool_command, mock.tool = "echo hello", _DELEGATING.get(trial.program.name)
    mock.answer = "The errand is done."
    trial.say("Run the errand", "tool")
    await_reply(mock.answer)
    if mock.tool:
        require(any("Look around" in turn.said for turn in mock.turns), "a subagent has run")
    for answer, options in (("Resumed.", ["--resume"]), (_LONG_REPLY, [])):
        mock.answer = answer
        trial.control("relaunch", "--note", "Go on", *options)
        await_reply(mock.answer)
    trial.control("exit")
    require(said(2) == ["Resumed.", _LONG_REPLY], f"the replies are whole once it has stopped: {said(2)}")

    recorded = [
        each.usage for each in mock.served if not (each.aside and trial.program.name in _UNRECORDED_TITLES)
    ]
    served = Tokens(
        input=sum(each.input for each in recorded),
        cache_read=sum(each.cached for each in recorded),
        output=sum(each.output for each in recorded),
    )
    require(counted() == served, f"{counted()} is what was served, {served}: {mock.served}")
    trial.run("fm-teardown", TASK, "--force")
    (kept,) = kept_usage(home, TASK).values()
    require(kept.tokens == served, "the figures are kept after the teardown")
    # Only claude is given the name of a real model.
    priced = trial.program.name == "claude"
    require(bool(kept.cost) if priced else kept.cost is None, f"only a known model has a cost: {kept}")
    require(kept.partial != priced, f"the figure is partial only for want of a price: {kept}")
