"""What a secondmate's home holds: whether it has landed, and keeping it outside before the home goes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.firstmate import checkout, clones
from controlplane.firstmate.secondmate_home import OPERATIONAL
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.worktrees import branches, dirty, landed, layout, pool, rescue, tree
from controlplane.worktrees.git import Git

#: What is the secondmate's own and no part of firstmate's code. The marker comes last.
PRIVATE = (*OPERATIONAL, ".env", checkout.PARENT_RECORD, checkout.MARKER)
_CHECKOUT = "checkout/files"


def project_clones(place: Path) -> list[Path]:
    paths = (place / "projects" / name for name in checkout.names_in(place / "projects"))
    return [path for path in paths if not path.is_symlink() and os.path.lexists(path / ".git")]


def unlanded(place: Path, caches: Sequence[str] | None) -> list[str]:
    """One line for each piece of work in the home's checkout or its clones that exists nowhere else."""
    found = {
        place: _checkout_risks(place),
        **{each: _clone_risks(each, caches) for each in project_clones(place)},
    }
    return [f"{where}: {risk}" for where, risks in found.items() for risk in risks]


def keep(place: Path, kept: Path, caches: Sequence[str] | None) -> None:
    """Copy all that git does not track, and each clone that holds anything of its own, to `kept`.

    `kept` is laid out as a home, so that the rescues of the secondmate's tasks can be restored from it.
    """
    files.private_folder(kept / "state")
    projects = project_clones(place)
    left_out = {".git", *tracked(place), *(str(each.relative_to(place)) for each in projects)}
    paths = [path for path in tree.leaves(place, [""], left_out) if not _is_lock(path)]
    tree.copy(place, kept, paths, durable=True)
    copies = {clone: kept / clone.relative_to(place) / "files" for clone in projects}
    repositories = {
        old: _repository_after(old, new) for old, new in {**copies, place: kept / _CHECKOUT}.items()
    }
    _follow_moves(Home.at(kept), repositories, {**copies, place: kept})
    for clone, copy in copies.items():
        _keep_repository(clone, copy, kept, caches)


def keep_checkout(place: Path, kept: Path, caches: Sequence[str] | None) -> None:
    """Keep work on firstmate's own code. The private entries have left the home by now."""
    if _is_linked(place):  # a copy of its files alone would lose its HEAD
        _rescue_if_needed(place, kept / _CHECKOUT, kept, caches)
    elif layout.git_dir(place):
        _keep_repository(place, kept / _CHECKOUT, kept, caches)


def tracked(place: Path) -> list[str]:
    """Return the home's tracked files.

    If git cannot read a clone, return none, so that it is kept whole. A linked worktree cannot be kept that
    way, so there it raises.
    """
    if layout.git_dir(place) is None:
        return []
    try:
        return Git(place).fields("ls-files", "-z")
    except ControlError:
        if _is_linked(place):
            raise
        return []


def _keep_repository(clone: Path, copy: Path, kept: Path, caches: Sequence[str] | None) -> None:
    try:
        _rescue_if_needed(clone, copy, kept, caches)
    except ControlError:  # git cannot read it, so every file is kept
        tree.copy(clone, copy, tree.leaves(clone, [""]), durable=True)


def _rescue_if_needed(clone: Path, copy: Path, kept: Path, caches: Sequence[str] | None) -> None:
    named = any(Path(each["project"]).is_relative_to(copy) for _, each in _rescues(Home.at(kept)))
    if named or _holds_anything(clone, caches):
        clones.rescue(clone, copy.parent, caches)


def _is_linked(clone: Path) -> bool:
    return layout.git_dir(clone) != layout.repository(clone)


def _repository_after(clone: Path, copy: Path) -> Path:
    """Where a clone's refs will be. Those of a linked worktree stay in its repository."""
    common = layout.repository(clone)
    if common is None or not _is_linked(clone):
        return copy
    return common.parent if common.name == ".git" else common


def _checkout_risks(place: Path) -> list[str]:
    if (git_dir := layout.git_dir(place)) is None:
        return []
    git, common = Git(place), layout.common_dir(git_dir)
    outside = (f":(exclude){name}" for name in PRIVATE)
    changes = git.lines("status", "--porcelain", "--untracked-files=all", "--", ".", *outside)
    refs, tips = branches.Refs(git, common), {git.commit("HEAD")}
    if common == git_dir:
        tips |= {tip for name, tip in refs.tips.items() if name.startswith(branches.HEADS)}
        changes += git.lines("stash", "list")
        refs.forget(refs.default)
    prover = landed.Prover(git, Record(git.directory))
    lone = {each for tip in tips if tip for each in prover.unlanded(tip, refs, None, lambda: False)}
    return [
        *(f"uncommitted: {line}" for line in changes),
        *([f"unpushed commits: {len(lone)}"] if lone else []),
    ]


def _clone_risks(clone: Path, caches: Sequence[str] | None) -> list[str]:
    """Return what deleting a clone puts at risk.

    Pool slots that are free and clean do not count, since a pool keeps them between tasks.
    """
    risks = clones.unlanded(clone, caches)
    for worktree in layout.registrations(layout.repository(clone) or clone):
        slot = pool.find_slot(worktree) if (line := f"worktree: {worktree}") in risks else None
        if slot and not slot.leased and not slot.reserved and not clones.unlanded(worktree, caches):
            risks.remove(line)
    return risks


def _holds_anything(clone: Path, caches: Sequence[str] | None) -> bool:
    git_dir = layout.git_dir(clone)
    if git_dir is None or _clone_risks(clone, caches):
        return True
    git = Git(clone)
    # A commit that only a tag, a rescue or a reflog holds, or one that has landed as a squash.
    lone = git.text("rev-list", "-1", "--all", "--reflog", "--not", "--remotes")
    found = dirty.scan(clone, git_dir, git, caches)
    return bool(lone or found.ignored or found.likely_caches)


def _is_lock(path: str) -> bool:
    return path.startswith("state/.") and any(word in path for word in (".lock", "-lock", ".flock"))


def _rescues(kept: Home) -> Iterator[tuple[rescue.Rescue, dict[str, Any]]]:
    """Each kept rescue and its manifest, also those of retired descendants."""
    for task in checkout.names_in(kept.data):
        for each in rescue.rescues_of(kept, task):
            try:
                manifest = each.read()
            except ControlError:
                continue  # `fm-fleet rescued` reports it
            yield each, manifest
        shelf = kept.data / task / "retired"
        for name in checkout.names_in(shelf):
            yield from _rescues(Home.at(shelf / name))


def _follow_moves(kept: Home, repositories: dict[Path, Path], folders: dict[Path, Path]) -> None:
    """Point each kept rescue at its project's new place: as one of `repositories`, or below a folder."""
    for each, manifest in _rescues(kept):
        project = Path(manifest["project"])
        below = (new / project.relative_to(old) for old, new in folders.items() if old in project.parents)
        if moved := repositories.get(project) or next(below, None):
            each.write(manifest | {"project": str(moved)})
