"""Weighing what a live agent's hooks, transcript and screen say. Nothing here reads or writes."""

from __future__ import annotations

from typing import Literal, NamedTuple

from controlplane.agents.turns import ENDINGS, OPEN, Turns
from controlplane.harnesses.harness import Activity
from controlplane.store.signals import Signal

Doing = Literal["working", "idle", "blocked", "limited", "failed", "stalled", "unknown"]

STALL_SECONDS = 20
#: A program paints the sign of a turn within this long of its hook,
_PAINT_SECONDS = 1
#: and begins one within this long of a prompt, even as it starts on a busy machine.
_START_SECONDS = 60
#: During a turn it redraws at least this often.
_REDRAW_SECONDS = 3


class Sight(NamedTuple):
    """What the pane shows now."""

    #: `draft` is a box with unsent text and no sign of a turn, and `strange` a screen that is not known.
    shows: Activity | Literal["draft", "strange", "blank", "unreadable"]
    #: Whether it shows a background job. None where it cannot say.
    background: bool | None = None
    #: A moment at which the agent last read keys, or a little before.
    typed_at: float = 0
    #: The last moment at which the agent may have written to it.
    silent_since: float | None = None


class Witnesses(NamedTuple):
    hooks: Turns
    #: How the transcript's last turn ended, if it has.
    transcript: Signal | None
    sight: Sight
    #: What a plugin's own hooks say. It has no date.
    plugin: Activity | None = None


class Verdict(NamedTuple):
    doing: Doing
    #: The same in the three words of `activity`. A turn that is stalled or being retried is still `working`.
    activity: Activity | None
    since: float | None = None  #: None if no witness has dated it.
    resets_at: float | None = None
    background: bool = False
    #: One of `ENDINGS`, once a turn has ended since our last prompt and nothing of it runs.
    ending: str | None = None


def last_word(hooks: Turns, transcript: Signal | None) -> Signal | None:
    """The later of the two. A hook knows of background jobs, and a transcript more of errors."""
    hook = hooks.last
    if hook is None or transcript is None:
        return hook or transcript
    if hook.kind not in ENDINGS:
        return transcript if transcript.at >= hook.at else hook
    is_same_turn = transcript.at >= (hooks.began_at or hook.at)
    if is_same_turn and transcript.kind in ("failed", "limited") and hook.kind != "limited":
        return transcript._replace(at=hook.at)
    return hook._replace(resets_at=hook.resets_at or transcript.resets_at) if is_same_turn else hook


def weigh(witnesses: Witnesses, now: float) -> Verdict:
    """The screen is the newest witness, so the others count where it is silent or has yet to catch up."""
    sight, word = witnesses.sight, last_word(witnesses.hooks, witnesses.transcript)
    kind, at = (word.kind, word.at) if word else (None, None)
    if "blocked" in (sight.shows, witnesses.plugin):
        return Verdict("blocked", "blocked", at if kind == "asked" or kind in ENDINGS else None)
    if sight.shows == "working":
        if word and kind == "limited" and (word.resets_at or 0) > now:  # it waits to try again
            return Verdict("limited", "working", at, word.resets_at)
        return Verdict("working", "working", None if kind in ENDINGS else at)

    silence = now - sight.silent_since if sight.silent_since else 0
    draft_at_rest = kind in ENDINGS or (kind != "asked" and silence >= _REDRAW_SECONDS)
    if sight.shows == "idle" or (sight.shows == "draft" and draft_at_rest):
        if word and now - word.at < _patience(witnesses.hooks, word):
            return Verdict("working", "working", at)
        return _at_rest(witnesses, word)

    if kind == "asked":
        return Verdict("blocked", "blocked", at)
    if kind in OPEN or (kind not in ENDINGS and witnesses.plugin == "working"):
        verdict = Verdict("working", "working", at)
    elif (kind in ENDINGS and not witnesses.hooks.has_had_no_turn) or witnesses.plugin == "idle":
        verdict = _at_rest(witnesses, word)
    else:
        verdict = Verdict("unknown", None)
    # A program that has painted nothing yet may only be slow to start.
    stalls_after = {"strange": STALL_SECONDS, "blank": _START_SECONDS}.get(sight.shows)
    if stalls_after and silence >= stalls_after and verdict.doing not in ("limited", "failed"):
        return verdict._replace(doing="stalled", since=sight.silent_since)
    return verdict


def _patience(hooks: Turns, word: Signal) -> float:
    """For how long this word outweighs an idle screen."""
    if word.kind != "prompted":
        return _PAINT_SECONDS if word.kind in OPEN else 0
    if not (hooks.launched and hooks.launched.hooked):
        return 0
    return _PAINT_SECONDS if word.is_command else _START_SECONDS


def _at_rest(witnesses: Witnesses, word: Signal | None) -> Verdict:
    sight = witnesses.sight
    # No hook fires when a person stops a job.
    was_stopped = word and sight.background is False and sight.typed_at > word.at
    background = bool(sight.background or (word and word.background and not was_stopped))
    if word and word.kind == "limited":
        return Verdict(
            "limited", "working" if background else "idle", word.at, word.resets_at, background, word.kind
        )
    if word and word.kind == "failed":
        return Verdict("failed", "working" if background else "idle", word.at, None, background, word.kind)
    if background:
        return Verdict("working", "working", witnesses.hooks.began_at, background=True)
    if word is None:
        launched = witnesses.hooks.launched
        return Verdict("idle", "idle", launched.at if launched and launched.hooked else None)
    if word.kind in ENDINGS:
        return Verdict("idle", "idle", word.at, ending=word.kind)
    if word.kind in OPEN:  # Escape fires no hook
        return Verdict("idle", "idle", ending="interrupted")
    # Working hooks would have told of the turn. Without them, an idle screen is all that can be had.
    return Verdict("idle", "idle", ending=None if witnesses.hooks.heard else "ended")
