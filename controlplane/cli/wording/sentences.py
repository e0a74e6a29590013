"""The result of a change, as a sentence for a person."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.cli.wording import ByResult
from controlplane.results import Done

if TYPE_CHECKING:
    from controlplane.verbs.answer import Answered
    from controlplane.verbs.check import Passed
    from controlplane.verbs.exit import Exited
    from controlplane.verbs.interrupt import Interrupted
    from controlplane.verbs.land import Landed
    from controlplane.verbs.rebind import Bound
    from controlplane.verbs.relaunch import Relaunched
    from controlplane.verbs.send import Sent
    from controlplane.verbs.sleep import Asleep
    from controlplane.verbs.spawn import Enqueued, Spawned
    from controlplane.verbs.teardown import TornDown
    from controlplane.verbs.update import Updated
    from controlplane.verbs.wait import Reached
    from controlplane.worktrees.restore import Restored

_sentences = ByResult()
_STATES = {
    "idle": "is idle",
    "blocked": "asks a question",
    "failed": "has ended its turn in an error",
    "limited": "has reached a usage limit",
    "stalled": "is silent on a screen that is not recognised",
    "stopped": "has no agent any more",
}


def sentences(result: Done) -> Sequence[str]:
    word = _sentences.find(result)
    return word(result) if word else result.lines


@_sentences
def _enqueued(result: Enqueued) -> list[str]:
    after = f", to start after {', '.join(result.after)}" if result.after else ""
    return [f"Queued {result.task}{after}."]


@_sentences
def _spawned(result: Spawned) -> list[str]:
    return [f"Started {result.task}: {result.harness} is in {result.worktree}."]


@_sentences
def _relaunched(result: Relaunched) -> list[str]:
    return [f"Relaunched {result.task} with {result.harness}."]


@_sentences
def _exited(result: Exited) -> list[str]:
    if result.result == "endpoint-gone":
        return [f"{result.task} has no agent, and its pane has gone. Its work is kept."]
    if result.result == "already-stopped":
        return [f"The agent of {result.task} had already stopped."]
    return [f"The agent of {result.task} has stopped. Its work is kept."]


@_sentences
def _interrupted(result: Interrupted) -> list[str]:
    return [f"Interrupted the agent of {result.task}."]


@_sentences
def _sent(result: Sent) -> list[str]:
    said = {
        "sent": f"Sent the message to {result.task}.",
        "already-sent": f"{result.task} had the message already. The same command now sends it anew.",
        "queued": f"Queued the message for {result.task}, which is in the middle of a turn.",
    }
    return [said[result.result], *([f"{result.task} {_STATES[result.state]}."] if result.state else [])]


@_sentences
def _answered(result: Answered) -> list[str]:
    if result.result == "pressed":
        return [f"Pressed the keys, and {result.task} still asks a question."]
    return [f"Answered the question of {result.task}."]


@_sentences
def _reached(result: Reached) -> list[str]:
    return [f"{result.task} {_STATES[result.result]}."]


@_sentences
def _asleep(result: Asleep) -> list[str]:
    if result.result == "already-asleep":
        return [f"{result.task} was already asleep."]
    return [f"{result.task} is asleep. A message wakes it, and so does attaching."]


@_sentences
def _passed(result: Passed) -> list[str]:
    return [f"The check passes on {result.task} as it stands."]


@_sentences
def _updated(result: Updated) -> list[str]:
    if result.result == "up-to-date":
        return [f"{result.task} has all of {result.base} already."]
    return [f"Brought {result.base} into {result.task}."]


@_sentences
def _landed(result: Landed) -> list[str]:
    if result.pr:
        said = [f"The pull request of {result.task} is {result.pr}"]
    elif result.commit:
        pushed = ", and pushed it" if result.pushed else ""
        said = [f"Landed {result.task} in {result.into}, as {result.commit[:9]}{pushed}."]
    else:
        said = [f"All the work of {result.task} is in {result.into} already."]
    return [*said, *sentences(result.teardown)] if result.teardown else said


@_sentences
def _torn_down(result: TornDown) -> list[str]:
    return [f"Tore down {result.task}.", *(result.notes or ())]


@_sentences
def _restored(result: Restored) -> list[str]:
    started = [f"Started {result.task} there."] if result.pid else []
    return [f"Restored the work of {result.task} to {result.worktree}.", *started]


@_sentences
def _bound(result: Bound) -> list[str]:
    if result.result == "abandoned":
        return [f"{result.task} has given up its pane, which was not touched."]
    if result.result == "already-bound":
        return [f"The pane of {result.task} was known already."]
    return [f"The pane of {result.task} is proven to be its own."]
