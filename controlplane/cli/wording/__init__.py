"""Results in words. A result that has no wording of its own here is shown as its line for a pipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from controlplane.cli.terminal import text_lines
from controlplane.results import Done, Result

if TYPE_CHECKING:
    from controlplane.store.home import Home
    from controlplane.verbs.request import Request

F = TypeVar("F", bound=Callable[..., Any])


class View(NamedTuple):
    """What was asked for, and who reads the answer."""

    command: str
    request: Request[Any]
    home: Home
    for_a_person: bool
    short: bool = False


class ByResult(dict[str, Callable[..., Any]]):
    """Functions by the type of their argument `result`. It goes by name, so that no verb is imported."""

    def __call__(self, function: F) -> F:
        self[function.__annotations__["result"]] = function
        return function

    def find(self, result: Result) -> Callable[..., Any] | None:
        return next((self[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in self), None)


def next_step_of(result: Result, view: View) -> list[str]:
    return [f"Next: {result.next_step}"] if view.for_a_person and result.next_step else []


def lines_for(result: Result, view: View) -> Sequence[str]:
    """What a command prints on standard output."""
    if isinstance(result, Done) and not result.is_a_report:
        document = text_lines(result.document or "")
        if not view.for_a_person:
            return [*result.lines, *document]
        from controlplane.cli.wording.sentences import sentences

        return [*sentences(result), *document, *next_step_of(result, view)]
    from controlplane.cli.wording.reports import report_for

    return report_for(result, view)
