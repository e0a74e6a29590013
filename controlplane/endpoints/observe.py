"""Whose pane is this, and who works in the worktree? Pure decisions on a snapshot and a census."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from controlplane.endpoints.view import TaskView
from controlplane.errors import RuntimeUnknown
from controlplane.harnesses.census import Census
from controlplane.hookspecs import Pane, Snapshot, label_is_unique
from controlplane.paths import inside
from controlplane.processes.table import Process, started_since

EndpointState = Literal["present", "gone", "foreign", "unknown"]


class Location(NamedTuple):
    """What the runtime says of the endpoint. `pane` and `root` are set only if it is `present`."""

    state: EndpointState
    why: str = ""
    pane: Pane | None = None
    root: Process | None = None
    pinned: bool = False  # proven by a process that we recorded, not just by label and directory
    dead_pane: Pane | None = None  # the task's pane, with no process left in it
    in_flux: bool = False  # a process is starting or ending there, so another look may settle it
    unlisted: Process | None = None  # the recorded head of the pane, which has outlived the pane's listing


class Observation(NamedTuple):
    where: Location
    server_running: bool
    agents: Sequence[Process]  # the task's own
    others: Sequence[Process]  # agents in its worktree or on its pane that nothing proves to be its own
    census: Census

    @property
    def endpoint(self) -> EndpointState:
        """The endpoint's state. It is `gone` only if no agent works in the worktree either."""
        if self.where.state == "gone" and (self.agents or self.others or self.census.gaps):
            return "unknown"
        return self.where.state

    @property
    def agent(self) -> Literal["alive", "stopped", "unknown"]:
        if self.agents:
            return "alive"
        unproven = self.others and not self.where.pinned
        return "unknown" if unproven or self.census.gaps or self.where.state == "unknown" else "stopped"


def observe(view: TaskView, snapshot: Snapshot | RuntimeUnknown | None, census: Census) -> Observation:
    """Work out where the task's pane and agents are.

    `snapshot` was taken before `census`, and is None if the record has no endpoint.
    """
    agents = _known_agents(view, census)
    if snapshot is None:
        where = Location("gone", "the record has no endpoint")
    elif isinstance(snapshot, RuntimeUnknown):
        where = Location("unknown", snapshot.message)
    else:
        where = _locate(view, snapshot, census, agents)

    on_pane = _agents_on(where.root, view, census) if where.root else []
    accounted = {process.pid for process in census.family(agents)}
    agents += [each for each in on_pane if each.pid not in accounted and _may_be_own(each, view, census)]
    accounted |= {process.pid for process in (*census.family(agents), *tagged_processes(view, census))}
    in_worktree = census.agents_in(view.worktree, view.record.harness)
    others = [each for each in (*in_worktree, *on_pane) if each.pid not in accounted]
    running = not isinstance(snapshot, Snapshot) or snapshot.running
    return Observation(where, running, census.topmost(agents), census.topmost(others), census)


def root_of(pane: Pane, census: Census) -> Process | None:
    """The process at the head of a pane."""
    if pane.pid:
        return census.table.get(pane.pid)
    leaders = [
        each for each in census.table if pane.tty and each.tty == pane.tty and each.session == each.pid
    ]
    return leaders[0] if len(leaders) == 1 else None


def works_there(root: Process, worktree: str, census: Census) -> bool:
    return any(inside(process.cwd, worktree) for process in census.on_terminal(root))


def tagged_processes(view: TaskView, census: Census) -> list[Process]:
    """The processes that descend from any of our launches of this task."""
    return list(census.of_any_launch(view.tag)) if view.tag else []


def _agents_on(root: Process, view: TaskView, census: Census) -> list[Process]:
    members = census.family(each for each in census.on_terminal(root) if not census.is_shared(each))
    return census.topmost(each for each in members if census.is_agent(each, view.record.harness))


def _known_agents(view: TaskView, census: Census) -> list[Process]:
    """The agents that are the task's whatever the runtime says."""
    pins = [view.pin("fm_agent"), *(view.journal.state["stopping"] or {}).get("agents", ())]
    pinned = [
        each for each in map(census.table.pinned, pins) if each and not _is_anothers(each, view, census)
    ]
    # A wrapper that was killed leaves the real agent behind, with nothing but the tag to show for it.
    return census.topmost(pinned or filter(census.harness_of, tagged_processes(view, census)))


def _is_anothers(process: Process, view: TaskView, census: Census) -> bool:
    tag = census.tag_of(process)
    if tag is None or tag.names(view.home.state, view.task) or tag == view.tag:
        return False
    # Under a server that some agent started, every pane inherits that agent's tag. It says nothing there.
    return process in census.tagged.get(tag, ())


def _may_be_own(agent: Process, view: TaskView, census: Census) -> bool:
    return inside(agent.cwd, view.worktree) and not _is_anothers(agent, view, census)


