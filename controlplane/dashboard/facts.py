"""What is known of a task beside its state, in words."""

from __future__ import annotations

import time
from collections.abc import Iterator

from rich.text import Text

from controlplane.cli.wording.states import spent, trouble
from controlplane.dashboard.listing import CHECK_STYLES, Task
from controlplane.dashboard.text import plain


def facts(task: Task) -> list[Text]:
    """The title, and then the most pressing first."""
    return [plain([line], style) for line, style in _facts(task)]


def _facts(task: Task) -> Iterator[tuple[str, str]]:
    row = task.row
    if row.title:
        yield row.title, "bold"
    if wrong := trouble(row):
        yield wrong, "yellow"
    if row.resets_at:
        yield time.strftime("its usage limit ends %a %H:%M", time.localtime(row.resets_at)), "yellow"
    if row.check:
        hint = "; h hands that back" if row.check == "failed" else ""
        yield f"check {row.check.replace('-', ' ')}{hint}", CHECK_STYLES[row.check]
    for clash in task.clashes:
        yield f"will conflict with {clash.other} in {', '.join(clash.files)}", "red"
    if doubt := task.feed.prospects.doubts.get(task.id):
        yield f"its conflicts are not all known: {doubt}", "dim"
    if row.waits_for:
        yield f"starts after {', '.join(row.waits_for)}", ""
    if row.stacked_on:
        yield f"stacked on {row.stacked_on}", ""
    if row.tokens is not None:
        yield spent(row.tokens, row.cost, row.partial), "dim"
