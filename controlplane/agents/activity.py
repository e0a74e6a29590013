"""A task's state: calling its witnesses, and telling news from what somebody has seen."""

from __future__ import annotations

import contextlib
import re
import time
import zlib
from typing import Literal, NamedTuple, get_args

from controlplane.agents.endings import transcripts_ending, transcripts_turn
from controlplane.agents.traffic import STAMP_SECONDS, Traffic, at_the_latest
from controlplane.agents.turns import ENDINGS, NamedConversation, Turns, turns_of, was_quit
from controlplane.agents.witnesses import Sight, Verdict, Witnesses, last_word, weigh
from controlplane.context import Context
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.view import TaskView
from controlplane.errors import as_control_error
from controlplane.harnesses.harness import Activity, Harness, shows
from controlplane.harnesses.menus import last_menu
from controlplane.processes.table import Process
from controlplane.store import looks

_DUE_SECONDS = 60

#: The most urgent first. `busy` is while a verb stops or starts the agent.
State = Literal[
    "died",
    "blocked",
    "failed",
    "limited",
    "stalled",
    "finished",
    "working",
    "busy",
    "unknown",
    "idle",
    "queued",
    "asleep",
    "stopped",
]


class Reading(NamedTuple):
    """A task's state, and what goes with it."""

    state: State
    #: Of a live agent, where it is known. A turn or a background job under way is `working`.
    activity: Activity | None = None
    since: float | None = None
    #: Whether a hook or a transcript gave `since`. If not, it is a terminal's stamp, which a redraw moves.
    since_is_exact: bool = False
    resets_at: float | None = None  #: When a usage limit ends, where that is known.
    background: bool = False  #: Whether its turn is over, and a job that it began still runs.
    #: How the last turn ended, if it did so after our last prompt: one of `turns.ENDINGS`.
    ending: str | None = None
    unread: bool = False  #: Whether its agent is at rest after a turn, and nobody has looked since.
    prompted_at: float | None = None  #: When we last gave it a prompt.
    #: Those that the hooks have named over all launches. The present one comes last.
    conversations: tuple[NamedConversation, ...] = ()
    question: str | None = None  #: The line of its screen that asks, if it is blocked.

    @property
    def turn_ended(self) -> bool:
        """Whether a turn has ended since the last prompt that we gave."""
        return self.ending is not None


def harness_of(context: Context, view: TaskView, seen: Observation) -> Harness | None:
    """A person may have started another harness in the pane than the recorded one."""
    recorded, agent = context.harnesses.family(view.record.harness), seen.agents[0]
    return (
        recorded
        if recorded and view.pin("fm_agent") == agent.pin
        else seen.census.harness_of(agent) or recorded
    )


def activity(context: Context, view: TaskView, seen: Observation, screen: str | None) -> Activity | None:
    """What a live agent is doing. A dialog outranks the rest, since its turn still counts as busy."""
    return reading(context, view, seen, screen).activity if seen.agents else None


def activity_now(context: Context, view: TaskView, seen: Observation) -> Activity | None:
    return reading_now(context, view, seen).activity if seen.agents else None


def reading_now(context: Context, view: TaskView, seen: Observation) -> Reading:
    return reading(context, view, seen, view.screen(seen.where.pane) if seen.agents else None)


def reading(context: Context, view: TaskView, seen: Observation, screen: str | None) -> Reading:
    """The state of a task with or without an agent. It is never `busy`, which only a survey can tell."""
    turns = turns_of(view)
    if seen.agents and seen.agents[0].suspended:
        found = Reading("stalled")
    elif seen.agents:
        found = _of_the_living(context, view, seen, screen, turns)
    elif seen.agent == "stopped":
        found = _of_the_stopped(context, view, turns)
    else:
        found = Reading("unknown")
    if found.state == "blocked" and screen:
        found = found._replace(question=_asking_line(screen))
    return found._replace(prompted_at=turns.prompted_at, conversations=tuple(turns.conversations.values()))


def _asking_line(screen: str) -> str | None:
    """Further up, a line with a question mark may be an old prompt. So a menu's own heading goes first."""
    if (menu := last_menu(screen)) and menu.heading.endswith(("?", ".", ":")):
        return menu.heading
    lines = (line.strip(" \N{BOX DRAWINGS LIGHT VERTICAL}") for line in reversed(screen.splitlines()))
    return next((line for line in lines if line.endswith("?")), None)


def intent_of(view: TaskView) -> str:
    """Whether the task is meant to be `running`, is `asleep`, or was `stopped` by a verb or by its user."""
    intent = view.journal.state["intent"] or "running"
    return "stopped" if intent == "running" and was_quit(view) else intent


def mark_seen(context: Context, view: TaskView, seen: Observation, screen: str | None) -> None:
    """A person has looked. If a turn is under way, its end is still news."""
    doing, turns = activity(context, view, seen, screen), turns_of(view)
    is_waking = doing is None and turns.is_of(view) and turns.has_had_no_turn
    at_rest = not seen.agents or doing == "idle" or is_waking
    looks.mark(view.home, view.task, idle=at_rest, screen=_digest(screen))


def was_cut_off(context: Context, view: TaskView) -> bool:
    """Whether the last agent is known to have stopped in a turn: not at a question, nor after Escape."""
    turns = turns_of(view)
    if not turns.is_of(view):
        return False
    ending = transcripts_ending(context, view, turns)
    harness = context.harnesses.family(view.record.get("harness", ""))
    # opencode saves a turn as aborted when its terminal closes. A person's Escape would have fired its hook.
    if ending and ending.kind == "interrupted" and harness and harness.hook_format == "opencode":
        ending = None
    word = last_word(turns, ending)
    if not (harness and word and word.kind in ("began", "continued")):
        return False
    from controlplane.harnesses.hooks import FORMATS

    form = FORMATS.get(harness.hook_format)
    if "interrupted" in harness.hooks.values() or (form and form.reports_interrupts):
        return True
    # Escape fires no hook here, so a turn that the hooks left open may as well have been stopped by a person.
    turn = transcripts_turn(context, view, turns)
    return bool(turn and turn.would_show_a_stop and turn.at >= (turns.began_at or word.at))


