"""Which processes are a task's, and which are strangers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from controlplane.endpoints.observe import Observation, tagged_processes
from controlplane.endpoints.subject import Subject
from controlplane.errors import Refusal
from controlplane.paths import inside
from controlplane.processes.census import Census
from controlplane.processes.shells import START_UP_SECONDS, is_interactive_shell
from controlplane.processes.table import Process, pid_of, started_since

if TYPE_CHECKING:
    from controlplane.task import Task


def task_processes(subject: Subject, census: Census, heads: Iterable[Process]) -> list[Process]:
    """`heads`, what carries the task's tag, what an unfinished stop listed, and all their descendants."""
    listed = map(census.table.pinned, (subject.journal.get("stopping") or {}).get("all", ()))
    everyone = census.family([*heads, *tagged_processes(subject, census), *filter(None, listed)])
    ourselves = {process.pid for process in _this_command(census)}
    return [process for process in everyone if process.pid not in ourselves]


def spared_servers(subject: Subject, census: Census) -> list[Process]:
    """The servers and daemons that the task's last agent started, which no stop touches."""
    return [server for tag, server in census.tagged_servers if tag == subject.tag] if subject.tag else []


class PaneJobs(NamedTuple):
    """What runs in a pane besides its shells, whatever they run under, and the caller."""

    own: Sequence[Process] = ()  #: The head of each job that works in the worktree.
    guests: Sequence[Process] = ()  #: The same for a person's jobs, which work elsewhere.


def pane_jobs(task: Task, seen: Observation) -> PaneJobs:
    root, census = seen.where.root, seen.census
    if root is None:
        return PaneJobs()
    there = census.on_terminal(root)
    shells = [process for process in there if is_interactive_shell(process)]
    frame = {root, *shells, *(each for shell in shells for each in census.table.ancestors(shell))}
    frame.update(callers(task, census), _this_command(census))
    jobs = census.topmost(each for each in there if each not in frame and not census.is_shared(each))
    known = task_processes(task.subject, census, seen.agents)
    groups = {process.group for process in known}
    own = [job for job in jobs if job.group in groups or inside(job.cwd, task.subject.worktree)]
    last_launch = task.subject.pin("fm_agent")

    def is_the_shells_helper(job: Process) -> bool:
        early = job.started_at <= root.started_at + START_UP_SECONDS and not job.in_foreground
        return early and not (pid_of(last_launch) and started_since(job.pin, last_launch or ""))

    return PaneJobs(own, [job for job in jobs if job not in own and not is_the_shells_helper(job)])


def strangers_in(directory: str, task: Task, seen: Observation) -> list[Process]:
    census, subject = seen.census, task.subject
    on_pane = census.on_terminal(seen.where.root) if seen.where.root else []
    known = (
        *task_processes(subject, census, [*seen.agents, *on_pane]),
        *_this_command(census),
        *callers(task, census),
    )
    accounted = {process.pid for process in known}
    return [process for process in census.working_in(directory) if process.pid not in accounted]


def callers(task: Task, census: Census) -> list[Process]:
    """The ancestors of this command, or in a worker the command that it works for and that one's."""
    if task.context.callers is not None:
        return [process for process in map(census.table.pinned, task.context.callers) if process]
    command = census.table.get(os.getpid())
    return list(census.table.ancestors(command)) if command else []


def require_no_other_agent(subject: Subject, seen: Observation) -> None:
    """Refuse unless the process table shows that only the task's own agent works in its worktree."""
    if seen.census.gaps:
        raise Refusal(
            "scan_incomplete",
            f"the process scan is incomplete, so an agent of task {subject.task} may have been missed",
            details=seen.census.gaps,
            next_step="run this command again",
            stage="observe",
        )
    if seen.others:
        relabel = "" if seen.where.pane or not subject.address else ", or give its pane the task's label back"
        raise Refusal(
            "duplicate_agent",
            f"an agent that is not proven to be task {subject.task}'s is running: {_names(seen.others)}",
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
