"""Replies, costs, checks, conflicts, stacks and the queue, at the dashboard."""

import re

import pytest

from controlplane import Fleet
from controlplane.dashboard import prospects
from lab.doubles.chat import messages
from tests.night.conftest import Night


@pytest.fixture
def night(sandbox, tmux):
    return Night(sandbox)


def commit(**files):
    return (
        "!" + "".join(f"echo {text} >{name}; " for name, text in files.items()) + "git add .; git commit -m w"
    )


def test_conflicts_are_marked_and_the_ready_tasks_land_or_are_handed_back(sandbox, night, at_dashboard):
    night.finish("a1", f"Write [b]f[/b]\n{commit(f=1)}")
    night.finish("a2", commit(f=2))
    night.finish("a3", commit(g=3), "--base=a1")
    night.queue("a4", "Come later", "--after=a2")

    async def story(person):
        await person.until("will conflict with a2 in f")
        assert "Write [b]f[/b]" in person.line("│Write")
        assert "✗ a1" in person.line("  a2 ")
        assert "on a1" in person.line("  a3 ")
        assert "after a2" in person.line("  a4 ")
        await person.press("L")
        await person.until("y land 3 tasks")
        assert re.findall(r"\d\. (a\d)", person.screen) in (["a1", "a2", "a3"], ["a1", "a3", "a2"])
        assert night.files() == {"README"}
        await person.press("y")
        await person.until("Landed a3 in main")
        assert "a2: the task conflicts with main" in person.screen
        await person.press("escape", "down")
        await person.until("will conflict with main in f")
        assert not messages(sandbox.agent("a2"))
        await person.press("h")
        await person.until("y tell its agent")
        await person.press("y")
        await person.until("Done before it stopped")
        await person.press("escape", "end")
        await person.until("starts after a2")
        await person.press("x")
        await person.until("y teardown")
        await person.press("y")
        await person.until("The selected task has gone")

    at_dashboard(story)
    assert night.files() == {"README", "f", "g"}
    (message,) = messages(sandbox.agent("a2"))
    assert "conflict: f" in message
    assert "a4" not in night.rows()


def test_only_the_tasks_that_were_shown_land_and_only_while_idle(sandbox, night, at_dashboard):
    night.finish("a1", commit(f=1))
    night.finish("a2", commit(g=2))

    async def story(person):
        await person.until("2 finished")
        await person.press("L")
        await person.until("y land 2 tasks")
        sandbox.ok("fm-control", "a1", "send", "hold")
        night.finish("a3", commit(h=3))
        await person.press("y")
        await person.until("Landed a2 in main")
        assert "a1: task a1 is no longer as it was" in person.screen

    at_dashboard(story)
    assert night.files() == {"README", "g"}


def test_a_child_does_not_land_in_a_parent_that_failed_to_land(sandbox, night, at_dashboard):
    night.configure(check="test ! -e f || test -e g")
    night.finish("a1", commit(f=1))
    night.finish("a2", commit(g=2), "--base=a1")

    async def story(person):
        await person.until("2 finished")
        await person.press("L")
        await person.until("y land 2 tasks")
        await person.press("y")
        await person.until("a2: task a2 is no longer as it was")

    at_dashboard(story)
    assert night.files() == {"README"}
    assert not (sandbox.worktree("a1") / "g").exists()


def test_a_pre_push_hooks_refusal_can_be_handed_back(sandbox, night, at_dashboard):
    sandbox.git(sandbox.project, "clone", "--bare", ".", sandbox.root / "origin.git")
    sandbox.git(sandbox.project, "remote", "add", "origin", sandbox.root / "origin.git")
    sandbox.git(sandbox.project, "push", "--set-upstream", "origin", "main")
    hook = sandbox.project / ".git/hooks/pre-push"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho no tests; exit 1\n")
    hook.chmod(0o755)
    night.finish("a1", commit(f=1))

    async def story(person):
        await person.until("1 finished")
        await person.press("l")
        await person.until("y land")
        await person.press("u")
        await person.until("push main")
        await person.press("y")
        await person.until("h hand it back")

    at_dashboard(story)


