"""Which processes are a task's, and which are strangers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from controlplane.endpoints.observe import Observation, tagged_processes
from controlplane.endpoints.view import TaskView, own_tag
from controlplane.errors import Refusal
from controlplane.harnesses.census import Census
from controlplane.paths import canonical, inside
from controlplane.processes.caller import Caller
from controlplane.processes.shells import START_UP_SECONDS, is_interactive_shell
from controlplane.processes.table import Process, find_pinned, pid_of, started_since
from controlplane.processes.tag import SERVER_VARIABLES, SERVERS, came_through_a_server
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import Record

if TYPE_CHECKING:
    from controlplane.context import Context


def task_processes(view: TaskView, census: Census, heads: Iterable[Process]) -> list[Process]:
    """Return the task's processes, leaving out this command's own.

    They are `heads`, those with the task's tag, those that an unfinished stop listed, and all their
    descendants.
    """
    listed = map(census.table.pinned, (view.journal.state["stopping"] or {}).get("all", ()))
    everyone = census.family([*heads, *tagged_processes(view, census), *filter(None, listed)])
    ourselves = {process.pid for process in _this_command(census)}
    return [process for process in everyone if process.pid not in ourselves]


def spared_servers(view: TaskView, census: Census) -> list[Process]:
    """The servers and daemons that the task's last agent started, which no stop touches."""
    return [server for tag, server in census.tagged_servers if tag == view.tag] if view.tag else []


class PaneJobs(NamedTuple):
    """What runs in a pane besides its shells, whatever they run under, and the caller."""

    own: Sequence[Process] = ()  #: The head of each job that works in the worktree.
    guests: Sequence[Process] = ()  #: The same for a person's jobs, which work elsewhere.


def pane_jobs(view: TaskView, seen: Observation, caller: Caller) -> PaneJobs:
    root, census = seen.where.root, seen.census
    if root is None:
        return PaneJobs()
    there = census.on_terminal(root)
    shells = [process for process in there if is_interactive_shell(process)]
    frame = {root, *shells, *(each for shell in shells for each in census.table.ancestors(shell))}
    frame.update(callers(caller, census), _this_command(census))
    jobs = census.topmost(each for each in there if each not in frame and not census.is_shared(each))
    known = task_processes(view, census, seen.agents)
    groups = {process.group for process in known}
    own = [job for job in jobs if job.group in groups or inside(job.cwd, view.worktree)]
    last_launch = view.pin("fm_agent")

    def is_the_shells_helper(job: Process) -> bool:
        # Until its first prompt, a shell gives what it starts no group of its own.
        behind = not job.in_foreground or job.group in {shell.group for shell in shells}
        early = behind and job.started_at <= root.started_at + START_UP_SECONDS
        return early and not (pid_of(last_launch) and started_since(job.pin, last_launch or ""))

    return PaneJobs(own, [job for job in jobs if job not in own and not is_the_shells_helper(job)])


def detached_jobs(view: TaskView, seen: Observation, context: Context) -> list[Process]:
    """What has left the pane of a task that a supervisor started, and goes on working in its worktree.

    It has no tag of ours. The supervisor's variables give the task, and the worktree gives the home.
    """
    census, caller = seen.census, context.caller
    marks = context.plugins.call("fm_pane_variables", task=view.task, record=view.record)
    if not marks:
        return []
    there = census.on_terminal(seen.where.root) if seen.where.root else []
    on_pane = [each for each in (*there, *seen.agents) if not census.is_shared(each)]
    servers = {SERVERS: "".join(f"|{each.variable(name)}|" for each in on_pane for name in SERVER_VARIABLES)}
    spared = {*callers(caller, census), *_this_command(census)}

    def is_marked(process: Process) -> bool:
        return all(process.variable(name) == value for name, value in marks.items())

    def is_loose(process: Process) -> bool:
        return (
            process.tty is None
            and inside(process.cwd, view.worktree)
            and not (process in spared or census.tag_of(process) or census.is_shared(process))
            and not came_through_a_server(process.environment | servers)
        )

    def came_from_the_pane(process: Process) -> bool:
        # Whatever adopts an orphan has no mark, and no terminal unless it is the first process.
        lineage = takewhile(lambda each: each not in on_pane, (process, *census.table.ancestors(process)))
        return all(is_loose(each) if is_marked(each) else not each.tty for each in lineage if each.pid > 1)

    return [
        process
        for process in census.working_in(view.worktree)
        if process.tty is None
        and is_marked(process)
        # A process whose parent has ended still shows where it began by its session.
        and all(map(came_from_the_pane, filter(None, (process, census.table.get(process.session)))))
    ]


def strangers_in(directory: str, view: TaskView, seen: Observation, context: Context) -> list[Process]:
    census = seen.census
    on_pane = census.on_terminal(seen.where.root) if seen.where.root else []
    known = (
        *task_processes(view, census, [*seen.agents, *on_pane, *detached_jobs(view, seen, context)]),
        *_this_command(census),
        *callers(context.caller, census),
    )
    accounted = {process.pid for process in known}
    return [process for process in census.working_in(directory) if process.pid not in accounted]


def callers(caller: Caller, census: Census) -> list[Process]:
    """The caller and its ancestors."""
    return [process for process in map(census.table.pinned, caller.pins) if process]


def belongs_to_task(
    caller: Caller, home: Home, record: Record, journal: Journal, suspect: Callable[[Process], bool]
) -> bool:
    """Return whether the caller may be one of the task's processes, or run on its pane. In doubt, yes.

    If the record pins no process, only the runtime could tell, and it has not been asked yet. Any `suspect`
    in the worktree then counts.
    """
    task = record.path.stem
    if caller.tag and caller.tag.names(home.state, task):
        return True
    pins = [record.get("fm_agent"), record.get("fm_pane")] if own_tag(home, task, record) else []
    pins += (journal.state["sighting"] or {}).get("pane", [])[2:3]
    worktree = canonical(record.get("worktree") or os.devnull)
    lineage = filter(None, map(find_pinned, caller.pins))
    return any(each.pin in pins or (inside(each.cwd, worktree) and suspect(each)) for each in lineage)


def require_no_other_agent(view: TaskView, seen: Observation) -> None:
    """Refuse unless the process table shows that only the task's own agent works in its worktree."""
    if seen.census.gaps:
        raise Refusal(
            "scan_incomplete",
            f"the process scan is incomplete, so an agent of task {view.task} may have been missed",
            details=seen.census.gaps,
            next_step="run this command again",
            stage="observe",
        )
    if seen.others:
        relabel = "" if seen.where.pane or not view.address else ", or give its pane the task's label back"
        raise Refusal(
            "duplicate_agent",
            f"an agent that is not proven to be task {view.task}'s is running: {_names(seen.others)}",
            details=[
                *(f"{other} works in {other.cwd}" for other in seen.others),
                *([f"the task's endpoint is {seen.endpoint}: {seen.where.why}"] if seen.where.why else []),
            ],
            next_step=f"quit that agent{relabel}, then run this command again",
            stage="observe",
        )


def _names(processes: Sequence[Process]) -> str:
    return ", ".join(map(str, processes))


def _this_command(census: Census) -> list[Process]:
    command = census.table.get(os.getpid())
    return census.family([command]) if command else []
