"""Rescues: a private folder under `data/<id>/rescues/`, and for its commits refs in the project."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from controlplane import next_steps
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.results import (
    Fields,
)
from controlplane.store import accounts, files
from controlplane.store.home import Home, is_task_id
from controlplane.worktrees import branches, commits, layout, snapshot, tree
from controlplane.worktrees.git import Git, line_joined
from controlplane.worktrees.inventory import Inventory

VERSION = 2
SET_ASIDE_DAYS = 14
#: In the git directory of a restored worktree. It names the rescue.
RESTORED = "fm-restored"
#: How the name of a packed commit begins, if it was on no branch.
UNNAMED = "commit-"
_MANIFEST = "rescue.json"
_STAMP = "%Y-%m-%dT%H:%M:%SZ"
# The rest of a git directory is the state of the checkout: its index, its logs, a rebase under way.
_NOT_STATE = {"gitdir", "commondir", "locked", "modules", branches.MARK, RESTORED, "HEAD", "reftable"}
#: What of a task's record comes back with it.
_REVIVED = """
harness model effort kind mode pr fm_model fm_unattended fm_trust fm_env fm_args fm_base fm_base_branch
fm_conversation fm_conversation_start
"""
_KEYS = {
    "complete",
    "project",
    "refs",
    "head",
    "checked_out",
    "branch",
    "branch_tip",
    "deleted",
    "submodules",
}


class Rescue:
    """One numbered rescue of a task."""

    def __init__(self, home: Home, task: str, number: int) -> None:
        self.task = task
        self.number = number
        self.name = f"{task}@{number}"
        self.folder = _shelf(home, task) / str(number)
        self.files = self.folder / "files"
        self.state = self.folder / "git"
        self.aside = self.folder / "aside"
        self.restoring = self.folder / "restoring"  #: It names the place of a restore that has not ended.

    @property
    def has_manifest(self) -> bool:
        return os.path.lexists(self.folder / _MANIFEST)

    def read(self) -> dict[str, Any]:
        path = self.folder / _MANIFEST
        try:
            manifest: dict[str, Any] = json.loads(files.read_text(path, limit=256 * files.MEBIBYTE))
            if manifest["version"] > VERSION:
                raise ControlError(
                    "newer_format",
                    f"{path} has format {manifest['version']}, and this release reads {VERSION}",
                    next_step="upgrade fm-controlplane",
                )
            if manifest.keys() >= _KEYS and all(
                ref.startswith("refs/fm-rescue/") for ref in manifest["refs"]
            ):
                return manifest
        except (OSError, files.BadFile, ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ControlError("bad_rescue", f"{path} is missing or damaged")

    def write(self, manifest: Mapping[str, Any]) -> None:
        files.write_private(self.folder / _MANIFEST, json.dumps(manifest, indent=1) + "\n")

    def covers(self, inventory: Inventory, lone: Sequence[str]) -> bool:
        """Whether it is still whole, and keeps all that is there now."""
        try:
            manifest = self.read()
        except ControlError:
            return False
        found, kept = inventory.found, standing_refs(inventory.git, manifest)
        held = {*manifest.get("packed", {}).values(), *kept.values()}
        return bool(
            manifest["complete"]
            and kept == manifest["refs"]
            and not commits.beyond(inventory.git, lone, held, "-1")
            and (
                manifest.get("index") == found.index
                or not (found.staged or found.conflicts or found.prepared)
            )
            and found.paused.operation in (None, manifest.get("operation"))
            and set(found.deleted) <= set(manifest["deleted"])
            and all(
                tree.is_copied(inventory.root, self.files, p) for p in inventory.changed + inventory.private
            )
            and set(found.autostashes) <= held
            and all(tree.is_copied(inventory.root, self.aside, p) for p in inventory.set_aside)
            and not (manifest.get("only_set_aside") and (lone or inventory.has_uncommitted))
            and all(
                tree.is_copied(inventory.git_dir or Path(), self.state, p) for p in inventory.module_leaves
            )
        )


def rescues_of(home: Home, task: str) -> list[Rescue]:
    """Return the task's rescues, oldest first."""
    try:
        names = os.listdir(_shelf(home, task))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [Rescue(home, task, number) for number in sorted(int(name) for name in names if name.isdecimal())]


