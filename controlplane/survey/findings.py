"""What is wrong with each task, read from a survey. Nothing here changes anything."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controlplane.endpoints.observe import Observation, root_of
from controlplane.endpoints.resolve import prove
from controlplane.endpoints.view import PANE_PINS, TaskView
from controlplane.errors import ControlError, RuntimeUnknown, Unproven
from controlplane.hookspecs import Snapshot
from controlplane.landing import footing
from controlplane.landing.checkout import Checkout
from controlplane.paths import inside
from controlplane.processes.table import Process, pid_of
from controlplane.store import files
from controlplane.store.journal import Journal
from controlplane.store.record import Record
from controlplane.survey import rebuild
from controlplane.survey.entries import Diagnostic, Entry, out_of_reach
from controlplane.survey.rows import intent_of
from controlplane.survey.survey import Survey
from controlplane.worktrees import layout, moves

#: The fix of each finding that `--fix` can repair.
AUTOMATIC = "fm-fleet doctor --fix"
_LOOK_AGAIN = "fm-fleet doctor"


class Finding(NamedTuple):
    """`fix` is a command that can be run as it stands."""

    code: str
    task: str | None
    message: str
    fix: str
    path: str | None = None


def about_task(survey: Survey, entry: Entry) -> Iterator[Finding]:
    if entry.view is None:
        yield from _about_unusable_record(survey, entry)
    elif not survey.is_busy(entry.task):  # halfway through a verb, much looks wrong that is not
        seen = survey.seen[entry.task]
        yield from _about_record(survey, entry, entry.view)
        yield from about_journal(entry.task, entry.view.journal)
        yield from _about_endpoint(survey, entry, entry.view, seen)
        yield from _about_agents(entry.view, seen)


def control(task: str, words: str) -> str:
    return f"fm-control {named(task)} {words}"


def named(task: str) -> str:
    return f"-- {task}" if task.startswith("--") else task


def kill(processes: list[Process]) -> str:
    return f"kill {' '.join(str(process.pid) for process in processes)}"


def edit(path: object) -> str:
    return f"${{EDITOR:-vi}} {shlex.quote(str(path))}"


def _about_unusable_record(survey: Survey, entry: Entry) -> Iterator[Finding]:
    problem = entry.problem
    if problem is None or problem.code == "identity_changed":
        return
    agents = survey.agents_of(entry)
    agent = f"its agent is alive: {agents[0]}" if agents else _untagged_agent(survey, entry)
    unseen = "whether its agent is alive cannot be seen" if survey.census.gaps else "no agent of it was found"
    message, fix = f"{problem.message}; {agent or unseen}", _by_hand(entry)
    if entry.damaged and agents:
        try:
            rebuild.propose(survey, entry)
            message, fix = f"{message}, and its tag and label prove whose it is", AUTOMATIC
        except Unproven as error:
            message += f"; the record cannot be rebuilt from it: {error}"
    elif entry.damaged:
        placed = entry.record.exact("worktree") and entry.record.exact("project")
        if not agent and placed and "--abandon" in (entry.way_out or ""):
            fix = control(entry.task, "rebind --abandon")
        elif not agent and _is_blank(entry):
            message += "; the file says nothing, so set it aside, and doctor will list what the task left"
            fix = _set_aside(entry)
    elif problem.errno:
        fix = f"chmod u+rw {shlex.quote(str(problem.path))}"
    else:
        fix = (
            "pip install --upgrade fm-controlplane" if problem.code == "newer_format" else "fm-fleet plugins"
        )
    yield Finding(problem.code, entry.task, message, fix, problem.path)


def _by_hand(entry: Entry) -> str:
    if entry.listed_as is None or stat.S_ISREG(entry.listed_as.st_mode):
        return edit(entry.path)
    if os.path.isfile(entry.path):  # a link to what may be a sound record
        path = shlex.quote(str(entry.path))
        return f"cp {path} {path}.copy && mv {path}.copy {path}"
    return _set_aside(entry)


def _set_aside(entry: Entry) -> str:
    return shlex.join(["mv", str(entry.path), f"{entry.path}.aside"])


def _is_blank(entry: Entry) -> bool:
    """Empty or all zeros, as a file can be after a power cut."""
    try:
        return not files.read_bytes(entry.path).strip(b"\0 \r\n")
    except (OSError, files.BadFile):
        return False


def _untagged_agent(survey: Survey, entry: Entry) -> str | None:
    """An agent that firstmate started has no tag. Where it works, or its pane's label, still points to it."""
    if found := rebuild.agents_in_salvaged_worktree(survey, entry):
        return f"an agent is alive in its worktree: {found[0]}"
    census, labels = survey.census, (f"fm-{entry.task}", survey.context.home.scoped_label(entry.task))
    for snapshot in survey.snapshots.values():
        for pane in snapshot.panes if isinstance(snapshot, Snapshot) else ():
            root = root_of(pane, census) if pane.label in labels else None
            if root and (found := census.topmost(filter(census.harness_of, census.on_terminal(root)))):
                return f"an agent is alive on pane {pane.id}, which has its label: {found[0]}"
    return None