def test_a_check_shows_its_output_and_its_failure_is_handed_back(sandbox, night, at_dashboard):
    go_on = sandbox.root / "go-on"
    night.configure(check=f"echo '[red]so' far; until test -e {go_on}; do sleep 0.1; done; test ! -e f")
    night.finish("a1", commit(f=1))

    async def story(person):
        await person.until("1 finished")
        await person.press("c")
        await person.until("[red]so far")
        go_on.touch()
        await person.until("h hand it back")
        await person.press("h")
        await person.until("y land")
        assert "[x] --hand-back" in person.screen
        await person.press("y")
        await person.until("Done before it stopped")
        await person.press("escape")
        await person.until(lambda: "failed" in person.line("▶ a1"))
        sandbox.ok("fm-control", "a1", "send", "!git rm f; git commit -m mend", "--wait")
        await person.until("check out of date")
        await person.press("c")
        await person.until(lambda: "passed" in person.line("▶ a1"))

    at_dashboard(story)
    assert "[red]so far" in messages(sandbox.agent("a1"))[0]
    assert night.files() == {"README"}


def test_the_whole_reply_is_text_and_reading_it_is_no_look(sandbox, night, at_dashboard):
    lines = ["[red]first[/nothing] \x1b]0;title\x07", *(f"line {n}" for n in range(40)), "x" * 200 + "END"]
    night.finish("a1", "Count \x1b[2J[b]\nsay " + "\\n".join(lines))

    async def story(person):
        await person.until("[red]first[/nothing] \\x1b]0;title\\x07")
        assert "[2J[b]" in person.line("│Count")
        assert "1,100 tokens, estimated cost ~$0.0045" in person.screen
        assert "~$0.0045" in person.line("▶ a1")
        assert "\x1b" not in person.screen
        await person.press(*["pagedown"] * 5)
        await person.until("xEND")
        assert person.screen.count("x") >= 200
        await person.press("v")
        await person.until("chat>")

    at_dashboard(story)
    assert night.rows()["a1"]["state"] == "finished"


def test_the_form_has_base_model_and_unattended(sandbox, tmux, at_dashboard):
    sandbox.git(sandbox.project, "branch", "next")

    async def story(person):
        await person.until("No tasks.")
        await person.press("n", "b", "tab", "tab", *str(sandbox.project), "tab", *"claude", "tab", *"opus")
        await person.press("tab", *"next", "tab", "space")
        await person.until("[x] yes")
        await person.press("enter")
        await person.until("Started b")

    at_dashboard(story)
    argv = " ".join(sandbox.agent("b").start["argv"])
    assert ("--model opus" in argv, "--dangerously-skip-permissions" in argv) == (True, True)
    assert sandbox.record("b").base_branch == "next"


def test_git_is_asked_about_the_rows_in_sight_first_and_a_forecast_goes_in_steps(
    sandbox, night, inside, monkeypatch
):
    for task in ("a1", "a2", "a3"):
        night.finish(task, commit(f=task))
    monkeypatch.setattr(prospects, "_TRIALS_AT_ONCE", 0)
    unfinished = night.fleet("conflicts", "--timeout=0", "--json")
    assert {each["code"] for each in unfinished.json["diagnostics"]} == {"forecast_unfinished"}
    with inside():
        fleet, steps = Fleet(), []
        known, rows = prospects.Prospects(fleet, None), {row.task: row for row in fleet.status().tasks}
        while not known.step(rows, ["a3", "a2"], count_every=600, forecast_every=600):
            steps.append([clash.other for clash in known.clashes.get("a3", ())])
            assert len(steps) < 20
    assert list(known.work) == ["a3", "a2"]
    assert (next(filter(None, steps)), steps[-1]) == (["a2"], ["a1", "a2"])
    assert not known.doubts
