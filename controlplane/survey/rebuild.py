"""Rebuilding a damaged record from its live agent, where the agent's tag and its pane's label prove it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from controlplane.endpoints.observe import observe, root_of
from controlplane.endpoints.resolve import prove
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND, validate
from controlplane.endpoints.view import ProvenPane, TaskView
from controlplane.errors import ControlError, Unproven, as_control_error
from controlplane.hookspecs import Pane, Snapshot
from controlplane.paths import inside
from controlplane.processes.table import Process
from controlplane.store import files
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, FORMAT, Record
from controlplane.survey.entries import Entry
from controlplane.survey.survey import Server, Survey
from controlplane.text import decode
from controlplane.worktrees import layout, provision

_SOUND_LINE = re.compile(r"([A-Za-z_][\w.-]*)=(.+)", re.ASCII)
Salvage = Mapping[str, list[str]]


def propose(survey: Survey, entry: Entry) -> Record:
    """The record that the evidence gives. Raise `Unproven` with the link that failed."""
    agents, census = survey.agents_of(entry), survey.census
    if len(agents) != 1:
        raise Unproven(f"{len(agents)} agents carry the task's tag")
    agent, salvage = agents[0], _salvage(entry.path)
    tag, harness = census.tag_of(agent), census.harness_of(agent)
    assert tag
    assert harness
    identity = {
        BINDING: entry.task,
        "fm_agent": agent.pin,
        "fm_tag": str(tag),
        "fm_instance": tag.instance,
        "spawn_gen": tag.launch,
    }
    _require_agreement(salvage, identity)
    kept = {key: values[-1] for key, values in salvage.items()}
    try:
        place = _place(survey, entry.task, agent, salvage)
        # What the lost lines allowed is not known, so the agent's permission prompts stay on.
        defaults = {"harness": harness.name, "kind": "ship", "fm_unattended": "no", **place}
        draft = Record(entry.path).changed(defaults).changed(kept)
        draft = draft.changed({**identity, "worktree": place["worktree"], "project": place["project"]})
        return _with_endpoint(
            survey, entry.task, agent, draft.changed({"fm_format": FORMAT, ABANDONED: None})
        )
    except (ControlError, OSError) as error:
        raise Unproven(as_control_error(error).message) from None


def agents_in_salvaged_worktree(survey: Survey, entry: Entry) -> list[Process]:
    with contextlib.suppress(Unproven):
        named = [path for path in _salvage(entry.path).get("worktree", ()) if path.startswith("/")]
        return [agent for path in named for agent in survey.census.agents_in(str(layout.physical(path)))]
    return []


def _salvage(path: Path) -> Salvage:
    """Every value of each key on the lines that are still whole."""
    try:
        data = files.read_bytes(path)
    except (OSError, files.BadFile) as error:
        raise Unproven(f"its bytes cannot be kept: {error}") from None
    try:
        text = decode(data)
    except ValueError:
        text = data.decode("utf-8", "surrogateescape")
    found: dict[str, list[str]] = {}
    # A last line with no end may have been cut short.
    for line in map(str.strip, text.split("\n")[:-1]):
        if line.isprintable() and (match := _SOUND_LINE.fullmatch(line)):
            found.setdefault(match[1], []).append(match[2])
    return found


def _require_agreement(salvage: Salvage, identity: Mapping[str, str]) -> None:
    for key, live in identity.items():
        if wrong := [value for value in salvage.get(key, ()) if value != live]:
            raise Unproven(f"the record says {key}={wrong[0][:200]}, and the live agent shows {live}")


def _place(survey: Survey, task: str, agent: Process, salvage: Salvage) -> dict[str, str]:
    """The worktree in which the agent works, checked as if `fm-spawn --worktree` were to adopt it."""
    context = survey.context
    if agent.cwd is None:
        raise Unproven(f"the directory of {agent} cannot be read")
    recorded = [str(layout.physical(path)) for path in salvage.get("worktree", ())]
    if wrong := [path for path in recorded if not inside(agent.cwd, path)]:
        raise Unproven(f"{agent} works in {agent.cwd}, not in the recorded {wrong[0]}")
    folder = recorded[-1] if recorded else agent.cwd
    place = provision.plan_adoption(context.home, task, provision.Project.find(context.home, folder), folder)
    if any(path != place["worktree"] for path in recorded):
        raise Unproven(f"the record names another worktree than {place['worktree']}")
    return place


def _with_endpoint(survey: Survey, task: str, agent: Process, draft: Record) -> Record:
    context, census = survey.context, survey.census
    server, snapshot, pane, root = _find_pane(survey, agent, draft)
    backend, last_proven = server.backend, ProvenPane.of(pane, root, census.table)
    record = draft.changed(
        {
            **dict.fromkeys(backend.endpoint_keys),
            **backend.bind(task, server.name, pane),
            "backend": None if backend.name == UNNAMED_BACKEND else backend.name,
            "fm_pane": last_proven.root,
            "fm_server": last_proven.server,
        }
    )
    checked = validate(context, task, record)
    if checked.refusal:
        raise checked.refusal
    journal = Journal(context.home.journal_path(task), record["fm_instance"])
    view = TaskView(context.home, task, record, journal, backend, checked.address)
    prove(view, snapshot, census)
    if others := observe(view, snapshot, census).others:
        raise Unproven(f"another agent, {others[0]}, works there too")
    return record


def _find_pane(survey: Survey, agent: Process, draft: Record) -> tuple[Server, Snapshot, Pane, Process]:
    for server in _servers(survey, draft):
        snapshot = survey.snapshots.get(server) or server.look()
        for pane in snapshot.panes if isinstance(snapshot, Snapshot) else ():
            root = None if pane.dead else root_of(pane, survey.census)
            if root and agent in survey.census.on_terminal(root):
                assert isinstance(snapshot, Snapshot)
                return server, snapshot, pane, root
    raise Unproven(f"no runtime that answers lists the pane of {agent}")


def _servers(survey: Survey, draft: Record) -> Iterator[Server]:
    """Where the agent's pane may be, likeliest first."""
    context = survey.context
    yield from survey.snapshots
    likeliest = draft.get("backend", UNNAMED_BACKEND)
    for name in sorted(context.plugins.backend_names, key=lambda name: name != likeliest):
        with contextlib.suppress(ControlError):
            backend = context.backend(name)
            if (server := Server(backend, backend.server_for(draft))) not in survey.snapshots:
                yield server
