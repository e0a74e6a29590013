import os
import signal

import pytest


def outcomes(result):
    return {each["task"]: each["outcome"] for each in result.json["results"]}


def test_exit_goes_on_past_a_refusal_and_fails_at_the_end(sandbox, tmux, idle_record):
    agents = [sandbox.spawn(task) for task in "ac"]
    idle_record("b").write_text("damaged\n")

    result = sandbox.run("fm-fleet", "exit", "--all", "--jobs", "1")

    assert result.status == 1
    assert not any(agent.alive for agent in agents)
    assert "failed b: " in result.stderr
    assert result.stdout.splitlines()[-1] == "exit: 2 done, 1 failed; failed: b"


def test_filters_choose_the_tasks_and_a_dry_run_changes_nothing(sandbox, tmux):
    agents = {task: sandbox.spawn(task) for task in ("running", "stopped", "closed")}
    sandbox.spawn("other", "--harness", "codex")
    sandbox.ok("fm-fleet", "exit", "stopped", "closed")
    tmux.close(sandbox.record("closed"))
    before = sandbox.stored()

    def chosen(*filters):
        return list(outcomes(sandbox.ok("fm-fleet", "relaunch", "--dry-run", "--json", *filters)))

    assert chosen("--stopped") == ["closed", "stopped"]
    assert chosen("--gone") == ["closed"]
    assert chosen("--harness", "codex") == ["other"]
    assert chosen("--backend", "zellij") == []
    assert len(chosen("--backend", "tmux")) == 4
    assert sandbox.stored() == before
    assert agents["running"].untouched


@pytest.mark.parametrize(
    "words", [[], ["a", "--all"], ["a", "--jobs", "0"], ["a", "nosuch"], ["--backend", "tmxu"], ["a", "../b"]]
)
def test_an_unclear_choice_touches_no_task(sandbox, idle_record, words):
    idle_record("a")
    before = sandbox.stored()
    result = sandbox.run("fm-fleet", "exit", *words)
    assert result.status in (1, 2)
    assert "Nothing was changed.\nNext: " in result.stderr
    assert sandbox.stored() == before


def test_an_id_with_a_dash_in_front_can_be_named(sandbox, idle_record):
    idle_record("-x")
    assert outcomes(sandbox.ok("fm-fleet", "exit", "--json", "--", "-x")) == {"-x": "done"}


def test_relaunch_gives_every_agent_the_note(sandbox, tmux):
    old = [sandbox.spawn(task) for task in "abcde"]
    sandbox.ok("fm-fleet", "relaunch", "--all", "--note", "- rebase first")
    assert not any(agent.alive for agent in old)
    assert all("- rebase first" in sandbox.agent(task).start["argv"][-1] for task in "abcde")


def test_repeated_launch_failures_spare_the_remaining_agents(sandbox, tmux):
    agents = [sandbox.spawn(task) for task in "abcde"]
    sandbox.behave(die=1)

    result = sandbox.run("fm-fleet", "relaunch", "--all", "--jobs", "8", "--json")

    assert result.status == 1
    assert result.json["summary"] == {"done": 0, "failed": 3, "skipped": 0, "not_started": 2}
    assert all(agent.untouched for agent in agents[3:])


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_leaves_every_task_resumable(sandbox, tmux, console, presses):
    sandbox.behave(ignore_term=True)
    first = sandbox.spawn("a")
    sandbox.behave()
    second = sandbox.spawn("b")
    running = console("fm-fleet", "relaunch", "--all", "--jobs", "1")
    sandbox.eventually(lambda: first.events("signal"))
    running.expect("relaunch 0/2: a")

    running.type("\x03")
    running.expect("Ctrl+C again")
    if presses == 2:
        running.type("\x03")
        running.expect("failed a: interrupted")
    os.kill(first.pid, signal.SIGKILL)

    assert running.wait() == 130
    assert ("Relaunched a" in running.output) == (presses == 1)
    assert second.untouched
    sandbox.ok("fm-fleet", "relaunch", "--all")
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"


