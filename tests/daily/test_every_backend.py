"""The day's verbs on the backends other than tmux, and moving between them."""

import pytest

from lab.doubles.chat import messages
from lab.runtimes.every import every_runtime, private_runtime
from lab.runtimes.herdr import DoubleHerdr
from tests.core.helpers import control, pane_of, patched, refusal, status


@pytest.fixture(params=[*every_runtime(), "screen"])
def backend(request, sandbox, need):
    if request.param == "screen":
        need("screen")
        sandbox.env["SCREENDIR"] = str(sandbox.root / "run")
        return "screen"
    return private_runtime(sandbox, request.param).backend


def test_a_conversation(sandbox, backend, chat):
    sandbox.behave(trust=True)
    agent = chat("a1", "--trust", "--backend", backend)
    long = "".join(f"line {number} é 日本語 'q' \\n $x ^C\n" for number in range(3000)) + "ask"
    assert control(sandbox, "send", long, "--wait")["state"] == "blocked"
    assert control(sandbox, "answer", "no")["result"] == "answered"
    assert control(sandbox, "wait")["result"] == "idle"
    assert control(sandbox, "peek", "--lines=1")["screen"].strip() == "chat>"
    control(sandbox, "sleep")
    assert control(sandbox, "send", "hello")["woke"]
    assert (messages(agent), messages(sandbox.agent("a1"))) == ([long], ["hello"])


def test_a_task_moves_there_and_back_with_its_conversation(sandbox, tmux, backend, chat):
    first, neighbour = chat("a1"), chat("a2")
    worktree = sandbox.worktree("a1")
    if backend == "orca":
        chat("a3", "--backend", backend)
        assert refusal(sandbox, "relaunch", "--backend", backend)["message"].endswith("made itself")
        assert first.untouched
        return
    for target in (backend, "tmux"):
        assert control(sandbox, "relaunch", "--resume", "--backend", target)["resumed"]
        row = status(sandbox)
        assert (row["backend"], row["endpoint"], row["worktree"]) == (target, "present", str(worktree))
        assert sandbox.agent("a1").start["argv"][1:3] == ["--resume", first.start["argv"][2]]
        assert len(tmux.panes()) == 1 + (target == "tmux")
    assert neighbour.untouched


@pytest.mark.slow
def test_a_move_that_is_killed_at_any_step_is_finished_by_its_rerun(sandbox, tmux, chat):
    herdr = DoubleHerdr(sandbox)
    chat("a2", "--backend", herdr.backend)
    chat("a3")
    chat("a1")
    for writes in range(1, 100):
        prelude = f"""
            import itertools, os
            real, count = os.replace, itertools.count(1)
            os.replace = lambda *a, **k: (real(*a, **k), next(count) == {writes} and os.kill(os.getpid(), 9))
        """
        target = "herdr" if writes % 2 else "tmux"
        words = ("relaunch", "--resume", "--backend", target)
        if sandbox.run(*patched(prelude, "fm-control", "a1", *words)).status == 0:
            break
        assert sum(each.alive for each in sandbox.agents(sandbox.worktree("a1"))) <= 1
        control(sandbox, *words)
        assert (status(sandbox)["backend"], status(sandbox)["pid"]) == (target, sandbox.agent("a1").pid)
        assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"
        assert set(tmux.panes()) == {pane_of(sandbox, task) for task in ["a3", "a1"][: 2 - writes % 2]}
    assert writes > 5
