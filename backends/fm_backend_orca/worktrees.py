"""The git worktrees that Orca makes, names and removes."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from controlplane.sdk import ATOM, Refusal, RuntimeUnknown
from fm_backend_orca.cli import Declined, Orca, unexpected

WORKTREE_ID = rf"{ATOM}(::/[^\0-\x1f]*)?"
_NO_REPOSITORY = ("repo_not_found", "selector_not_found")
_GIT_WAIT = 120  # a checkout takes longer than a question


class Worktree(NamedTuple):
    id: str
    path: Path
    name: str  #: Empty for a repository's main worktree, which is never a task's.
    head: str


def listed(orca: Orca, *flags: str) -> list[Worktree]:
    return [_parse("worktree list", row) for row in orca.rows("worktree", *flags)]


def with_id(orca: Orca, wanted: str) -> Worktree | None:
    try:
        worktree = _parse(
            "worktree show", orca.call("worktree show", f"--worktree=id:{wanted}").get("worktree")
        )
    except Declined as error:
        if error.reason != "selector_not_found":
            raise
        # Orca says the same when its `git worktree list` has failed.
        repository, _, path = wanted.partition("::")
        if os.path.lexists(path) and any(each.id == wanted for each in _of_repository(orca, repository)):
            raise
        return None
    if worktree.id != wanted:
        raise unexpected("worktree show", worktree.id)
    if not worktree.name:
        raise Refusal("worktree_foreign", f"Orca worktree {wanted} is its repository's main worktree")
    return worktree


def with_name(orca: Orca, project: str, name: str) -> Worktree | None:
    repository = _repository(orca, project)
    return _named(orca, repository, name) if repository else None


def create(orca: Orca, project: str, name: str, base: str) -> tuple[Worktree, int]:
    """The new worktree, and the number of the project's default tabs, which Orca goes on to open."""
    repository = _repository(orca, project) or _register(orca, project)
    if taken := _named(orca, repository, name):
        raise Refusal("worktree_taken", f"Orca already has a worktree named {name}, at {taken.path}")
    flags = [f"--repo=id:{repository}", f"--name={name}", f"--base-branch={base}", "--setup=skip"]
    reply = orca.call("worktree create", *flags, "--no-parent", timeout=_GIT_WAIT)
    worktree = _parse("worktree create", reply.get("worktree"))
    if worktree.name != name:
        worktree = _rename_or_undo(orca, worktree, name)
    if re.fullmatch("[0-9a-f]{40,64}", base) and worktree.head not in ("", base):
        raise RuntimeUnknown(f"Orca made {worktree.path} at commit {worktree.head}, not at {base}")
    match reply:
        case {"defaultTabs": {"tabs": list(tabs)}}:
            return worktree, len(tabs)
    return worktree, 0


def remove(orca: Orca, recorded_id: str, recorded_path: str) -> None:
    if not (worktree := with_id(orca, recorded_id)):
        return
    if os.path.realpath(worktree.path) != os.path.realpath(recorded_path):
        raise Refusal(
            "worktree_foreign", f"Orca worktree {worktree.id} is at {worktree.path}, not at {recorded_path}"
        )
    reply = orca.call("worktree rm", f"--worktree=id:{worktree.id}", "--force", timeout=_GIT_WAIT)
    if reply.get("removed") is not True:
        raise unexpected("worktree rm", reply)


def _rename_or_undo(orca: Orca, made: Worktree, name: str) -> Worktree:
    """Give a new worktree the label `name`, or else remove it and refuse.

    Orca adds a number to the name if a branch or a folder has it. The folder may keep that number, but the
    label must not.
    """
    with contextlib.suppress(Declined):
        reply = orca.call("worktree set", f"--worktree=id:{made.id}", f"--display-name={name}")
        if (renamed := _parse("worktree set", reply.get("worktree"))).id == made.id and renamed.name == name:
            return renamed
    # Under the other name no later command would know it for the task's.
    remove(orca, made.id, str(made.path))
    raise Refusal(
        "worktree_taken",
        f"Orca named the worktree {made.name} and cannot rename it: a branch or folder is called {name}",
        next_step="use another task id, or rename that branch or folder",
    )


def _of_repository(orca: Orca, repository: str) -> list[Worktree]:
    try:
        found = listed(orca, f"--repo=id:{repository}")
    except Declined as error:
        if error.reason in _NO_REPOSITORY:
            return []
        raise
    if all(worktree.name for worktree in found):  # a whole list has the main worktree
        raise RuntimeUnknown(
            f"Orca cannot list the worktrees of its repository {repository}; repair it, or remove it in Orca"
        )
    return found


def _named(orca: Orca, repository: str, name: str) -> Worktree | None:
    found = [worktree for worktree in _of_repository(orca, repository) if worktree.name == name]
    if len(found) > 1:
        raise Refusal("worktree_foreign", f"Orca has {len(found)} worktrees named {name}; rename the others")
    return found[0] if found else None


def _repository(orca: Orca, project: str) -> str | None:
    try:
        return _repository_id(orca.call("repo show", f"--repo=path:{project}"))
    except Declined as error:
        if error.reason in _NO_REPOSITORY:
            return None
        raise


def _register(orca: Orca, project: str) -> str:
    try:
        return _repository_id(orca.call("repo add", f"--path={project}"))
    except Declined:
        if added := _repository(orca, project):  # by another spawn, since we asked
            return added
        raise


def _repository_id(reply: object) -> str:
    match reply:
        case {"repo": {"id": str(repository)}} if repository:
            return repository
    raise unexpected("repo", reply)


def _parse(verb: str, row: object) -> Worktree:
    match row:
        case {"id": str(key), "path": str(path), **rest} if key and path and "\0" not in path:
            name = "" if rest.get("isMainWorktree") else str(rest.get("displayName") or Path(path).name)
            return Worktree(key, Path(path), name, str(rest.get("head") or ""))
    raise unexpected(verb, row)
