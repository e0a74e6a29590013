"""Bringing a rescue back as a worktree. The rescue itself stays until it is pruned."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.store.home import Home
from controlplane.worktrees import branches, layout, ownership, provision, rescue, tree
from controlplane.worktrees.git import Git, nul_joined
from controlplane.worktrees.rescue import Rescue

Manifest = Mapping[str, Any]


def restore(
    home: Home, config: Mapping[str, Any], task: str, to: Path | None, dry_run: bool
) -> dict[str, Any]:
    """Restore a task's latest rescue, or the one named `<task>@<number>`."""
    chosen = _latest_whole(rescue.select(home, task))
    manifest = chosen.read()
    project = Path(manifest["project"])
    common, git = layout.repository(project), Git(project)
    if common is None or rescue.standing_refs(git, manifest) != manifest["refs"]:
        raise ControlError(
            "bad_rescue",
            f"{project} no longer has the commits of rescue {chosen.name}",
            details=[f"its files are in {chosen.files}"],
        )
    worktree = _destination(home, config, chosen, project, common, to)
    head = manifest["head"] or manifest["branch_tip"] or git.text("rev-parse", "--verify", "HEAD")
    branch, new_branches = _plan_branches(branches.Refs(git, common), manifest, chosen.number)
    if not dry_run:
        _build(home, chosen, git, worktree, head, branch, new_branches)
    return {
        "task": chosen.task,
        "rescue": chosen.name,
        "project": str(project),
        "worktree": str(worktree),
        "head": head,
        "branch": branch,
        "new_branches": list(new_branches),
        "refs": list(manifest["refs"]),
        "other_rescues": [
            each.name for each in rescue.rescues_of(home, chosen.task) if each.name != chosen.name
        ],
    }


def _latest_whole(candidates: list[Rescue]) -> Rescue:
    for each in reversed(candidates):
        if each.has_manifest and each.read()["complete"]:
            return each
    raise ControlError(
        "bad_rescue",
        f"rescue {candidates[-1].name} was never finished",
        details=[f"what it holds is in {candidates[-1].folder}"],
    )


def _destination(
    home: Home, config: Mapping[str, Any], chosen: Rescue, project: Path, common: Path, to: Path | None
) -> Path:
    usual = provision.place_for(home, config, chosen.task, project)
    places = [layout.physical(to)] if to else [usual, usual.with_name(chosen.name)]
    # A task's record would take whatever stands at its path for its own.
    taken = {*layout.registrations(common), *ownership.claims(home)}
    for place in places:
        vacant = not os.path.lexists(place) or (place.is_dir() and not os.listdir(place))
        if vacant and place not in taken and not place.is_relative_to(layout.physical(chosen.folder.parent)):
            return place
    raise ControlError("worktree_exists", f"{places[-1]} is in use", next_step="name another place with --to")


def _plan_branches(refs: branches.Refs, manifest: Manifest, number: int) -> tuple[str | None, dict[str, str]]:
    """The branch to check out, and those to make. No existing branch is moved."""
    wanted = {manifest["branch"]: manifest["branch_tip"]}
    checked_out = manifest["checked_out"] if manifest["head"] else manifest["branch"]
    wanted[checked_out] = manifest["head"] or manifest["branch_tip"]
    current, new = None, {}
    for original, tip in wanted.items():
        if not original or not tip:
            continue
        name, attempt = original, 0
        while refs.branch(name) and (refs.branch(name) != tip or branches.user_of(name, refs.common, None)):
            attempt += 1
            name = f"{original}-rescue-{number}" + f"-{attempt}" * (attempt > 1)
        if not refs.branch(name):
            new[name] = tip
        if original == checked_out:
            current = name
    return current, new


def _build(
    home: Home,
    chosen: Rescue,
    git: Git,
    worktree: Path,
    head: str,
    branch: str | None,
    new: Mapping[str, str],
) -> None:
    with contextlib.ExitStack() as undo:
        for name, tip in new.items():
            git.run("update-ref", "-m", "branch: Restored", branches.HEADS + name, tip, "")
            undo.callback(git.attempt, "update-ref", "-d", branches.HEADS + name, tip)
        git.run("worktree", "add", "--quiet", "--no-checkout", "--detach", worktree, head)
        undo.callback(git.attempt, "worktree", "remove", "--force", worktree)
        if branch:
            Git(worktree).run("symbolic-ref", "HEAD", branches.HEADS + branch)
        _fill(worktree, _layers(home, chosen))
        undo.pop_all()


def _layers(home: Home, chosen: Rescue) -> list[Rescue]:
    """The rescue, after those that it adds to."""
    manifest = chosen.read()
    below = Rescue(home, chosen.task, manifest.get("over") or 0)
    adds = below.number < chosen.number and below.has_manifest and below.read()["head"] == manifest["head"]
    return [*_layers(home, below), chosen] if adds else [chosen]


def _fill(worktree: Path, layers: list[Rescue]) -> None:
    git, git_dir = Git(worktree), layout.git_dir(worktree) or worktree / ".git"
    for layer in layers:
        tree.copy(layer.state, git_dir, tree.leaves(layer.state, [""]))
    if (git_dir / "config.worktree").exists():
        git.attempt("config", "--file", git_dir / "config.worktree", "--unset", "core.worktree")
    if not (git_dir / "index").exists():
        git.run("read-tree", "HEAD")
    git.run("hash-object", "-w", "--stdin")  # the empty blob of an intent to add, which no ref keeps
    kept = {path for layer in layers for path in tree.leaves(layer.files, [""])}
    tracked = [entry[2:] for entry in git.fields("ls-files", "-z", "-t") if entry.startswith("H ")]
    wanted = nul_joined(path for path in tracked if path not in kept)
    git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=wanted)
    for layer in layers:
        manifest = layer.read()
        for path in manifest["deleted"]:
            _remove(worktree, path)
        tree.copy(layer.files, worktree, tree.leaves(layer.files, [""]))
        for path, name in manifest["submodules"].items():
            _reconnect(git, worktree / path, git_dir / name)
    git.attempt("update-index", "-q", "--refresh")


def _remove(worktree: Path, path: str) -> None:
    """Remove a file that the checkout brought back, and the folders that this empties."""
    place = worktree / path
    if layout.physical(place.parent) != place.parent or not place.is_relative_to(worktree):
        return
    with contextlib.suppress(OSError):
        (os.rmdir if place.is_dir() and not place.is_symlink() else os.unlink)(place)
        for folder in reversed(tree.parents(path)):
            (worktree / folder).rmdir()


def _reconnect(git: Git, checkout: Path, repository: Path) -> None:
    """A submodule and its repository name each other by paths that have changed."""
    (checkout / ".git").write_bytes(os.fsencode(f"gitdir: {os.path.relpath(repository, checkout)}\n"))
    git.run("config", "--file", repository / "config", "core.worktree", os.path.relpath(checkout, repository))
