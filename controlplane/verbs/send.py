"""`fm-control <task> send`: a message goes to a proven agent once, whole, or not at all."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NoReturn

from controlplane import next_steps
from controlplane.agents.activity import harness_of, reading
from controlplane.agents.console import Console, DialogShown, plain, whole_screen
from controlplane.agents.held import release_prompt
from controlplane.agents.keys import listening_agent
from controlplane.agents.settling import Idleness
from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal, misuse
from controlplane.harnesses.harness import shows
from controlplane.hookspecs import Capability
from controlplane.results import (
    Done,
    DryRun,
    Instead,
)
from controlplane.store import looks
from controlplane.store.journal import State, Typing
from controlplane.text import parse_duration
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import option
from controlplane.verbs.waking import pinned, wake
from controlplane.waiting import wait_for

_LIMIT = 512 * 1024
# A queued message begins its turn within this long of the last one's end.
_BETWEEN_TURNS = 1.5


class Sent(Done):
    """`result` is `sent`, `queued` or `already-sent`; after `wait`, `state` is the agent's."""

    harness: str
    woke: bool
    began: bool  #: Whether a turn was seen to run.
    state: str | None = None
    #: After `wait`, the agent's answer to this message, where its transcript is read.
    reply: str | None = None

    on_line: ClassVar[Sequence[str]] = ("harness", "state")
    shown_if_given: ClassVar[Sequence[str]] = ("reply",)

    @property
    def document(self) -> str | None:
        return self.reply

    @property
    def next_step(self) -> next_steps.Command | None:
        from controlplane.verbs.wait import after_reaching

        return after_reaching(self.task, self.state) if self.state else next_steps.control(self.task, "wait")


@dataclass(frozen=True)
class Send(Change[Sent]):
    """Give the agent a message, and wake it first if it is asleep."""

    name, needs_agent, wakes_agent = "send", True, True
    message: str = option(
        "the message, of up to 512 KiB", "TEXT", positional=True, required=True, from_file=("--file", _LIMIT)
    )
    _: KW_ONLY
    wait: bool = option("return when the turn that it began has ended, and print the reply", in_bulk=False)
    timeout: float | str | None = option(
        "with --wait, give up after this long", "S", convert=parse_duration, in_bulk=False
    )
    force: bool = option("go on although the screen is not recognised")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not plain(self.message).strip():
            raise misuse("a message must have some text")
        if self.timeout is not None and not self.wait:
            raise misuse("--timeout goes with --wait")

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Sent | Instead:
        premise, attempt = pinned(context, task, premise), None
        if not (premise.attempt or self.dry_run):
            attempt = context.attempt([self.name, task, self.message])
            premise = replace(premise, attempt=attempt.id)
        try:
            return self._send(context, task, premise)
        except KeyboardInterrupt:
            if Effect.MESSAGE_SENT in context.effects:
                raise KeyboardInterrupt(f"the message has arrived; fm-control {task} wait") from None
            raise
        finally:
            if attempt and Effect.MESSAGE_SENT in context.effects:
                attempt.is_unfinished = False

    def done_before(self, txn: Transaction) -> Sent:
        txn.context.say("the message had arrived before this command was cut short; it is not sent twice")
        txn.context.changed(Effect.MESSAGE_SENT)
        return Sent(
            result="already-sent",
            task=txn.task_id,
            harness=txn.record.harness,
            woke=False,
            began=False,
        )

    def _send(self, context: Context, task: str, premise: Premise) -> Sent | Instead:
        woke = wake(context, task, premise, dry=self.dry_run)
        if woke and self.dry_run:
            return DryRun.of(self.name, task, [*(woke.steps or ()), "send the message"])
        if woke:  # which has ended what a filter saw of its agent
            premise = Premise(instance=premise.instance, attempt=premise.attempt)
        sent_at = time.time()
        sent = super().run(context, task, premise)
        if not isinstance(sent, Sent):
            return sent
        if not self.wait:
            return sent.but(woke=bool(woke))
        from controlplane.verbs.wait import Wait

        hold = 0 if sent.result == "sent" and sent.began else _BETWEEN_TURNS
        state = Wait(timeout=self.timeout).on_all(context, [task], each=True, hold=hold)[task]
        from controlplane.verbs.reply import reply_since

        since = sent_at if sent.result == "sent" else None
        return sent.but(
            woke=bool(woke), state=state, reply=reply_since(context, task, since) if state == "idle" else None
        )

    def check(self, txn: Transaction, *, after_prompt: bool = True) -> Plan[Sent]:
        seen = txn.observe()
        console, text = open_console(txn, seen, "nothing was sent"), plain(self.message)
        for sign in filter(text.lstrip().startswith, console.harness.shell_signs):
            cause = f"{console.harness.name} would run a message that begins with '{sign}' in a shell"
            raise Refusal("shell_command", cause, next_step="begin the message with something else")
        begun = Typing(launch=console.agent.pin, text=hashlib.sha256(text.encode()).hexdigest())
        earlier = txn.journal.state["sending"] or {}
        if earlier.get("by_line") and earlier.get("launch") == begun["launch"]:
            _require_open_box(console, seen, own_draft=True, entered=False)
            return Plan(
                lambda: ["end the paste that an earlier send left open, and send nothing"],
                lambda: _reveal_part(console),
            )
        is_rerun = all(earlier.get(key) == value for key, value in begun.items())
        queued = _require_open_box(
            console, seen, own_draft=is_rerun, entered=is_rerun and earlier.get("entered", False)
        )
        console.require_deliverable(text)
        if after_prompt and txn.view.held_prompt:

            def prompt_first() -> Sent:
                release_prompt(console)
                return self.check(txn, after_prompt=False).apply()

            return Plan(
                lambda: ["give it the prompt that a dialog held back", "send the message"], prompt_first
            )

        def note(step: Typing) -> None:
            txn.journal.put(sending={**step, "text": begun["text"]})

        def apply() -> Sent:
            try:
                pending: Typing = {**(earlier if is_rerun else begun), "text": text}
                console.deliver(pending, note, first=_has_just_started(console) and not queued)
            except (DialogShown, ControlError) as error:
                raise _cut_short(txn, error) from None
            txn.journal.put(**(State(sending=None) | txn.receipt(console.agent.pin)))
            txn.context.effects.forget(Effect.TYPING_BEGUN)
            txn.changed(Effect.MESSAGE_SENT)
            # A slash command may begin no turn, and is then no news.
            if not (is_command := text.lstrip().startswith("/")):
                looks.mark(txn.home, txn.task_id, idle=False)
            if (began := queued or _begins(console)) and is_command:
                looks.mark(txn.home, txn.task_id, idle=False)
            return Sent(
                result="queued" if queued else "sent",
                task=txn.task_id,
                harness=console.harness.name,
                woke=False,
                began=began,
            )

        verb = "queue" if queued else "send"
        return Plan(
            lambda: [f"{verb} {len(text.encode())} bytes to {console.agent} in {txn.view.target}"], apply
        )


