"""Questions about one pass over the process table: who works where, who is an agent, who carries a tag."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, takewhile

from controlplane.harnesses.harness import Harness
from controlplane.harnesses.matcher import Match, Matcher
from controlplane.paths import inside
from controlplane.processes.shells import is_interactive_shell, terminal_heads
from controlplane.processes.table import Process, ProcessTable
from controlplane.processes.tag import VARIABLE, Tag, came_through_a_server

# Whichever task first needs one of these starts it, and then it serves the whole account.
_SHARED_DAEMONS = ("adb", "dirmngr", "gpg-agent", "keyboxd", "sccache", "ssh-agent", "watchman")


class Census:
    def __init__(
        self, table: ProcessTable, matcher: Matcher, shared_programs: Collection[str] | None = ()
    ) -> None:
        """With None for `shared_programs` they are not known, and any daemon may be one."""
        self.table = table
        self._matcher = matcher
        # The kernel keeps 15 characters of a name.
        self._shared_names = {name[:15] for name in (*_SHARED_DAEMONS, *(shared_programs or ()))}
        self._any_daemon_is_shared = shared_programs is None
        self._matches: dict[int, Match | None] = {}
        self._tags: dict[int, Tag | None] = {}

    def harness_of(self, process: Process) -> Harness | None:
        """The harness whose agent this process is."""
        match = self._match(process)
        return match.harness if match and not match.is_daemon else None

    def is_agent(self, process: Process, recorded: str = "") -> bool:
        """`recorded` is a record's `harness=`: of a raw command, nothing more is known."""
        if self.harness_of(process):
            return True
        return self._matcher.runs_undeclared(process, recorded) and not is_interactive_shell(process)

    def tag_of(self, process: Process) -> Tag | None:
        if process.pid not in self._tags:
            self._tags[process.pid] = Tag.parse(process.variable(VARIABLE)) if process.is_mine else None
        return self._tags[process.pid]

    def is_shared(self, process: Process) -> bool:
        """Whether it serves others besides whoever started it, so that nothing is a task's through it."""
        if match := self._match(process):
            return match.is_daemon
        if self._any_daemon_is_shared and process.tty is None:
            return True
        return process.name[:15] in self._shared_names or self._is_terminal_server(process)

    def serves(self, harness: Harness) -> bool:
        """Whether a shared daemon of this harness is running."""
        return Match(harness, is_daemon=True) in map(self._match, self._mine)

    def family(self, heads: Iterable[Process]) -> list[Process]:
        """These processes and their descendants, short of any shared server."""
        found: dict[int, Process] = {}
        for head in heads:
            if head.pid not in found:
                below = self.table.descendants(head, stop_at=self.is_shared)
                found.update((process.pid, process) for process in (head, *below))
        return list(found.values())

    def topmost(self, processes: Iterable[Process]) -> list[Process]:
        """Those that are not below another of them."""
        by_pid = {process.pid: process for process in processes}
        return [
            process
            for process in by_pid.values()
            if not any(ancestor.pid in by_pid for ancestor in self.table.ancestors(process))
        ]

    def on_terminal(self, root: Process) -> list[Process]:
        """The processes on a pane's terminal, and on any that a wrapper there relays."""
        heads = [root] if self.harness_of(root) else terminal_heads(root, self.table.children)
        there = (filter(head.shares_terminal, self.table.in_session(head.session)) for head in heads)
        return list(chain(*there)) or [root]

    def working_in(self, directory: str) -> Sequence[Process]:
        """The processes whose directory is `directory`, already resolved, or lies inside it."""
        return self._by_enclosing_folder.get(directory, [])

    def agents_in(self, worktree: str, recorded: str = "") -> list[Process]:
        """One process for each agent that works in the worktree, and not in another one nested there."""
        return self.topmost(
            process
            for process in self.working_in(worktree)
            if self.is_agent(process, recorded) and not _in_nested_worktree(process.cwd or worktree, worktree)
        )

    @cached_property
    def tagged(self) -> dict[Tag, list[Process]]:
        """The processes that carry each tag, except those that got it through a shared server."""
        found: dict[Tag, list[Process]] = {}
        for process in self._mine:
            if tag := self.tag_of(process):
                # A process whose parent has ended still shows where it began by its session.
                starts = filter(None, (process, self.table.get(process.session)))
                shared = any(self._is_under_a_server(start, tag) for start in starts)
                if not shared and not came_through_a_server(process.environment):
                    found.setdefault(tag, []).append(process)
        return found

    def of_any_launch(self, tag: Tag) -> list[Process]:
        """The processes of the task that `tag` names, whichever launch they came from."""
        return self._by_task.get(tag._replace(launch=""), [])

    @cached_property
    def _by_task(self) -> dict[Tag, list[Process]]:
        found: dict[Tag, list[Process]] = {}
        for tag, processes in self.tagged.items():
            found.setdefault(tag._replace(launch=""), []).extend(processes)
        return found

    def _is_under_a_server(self, process: Process, tag: Tag) -> bool:
        # macOS hides the environment of its shells, so one that shows none does not end the tag's line.
        lineage = (each for each in (process, *self.table.ancestors(process)) if each.environment)
        return any(map(self.is_shared, takewhile(lambda each: self.tag_of(each) == tag, lineage)))

    @cached_property
    def tagged_servers(self) -> list[tuple[Tag, Process]]:
        """The shared servers that carry a tag, apart from harnesses' own daemons."""
        carriers = [(tag, each) for each in self._mine if (tag := self.tag_of(each))]
        return [(tag, each) for tag, each in carriers if self.is_shared(each) and not self._match(each)]

    @cached_property
    def gaps(self) -> list[str]:
        """Why this census may have missed an agent. Other users' processes are never a reason."""
        hidden = [
            f"the directory of {process} cannot be read"
            for process in self._mine
            if process.hides_its_directory and self.harness_of(process)
            if _runs_as_us(process) and process.again()
        ]
        return [*self.table.gaps, *hidden]

    @cached_property
    def _mine(self) -> list[Process]:
        return [process for process in self.table if not process.in_kernel and process.is_mine]

    @cached_property
    def _by_enclosing_folder(self) -> dict[str, list[Process]]:
        found: dict[str, list[Process]] = {}
        lists_of: dict[str | None, list[list[Process]]] = {None: []}
        for process in self._mine:
            if (cwd := process.cwd) not in lists_of:
                lists_of[cwd] = [found.setdefault(folder, []) for folder in _enclosing(cwd or "")]
            for each in lists_of[cwd]:
                each.append(process)
        return found

    def _match(self, process: Process) -> Match | None:
        if process.pid not in self._matches:
            self._matches[process.pid] = self._matcher.match(process)
        return self._matches[process.pid]

    def _is_terminal_server(self, process: Process) -> bool:
        # Known by its shape, so that no multiplexer has to be named: it gives children terminals of
        # their own, and it is a daemon or takes connections.
        children = self.table.children(process)
        if not any(child.session == child.pid and child.tty not in (None, process.tty) for child in children):
            return False
        if process.tty is None and process.parent <= 1:
            return True
        sockets = process.detail("net_connections", "unix")
        return sockets is None or any(socket.laddr for socket in sockets)


def _enclosing(folder: str) -> Iterator[str]:
    below = None
    while folder and folder != below:
        yield folder
        folder, below = os.path.dirname(folder), folder


def _runs_as_us(process: Process) -> bool:
    uids = process.detail("uids")
    return uids is None or uids.effective == os.geteuid()


def _in_nested_worktree(path: str, worktree: str) -> bool:
    while path != worktree and inside(path, worktree):
        # A submodule has a `.git` file too, but it points into `modules/`.
        if os.path.isfile(pointer := f"{path}/.git"):
            try:
                with open(pointer, "rb") as file:
                    if file.read(4096).rstrip().split(b"/")[-2:-1] == [b"worktrees"]:
                        return True
            except OSError:
                pass
        path = os.path.dirname(path)
    return False
