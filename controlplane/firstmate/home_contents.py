"""What a secondmate's home holds: whether it has landed, and keeping it outside before the home goes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.firstmate import checkout
from controlplane.firstmate.secondmate_home import OPERATIONAL
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.worktrees import branches, clones, dirty, landed, layout, pool, rescue, tree
from controlplane.worktrees.git import Git

#: What is the secondmate's own and no part of firstmate's code. The marker comes last.
PRIVATE = (*OPERATIONAL, ".env", checkout.PARENT_RECORD, checkout.MARKER)


def project_clones(place: Path) -> list[Path]:
    paths = (place / "projects" / name for name in checkout.names_in(place / "projects"))
    return [path for path in paths if not path.is_symlink() and os.path.lexists(path / ".git")]


def unlanded(place: Path, caches: Sequence[str]) -> list[str]:
    """One line for each piece of work in the home's checkout or its clones that exists nowhere else."""
    found = {
        place: _checkout_risks(place),
        **{each: _clone_risks(each, caches) for each in project_clones(place)},
    }
    return [f"{where}: {risk}" for where, risks in found.items() for risk in risks]


def keep(place: Path, kept: Path, caches: Sequence[str]) -> None:
    """Copy all that git does not track, and each clone that holds anything of its own, to `kept`.

    `kept` is laid out as a home, so that the rescues of the secondmate's tasks can be restored from it.
    """
    files.private_folder(kept / "state")
    projects = project_clones(place)
    tracked = Git(place).fields("ls-files", "-z") if layout.git_dir(place) else []
    left_out = {".git", *tracked, *(str(each.relative_to(place)) for each in projects)}
    paths = [path for path in tree.leaves(place, [""], left_out) if not _is_lock(path)]
    # firstmate distrusts a state file with a second link, and its sweep is still to come.
    tree.copy(place, kept, [path for path in paths if path.startswith("state/")])
    tree.copy(place, kept, [path for path in paths if not path.startswith("state/")], link=True)
    moved = {place: kept}
    for clone in projects:
        folder = kept / clone.relative_to(place)
        try:
            if _holds_anything(clone, caches):
                clones.rescue(clone, folder, caches)
        except ControlError:  # git cannot read it, so every file is kept
            tree.copy(clone, folder / "files", tree.leaves(clone, [""]), link=True)
        moved = {clone: folder / "files", **moved}
    _follow_moves(Home.at(kept), moved)


def keep_checkout(place: Path, kept: Path, caches: Sequence[str]) -> None:
    """Keep work on firstmate's own code. The private entries have left the home by now."""
    if layout.git_dir(place) and (clones.unlanded(place, caches) or _has_own_rescues(place)):
        clones.rescue(place, kept / "checkout", caches)
        _follow_moves(Home.at(kept), {kept: kept / "checkout/files"}, exactly=True)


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
    prover = landed.Prover(git, {})
    lone = {each for tip in tips if tip for each in prover.unlanded(tip, refs, None, lambda: False)}
    return [
        *(f"uncommitted: {line}" for line in changes),
        *([f"unpushed commits: {len(lone)}"] if lone else []),
    ]


def _clone_risks(clone: Path, caches: Sequence[str]) -> list[str]:
    """A pool keeps its slots between tasks, so one that is free and clean is no unfinished work."""
    risks = clones.unlanded(clone, caches)
    for worktree in layout.registrations(layout.repository(clone) or clone):
        slot = pool.find_slot(worktree) if (line := f"worktree: {worktree}") in risks else None
        if slot and not slot.leased and not slot.reserved and not clones.unlanded(worktree, caches):
            risks.remove(line)
    return risks


def _holds_anything(clone: Path, caches: Sequence[str]) -> bool:
    git_dir = layout.git_dir(clone)
    if git_dir is None or _has_own_rescues(clone) or _clone_risks(clone, caches):
        return True
    git = Git(clone)
    # A commit that only a tag or a reflog holds, or one that has landed as a squash.
    lone = git.text("rev-list", "-1", "--all", "--reflog", "--not", "--remotes")
    return bool(lone or dirty.survey(clone, git_dir, git, caches).ignored)


def _has_own_rescues(clone: Path) -> bool:
    return (clone / ".git").is_dir() and bool(Git(clone).text("for-each-ref", "--count=1", "refs/fm-rescue/"))


def _is_lock(path: str) -> bool:
    return path.startswith("state/.") and any(word in path for word in (".lock", "-lock", ".flock"))


def _follow_moves(kept: Home, moved: dict[Path, Path], *, exactly: bool = False) -> None:
    """Point each kept rescue, also those of retired descendants, at the kept copy of its project."""
    for task in checkout.names_in(kept.data):
        for each in rescue.rescues_of(kept, task):
            try:
                manifest = each.read()
            except ControlError:
                continue  # `fm-fleet rescued` reports it
            project = Path(manifest["project"])
            olds = (old for old in moved if project == old or (not exactly and old in project.parents))
            if old := next(olds, None):
                each.write(manifest | {"project": str(moved[old] / project.relative_to(old))})
        shelf = kept.data / task / "retired"
        for name in checkout.names_in(shelf):
            _follow_moves(Home.at(shelf / name), moved, exactly=exactly)
