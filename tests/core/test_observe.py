"""Whose pane and whose processes, decided from a table of processes that no machine runs."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from controlplane.endpoints.membership import pane_jobs, strangers_in, task_processes
from controlplane.endpoints.observe import observe
from controlplane.endpoints.view import TaskView
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.census import Census
from controlplane.harnesses.matcher import Matcher
from controlplane.processes.system import Stat
from controlplane.processes.table import Process, ProcessTable
from controlplane.sdk import Address, Backend, Home, Pane, Record, RuntimeUnknown, Snapshot
from controlplane.store.journal import Journal

HOME, WORKTREE = Home.at(Path("/no/home")), "/no/worktree"
TAG, OTHER_TAG = f"a:i:s1:{HOME.state}", f"b:j:s1:{HOME.state}"
NOBODY = SimpleNamespace(pins=())
BASE = 4_200_000  # above any real pid, so that none of them is this test


def process(number, parent, command, *, session=None, cwd=WORKTREE, tag=None, start=None, group=None, **env):
    """It is on the terminal of `session`, or on none. A higher number started a minute later."""
    pid, started = BASE + number, start or number * 60
    details = SimpleNamespace(
        cwd=lambda: cwd,
        exe=lambda: f"/usr/bin/{command.split()[0]}",
        cmdline=command.split,
        environ=lambda: {**env, **({"FM_TASK_TAG": tag} if tag else {})},
        create_time=lambda: started,
        net_connections=lambda _: [],
    )
    tty, name = session and f"/dev/pts/{session}", command.split()[0]
    leader, above = BASE + (session or number), BASE + parent if parent else 1
    stat = Stat(pid, above, BASE + (group or number), leader, tty, leader, "S", name, f"{pid}:{started}:boot")
    made = Process(stat, details)
    made.is_mine = True
    return made


SERVER = process(1, 0, "tmux", cwd="/")
SHELL = process(2, 1, "bash", session=2)
AGENT = process(3, 2, "claude", session=2, tag=TAG)
UNTAGGED = process(3, 2, "claude", session=2)
SPLIT = process(4, 1, "bash", session=4)
PINS = {"fm_tag": TAG, "fm_server": SERVER.pin, "fm_pane": SHELL.pin, "fm_agent": AGENT.pin}


def pane(name, root, label="fm-a", container="@1", **more):
    return Pane(name, container, label, pid=root and root.pid, **more)


OWN = pane("%1", SHELL)


def look(processes, panes, keys, gaps=()):
    record = Record(HOME.record_path("a")).changed({"worktree": WORKTREE, "harness": "claude", **keys})
    address = Address("server", "target", "%1", "@1")
    view = TaskView(HOME, "a", record, Journal(HOME.journal_path("a"), "i"), Backend(HOME, {}, 1), address)
    census = Census(ProcessTable([SERVER, *processes], gaps), Matcher(BUILT_IN))
    return view, observe(view, Snapshot(panes) if isinstance(panes, list) else panes, census)


def numbers(processes):
    return sorted(each.pid - BASE for each in processes)


# The processes, the panes and the record's keys; then the endpoint, its pane, the agents and the others.
OBSERVATIONS = {
    "as launched": ([SHELL, AGENT], [OWN], PINS, ("present", "%1", [3], [])),
    "renamed and moved": ([SHELL, AGENT], [pane("%9", SHELL, "x", "@9")], PINS, ("present", "%9", [3], [])),
    "the agent has ended": ([SHELL], [OWN], PINS, ("present", "%1", [], [])),
    "by label and directory": ([SHELL, UNTAGGED], [OWN], {}, ("present", "%1", [3], [])),
    "the label, in another directory": (
        [process(2, 1, "bash", session=2, cwd="/elsewhere")],
        [OWN],
        {},
        ("foreign", None, [], []),
    ),
    "the id, under another label": ([SHELL], [pane("%1", SHELL, "notes")], {}, ("foreign", None, [], [])),
    "a reused pid": (
        [process(2, 1, "bash", session=2, cwd="/", start=999), process(3, 2, "claude", cwd="/", start=999)],
        [pane("%1", SHELL, "notes")],
        PINS,
        ("foreign", None, [], []),
    ),
    "only a split is left": ([SPLIT], [pane("%2", SPLIT)], PINS, ("foreign", None, [], [])),
    "two fit equally": (
        [SHELL, SPLIT],
        [pane("%5", SHELL, container="@5"), pane("%6", SPLIT, container="@6")],
        {},
        ("foreign", None, [], []),
    ),
    "another task's agent has the label": (
        [SHELL, process(3, 2, "claude", session=2, tag=OTHER_TAG)],
        [OWN],
        {},
        ("foreign", None, [], [3]),
    ),
    "a record copied from another task": (
        [process(2, 1, "bash", session=2, cwd="/"), process(3, 2, "claude", session=2, cwd="/")],
        [pane("%1", SHELL, "fm-b")],
        {**PINS, "fm_tag": OTHER_TAG},
        ("foreign", None, [], []),
    ),
    "closed": ([], [], PINS, ("gone", None, [], [])),
    "the server has stopped": ([], Snapshot(running=False), PINS, ("gone", None, [], [])),
    "held open with no process": ([], [pane("%1", None, dead=True)], {}, ("gone", None, [], [])),
    "closed, but an agent works there": ([process(7, 0, "codex")], [], PINS, ("unknown", None, [], [7])),
    "unlisted, but its shell runs": ([SHELL], [], PINS, ("unknown", None, [], [])),
    "the runtime hangs": ([SHELL, AGENT], RuntimeUnknown("hung"), PINS, ("unknown", None, [3], [])),
    "a second agent in a split": (
        [SHELL, AGENT, SPLIT, process(5, 4, "codex", session=4)],
        [OWN, pane("%2", SPLIT)],
        PINS,
        ("present", "%1", [3], [5]),
    ),
    "an agent's name as an argument": (
        [SHELL, process(5, 2, "grep claude", session=2)],
        [OWN],
        PINS,
        ("present", "%1", [], []),
    ),
}


@pytest.mark.parametrize(("processes", "panes", "keys", "expected"), OBSERVATIONS.values(), ids=OBSERVATIONS)
def test_whose_pane(processes, panes, keys, expected):
    _, seen = look(processes, panes, keys)
    found = seen.where.pane and seen.where.pane.id
    assert (seen.endpoint, found, numbers(seen.agents), numbers(seen.others)) == expected


def test_a_partial_table_proves_no_absence():
    _, seen = look([], [], PINS, gaps=["a row could not be read"])
    assert (seen.endpoint, seen.agent) == ("unknown", "unknown")


# What runs beside the shell and the agent; then the task's processes, the pane's guests and the strangers.
MEMBERS = {
    "a tool, wherever it works": ([process(5, 3, "make", cwd="/")], ([3, 5], [], [])),
    "an orphan with the tag": ([process(5, 0, "node", tag=TAG)], ([3, 5], [], [])),
    "an orphan of an earlier launch": (
        [process(5, 0, "node", tag=TAG.replace("s1", "s0"))],
        ([3, 5], [], []),
    ),
    "an orphan of an earlier task": ([process(5, 0, "node", tag=TAG.replace(":i:", ":h:"))], ([3], [], [5])),
    "another task's orphan": ([process(5, 0, "node", tag=OTHER_TAG)], ([3], [], [5])),
    "a shared daemon": ([process(5, 3, "gpg-agent", tag=TAG, cwd="/")], ([3], [], [])),
    "a server of the agent's, and its pane": (
        [process(5, 0, "tmux", tag=TAG, cwd="/"), process(6, 5, "bash", session=6, tag=TAG)],
        ([3], [], [6]),
    ),
    "a job detached from that server": (
        [process(5, 0, "sleep", tag=TAG, cwd="/", TMUX="/inner", FM_TASK_SERVERS="|/outer|")],
        ([3], [], []),
    ),
    "a person's job in the pane": ([process(5, 2, "sleep", session=2, cwd="/")], ([3], [5], [])),
    "a helper of the shell's start-up": (
        [process(5, 2, "gitstatusd", session=2, cwd="/", start=121, group=2)],
        ([3], [], []),
    ),
    "a person's editor on another terminal": ([SPLIT, process(5, 4, "vim", session=4)], ([3], [], [4, 5])),
}


@pytest.mark.parametrize(("beside", "expected"), MEMBERS.values(), ids=MEMBERS)
def test_whose_processes(beside, expected):
    view, seen = look([SHELL, AGENT, *beside], [OWN], PINS)
    own = task_processes(view, seen.census, seen.agents)
    context = SimpleNamespace(caller=NOBODY, plugins=SimpleNamespace(call=lambda *_, **__: None))
    guests, strangers = pane_jobs(view, seen, NOBODY).guests, strangers_in(WORKTREE, view, seen, context)
    assert (numbers(own), numbers(guests), numbers(strangers)) == expected