def all_rescues(home: Home) -> list[Rescue]:
    tasks = sorted(filter(is_task_id, os.listdir(home.data))) if home.data.is_dir() else []
    return [rescue for task in tasks for rescue in rescues_of(home, task)]


def select(home: Home, name: str, *, to_delete: bool = False) -> list[Rescue]:
    """Every rescue of a task, or the one that `<task>@<number>` names.

    If tasks of several projects have had that id, only the caller's project is meant. For a rescue
    `to_delete`, that holds even once the caller's project has none left.
    """
    task, at, _ = name.partition("@")
    chosen = (
        [each for each in rescues_of(home, task) if not at or each.name == name] if is_task_id(task) else []
    )
    if not chosen:
        raise ControlError(
            "no_rescue", f"no rescue of {name} in {home.path}", next_step=next_steps.fleet("rescued")
        )
    projects = _projects_of(chosen)
    here = next(_repositories_around_caller(), None)
    has_had_one = any(
        here and each.project and layout.repository(Path(each.project)) == here
        for each in accounts.of_id(home, task)
    )
    if len(set(projects.values())) <= 1 and not (to_delete and projects and has_had_one and not at):
        return chosen
    if own := [each for each, project in projects.items() if here and layout.repository(project) == here]:
        return own if len(set(projects.values())) > 1 else chosen
    raise Refusal(
        "ambiguous_rescue",
        f"no rescue of {task} is of the project that you stand in"
        if here
        else f"tasks of several projects were called {task}",
        details=[f"{each.name} is of {project}" for each, project in projects.items()],
        next_step=f"run this in the project that you mean, or name one rescue, such as {chosen[-1].name}",
    )


def short_name(home: Home, kept: Rescue) -> str:
    """Return what selects a task's latest rescue wherever the caller stands."""
    return kept.name if len(set(_projects_of(rescues_of(home, kept.task)).values())) > 1 else kept.task


def _projects_of(rescues: Sequence[Rescue]) -> dict[Rescue, Path]:
    """The project of each rescue that can be read."""
    projects = {}
    for each in rescues:
        with contextlib.suppress(ControlError):
            projects[each] = project_of(each.read())
    return projects


def _repositories_around_caller() -> Iterator[Path]:
    """Yield the repositories that the caller's directory lies in, innermost first."""
    with contextlib.suppress(OSError):
        yield from filter(None, map(layout.repository, (Path.cwd(), *Path.cwd().parents)))


def stamp(seconds_from_now: float = 0) -> str:
    """A time as a manifest has it. Such texts sort by time."""
    return time.strftime(_STAMP, time.gmtime(time.time() + seconds_from_now))


def standing_refs(git: Git, manifest: Mapping[str, Any]) -> dict[str, str]:
    """Those of a rescue's refs that are still where it put them."""
    rows = git.lines("for-each-ref", "--format=%(refname) %(objectname)", "refs/fm-rescue/")
    return {name: commit for name, commit in map(str.split, rows) if manifest["refs"].get(name) == commit}


def project_of(manifest: Mapping[str, Any]) -> Path:
    """Where the project was; if it has gone, one around the caller that has the rescue's refs."""
    if manifest["refs"] and not layout.repository(Path(manifest["project"])):
        for common in _repositories_around_caller():
            project = common.parent if common.name == ".git" else common
            if standing_refs(Git(project), manifest) == manifest["refs"]:
                return project
    return Path(manifest["project"])


def upcoming(home: Home, task: str, git: Git) -> tuple[Rescue, str]:
    """The next rescue and the prefix of its refs. Another home may have used the same id in this project."""
    prefix = f"refs/fm-rescue/{branches.ref_name(task)}/"
    used = [name.split("/")[3] for name in git.lines("for-each-ref", "--format=%(refname)", prefix)]
    numbers = [*(int(part) for part in used if part.isdecimal()), *(r.number for r in rescues_of(home, task))]
    number = max(numbers, default=0) + 1
    return Rescue(home, task, number), f"{prefix}{number}/"