def test_an_agent_that_stops_the_whole_fleet_goes_last(sandbox, tmux):
    agents = [sandbox.spawn(task) for task in "abc"]
    tmux.type(sandbox.record("a")["tmux_pane_id"], "!fm-fleet exit --all --jobs 1\r")
    sandbox.eventually(lambda: not any(agent.alive for agent in agents))


def test_teardown_needs_consent_and_spares_live_agents_unless_named(sandbox, tmux, rows):
    live = sandbox.spawn("live")
    sandbox.spawn("done")
    sandbox.ok("fm-control", "done", "exit")

    refused = sandbox.run("fm-fleet", "teardown", "--all")
    assert refused.status == 1
    assert "tear down done" in refused.stderr
    assert list(rows()) == ["done", "live"]

    result = sandbox.ok("fm-fleet", "teardown", "--all", "--yes", "--force", "--json")
    assert outcomes(result) == {"done": "done", "live": "skipped"}
    assert live.untouched

    sandbox.ok("fm-fleet", "teardown", "live", "--yes")
    assert not live.alive
    assert rows() == {}


def test_teardown_asks_and_spares_an_agent_that_was_started_while_it_asked(sandbox, tmux, console, rows):
    for task in "ab":
        sandbox.spawn(task)
    sandbox.ok("fm-fleet", "exit", "--all")
    declining = console("fm-fleet", "teardown", "--all")
    declining.expect("Tear down 2 tasks? [y/N]")
    declining.type("\r")
    assert declining.wait() == 1

    agreeing = console("fm-fleet", "teardown", "--all")
    agreeing.expect("Tear down 2 tasks? [y/N]")
    sandbox.ok("fm-control", "b", "relaunch")
    agreeing.type("y\r")

    assert agreeing.wait() == 0
    assert list(rows()) == ["b"]
    assert sandbox.agent("b").untouched


def test_recover_brings_back_what_was_meant_to_run(sandbox, tmux, rows, configure):
    configure(
        '[harnesses.helper]\nprograms = ["helper"]\n'
        'new_conversation = ["--new", "{conversation}"]\nresume = ["--resume", "{conversation}"]\n'
    )
    sandbox.install_agent("helper")
    agents = [sandbox.spawn(task, "--harness", "helper") for task in ("a", "b", "legacy", "parked")]
    sandbox.make_legacy("legacy", bound=True)
    sandbox.ok("fm-control", "parked", "exit")
    tmux.stop(sandbox.record("a"))
    sandbox.eventually(lambda: not any(agent.alive for agent in agents))

    result = sandbox.ok("fm-fleet", "recover", "--json")

    assert outcomes(result) == {"a": "done", "b": "done", "legacy": "done", "parked": "skipped"}
    assert [task for task, row in rows().items() if row["agent"] == "alive"] == ["a", "b", "legacy"]
    assert result.json["fresh"] == ["legacy"]
    assert sandbox.agent("a").start["argv"][1:3] == ["--resume", agents[0].start["argv"][2]]
    assert sandbox.ok("fm-fleet", "recover").stdout.endswith("recover: 4 skipped\n")
    assert sandbox.agent("a").untouched


def test_the_teardown_question_tells_what_is_at_stake(sandbox, console, idle_record):
    record = idle_record("a")
    idle_record("b").write_bytes(b"\xff")
    asking = console("fm-fleet", "teardown", "--gone", "--force")
    asking.expect("Tear down 1 task, even with work that has not landed? [y/N]")
    assert "tear down a: agent stopped but meant to be running" in asking.output
    assert "incomplete (b): record_invalid" in asking.output
    asking.type("\x04")
    assert asking.wait() == 1
    assert "\nerror: the teardown was not confirmed" in asking.output
    assert record.exists()
