"""A merge, rebase or cherry-pick that waits for the user to go on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from controlplane.worktrees import layout
from controlplane.worktrees.git import Git, line_joined

#: What git keeps as files, whichever way it stores refs.
FILES = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or git am",
    "MERGE_HEAD": "a merge",
    "sequencer": "a cherry-pick or revert",
}
# These are refs, which in a reftable repository are no files.
_REFS = {
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "MERGE_AUTOSTASH": None,
    "REBASE_HEAD": None,
}
_NAMING_COMMITS = (
    "MERGE_HEAD",
    *(f"rebase-{kind}/{name}" for kind in ("merge", "apply") for name in ("orig-head", "onto", "autostash")),
)
_OBJECT_ID = re.compile(r"\b[0-9a-f]{40,64}\b")


class Paused(NamedTuple):
    operation: str | None = None
    refs: Mapping[str, str] = MappingProxyType({})
    commits: Sequence[str] = ()  #: All that it needs in order to go on, or to be aborted.


def read(git_dir: Path) -> Paused:
    answers = Git.inside(git_dir).lines("cat-file", "--batch-check=%(objectname)", stdin=line_joined(_REFS))
    refs = {name: answer for name, answer in zip(_REFS, answers, strict=True) if _OBJECT_ID.fullmatch(answer)}
    in_files = [
        each
        for name in _NAMING_COMMITS
        for each in _OBJECT_ID.findall(layout.small_text(git_dir / name) or "")
    ]
    on_file = [operation for name, operation in FILES.items() if os.path.lexists(git_dir / name)]
    # A rebase picks commits, and a sequence of picks is better named by the one that has stopped.
    operations = sorted(
        [*on_file, *filter(None, map(_REFS.get, refs))], key=lambda each: each == FILES["sequencer"]
    )
    return Paused(next(iter(operations), None), refs, [*refs.values(), *in_files])
