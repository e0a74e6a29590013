"""The conformance suite. Subclass `Conformance` and give it one fixture:

    class TestMine(Conformance):
        @pytest.fixture
        def runtime(self, sandbox):
            return MyRuntime(sandbox)

It drives the installed commands, so the backend must be installed too. It needs `CREATE`, `SEND` and `CLOSE`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import pytest

from controlplane.errors import RuntimeUnknown
from controlplane.hookspecs import Backend, Capability, Pane
from controlplane.plugins import Registry
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.testing.chat import install_chat, messages
from controlplane.testing.runtime import Runtime
from controlplane.testing.sandbox import Agent, Sandbox

_VERBS = {
    "exit": ("fm-control", "a1", "exit"),
    "relaunch": ("fm-control", "a1", "relaunch"),
    "teardown": ("fm-teardown", "a1", "--force"),
}
_COMMIT = "git add -A; git commit -qm Work"
_SHORT_TIMEOUT = {"FM_CONTROL_RUNTIME_WAIT": "1"}
_ASK_FOR_BRACKETS = "\x1b[?2004h"
_AWKWARD_LINE = "- é ✓ 日本語 🙂\t'\"$HOME `x` \\n ^C #{pane_id} %s;\n"


class Conformance:
    """Every promise of the backend contract, the refusals included."""

    @pytest.fixture
    def sandbox(self) -> Iterator[Sandbox]:
        with Sandbox() as sandbox:
            yield sandbox

    @pytest.fixture
    def backend_class(self, runtime: Runtime) -> type[Backend]:
        return Registry((), print).backend_class(runtime.backend)

    @pytest.fixture
    def opaque(self, backend_class: type[Backend]) -> None:
        if not backend_class.opaque_ids:
            pytest.skip("its records name their task, so none needs the proof")

    @pytest.fixture
    def neighbour(self, sandbox: Sandbox, runtime: Runtime) -> Iterator[Agent]:
        """Task a10, beside a1. No test may disturb it."""
        agent = sandbox.spawn("a10", "--backend", runtime.backend)
        yield agent
        assert not agent.received
        assert not agent.events("signal")

    @pytest.fixture
    def agent(self, sandbox: Sandbox, runtime: Runtime, neighbour: Agent) -> Agent:
        """The agent of task a1."""
        return sandbox.spawn("a1", "--backend", runtime.backend)

    def test_a_whole_life(self, sandbox: Sandbox, runtime: Runtime, agent: Agent, neighbour: Agent) -> None:
        first, worktree = sandbox.record("a1"), sandbox.worktree("a1")
        assert _status(sandbox) == ("valid", "present", "alive")

        sandbox.ok("fm-control", "a1", "interrupt")
        sandbox.eventually(lambda: agent.received)
        assert agent.received == b"\x1b"

        sandbox.ok("fm-control", "a1", "relaunch", "--note", "Carry on.")
        replacement = sandbox.agent("a1")
        assert not agent.alive
        assert "Carry on." in replacement.start["argv"][-1]
        assert sandbox.record("a1")["fm_pane"] == first["fm_pane"]

        assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("stopped a1 ")
        assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("already-stopped a1 ")
        assert (replacement.alive, replacement.received) == (False, b"")
        assert _status(sandbox) == ("valid", "present", "stopped")

        sandbox.ok("fm-teardown", "a1")
        assert not worktree.exists()
        assert not _working_in(worktree)
        assert not list((sandbox.home / "state").glob("*a1[.-]*"))
        assert neighbour.alive
        assert _status(sandbox, "a10") == ("valid", "present", "alive")

    @pytest.fixture
    def chatting(self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend]) -> None:
        """New tasks get the double of a chat agent, on this backend. The check wants no file `bad`."""
        if not (backend_class.can(Capability.READ) and backend_class.can(Capability.PASTE)):
            pytest.skip("it cannot carry a conversation")
        settings = f'harness = "chat"\nbackend = "{runtime.backend}"\n[projects.app]\ncheck = "test ! -e bad"'
        install_chat(sandbox, settings, hooks=True, transcript=True)

    @pytest.mark.usefixtures("chatting")
    def test_a_task_is_answered_checked_handed_back_and_landed(
        self, sandbox: Sandbox, runtime: Runtime
    ) -> None:
        def control(task: str, *words: str) -> Any:
            return sandbox.run("fm-control", task, *words, "--json").json

        for task, prompt in {"a1": "menu", "a10": f"!echo theirs >f; {_COMMIT}"}.items():
            sandbox.ok("fm-spawn", task, f"--prompt={prompt}", cwd=sandbox.project)
        agent, rival = sandbox.agent("a1"), sandbox.agent("a10")
        assert sandbox.record("a1").get("backend", "tmux") == runtime.backend
        assert [control(task, "wait", "--timeout=90")["result"] for task in ("a1", "a10")] == [
            "blocked",
            "idle",
        ]
        assert control("a1", "answer")["choices"] == ["Amber", "Teal", "Plum"]
        assert control("a1", "answer", "2")["result"] == "answered"
        assert [event["row"] for event in agent.events("answer")] == [2]
        assert control("a1", "send", "say One.\\nTwo.", "--wait")["reply"] == "One.\nTwo."
        assert control("a1", "reply")["reply"] == "One.\nTwo."

        control("a1", "send", f"!echo ours >f; touch bad; {_COMMIT}", "--wait")
        (conflict,) = sandbox.run("fm-fleet", "conflicts", "--json").json["conflicts"]
        assert (conflict["task"], conflict["other"], conflict["files"]) == ("a1", "a10", ["f"])
        assert control("a1", "check")["error"]["code"] == "check_failed"
        assert control("a10", "land")["result"] == "landed"

        sandbox.behave(script={"conflict: f": [f"!git merge main; echo both >f; rm bad; {_COMMIT}"]})
        control("a1", "sleep")  # so that handing back has to start an agent in the pane
        assert control("a1", "land", "--hand-back")["error"]["code"] == "conflict"
        assert "conflict: f" in messages(sandbox.agent("a1"))[0]
        assert control("a1", "wait", "--timeout=90")["result"] == "idle"
        assert control("a1", "check")["result"] == "passed"
        assert control("a1", "land", "--teardown")["teardown"]
        assert control("a10", "update")["result"] == "updated"
        assert (sandbox.worktree("a10") / "f").read_text() == "both\n"
        assert rival.untouched

    @pytest.mark.usefixtures("chatting")
    def test_a_queue_is_run_and_reported(self, sandbox: Sandbox, runtime: Runtime) -> None:
        sandbox.behave(script={"could not land": ["!mv bad good"]})
        plan = {
            "a1": ["--prompt=!touch bad"],
            "a2": ["--prompt=!cp good copy", "--after=a1"],
            "a3": ["--prompt=ask"],
        }
        for task, options in plan.items():
            sandbox.ok("fm-spawn", task, "--queue", "--land", *options, cwd=sandbox.project)
        assert not sandbox.agents()
        assert sandbox.run("fm-fleet", "run", "--jobs=2").status == 1

        report = sandbox.ok("fm-fleet", "report", "--json").json
        assert [(each["task"], each["attempts"]) for each in report["landed"]] == [("a1", 2), ("a2", 1)]
        assert [each["task"] for each in report["needs_you"]] == ["a3"]
        assert sandbox.git(sandbox.project, "ls-files").split() == ["README", "copy", "good"]
        (row,) = sandbox.ok("fm-fleet", "--json").json["tasks"]
        assert (row["task"], row["backend"], row["state"]) == ("a3", runtime.backend, "blocked")
        assert [agent.untouched for agent in sandbox.agents() if agent.alive] == [True]
        assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"

    def test_the_screen_is_saved(self, sandbox: Sandbox, backend_class: type[Backend], agent: Agent) -> None:
        if not backend_class.can(Capability.READ):
            pytest.skip("it cannot read a screen")
        sandbox.eventually(lambda: "stand-in agent ready" in sandbox.ok("fm-control", "a1", "peek").stdout)
        sandbox.ok("fm-control", "a1", "exit")
        assert "stand-in agent ready" in (sandbox.home / "data/a1/last-screen.txt").read_text()

    @pytest.mark.parametrize("lines", [1, 2000, 6000])
    def test_a_paste_arrives_whole_and_presses_no_key(
        self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend], neighbour: Agent, lines: int
    ) -> None:
        if not backend_class.can(Capability.PASTE):
            pytest.skip("it cannot paste")
        sandbox.behave(screen=f"{_ASK_FOR_BRACKETS}asked")
        agent = sandbox.spawn("a1", "--backend", runtime.backend)
        texts = ["".join(f"{_AWKWARD_LINE}{number} " for number in range(lines)), "--and more;\n"]
        with _directly(sandbox, backend_class) as (backend, server, pane):
            sandbox.eventually(lambda: "asked" in backend.read(server, pane))
            for count, text in enumerate(texts, 1):
                backend.paste(server, pane, text)
                sandbox.eventually(lambda: agent.received.count(b"\x1b[201~") == count)  # noqa: B023
            backend.send(server, pane, b".")
        sandbox.eventually(lambda: agent.received.endswith(b"."))
        pastes = "".join(f"\x1b[200~{text}\x1b[201~" for text in texts)
        assert agent.received.replace(b"\r", b"\n") == f"{pastes}.".encode()

    def test_a_paste_to_a_closed_pane_goes_nowhere(
        self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend], agent: Agent, neighbour: Agent
    ) -> None:
        if not backend_class.can(Capability.PASTE):
            pytest.skip("it cannot paste")
        with _directly(sandbox, backend_class) as (backend, server, pane):
            _close(runtime, agent)
            with pytest.raises(RuntimeUnknown):
                backend.paste(server, pane, "for nobody")
        assert neighbour.untouched

    def test_history_reaches_beyond_the_screen(
        self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend], neighbour: Agent
    ) -> None:
        if not backend_class.can(Capability.HISTORY):
            pytest.skip("it has no scrollback")
        shown = [f"line {number}" for number in range(110)]
        sandbox.behave(screen="\r\n".join(f"\x1b[31m{line}\x1b[0m" for line in shown))
        sandbox.spawn("a1", "--backend", runtime.backend)
        shown.append(">")
        with _directly(sandbox, backend_class) as (backend, server, pane):
            sandbox.eventually(lambda: backend.history(server, pane, 2).split("\n") == shown[-2:])
            assert backend.history(server, pane, 100).split("\n") == shown[-100:]
            assert backend.history(server, pane, 10**6).split("\n")[-len(shown) :] == shown
            coloured = backend.history(server, pane, 100, colour=True)
        plain = re.sub(r"\x1b\[[0-9;:]*m", "", coloured)
        assert [line.rstrip() for line in plain.split("\n")] == shown[-100:]

    def test_odd_paths_work(self, sandbox: Sandbox, runtime: Runtime) -> None:
        home = sandbox.root / "h é'\"$x #{y};\\n^C"
        sandbox.home = sandbox.home.rename(home)
        sandbox.env["FM_HOME"] = str(home)
        sandbox.spawn("v1.0", "--backend", runtime.backend)
        sandbox.ok("fm-control", "v1.0", "relaunch")
        assert sandbox.agent("v1.0").untouched
        sandbox.ok("fm-teardown", "v1.0")

    def test_the_focus_stays(self, sandbox: Sandbox, runtime: Runtime, neighbour: Agent) -> None:
        before = _hands(runtime, "focus")(sandbox.record("a10"))
        sandbox.spawn("a1", "--backend", runtime.backend)
        for verb in _VERBS.values():
            assert runtime.focus(sandbox.record("a10")) == before
            sandbox.ok(*verb)
        assert runtime.focus(sandbox.record("a10")) == before

    @pytest.mark.parametrize("verb", _VERBS)
    @pytest.mark.parametrize("kind", ["ship", "scout"])
    def test_a_legacy_record_heals(self, sandbox: Sandbox, agent: Agent, kind: str, verb: str) -> None:
        sandbox.make_legacy("a1")
        sandbox.edit_record("a1", kind=kind)
        sandbox.ok(*_VERBS[verb])
        assert not agent.alive
        if verb == "teardown":
            assert not (sandbox.home / "state/a1.meta").exists()
        else:
            assert _status(sandbox) == ("valid", "present", "alive" if verb == "relaunch" else "stopped")

    @pytest.mark.usefixtures("opaque")
    def test_the_binding_is_written_once(self, sandbox: Sandbox, runtime: Runtime, agent: Agent) -> None:
        sandbox.make_legacy("a1")
        legacy = sandbox.record("a1")
        legacy.path.write_text(f"{legacy.text}pr=https://example.invalid/pull/1")
        legacy.path.chmod(0o644)
        assert _status(sandbox) == ("unbound", "present", "alive")

        assert sandbox.ok("fm-control", "a1", "rebind").stdout.startswith("bound a1 ")
        healed = f"{legacy.text}endpoint_task_id=a1\npr=https://example.invalid/pull/1\n"
        assert legacy.path.read_text() == healed
        inode = legacy.path.stat()
        assert inode.st_mode & 0o777 == 0o600
        assert agent.untouched

        runtime.stop(legacy)  # a bound record resolves with no runtime
        assert sandbox.ok("fm-control", "a1", "rebind").stdout.startswith("already-bound a1 ")
        assert legacy.path.stat().st_ino == inode.st_ino

    @pytest.mark.usefixtures("opaque")
    @pytest.mark.parametrize("fault", ["relabel", "add_decoy", "move", "close", "stop", "garbled", "hung"])
    def test_an_unproven_record_refuses(
        self, sandbox: Sandbox, runtime: Runtime, agent: Agent, fault: str
    ) -> None:
        record, label = sandbox.record("a1"), _label(sandbox, runtime)
        sandbox.make_legacy("a1")
        arguments = {"relabel": ["notes"], "add_decoy": [label]}.get(fault, [])
        stored = sandbox.stored()
        with _hands(runtime, fault)(record, *arguments) or contextlib.nullcontext():
            for verb in _VERBS.values():
                result = sandbox.run(*verb, env=_SHORT_TIMEOUT if fault == "hung" else None)
                assert result.status == 1
                assert "for task a1 lacks an exact task binding; preserving task state." in result.stderr
                assert "rebind --abandon" in result.stderr
        assert sandbox.stored() == stored
        assert fault in ("close", "stop") or agent.untouched

    def test_a_record_bound_to_another_task_refuses(self, sandbox: Sandbox, agent: Agent) -> None:
        sandbox.edit_record("a1", endpoint_task_id="a10")
        stored = sandbox.stored()
        for verb in _VERBS.values():
            result = sandbox.run(*verb)
            assert (result.status, "belongs to task a10, not a1" in result.stderr) == (1, True)
        assert sandbox.stored() == stored
        assert agent.untouched

    def test_an_inconsistent_record_refuses(self, sandbox: Sandbox, agent: Agent) -> None:
        sandbox.edit_record("a1", window=sandbox.record("a10")["window"])
        stored = sandbox.stored()
        for verb in _VERBS.values():
            result = sandbox.run(*verb)
            assert (result.status, "is malformed" in result.stderr) == (1, True)
        assert sandbox.stored() == stored
        assert agent.untouched

    def test_an_id_that_passed_to_another_task_is_foreign(
        self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend], agent: Agent, neighbour: Agent
    ) -> None:
        _close(runtime, agent)
        theirs = sandbox.record("a10")
        keys = [*backend_class.endpoint_keys, *(["window"] if backend_class.opaque_ids else [])]
        sandbox.edit_record("a1", **{key: theirs.get(key) for key in keys})
        assert _status(sandbox) == ("valid", "foreign", "stopped")
        assert sandbox.run("fm-control", "a1", "interrupt").status == 1
        assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("endpoint-gone a1 ")
        sandbox.ok("fm-teardown", "a1")
        assert neighbour.alive
        assert _status(sandbox, "a10") == ("valid", "present", "alive")

    @pytest.mark.parametrize("fault", ["relabel", "move"])
    def test_a_pinned_pane_is_followed(
        self, sandbox: Sandbox, runtime: Runtime, agent: Agent, fault: str
    ) -> None:
        first = sandbox.record("a1")
        _hands(runtime, fault)(first, *(["notes"] if fault == "relabel" else []))
        sandbox.ok("fm-control", "a1", "relaunch")
        assert not agent.alive
        assert sandbox.record("a1")["fm_pane"] == first["fm_pane"]
        assert _status(sandbox) == ("valid", "present", "alive")

    def test_an_unpinned_pane_needs_its_label(self, sandbox: Sandbox, runtime: Runtime, agent: Agent) -> None:
        record = sandbox.record("a1")
        sandbox.make_legacy("a1", bound=True)
        runtime.relabel(record, "notes")
        for verb in (*_VERBS.values(), ("fm-control", "a1", "rebind", "--abandon")):
            assert sandbox.run(*verb).status == 1
        assert agent.untouched

    @pytest.mark.parametrize("pinned", [True, False])
    def test_a_persons_split_survives(
        self, sandbox: Sandbox, runtime: Runtime, agent: Agent, pinned: bool
    ) -> None:
        record, worktree = sandbox.record("a1"), sandbox.worktree("a1")
        before = _working_in(worktree)
        _hands(runtime, "split")(record)
        shell = psutil.Process(min(sandbox.eventually(lambda: _working_in(worktree) - before)))
        if not pinned:
            sandbox.make_legacy("a1", bound=True)
        sandbox.ok("fm-control", "a1", "exit")
        sandbox.ok("fm-control", "a1", "relaunch")
        assert sandbox.record("a1")["fm_pane"] == record["fm_pane"]
        # A runtime that would close the split with the worktree makes teardown refuse instead.
        result = sandbox.run("fm-teardown", "a1")
        # On macOS the pane's first process may be a `login`, with the shell under it.
        assert any(f"pid {each.pid} " in result.stderr for each in (shell, *shell.children()))
        assert shell.status() != psutil.STATUS_ZOMBIE

    @pytest.mark.parametrize("fault", ["close", "stop"])
    def test_a_lost_endpoint_is_made_again(self, sandbox: Sandbox, runtime: Runtime, fault: str) -> None:
        other = sandbox.spawn("a10", "--backend", runtime.backend)
        agent = sandbox.spawn("a1", "--backend", runtime.backend)
        getattr(runtime, fault)(sandbox.record("a1"))
        sandbox.eventually(lambda: not agent.alive and not _working_in(sandbox.worktree("a1")))
        assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("endpoint-gone a1 ")
        assert _status(sandbox) == ("valid", "gone", "stopped")  # so looking started no server
        if fault == "stop":
            runtime.reopen(sandbox.record("a1"))
        sandbox.ok("fm-control", "a1", "relaunch")
        assert sandbox.agent("a1").untouched
        assert _status(sandbox) == ("valid", "present", "alive")
        assert fault == "stop" or other.untouched

    def test_a_stopped_server_does_not_bring_back_a_task_that_was_torn_down(
        self, sandbox: Sandbox, runtime: Runtime, backend_class: type[Backend], agent: Agent, neighbour: Agent
    ) -> None:
        if not backend_class.restores_panes:
            pytest.skip("it restores no panes")
        record = sandbox.record("a1")
        runtime.stop(record)
        sandbox.eventually(lambda: not agent.alive and not _working_in(sandbox.worktree("a1")))
        sandbox.ok("fm-teardown", "a1")
        backend = backend_class(Home.at(sandbox.home), {}, 30)
        labels = [pane.label for pane in backend.snapshot(backend.validate("a1", record).server).panes]
        assert [label.rpartition("-")[2] for label in labels if label.startswith("fm-")] == ["a10"]

    def test_a_pane_opened_under_nohup_still_hangs_up(self, sandbox: Sandbox, runtime: Runtime) -> None:
        spawn = ("fm-spawn", "a1", "app", "--harness=claude", f"--backend={runtime.backend}")
        sandbox.ok("sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh", *spawn)
        _close(runtime, sandbox.agent("a1"))

    def test_abandon_is_the_way_out(self, sandbox: Sandbox, runtime: Runtime, agent: Agent) -> None:
        record = sandbox.record("a1")
        sandbox.make_legacy("a1")
        assert sandbox.run("fm-control", "a1", "rebind", "--abandon").status == 1
        assert agent.untouched
        _close(runtime, agent, record)
        sandbox.ok("fm-control", "a1", "rebind", "--abandon")
        assert "window" not in sandbox.record("a1")
        sandbox.ok("fm-control", "a1", "relaunch")
        assert _status(sandbox) == ("valid", "present", "alive")
        sandbox.ok("fm-teardown", "a1")

    @pytest.mark.parametrize("fault", ["hung", "garbled"])
    def test_unknown_is_not_absent(
        self, sandbox: Sandbox, runtime: Runtime, agent: Agent, fault: str
    ) -> None:
        with _hands(runtime, fault)(sandbox.record("a1")):
            sandbox.env.update(_SHORT_TIMEOUT)
            assert _status(sandbox) == ("valid", "unknown", "alive")
            assert [sandbox.run(*_VERBS[verb]).status for verb in ("relaunch", "teardown")] == [1, 1]
            assert agent.untouched
            assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("stopped a1 ")
        assert len(sandbox.agents(sandbox.worktree("a1"))) == 1
        assert not agent.alive


@contextlib.contextmanager
def _directly(sandbox: Sandbox, backend_class: type[Backend]) -> Iterator[tuple[Backend, str, Pane]]:
    """A backend in this process, which has the sandbox's environment meanwhile, and where task a1 is."""
    with mock.patch.dict(os.environ, sandbox.env, clear=True):
        backend = backend_class(Home.at(sandbox.home), {}, 20)
        try:
            address = backend.validate("a1", sandbox.record("a1"))
            panes = backend.snapshot(address.server).panes
            yield backend, address.server, next(pane for pane in panes if pane.id == address.pane)
        finally:
            backend.release()


def _status(sandbox: Sandbox, task: str = "a1") -> tuple[str, str, str]:
    row = sandbox.run("fm-control", task, "status", "--json").json
    return row["record"], row["endpoint"], row["agent"]


def _hands(runtime: Runtime, name: str) -> Any:
    if getattr(type(runtime), name) is getattr(Runtime, name):
        pytest.skip(f"{type(runtime).__name__} has no {name}")
    return getattr(runtime, name)


def _label(sandbox: Sandbox, runtime: Runtime) -> str:
    scoped = Registry((), print).backend_class(runtime.backend).scoped_labels
    return Home.at(sandbox.home).scoped_label("a1") if scoped else "fm-a1"


def _close(runtime: Runtime, agent: Agent, record: Record | None = None) -> None:
    sandbox = runtime.sandbox
    runtime.close(record or sandbox.record("a1"))
    sandbox.eventually(lambda: not agent.alive and not _working_in(sandbox.worktree("a1")))


def _working_in(directory: Path) -> set[int]:
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).cwd() == str(directory):
                found.add(pid)
    return found