def make(call: Call, inventory: Inventory, lone: Sequence[str], over: int | None) -> Rescue:
    """Keep `inventory`, leaving the worktree as it is. `over` is an earlier rescue that this one adds to."""
    rescue, prefix = upcoming(call.home, call.task, inventory.git)
    with _new_folder(rescue):
        manifest = _blank_manifest(call) | _describe(inventory)
        manifest["over"] = over
        named = {"head": inventory.found.head, "branch": inventory.branch_tip}
        manifest["refs"] = {prefix + name: tip for name, tip in named.items() if tip}
        # No refs for these: one may be a secret that was amended away, which a mirror push would publish.
        unnamed = {f"{UNNAMED}{at}": tip for at, tip in enumerate(lone, start=1) if tip not in named.values()}
        _fill(rescue, inventory)
        git_dir, held = inventory.git_dir or inventory.refs.common, manifest["refs"].values()
        manifest["packed"] = snapshot.keep(git_dir, inventory.found, rescue.folder, held, unnamed)
        if inventory.set_aside:
            manifest |= _set_aside(rescue, inventory)
            manifest["only_set_aside"] = not lone and not inventory.has_uncommitted
        rescue.write(manifest)  # first, so that refs left by a crash can be pruned
        creations = line_joined(f"create {name} {tip}" for name, tip in manifest["refs"].items())
        inventory.git.write("update-ref", "--stdin", stdin=creations)
    rescue.write(manifest | {"complete": True})
    return rescue


def make_of_files(call: Call, root: Path) -> Rescue:
    """Keep every file of a worktree whose repository is gone. Nothing can say which of them are work."""
    rescue = Rescue(
        call.home, call.task, max((each.number for each in rescues_of(call.home, call.task)), default=0) + 1
    )
    with _new_folder(rescue):
        paths = list(tree.leaves(root, [""], but={".git"}))
        tree.copy(root, rescue.files, paths, durable=True)
        rescue.write(_blank_manifest(call) | {"complete": True, "kept": {"private_files": len(paths)}})
    return rescue


@contextlib.contextmanager
def _new_folder(rescue: Rescue) -> Iterator[None]:
    for folder in (rescue.folder.parent.parent, rescue.folder.parent):
        files.private_folder(folder)
    rescue.folder.mkdir(mode=0o700)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError, ControlError):
            tree.delete(rescue.folder)
        raise


def _blank_manifest(call: Call) -> dict[str, Any]:
    return {
        "version": VERSION,
        "complete": False,
        "task": call.task,
        "created": stamp(),
        **{key: str(layout.physical(call.record[key])) for key in ("project", "worktree")},
        **dict.fromkeys(("head", "checked_out", "branch", "branch_tip")),
        "record": {key: call.record[key] for key in _REVIVED.split() if key in call.record},
        "backend": call.record.get("backend", "tmux"),
        "brief": _brief_of(call),
        "refs": {},
        "deleted": [],
        "submodules": {},
    }


def _brief_of(call: Call) -> str:
    with contextlib.suppress(OSError, ControlError):
        return files.read_text(call.home.brief_path(call.task), limit=16 * files.MEBIBYTE, follow_link=True)
    return ""


def _describe(inventory: Inventory) -> dict[str, Any]:
    found, git_dir = inventory.found, inventory.git_dir
    modules = found.submodules if found.keep_submodules else {}
    return {
        "head": found.head,
        "checked_out": inventory.checked_out,
        "branch": inventory.branch,
        "branch_tip": inventory.branch_tip,
        "index": found.index,
        "operation": found.paused.operation,
        "own_refs": {**found.paused.refs, **inventory.own_refs},
        "deleted": found.deleted,
        "submodules": {
            path: str(place.relative_to(git_dir))
            for path, place in modules.items()
            if git_dir and place.is_relative_to(git_dir)
        },
        "kept": {"uncommitted": len(found.risks()), "private_files": len(inventory.private)},
    }