def open_console(txn: Transaction, seen: Observation, otherwise: str) -> Console:
    txn.recorded_harness()
    agent = listening_agent(txn, seen, otherwise)
    txn.require(Capability.SEND, Capability.READ)
    harness, pane = harness_of(txn.context, txn.view, seen._replace(agents=[agent])), seen.where.pane
    if harness is None or pane is None:
        raise ControlError("unknown_harness", f"no harness is declared for {agent}", next_step="declare it")
    txn.backend.check_input(txn.view.server, pane)
    return Console(txn, harness, pane, agent)


def _has_just_started(console: Console) -> bool:
    """Whether this command woke the agent, whose box is then waited for."""
    txn = console.txn
    return Effect.AGENT_STARTED in txn.context.effects and bool(console.harness.ready) and not txn.force


def _require_open_box(console: Console, seen: Observation, *, own_draft: bool, entered: bool) -> bool:
    """Return whether a turn is running, which the message then waits behind."""
    txn, harness = console.txn, console.harness

    def refuse(code: str, cause: str, step: str) -> Refusal:
        return Refusal(
            code, f"the agent of task {txn.task_id} {cause}", next_step=f"fm-control {txn.task_id} {step}"
        )

    if _has_just_started(console):
        screen = whole_screen(harness, console.screen, txn.context.limits.launch_wait)
    else:
        screen = whole_screen(harness, console.screen)
    known = harness.activity(screen) or harness.is_ready(screen)
    found = reading(txn.context, txn.view, seen, screen)
    doing = "idle" if found.background else found.activity  # a background job holds no message up
    if entered:
        return False
    if doing == "blocked":
        raise refuse("agent_blocked", f"is blocked on {harness.dialog_on(screen) or 'a question'}", "answer")
    if (shows(harness.draft, screen) or shows(harness.popup, screen)) and not own_draft:
        raise refuse("draft_in_box", "has a draft in its box, which the message would be glued to", "attach")
    if doing == "working" and not harness.queues:
        raise refuse(
            "agent_working", f"is in the middle of a turn, and {harness.name} queues nothing", "wait"
        )
    if not (known or txn.force or own_draft):
        raise refuse(
            "screen_unknown", "shows a screen that is not recognised", "peek; if it is safe, add --force"
        )
    return doing == "working"


def _begins(console: Console) -> bool:
    """See the turn begin, so that a wait which follows does not take the last one's end for its own."""
    task, harness, idleness, began = console.txn, console.harness, Idleness(console.agent), False

    def settled() -> bool:
        nonlocal began
        began = harness.activity(task.view.screen(console.pane) or "") in ("working", "blocked")
        return began or idleness.lasted(0.5)

    wait_for(settled, task.context.limits.settle_wait if harness.working else 0)
    return began


def _cut_short(txn: Transaction, error: Exception) -> ControlError:
    cause = error.message if isinstance(error, ControlError) else f"a dialog came up: {error}"
    step = f"fm-control {txn.task_id} peek; the same command goes on from here, and sends nothing twice"
    if (txn.journal.state["sending"] or {}).get("by_line"):
        step = "run the same command again, to end the paste that is still open"
    return ControlError("message_undelivered", cause, next_step=step, stage="send")


def _reveal_part(console: Console) -> NoReturn:
    """Make a draft of what a send that was cut short had typed, so that no message is glued to it."""
    txn = console.txn
    try:
        console.end_paste()
    except ControlError as error:
        raise _cut_short(txn, error) from None
    txn.changed(Effect.PASTE_ENDED)
    txn.journal.put(sending=None)
    raise ControlError(
        "message_undelivered",
        "nothing was sent: the agent's box may hold a part of an earlier message that was cut short",
        next_step=f"fm-control {txn.task_id} attach, and clear its box; then send again",
        stage="send",
    )
