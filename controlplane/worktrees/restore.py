"""Bringing a rescue back as a worktree. The rescue itself stays until it is pruned."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from controlplane.errors import ControlError
from controlplane.results import (
    Done,
)
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.worktrees import branches, layout, nested, ownership, provision, rescue, snapshot, tree
from controlplane.worktrees.git import Git, nul_joined
from controlplane.worktrees.rescue import Rescue

Manifest = Mapping[str, Any]


class Restored(Done):
    """The result of a restore. With `--relaunch` it has the fields of a spawn too."""

    rescue: str
    worktree: str
    project: str
    head: str | None
    branch: str | None
    new_branches: Sequence[str]
    refs: Sequence[str]
    other_rescues: Sequence[str]
    pid: int | None = None
    resumed: bool | None = None
    spawned: Done | None = None

    on_line: ClassVar[Sequence[str]] = ("rescue", "worktree")

    @property
    def lines(self) -> Sequence[str]:
        return [*super().lines, *(self.spawned.lines if self.spawned else ())]

    def as_json(self) -> dict[str, Any]:
        own = super().as_json()
        return {**own.pop("spawned", {}), **own}


def restore(
    home: Home, config: Mapping[str, Any], chosen: Rescue, to: Path | None, dry_run: bool
) -> Restored:
    """Make a worktree of a rescue, or finish the one that an earlier run began."""
    manifest = chosen.read()
    project = rescue.project_of(manifest)
    common, git = layout.repository(project), Git(project)
    of_files_only = not manifest["refs"] and "index" not in manifest
    if not of_files_only and (common is None or rescue.standing_refs(git, manifest) != manifest["refs"]):
        raise ControlError(
            "bad_rescue",
            f"{project} no longer has the commits of rescue {chosen.name}",
            details=[f"its files are in {chosen.files}"],
            next_step=None if common else "if the project has moved, run this command in its new place",
        )
    if manifest.get("packed") and not (chosen.folder / snapshot.PACK).is_file():
        raise ControlError(
            "bad_rescue",
            f"rescue {chosen.name} has lost {snapshot.PACK}, which held what was staged",
            details=[f"its files are in {chosen.files}"],
        )
    worktree = _destination(home, config, chosen, project, common, to)
    head = branch = None
    new_branches: dict[str, str] = {}
    if common and not of_files_only:
        head = manifest["head"] or manifest["branch_tip"] or git.text("rev-parse", "--verify", "HEAD")
        begun = layout.registrations(common).get(worktree)
        branch, new_branches = _plan_branches(branches.Refs(git, common), manifest, chosen.number, begun)
    if not dry_run:
        if layout.small_text(chosen.restoring) != str(worktree):
            files.write_private(chosen.restoring, str(worktree))
        if head:
            _build(home, chosen, git, worktree, head, branch, new_branches)
        else:
            _copy_missing(worktree, dict.fromkeys(tree.leaves(chosen.files, [""]), chosen.files))
        files.remove(chosen.restoring)
    return _report(home, chosen, worktree, head, branch, list(new_branches))


def restored_earlier(home: Home, chosen: Rescue, to: Path | None) -> Restored | None:
    """Return what `restore` would, for a worktree that it has made of this rescue and that no task has."""
    common = layout.repository(rescue.project_of(chosen.read()))
    if common is None or chosen.restoring.exists():
        return None
    claimed = ownership.claims(home)
    for place, git_dir in layout.registrations(common).items():
        is_wanted = place not in claimed and (to is None or place == layout.physical(to))
        is_ours = layout.small_text(git_dir / rescue.RESTORED) == _identity(chosen)
        if is_wanted and is_ours and layout.git_dir(place) == git_dir:
            return as_it_stands(home, chosen, place)
    return None


def as_it_stands(home: Home, chosen: Rescue, worktree: Path) -> Restored:
    """The result for a worktree that an earlier run has made of this rescue."""
    branch = branches.branch_at(layout.git_dir(worktree) or worktree)
    return _report(home, chosen, worktree, Git(worktree).commit("HEAD"), branch, [])


def _identity(chosen: Rescue) -> str:
    """Return what tells this rescue from a later one, which may reuse its number after a prune."""
    return f"{chosen.folder} {chosen.read().get('created')}"


def _report(
    home: Home, chosen: Rescue, worktree: Path, head: str | None, branch: str | None, new_branches: list[str]
) -> Restored:
    manifest = chosen.read()
    return Restored(
        result="restored",
        task=chosen.task,
        rescue=chosen.name,
        project=str(rescue.project_of(manifest)),
        worktree=str(worktree),
        head=head,
        branch=branch,
        new_branches=new_branches,
        refs=list(manifest["refs"]),
        other_rescues=[
            each.name for each in rescue.rescues_of(home, chosen.task) if each.name != chosen.name
        ],
    )


def latest_whole(candidates: list[Rescue]) -> Rescue:
    for each in reversed(candidates):
        if each.has_manifest and each.read()["complete"]:
            return each
    raise ControlError(
        "bad_rescue",
        f"rescue {candidates[-1].name} was never finished",
        details=[f"what it holds is in {candidates[-1].folder}"],
    )


def _destination(
    home: Home, config: Mapping[str, Any], chosen: Rescue, project: Path, common: Path | None, to: Path | None
) -> Path:
    usual = provision.place_for(home, config, chosen.task, project)
    places = [layout.physical(to)] if to else [usual, usual.with_name(chosen.name)]
    # A task's record would take whatever stands at its path for its own.
    claimed, registered = ownership.claims(home), layout.registrations(common) if common else {}
    taken = {*registered, *claimed}
    begun = Path(layout.small_text(chosen.restoring) or "/")
    # The note comes first, so what git has put there since is ours, unless a task has taken it.
    ours = (
        begun in registered
        and (registered[begun] / "commondir").stat().st_mtime >= chosen.restoring.stat().st_mtime
    )
    if begun in places and begun not in claimed and (ours or not chosen.read()["refs"]):
        return begun
    for place in places:
        vacant = not os.path.lexists(place) or (place.is_dir() and not os.listdir(place))
        if vacant and place not in taken and not place.is_relative_to(layout.physical(chosen.folder.parent)):
            return place
    raise ControlError("worktree_exists", f"{places[-1]} is in use", next_step="name another place with --to")


def _plan_branches(
    refs: branches.Refs, manifest: Manifest, number: int, begun: Path | None
) -> tuple[str | None, dict[str, str]]:
    """The branch to check out, and those to make. No existing branch is moved."""
    wanted = {manifest["branch"]: manifest["branch_tip"]}
    checked_out = manifest["checked_out"] if manifest["head"] else manifest["branch"]
    wanted[checked_out] = manifest["head"] or manifest["branch_tip"]
    current, new = None, {}
    for original, tip in wanted.items():
        if not original or not tip:
            continue
        name, attempt = original, 0
        while refs.branch(name) and (refs.branch(name) != tip or branches.user_of(name, refs.common, begun)):
            attempt += 1
            name = f"{original}-rescue-{number}"
            if attempt > 1:
                name += f"-{attempt}"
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
    for name, tip in new.items():
        git.write("update-ref", "-m", "branch: Restored", branches.HEADS + name, tip, "")
    if layout.git_dir(worktree) is None:
        git.write("worktree", "add", "--quiet", "--no-checkout", "--detach", worktree, head)
    git_dir = layout.git_dir(worktree) or worktree / ".git"
    ownership.mark(
        home, chosen.task, git_dir, branch if branch in new else ownership.read_mark(git_dir).get("branch")
    )
    if branch:
        Git(worktree).run("symbolic-ref", "HEAD", branches.HEADS + branch)
    _fill(worktree, git_dir, _layers(home, chosen))
    files.write_private(git_dir / rescue.RESTORED, _identity(chosen))


def _layers(home: Home, chosen: Rescue) -> list[Rescue]:
    """The rescue, after those that it adds to."""
    manifest = chosen.read()
    below = Rescue(home, chosen.task, manifest.get("over") or 0)
    adds = below.number < chosen.number and below.has_manifest and below.read()["head"] == manifest["head"]
    return [*_layers(home, below), chosen] if adds else [chosen]


def _fill(worktree: Path, git_dir: Path, layers: list[Rescue]) -> None:
    """Write only what is not there yet: a person may have worked here since a restore was cut short."""
    git, manifests = Git(worktree), [layer.read() for layer in layers]
    for layer, manifest in zip(layers, manifests, strict=True):
        if manifest.get("packed"):
            snapshot.load(git, layer.folder)
    state = {path: layer.state for layer in layers for path in tree.leaves(layer.state, [""])}
    _copy_missing(git_dir, {path: source for path, source in state.items() if path != "logs/HEAD"})
    for path in {"logs/HEAD", "config.worktree"} & set(state):  # git has made these itself
        tree.copy(state[path], git_dir, [path])
    if (git_dir / "config.worktree").exists():
        git.attempt("config", "--file", git_dir / "config.worktree", "--unset", "core.worktree")
    for name, tip in manifests[-1].get("own_refs", {}).items():
        git.run("update-ref", "--no-deref", name, tip)
    if not (git_dir / "index").exists():
        git.run("read-tree", "HEAD")
    git.run("hash-object", "-w", "--stdin")  # the empty blob of an intent to add, which no ref keeps
    kept: dict[str, Path] = {}
    deleted: set[str] = set()
    for layer, manifest in zip(layers, manifests, strict=True):
        deleted.update(manifest["deleted"])
        kept = {path: source for path, source in kept.items() if path not in manifest["deleted"]}
        for source in (layer.aside, layer.files):
            kept |= dict.fromkeys(tree.leaves(source, [""]), source)
    tracked = [entry[2:] for entry in git.fields("ls-files", "-z", "-t") if entry.startswith("H ")]
    wanted = (path for path in tracked if path not in kept and path not in deleted)
    missing = nul_joined(path for path in wanted if not os.path.lexists(worktree / path))
    git.run("checkout-index", "--index", "-z", "--stdin", stdin=missing)
    _copy_missing(worktree, kept)
    for manifest in manifests:
        for path, name in manifest["submodules"].items():
            nested.reconnect(worktree / path, git_dir / name)
    git.attempt("update-index", "-q", "--refresh")


def _copy_missing(target: Path, sources: Mapping[str, Path]) -> None:
    for source in dict.fromkeys(sources.values()):
        paths = (path for path, where in sources.items() if where == source)
        tree.copy(source, target, [path for path in paths if not os.path.lexists(target / path)])
