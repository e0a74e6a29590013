"""Files outside git's hold that would make a landing differ from what its check saw."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import PurePath

from controlplane.agents.turns import turns_of
from controlplane.endpoints.transaction import Transaction
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN, Mendable
from controlplane.verbs.land.work import Work, scan
from controlplane.worktrees import tree

_MADE_BY_CHECKS = "check.output"
_SOURCE_SUFFIXES = ".c .cc .cpp .cs .go .h .java .js .jsx .kt .php .py .rb .rs .sh .swift .ts .tsx"


@contextlib.contextmanager
def noting_new_files(txn: Transaction, checkout: Checkout) -> Iterator[None]:
    """Remember the files that appear while a check runs."""

    def outside_git() -> set[str]:
        found = scan(txn, checkout)
        return {*found.untracked, *found.ignored}

    before = outside_git()
    try:
        yield
    finally:
        now, earlier = outside_git(), txn.call.recall(_MADE_BY_CHECKS) or ()
        txn.call.remember(_MADE_BY_CHECKS, sorted((now - before) | now.intersection(earlier)) or None)


def require_none(txn: Transaction, work: Work, changed: Collection[str]) -> None:
    """`changed` are the files that the landing would change."""
    made_by_checks = set(txn.call.recall(_MADE_BY_CHECKS) or ())
    if output := sorted(made_by_checks.intersection(work.found.untracked)):
        raise _mendable(
            "check_wrote_files",
            "files that appeared while the check ran would be committed",
            output,
            "delete them, or have git ignore them; commit any that is work",
        )
    if sources := _ignored_sources(txn, work, changed, but=made_by_checks):
        raise _mendable(
            "ignored_source",
            "git ignores source files that the check would see, and they would not land",
            sources,
            "commit them with git add --force if they are work, or else delete them",
        )


def _ignored_sources(txn: Transaction, work: Work, changed: Collection[str], but: set[str]) -> list[str]:
    """Those in a language of the task's change. What set-up made, or the project has too, is generated."""
    checkout, launched_at = work.checkout, turns_of(txn.view).first_at or 0
    suffixes = {PurePath(path).suffix for path in changed}.intersection(_SOURCE_SUFFIXES.split())
    own = [
        path
        for path in work.found.ignored
        if path not in but and not os.path.lexists(checkout.project / path)
    ]
    return [
        path
        for path in tree.leaves(checkout.root, own if suffixes else ())
        if PurePath(path).suffix in suffixes and (checkout.root / path).lstat().st_mtime > launched_at
    ]


def _mendable(code: str, message: str, paths: list[str], step: str) -> Mendable:
    return Mendable(code, message, [*paths[:LINES_SHOWN], f"({step})"], "Do so, and commit.")
