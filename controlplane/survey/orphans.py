"""What is wrong with the home as a whole: things that no task owns, or that two do."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from controlplane.endpoints.observe import root_of
from controlplane.errors import ControlError, as_control_error
from controlplane.hookspecs import Capability, Pane, Snapshot
from controlplane.plugins import BrokenPlugin
from controlplane.store import locks
from controlplane.store.config import FILE_NAME
from controlplane.store.home import Home, is_task_id
from controlplane.store.journal import Journal
from controlplane.store.record import Record
from controlplane.survey.entries import Diagnostic
from controlplane.survey.findings import AUTOMATIC, Finding, about_journal, control, edit, kill, named
from controlplane.survey.installed import describe_plugins
from controlplane.survey.survey import Server, Survey
from controlplane.worktrees import aside, branches, layout, moves, ownership, pool, provision

_LOCK = re.compile(r"\.(?:(?:control|meta|spawn)-(.+)|task-set)\.lock")


def about_home(survey: Survey) -> Iterator[Finding]:
    home = survey.context.home
    names = sorted(os.listdir(home.state)) if home.state.is_dir() else []
    journals = [name.removesuffix(".journal") for name in names if name.endswith(".journal")]
    # A spawn or a teardown that is under way, or was cut short, has a journal and perhaps no record.
    halfway = {
        task: journal
        for task in journals
        if is_task_id(task) and not os.path.lexists(home.record_path(task))
        if (journal := _any_journal(survey, task)) and journal.unfinished
    }
    for task, journal in halfway.items():
        if not survey.is_busy(task):
            yield from about_journal(task, journal, has_record=False)
    known = {*home.tasks(), *(entry.task for entry in survey.entries), *halfway}
    claims = ownership.claims(home)
    for check in (
        _processes(survey, known),
        _endpoints(survey, known),
        _worktrees(survey, known, claims),
        _shared_worktrees(claims),
        _locks(home, names),
        _plugins(survey),
    ):
        try:
            yield from check
        except (ControlError, OSError) as error:
            path, number = getattr(error, "filename", None), getattr(error, "errno", None)
            cause = as_control_error(error).message
            survey.gaps.append(Diagnostic("scan_incomplete", None, cause, path and str(path), number))


def _any_journal(survey: Survey, task: str) -> Journal | None:
    path = survey.context.home.journal_path(task)
    try:
        return Journal(path, None)
    except OSError as error:
        survey.gaps.append(Diagnostic.of("journal_unreadable", task, path, error))
    except ControlError as error:
        survey.gaps.append(Diagnostic(error.code, task, error.message, str(path)))
    return None


def _processes(survey: Survey, known: set[str]) -> Iterator[Finding]:
    census = survey.census
    subjects = {entry.task: entry.view for entry in survey.entries}
    for task, processes in survey.tagged.items():
        seen, view = survey.seen.get(task), subjects.get(task)
        if survey.is_busy(task) or (task in known and seen is None):
            continue
        ours = view and view.tag and view.tag.instance
        family = census.family([*seen.agents, *seen.others]) if seen else []
        own = [each for each in processes if (tag := census.tag_of(each)) and tag.instance == ours]
        if own and seen and not seen.agents:
            names = ", ".join(map(str, census.topmost(own)))
            yield Finding(
                "orphan_process", task, f"its agent has ended and left {names}", control(task, "exit")
            )
        if strays := [each for each in processes if each not in own and each not in family]:
            names = ", ".join(map(str, census.topmost(strays)))
            cause = "an earlier task with this id" if task in known else "this task, which has no record"
            yield Finding("orphan_process", task, f"{names} was started by {cause}", kill(strays))


def _endpoints(survey: Survey, known: set[str]) -> Iterator[Finding]:
    home = survey.context.home
    taken = {
        (Server.of(entry.view), pane.container)
        for entry in survey.entries
        if (seen := survey.seen.get(entry.task)) and (pane := seen.where.pane)
    }
    scopes = {
        (Server.of(entry.view), entry.view.address.scope)
        for entry in survey.entries
        if entry.view and entry.view.address
    }
    for server, snapshot in survey.snapshots.items():
        for pane in snapshot.panes if isinstance(snapshot, Snapshot) else ():
            scoped = server.backend.scoped_labels and pane.label.startswith(home.scoped_label(""))
            task = pane.label.removeprefix(home.scoped_label("") if scoped else "fm-")
            if (
                task == pane.label
                or task in known
                or not is_task_id(task)
                or (server, pane.container) in taken
            ):
                continue
            ours = _is_this_homes(survey, task, pane)
            if ours is None and not scoped:
                # A bare label may be any home's. It is worth a look only among this home's own panes.
                ours = (server, pane.scope) in scopes and not _may_be_anothers(server, home, task, pane)
            if ours is not False:
                taken.add((server, pane.container))
                yield _orphan_endpoint(server, task, pane)


def _is_this_homes(survey: Survey, task: str, pane: Pane) -> bool | None:
    """What the tags and the worktrees of a pane's processes say. None if they say nothing."""
    census, home = survey.census, survey.context.home
    root = root_of(pane, census)
    for process in reversed(census.on_terminal(root)) if root else ():
        if (tag := census.tag_of(process)) and tag.task == task:
            return tag.names(home.state, task)
        if process.cwd and (owner := _marked(Path(process.cwd))).get("task") == task:
            return _names(owner, home)
    return None


