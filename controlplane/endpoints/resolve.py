"""The one path from a record to an address: validate, on code 2 prove and bind, validate again."""

from __future__ import annotations

from typing import TYPE_CHECKING

from controlplane.endpoints.observe import Observation, observe, root_of, works_there
from controlplane.endpoints.validate import Verdict, abandon_hint, validate
from controlplane.endpoints.view import TaskView
from controlplane.errors import RuntimeUnknown, Unproven
from controlplane.hookspecs import Pane, Snapshot
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, Record, instance_of, read_record
from controlplane.waiting import wait_for

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.harnesses.census import Census


def resolve(context: Context, task: str, record: Record, journal: Journal) -> tuple[TaskView, bool]:
    """The view of a record, and whether a binding was added to it, which is left to the caller to write.

    A bound record costs no runtime call.
    """
    checked = validate(context, task, record)
    healed = checked.verdict is Verdict.UNBOUND
    if healed:
        assert checked.backend
        assert checked.address
        assert checked.refusal
        view = TaskView(context.home, task, record, journal, checked.backend, checked.address)
        try:
            prove(view, checked.backend.snapshot(checked.address.server), context.census())
        except (Unproven, RuntimeUnknown) as error:
            checked.refusal.details = [f"not proven: {error}"]
            checked.refusal.next_step = f"put that right and run this again, or {abandon_hint(task)}"
            checked.refusal.stage = "prove"
            raise checked.refusal from None
        record = record.changed({BINDING: task})
        checked = validate(context, task, record)
    if checked.refusal:
        raise checked.refusal
    assert checked.backend
    return TaskView(context.home, task, record, journal, checked.backend, checked.address), healed


def read_view(context: Context, task: str, *, proven: bool = True) -> TaskView:
    """Return a task's view, taking no lock and writing nothing.

    A reader that needs no pane may turn `proven` off, to skip the label proof.
    """
    context.home.require()
    record = read_record(context.home, task)
    journal = Journal(context.home.journal_path(task), instance_of(record))
    if not proven and (backend := validate(context, task, record).backend):
        return TaskView(context.home, task, record, journal, backend, None)
    return resolve(context, task, record, journal)[0]


def look(context: Context, view: TaskView, *, forced: bool = False) -> Observation:
    """Look at the runtime, and then at the process table.

    With `forced`, a runtime that is not installed counts as stopped.
    """
    looks: list[Observation] = []

    def settled() -> bool:
        snapshot: Snapshot | RuntimeUnknown | None = None
        try:
            if view.address:
                snapshot = view.backend.snapshot(view.server)
        except RuntimeUnknown as error:
            # Its pinned processes, and any agent in the worktree, still keep the endpoint unknown.
            uninstalled = forced and view.backend.runtime_version() is None
            snapshot = Snapshot(running=False) if uninstalled else error
        looks[:] = [observe(view, snapshot, context.census())]
        return not looks[0].where.in_flux

    wait_for(settled, min(context.limits.settle_wait, 2))
    return looks[0]


def prove(view: TaskView, snapshot: Snapshot, census: Census) -> Pane:
    """Return the recorded pane, or raise `Unproven`.

    The backend proves its label, and if its processes can be read, one must work in the worktree.
    """
    assert view.address
    pane = view.backend.prove(view.address, view.labels, snapshot)
    root = root_of(pane, census)
    readable = root is not None and any(process.cwd for process in census.on_terminal(root))
    if root and readable and not works_there(root, view.worktree, census):
        raise Unproven(f"no process on pane {pane.id} works in {view.record.worktree}")
    named = view.backend.bind(view.task, view.address.server, pane)["window"]
    if named != view.record.window:
        raise Unproven(f"the proven pane is {named}, not the recorded {view.record.window}")
    return pane