def _fill(rescue: Rescue, inventory: Inventory) -> None:
    """Copy the files and the git directory."""
    root, git_dir, changed = inventory.root, inventory.git_dir, inventory.changed
    # A checkout passes over concealed files, changed or not.
    wanted = dict.fromkeys([*changed, *inventory.private, *tree.leaves(root, inventory.found.concealed)])
    tree.copy(root, rescue.files, wanted, durable=True)
    if git_dir is None:
        return
    state = tree.leaves(git_dir, set(os.listdir(git_dir)) - _NOT_STATE)
    tree.copy(git_dir, rescue.state, [path for path in state if not path.endswith(".lock")])
    tree.copy(git_dir, rescue.state, inventory.module_leaves, durable=True)


def _set_aside(rescue: Rescue, inventory: Inventory) -> dict[str, Any]:
    if inventory.pooled:  # a pool may hand the slot on before we have emptied it
        tree.copy(inventory.root, rescue.aside, inventory.set_aside, durable=True)
    else:
        tree.link(inventory.root, rescue.aside, inventory.set_aside)
    return {"set_aside": inventory.found.likely_caches, "expires": stamp(SET_ASIDE_DAYS * 24 * 3600)}


class Kept(Fields):
    """A rescue, as it is listed."""

    task: str
    name: str
    folder: str
    created: str | None
    project: str | None
    refs: Sequence[str]
    uncommitted: int
    private_files: int
    size: int
    set_aside: Sequence[str]
    expires: str | None
    problem: str | None


def list_rescues(home: Home) -> list[Kept]:
    """Every rescue of the home. One that cannot be used is listed with its `problem`."""
    return [_summary(rescue) for rescue in all_rescues(home)]


def _summary(rescue: Rescue) -> Kept:
    try:
        manifest = rescue.read()
        problem = None if manifest["complete"] else "teardown was interrupted while making it"
    except ControlError as error:
        manifest, problem = {}, error.message
    return Kept(
        task=rescue.task,
        name=rescue.name,
        folder=str(rescue.folder),
        created=manifest.get("created"),
        project=manifest.get("project"),
        refs=list(manifest.get("refs", ())),
        uncommitted=manifest.get("kept", {}).get("uncommitted", 0),
        private_files=manifest.get("kept", {}).get("private_files", 0),
        size=sum((rescue.folder / path).lstat().st_size for path in tree.leaves(rescue.folder, [""])),
        set_aside=manifest.get("set_aside", []),
        expires=manifest.get("expires"),
        problem=problem,
    )


def older_than(home: Home, seconds: float) -> list[Rescue]:
    """By the time in the manifest. One that cannot be read has no age, and is pruned only by name."""
    latest = stamp(-seconds)
    old = [each.name for each in list_rescues(home) if each.created and each.created <= latest]
    return [rescue for name in old for rescue in select(home, name)]


def prune(chosen: Sequence[Rescue], dry_run: bool) -> list[Kept]:
    """Delete rescues for good, and return what they were."""
    summaries = [_summary(rescue) for rescue in chosen]
    manifests = [rescue.read() if rescue.has_manifest else None for rescue in chosen]
    for rescue, manifest in () if dry_run else zip(chosen, manifests, strict=True):
        for folder in (rescue.folder.parent, rescue.folder):
            files.require_real_folder(folder)
        if manifest:
            _empty(rescue, manifest)
        if manifest and layout.repository(project := project_of(manifest)):
            git = Git(project)
            standing = standing_refs(git, {"refs": manifest["refs"] | manifest.get("withdrawn", {})})
            deletions = (f"delete {name} {tip}" for name, tip in standing.items())
            git.write("update-ref", "--stdin", stdin=line_joined(deletions))
        tree.delete(rescue.folder)
        with contextlib.suppress(OSError):
            rescue.folder.parent.rmdir()
    return summaries


def _empty(rescue: Rescue, manifest: Mapping[str, Any]) -> None:
    """Mark it as no longer whole, and delete its files: on a full disk, git needs their room."""
    try:
        rescue.write({**manifest, "complete": False})
    except OSError as error:
        if not files.is_disk_full(error):
            raise
        files.remove(rescue.folder / _MANIFEST)
    if rescue.files.is_dir():
        tree.delete(rescue.files)


def _shelf(home: Home, task: str) -> Path:
    return home.data / task / "rescues"