def _may_be_anothers(server: Server, home: Home, task: str, pane: Pane) -> bool:
    if server.backend.scoped_labels and re.match(r"fm-(firstmate|2ndmate-.+)-[0-9a-f]{8}-", pane.label):
        return True
    return any(claim.task == task for claim in ownership.other_claims(home, ""))


def _orphan_endpoint(server: Server, task: str, pane: Pane) -> Finding:
    backend = server.backend
    message = f"{backend.name} pane {pane.id} is labelled {pane.label}, and no such task is on record"
    attachable = backend.can(Capability.ATTACH)
    fix = shlex.join(backend.attach_command(server.name, pane)) if attachable else "fm-fleet doctor"
    return Finding("orphan_endpoint", task, f"{message}; look at it, and close it yourself", fix)


def _marked(worktree: Path) -> Record | dict[str, str]:
    with contextlib.suppress(ControlError, OSError):
        if directory := layout.git_dir(worktree):
            return Record.read(directory / branches.MARK)
    return {}


def _names(owner: Record | dict[str, str], home: Home) -> bool:
    return "home" in owner and layout.same_place(layout.physical(owner["home"]), layout.physical(home.path))


def _worktrees(survey: Survey, known: set[str], claims: dict[Path, list[str]]) -> Iterator[Finding]:
    home, config = survey.context.home, survey.context.config
    projects = {entry.record.project for entry in survey.entries if entry.view}
    folders = {provision.place_for(home, config, "_", Path(each)).parent for each in (os.devnull, *projects)}
    repositories = filter(None, (layout.repository(Path(project)) for project in projects))
    places = {place for common in repositories for place in layout.registrations(common)}
    for folder in filter(os.path.isdir, folders):
        places.update(map(layout.physical, folder.iterdir()))
    unusable = {entry.task for entry in survey.entries if not entry.view}
    unrecorded = known - {entry.task for entry in survey.entries}
    recorded = [entry for entry in survey.entries if entry.view]
    moved = {move.worktree for each in recorded if (move := moves.find(home, each.task, each.record))}
    for place in sorted(places - set(claims) - moved):
        owner = _marked(place)
        if place.name.startswith(aside.PREFIX) and owner.get("task") in known:
            continue
        # A folder with no mark is ours only where nobody else would have put a worktree.
        unmarked = place.is_relative_to(layout.physical(home.path)) and place.parent in folders
        ours = _names(owner, home) if owner else unmarked and os.path.isfile(place / ".git")
        task = owner.get("task") or place.name
        if ours and task not in (unusable | unrecorded) and not pool.find_slot(place):
            fresh = task if is_task_id(task) and task not in known else "adopted"
            fix = f"fm-spawn {named(fresh)} --worktree {shlex.quote(str(place))}"
            message = f"no record names the worktree {place}; adopt it, or use git worktree remove"
            yield Finding("orphan_worktree", task, message, fix, str(place))


def _shared_worktrees(claims: dict[Path, list[str]]) -> Iterator[Finding]:
    for place, tasks in claims.items():
        if len(tasks) > 1:
            owner = pool.read_owner(place)
            rightful = owner.task if owner else _marked(place).get("task")
            extra = [task for task in tasks if task != rightful][-1]
            message = (
                f"tasks {' and '.join(tasks)} name one worktree, {place}; a teardown leaves it to the rest"
            )
            yield Finding("worktree_shared", extra, message, f"fm-teardown {named(extra)}", str(place))


def _locks(home: Home, names: list[str]) -> Iterator[Finding]:
    for name in names:
        if (match := _LOCK.fullmatch(name)) and locks.is_stale(path := home.state / name):
            yield Finding("stale_lock", match[1], f"nobody is behind the lock {path}", AUTOMATIC, str(path))


def _plugins(survey: Survey) -> Iterator[Finding]:
    for plugin in describe_plugins(survey.context):
        if plugin.error:
            message = f"{plugin.error}; repair it, or list '{plugin.name}' under disabled_plugins"
            fix = shlex.join(["pip", "install", "--upgrade", plugin.package or plugin.name])
            yield Finding("plugin_broken", None, message, fix)
    path = survey.context.home.config / FILE_NAME
    for fault in survey.context.faults:
        if not isinstance(fault, BrokenPlugin):
            yield Finding(fault.code, None, fault.message, edit(path), str(path))