def _about_record(survey: Survey, entry: Entry, view: TaskView) -> Iterator[Finding]:
    task, record, path = entry.task, entry.record, str(entry.path)
    if entry.state == "unbound":
        message, fix = "the record is from before bindings, and its label is proven", AUTOMATIC
        try:
            if isinstance(snapshot := survey.snapshot_of(entry), RuntimeUnknown):
                raise snapshot
            assert snapshot is not None
            prove(view, snapshot, survey.census)
        except (Unproven, RuntimeUnknown) as error:
            message = f"the record has no binding, and its label is not proven: {error}"
            fix = control(task, "rebind --abandon" if isinstance(error, Unproven) else "rebind")
        yield Finding("binding_missing", task, message, fix, path)
    for key in ("fm_agent", *PANE_PINS):
        if record.get(key) and pid_of(record[key]) is None:
            message = f"{key}={record[key][:40]} in the record cannot name a process; delete that line"
            yield Finding("pin_invalid", task, message, edit(path), path)
    if denial := out_of_reach(view.worktree):
        survey.gaps.append(Diagnostic.of("scan_incomplete", task, Path(view.worktree), denial))
    elif view.journal.unfinished == "teardown":
        return
    elif move := moves.find(view.home, task, record):
        yield Finding(f"{move.what}_moved", task, str(move), AUTOMATIC, str(move.new))
    elif (named_dir := layout.named_git_dir(Path(view.worktree))) and not os.path.lexists(named_dir):
        message = (
            f"its project {record.project} is gone, or no longer knows the worktree; if it has moved, "
            f"run {AUTOMATIC} there, and otherwise keep the files as a rescue"
        )
        yield Finding("project_missing", task, message, f"fm-teardown {named(task)} --force", record.project)
    elif not os.path.isdir(view.worktree):
        message = f"its worktree {record.worktree} is missing"
        yield Finding("worktree_missing", task, message, f"fm-teardown {named(task)}", record.worktree)
    elif record.base_branch not in (None, "main", "master"):
        yield from _about_stack(survey, record)


def _about_stack(survey: Survey, record: Record) -> Iterator[Finding]:
    records = [entry.view.record for entry in survey.entries if entry.view]
    try:
        checkout = Checkout.of(record)
        footing.find(records, record, checkout.git, checkout.refs(), None, checkout.branch)
    except footing.Orphaned as orphaned:
        yield Finding(
            "base_gone", record.path.stem, orphaned.message, orphaned.own_work_only, str(record.path)
        )
    except ControlError:
        return  # `land` and `update` name anything else that keeps them from starting