def _locate(view: TaskView, snapshot: Snapshot, census: Census, agents: Sequence[Process]) -> Location:
    assert view.address
    last_proven, scope, labels = view.last_proven, view.address.scope, view.labels
    pinned_root = census.table.pinned(last_proven.root)
    in_scope = [pane for pane in snapshot.panes if scope is None or pane.scope == scope]
    labelled = list({pane.id: pane for pane in in_scope if pane.label in labels}.values())

    if found := _by_identity([*in_scope, *snapshot.panes], pinned_root, agents, census):
        return found
    for pane in labelled:
        # The runtime cannot name this pane's process, but the one that we recorded for it still runs.
        if pinned_root and pane.id == last_proven.pane and not (pane.dead or pane.pid or pane.tty):
            return Location("present", pane=pane, root=pinned_root, pinned=True)
    if pinned_root and pinned_root.tty:
        why = f"its pane's {pinned_root} still runs, but {view.address.server} does not list that pane"
        return Location("unknown", why, in_flux=True, unlisted=pinned_root)
    if found := _by_label(view, labelled, snapshot, census):
        return found

    taken = [pane for pane in in_scope if pane.id == last_proven.pane] or labelled
    if not taken:
        return Location("gone", "its pane is not there" if snapshot.running else "its server is not running")
    if taken[0] in labelled:
        return Location("foreign", f"pane {taken[0].id} has the task's label, but is not shown to be its own")
    return Location("foreign", f"pane {taken[0].id} is now under the label '{taken[0].label}'")


def _by_identity(
    panes: Sequence[Pane], pinned_root: Process | None, agents: Sequence[Process], census: Census
) -> Location | None:
    """The pane that holds a process which we recorded, whatever it is called and wherever it has moved."""
    for process in filter(None, (*agents, pinned_root)):
        near = {process.session, *(ancestor.session for ancestor in census.table.ancestors(process))}
        for pane in panes:
            root = None if pane.dead else root_of(pane, census)
            if root and root.session in near and process in census.on_terminal(root):
                return Location("present", pane=pane, root=root, pinned=True)
    return None


def _by_label(
    view: TaskView, labelled: Sequence[Pane], snapshot: Snapshot, census: Census
) -> Location | None:
    with_agent, with_shell, unseen = [], [], []
    for pane in (pane for pane in labelled if not pane.dead):
        root = root_of(pane, census)
        if root is None:
            unseen.append(pane)
        elif works_there(root, view.worktree, census):
            there = _agents_on(root, view, census)
            if _is_a_neighbour(view, pane, root, snapshot, census):
                continue
            if any(_may_be_own(agent, view, census) for agent in there):
                with_agent.append((pane, root))
            elif not any(_is_anothers(agent, view, census) for agent in there):
                with_shell.append((pane, root))

    fitting = [*with_agent, *with_shell]
    recorded = [(pane, root) for pane, root in fitting if pane.id == view.last_proven.pane]
    best = recorded or with_agent or with_shell
    if len(best) == 1:
        pane, root = best[0]
        if recorded or with_agent or not _was_split_off(pane, root, labelled, census):
            return Location("present", pane=pane, root=root)
        return Location("foreign", f"pane {pane.id} has the task's label, but was split off an older pane")
    if best:
        names = " and ".join(pane.id for pane, _ in best)
        return Location("foreign", f"panes {names} fit the task equally, so none is taken for its own")
    if unseen:
        why = f"the processes of pane {unseen[0].id} cannot be read"
        return Location("unknown", why, in_flux=True)
    return _dead_pane(view, labelled, snapshot, census)


def _was_split_off(pane: Pane, root: Process, labelled: Sequence[Pane], census: Census) -> bool:
    beside = (root_of(each, census) for each in labelled if each.container == pane.container and each != pane)
    return any(other and not started_since(other.pin, root.pin) for other in beside)


def _is_a_neighbour(
    view: TaskView, pane: Pane, root: Process | None, snapshot: Snapshot, census: Census
) -> bool:
    """Whether this is a person's split: it shares the label of the recorded pane, and is not that pane."""
    last_proven = view.last_proven
    if last_proven.pane in (None, pane.id):
        return False
    if snapshot.container_ids and last_proven.container not in (None, pane.container):
        return False
    # A server that has restarted numbers its panes anew, so there the recorded id tells nothing.
    if last_proven.server:
        return census.table.pinned(last_proven.server) is not None
    server = census.table.get(root.parent) if root else None
    return server is None or server.started_at <= view.recorded_at + 1


def _dead_pane(
    view: TaskView, labelled: Sequence[Pane], snapshot: Snapshot, census: Census
) -> Location | None:
    dead = [pane for pane in labelled if pane.dead and label_is_unique(pane, view.labels, snapshot)]
    recorded = [pane for pane in dead if pane.id == view.last_proven.pane]
    alone = dead if len(labelled) == 1 else []
    if view.last_proven.server:
        alone = [pane for pane in alone if not _is_a_neighbour(view, pane, None, snapshot, census)]
    if found := recorded or alone:
        return Location("gone", f"pane {found[0].id} has no process", dead_pane=found[0])
    return None