def _of_the_living(
    context: Context, view: TaskView, seen: Observation, screen: str | None, turns: Turns
) -> Reading:
    agent = seen.agents[0]
    traffic = Traffic.of(agent)
    sight = _sight(harness_of(context, view, seen), seen, screen, traffic)
    transcript = None
    if not (turns.is_of(view) and view.pin("fm_agent") == agent.pin):
        # Somebody else has started this agent, so of the signals only our prompts to it count.
        last = turns.last if turns.last and turns.last.kind == "prompted" else None
        turns = Turns(last=last if last and last.at >= agent.started_at - 1 else None)
    elif sight.shows not in ("working", "blocked"):
        transcript = transcripts_ending(context, view, turns, seen.agents)
    witnesses = Witnesses(turns, transcript, sight, _busy_state(context, view))
    verdict = weigh(witnesses, time.time())
    if verdict.doing == "idle" and _prompt_is_due(view, traffic):
        verdict = Verdict("working", "working")
    unread = verdict.activity == "idle" and _has_news(view, witnesses, agent, traffic, screen)
    return Reading(
        "finished" if unread and verdict.doing == "idle" else verdict.doing,
        verdict.activity,
        verdict.since or _stamp_of(verdict, traffic),
        verdict.since is not None and verdict.doing != "stalled",
        verdict.resets_at,
        verdict.background,
        verdict.ending,
        unread,
    )


def _prompt_is_due(view: TaskView, traffic: Traffic | None) -> bool:
    """Whether a person has just answered the dialog that held the launch's prompt, which now follows."""
    return bool(view.held_prompt and traffic and time.time() - traffic.input < _DUE_SECONDS)


def _of_the_stopped(context: Context, view: TaskView, turns: Turns) -> Reading:
    """An agent that is asleep keeps its news until somebody looks."""
    intent, word = intent_of(view), None
    if turns.is_of(view):
        word = last_word(turns, transcripts_ending(context, view, turns))
    ending = word if word and word.kind in ENDINGS else None
    state: State = "died" if intent == "running" else "asleep" if intent == "asleep" else "stopped"
    since = turns.quit_at if turns.is_of(view) else None
    look = looks.last_look(view.home, view.task)
    unread = False
    if state == "asleep" and look and not look.idle and turns.first_at and look.at >= turns.first_at:
        kind = ending.kind if ending else None
        state = "limited" if kind == "limited" else "failed" if kind == "failed" else "finished"
        since, unread = ending.at if ending else look.at, True
    found = Reading(state, None, since, since is not None, unread=unread)
    return found._replace(resets_at=ending.resets_at, ending=ending.kind) if ending else found


def _sight(harness: Harness | None, seen: Observation, screen: str | None, traffic: Traffic | None) -> Sight:
    pane = seen.where.pane
    told = pane.activity if pane and pane.activity in get_args(Activity) else None
    sight = Sight("unreadable" if screen is None else "strange" if screen.strip() else "blank")
    if traffic:
        sight = sight._replace(typed_at=traffic.input, silent_since=at_the_latest(traffic.output))
    if screen is None or harness is None:
        return sight._replace(shows=told) if told else sight
    shown = harness.activity(screen)
    if harness.background:
        sight = sight._replace(background=shows(harness.background, screen))
    if known := "blocked" if shown == "blocked" else told or shown:
        return sight._replace(shows=known)
    return sight._replace(shows="draft") if harness.working and shows(harness.draft, screen) else sight


def _stamp_of(verdict: Verdict, traffic: Traffic | None) -> float | None:
    """A turn begins with input, and every other state with the last output."""
    if traffic is None or verdict.doing == "unknown":
        return None
    return traffic.input if verdict.doing == "working" else traffic.output


def _has_news(
    view: TaskView, witnesses: Witnesses, agent: Process, traffic: Traffic | None, screen: str | None
) -> bool:
    """Whether an idle agent has ended a turn that nobody has looked at."""
    turns, look = witnesses.hooks, looks.last_look(view.home, view.task)
    # A start time is only right to the second.
    if look and look.at < (turns.first_at or agent.started_at - 1):
        look = None
    word = last_word(turns, witnesses.transcript)
    if (look and not look.idle) or (word and (look is None or word.at > look.at)):
        return True
    if look is None and turns.launched is None:
        with contextlib.suppress(OSError):
            if view.home.brief_path(view.task).stat().st_size > 1:
                return True
    if turns.heard or witnesses.transcript or traffic is None:
        return False
    # Only the terminal can tell of a turn that a person began: keys, and well after them other words.
    if look and (at_the_latest(traffic.input) < look.at or (screen and look.screen == _digest(screen))):
        return False
    return traffic.output > max(look.at if look else 0, traffic.input) + STAMP_SECONDS


def _digest(screen: str | None) -> int | None:
    """The same for the same words, however they are wrapped."""
    return zlib.crc32(re.sub(r"[\W\d_]", "", screen).encode(errors="replace")) if screen else None


def _busy_state(context: Context, view: TaskView) -> Activity | None:
    try:
        state: Activity | None = context.plugins.call(
            "fm_activity", home=view.home, task=view.task, record=view.record
        )
    except Exception as error:
        context.warn(as_control_error(error).message)
        return None
    return state
