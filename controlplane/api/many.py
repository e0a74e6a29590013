"""A verb for several tasks: what every such request has, and what comes of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from controlplane.api.selection import Filter
from controlplane.errors import misuse
from controlplane.results import Failure, Fields, Report, Result, Unseen, name_of
from controlplane.verbs.request import HomeRequest, R, TaskRequest

Ending = Literal["done", "failed", "skipped", "not_started"]


@dataclass(frozen=True)
class ForMany(HomeRequest[R]):
    """`verb` for the tasks that are `wanted`. A subclass's own options come after those two."""

    #: Whether filters may pick the tasks. If not, they are named.
    takes_filters: ClassVar[bool] = True

    verb: TaskRequest[Any]
    wanted: Filter

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, about in self.verb.options():
            if name in self.verb.given() and not about.in_bulk:
                raise misuse(f"{name} can be given for one task only")
        if not self.picks_tasks:
            raise misuse("say which tasks: their ids, --all, or a filter such as --project or --stopped")

    @property
    def picks_tasks(self) -> bool:
        return bool(self.wanted.given().keys() - {"jobs"})

    @property
    def is_dry(self) -> bool:
        return self.verb.is_dry

    def words(self, *, as_options: bool = False) -> tuple[list[str], list[str], str]:
        (options, _, text), (filters, tasks, _) = self.verb.words(as_options=True), self.wanted.words()
        return [*options, *filters, *super().words()[0]], tasks, text


class Each(Fields):
    """What came of one task."""

    task: str
    outcome: Ending
    reason: str | None
    error: Failure | None
    data: Result | None
    lines: Sequence[str]
    changes: Sequence[str]
    messages: Sequence[str]
    #: It was to resume its conversation, and had none to resume.
    fresh: bool = False
    #: In a dry run, why it was picked: for a host that shows this plan, and then asks for it.
    premise: Any = None
    host: str | None = None

    @classmethod
    def of(cls, task: str, outcome: Ending, reason: str | None = None) -> Each:
        return cls(
            task=task,
            outcome=outcome,
            reason=reason,
            error=None,
            data=None,
            lines=(),
            changes=(),
            messages=(),
        )

    @property
    def name(self) -> str:
        return name_of(self.task, self.host)

    @property
    def told(self) -> Sequence[str]:
        """Its lines in a pipe."""
        if self.outcome == "done":
            return [f"{self.host}: {line}" if self.host else line for line in self.lines]
        cause = self.error.message if self.error else self.reason
        return [f"{self.outcome.replace('_', ' ')} {self.name}: {cause}"]


class Summary(Fields):
    done: int
    failed: int
    skipped: int
    not_started: int


class Results(Report):
    results: Sequence[Each]
    summary: Summary
    fresh: Sequence[str]
    interrupted: bool = False

    merged: ClassVar[Sequence[str]] = ("results",)

    @classmethod
    def of(cls, results: Sequence[Each], diagnostics: Sequence[Unseen]) -> Results:
        counts = Counter(each.outcome for each in results)
        summary = Summary(
            done=counts["done"],
            failed=counts["failed"],
            skipped=counts["skipped"],
            not_started=counts["not_started"],
        )
        fresh = [each.name for each in results if each.fresh]
        return cls(
            complete=not diagnostics, diagnostics=diagnostics, results=results, summary=summary, fresh=fresh
        )

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        return int(bool(super().exit_code or self.summary.failed or self.summary.not_started))
