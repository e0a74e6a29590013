"""`fm-control <task> answer`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

from controlplane import next_steps
from controlplane.agents.activity import harness_of
from controlplane.context import Context
from controlplane.endpoints.resolve import look, read_view
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal, misuse
from controlplane.harnesses.harness import ANSWER_KEYS, CLICK, is_answer_key
from controlplane.results import (
    Done,
    Instead,
)
from controlplane.store import looks
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import option
from controlplane.verbs.send import open_console

if TYPE_CHECKING:
    from controlplane.agents.console import Console

_KEYS = f"single characters, and {', '.join(ANSWER_KEYS)}"


class Answered(Done):
    """`result` is `question`, `answered`, or `pressed` if a question still shows."""

    question: str | None = None
    answers: Sequence[str] | None = None  #: Which of `yes` and `no` it takes.
    choices: Sequence[str] | None = None  #: Those of a numbered menu. The first is number 1.
    keys: str | None = None

    on_line: ClassVar[Sequence[str]] = ("keys",)

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "wait" if self.result == "answered" else "answer")

    @property
    def is_a_report(self) -> bool:
        return self.result == "question"


@dataclass(frozen=True)
class Answer(Change[Answered]):
    """Print the question that the agent asks, or answer it. `yes` is for this once, never for always."""

    name, needs_agent = "answer", True
    reply: str | None = option(
        "yes, no, or the number of a choice",
        "yes|no|NUMBER",
        positional=True,
    )
    _: KW_ONLY
    keys: Sequence[str] = option(f"press these: {_KEYS}", "KEY", many=True, greedy=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reply is not None and not re.fullmatch("yes|no|[1-9][0-9]?", self.reply):
            raise misuse(f"an answer is yes, no or the number of a choice, not '{self.reply}'")
        if self.reply and self.keys:
            raise misuse("give an answer or --keys, not both")
        for key in (each for each in self.keys if not is_answer_key(each)):
            raise misuse(f"'{key}' is not a key: --keys takes {_KEYS}")

    @property
    def changes(self) -> bool:
        return bool(self.reply or self.keys)

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Answered | Instead:
        if self.changes:
            return super().run(context, task, premise)
        view = read_view(context, task)
        seen = look(context, view)
        harness, screen = seen.agents and harness_of(context, view, seen), view.screen(seen.where.pane) or ""
        if not harness or harness.activity(screen) != "blocked":
            raise _no_question(task)
        lines, answers = _question(screen), [each for each in ("yes", "no") if harness.keys_for(each, screen)]
        choices = list(menu.choices) if (menu := harness.menu_on(screen)) else []
        numbers = [f"1..{len(choices)}"] if choices else []
        context.say(
            f"answer with: fm-control {task} answer {' | '.join([*answers, *numbers, '--keys KEY...'])}"
        )
        return Answered(
            result="question", task=task, question="\n".join(lines), answers=answers, choices=choices
        )

    def check(self, txn: Transaction) -> Plan[Answered]:
        console = open_console(txn, txn.observe(), "nothing was pressed")
        if console.harness.activity(screen := console.screen()) != "blocked":
            raise _no_question(txn.task_id)
        at_a_dialog = bool(console.harness.dialog_on(screen))
        number = int(self.reply) if self.reply and self.reply.isdecimal() else None
        if number:
            keys = console.keys_to_choose(number)
        else:
            keys = console.keys_for(self.reply) if self.reply else self.keys
        special = {**ANSWER_KEYS, CLICK: ANSWER_KEYS["escape"]}
        if set(b"".join(special.get(key, b"") for key in keys)) & set(txn.backend.unsendable):
            raise ControlError(
                "unsupported",
                f"{txn.backend.name} cannot press {' '.join(keys)}",
                next_step=next_steps.control(txn.task_id, "attach"),
            )

        def apply() -> Answered:
            looks.mark(txn.home, txn.task_id, idle=False)
            if number:
                pressed, gone = console.choose(number)
            else:
                pressed, gone = console.say(self.reply) if self.reply else (keys, console.answer(keys))
            if gone:
                if txn.journal.state["typing"] and console.agent.again():
                    _release_prompt(console, declined=self.reply == "no" and at_a_dialog)
                return Answered(result="answered", task=txn.task_id, keys=",".join(pressed))
            txn.context.say(f"a question shows now; read it with fm-control {txn.task_id} answer")
            question = "\n".join(_question(console.screen()))
            return Answered(result="pressed", task=txn.task_id, keys=",".join(pressed), question=question)

        return Plan(lambda: [f"press {' '.join(keys)} at {console.agent} in {txn.view.target}"], apply)


def _release_prompt(console: Console, *, declined: bool) -> None:
    from controlplane.agents.held import release_prompt

    try:
        release_prompt(console, declined=declined)
    except ControlError as error:
        if console.agent.again():  # or else the answer has ended it
            error.next_step = next_steps.control(console.txn.task_id, "relaunch")
            raise


def _question(screen: str) -> list[str]:
    """The whole screen, since any part of it may belong to what is to be allowed."""
    return [line.rstrip() for line in screen.splitlines() if line.strip()]


def _no_question(task: str) -> Refusal:
    return Refusal(
        "no_question",
        f"task {task} shows no question that is recognised",
        next_step=next_steps.control(task, "peek"),
    )
