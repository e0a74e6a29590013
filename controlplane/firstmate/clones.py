"""A whole checkout that is about to be deleted, such as a secondmate's home or one of its projects."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.store import files
from controlplane.store.record import Record
from controlplane.worktrees import branches, commits, dirty, landed, layout, snapshot, tree
from controlplane.worktrees.git import Git

VERSION = 2
NOTE = "clone.json"
#: Followed by the id of the commit that the ref keeps.
REFS = "refs/fm-rescue/%checkouts/"


def unlanded(clone: Path, caches: Sequence[str] | None = None, exempt: Collection[str] = ()) -> list[str]:
    """One line for each thing that deleting `clone` puts at risk: dirt, branches, stashes and worktrees.

    The remotes are asked. Ignored files are not listed, though `rescue` keeps them. Of a linked worktree
    only the files and HEAD count, since its branches stay in the repository.
    """
    clone, git_dir = _locate(clone)
    git, common = Git(clone), layout.common_dir(git_dir)
    found, refs = dirty.scan(clone, git_dir, git, caches, exempt), branches.Refs(git, common)
    risks, tips = found.risks(), {"HEAD": found.head}
    if common == git_dir:
        tips |= {name: tip for name, tip in refs.tips.items() if name.startswith(branches.HEADS)}
        risks += git.lines("stash", "list", "--format=stash: %gd %gs")
        risks += [f"worktree: {place}" for place in layout.registrations(common) if place.exists()]
        refs.forget(refs.default)  # it goes too, so it proves nothing
    prover = landed.Prover(git, Record(git.directory))
    for name, tip in tips.items():
        branch = name.removeprefix(branches.HEADS) if name != "HEAD" else None
        if tip and (missing := prover.unlanded(tip, refs, branch, lambda: common == git_dir)):
            risks.append(f"unpushed commits on {branch or name}: {len(missing)}")
    return [*risks, *dict.fromkeys(prover.problems)] if risks else []


def rescue(clone: Path, folder: Path, caches: Sequence[str] | None = None) -> None:
    """Keep `clone` whole, less its caches, as `folder/files`, leaving it as it is. A rerun adds to that.

    A clone's copy is a working repository. A linked worktree's has no `.git`: its commits are kept
    under `refs/fm-rescue/` in its repository, and its index in a pack. `folder/clone.json` names both.
    """
    clone, git_dir = _locate(clone)
    if layout.physical(folder).is_relative_to(clone):
        raise Refusal("rescue_failed", f"{clone} cannot be rescued into {folder}, which is inside it")
    git, common = Git(clone), layout.common_dir(git_dir)
    found = dirty.scan(clone, git_dir, git, caches)
    dropped = {path.rstrip("/") for path in found.caches}
    wanted = [*tree.leaves(clone, [""], dropped | {".git"}), *tree.leaves(clone, found.ignored)]
    files.private_folder(folder)
    tree.copy(clone, folder / "files", dict.fromkeys(wanted), durable=True)
    refs: dict[str, str] = {}
    packed: dict[str, str] = {}
    if common == git_dir:
        state = [path for path in tree.leaves(git_dir, [""]) if not path.endswith(".lock")]
        tree.copy(git_dir, folder / "files/.git", state, durable=True)
        if (git_dir / "objects/info/alternates").exists():
            _own_borrowed_objects(git, folder / "files/.git")
    else:
        refs = _keep_in_repository(git, git_dir, found, folder)
        packed = snapshot.keep(git_dir, found, folder, filter(None, [found.head]))
    note = {"version": VERSION, "source": str(clone), "repository": str(common), "refs": refs}
    write_note(folder, {**note, "packed": packed})


def write_note(folder: Path, note: Mapping[str, object]) -> None:
    files.write_private(folder / NOTE, json.dumps(note, indent=1) + "\n")


def _locate(clone: Path) -> tuple[Path, Path]:
    clone = layout.physical(clone)
    git_dir = layout.git_dir(clone)
    if git_dir is None or git_dir == clone:
        raise ControlError("not_a_worktree", f"{clone} is not the top level of a git checkout")
    return clone, git_dir


def _own_borrowed_objects(git: Git, copy: Path) -> None:
    everything = ("--revs", "--all", "--reflog", "--indexed-objects", "--quiet")
    git.run("pack-objects", *everything, copy / "objects/pack/pack")
    (copy / "objects/info/alternates").unlink()


def _keep_in_repository(git: Git, git_dir: Path, found: dirty.Changes, folder: Path) -> dict[str, str]:
    tree.copy(git_dir, folder / "git", tree.leaves(git_dir, ["modules"]), durable=True)
    refs = branches.Refs(git, layout.common_dir(git_dir))
    paused = [each for each in found.paused.commits if each not in found.autostashes]
    visited = commits.history(git, ["HEAD"] if found.head else []).commits
    wanted = [*filter(None, [found.head]), *visited, *paused]
    holders = [*commits.lasting_branches(refs, ()), *filter(None, [refs.cached_default])]
    kept = {REFS + tip: tip for tip in commits.lone(git, wanted, holders)}
    for name, tip in kept.items():
        git.write("update-ref", name, tip)
    return kept