def about_journal(task: str, journal: Journal, *, has_record: bool = True) -> Iterator[Finding]:
    path, verb, things = str(journal.path), journal.unfinished, journal.leftovers()
    if journal.damage:
        message = f"{path} is ignored: {journal.damage}"
        yield Finding("journal_invalid", task, message, f"rm {shlex.quote(path)}", path)
    if not (verb or things):
        return
    told = [f"{verb} stopped at stage '{journal.state['stage']}'" if verb else "a cleanup is pending"]
    told += [failure["message"] for failure in [journal.state["failure"]] if failure]
    told += [f"left over: {thing}" for thing in things]
    if verb == "teardown" or not has_record or journal.state["undoing"]:
        fix = f"fm-teardown {named(task)}"
    else:
        fix = control(task, "relaunch" if verb == "spawn" else verb or "rebind")
    yield Finding("unfinished_transaction", task, "; ".join(told), fix, path)


def _about_endpoint(survey: Survey, entry: Entry, view: TaskView, seen: Observation) -> Iterator[Finding]:
    task, why = entry.task, seen.where.why
    if seen.endpoint == "unknown":
        unseen = survey.diagnostic_of(entry)
        assert unseen
        if unseen.code == "runtime_unreachable" and view.backend.runtime_version() is None:
            message = f"{entry.backend_name} is not installed; install it, or retire the task without it"
            yield Finding("runtime_missing", task, message, f"fm-teardown {named(task)} --force")
        elif unseen.code == "runtime_unreachable":
            message = f"{entry.backend_name} cannot be asked, so wake or restart it: {unseen.message}"
            yield Finding(unseen.code, task, message, control(task, "status"))
        else:
            fix = control(task, "exit") if seen.agents else _LOOK_AGAIN
            yield Finding(unseen.code, task, unseen.message, fix)
        return
    # A task that was stopped on purpose needs no pane until it is relaunched.
    parked = intent_of(entry) != "running" and seen.agent == "stopped"
    # Nor can one be relaunched that has lost its worktree or is half torn down, which other findings say.
    ending = view.journal.unfinished == "teardown" or not os.path.isdir(view.worktree)
    if seen.endpoint != "present" and not (parked or ending):
        message = f"its endpoint is {seen.endpoint}: {why}"
        step = "rebind --abandon" if entry.state == "unbound" else "relaunch --resume"
        yield Finding(f"endpoint_{seen.endpoint}", task, message, control(task, step))


def _about_agents(view: TaskView, seen: Observation) -> Iterator[Finding]:
    task, worktree = view.task, view.record.worktree
    everyone = [*seen.agents, *seen.others]
    for agent in everyone:
        if agent.cwd and not inside(agent.cwd, view.worktree) and os.path.isdir(view.worktree):
            whose = "its agent" if agent in seen.agents else "an agent on its pane"
            fix = control(task, "relaunch --resume") if agent in seen.agents else kill([agent])
            message = f"{whose}, {agent}, works in {agent.cwd}, not in {worktree}"
            yield Finding("agent_outside_worktree", task, message, fix, agent.cwd)
    extra = [*seen.agents[1:], *(each for each in seen.others if inside(each.cwd, view.worktree))]
    # While the runtime is silent, a lone agent that nothing pins may well be the task's own.
    if extra and (len(everyone) > 1 or seen.where.state != "unknown"):
        unproven = "and is not proven to be the task's; if it is, give its pane the task's label back"
        beside = f"beside its own, {seen.agents[0]}" if seen.agents else unproven
        message = f"{', '.join(map(str, extra))} works in {worktree} {beside}"
        fix = kill(extra)
        for tag in filter(None, map(seen.census.tag_of, extra)):
            if not tag.names(view.home.state, tag.task) and os.path.exists(f"{tag.state}/{tag.task}.meta"):
                home = os.path.dirname(tag.state)
                message = f"the agent of task {tag.task} of another home, {home}, works in {worktree}"
                fix = f"FM_HOME={shlex.quote(home)} {control(tag.task, 'status')}"
        yield Finding("duplicate_agent", task, message, fix, worktree)
