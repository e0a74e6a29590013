"""The same fleet command, given again after it was cut short, finishes the job and repeats nothing."""

import pytest

from lab.doubles.chat import messages
from tests.core.helpers import control, patched
from tests.fleet.test_bulk import outcomes

KILLED_AT_THE_FIRST_RESULT = """
    import os
    from controlplane.api.batch import Batch
    Batch.add = lambda *_: os.kill(os.getpid(), 9)
"""


def killed_then_again(sandbox, *words):
    words = (*words, "--jobs=1", "--json")
    assert sandbox.run(*patched(KILLED_AT_THE_FIRST_RESULT, "fm-fleet", *words)).status == -9
    return sandbox.ok("fm-fleet", *words)


def test_a_message_for_all_arrives_once_and_the_next_like_it_arrives_too(sandbox, chat):
    agents = [chat(task) for task in "ab"]
    again = killed_then_again(sandbox, "send", "--all", "--message=hello")
    assert [each["data"]["result"] for each in again.json["results"]] == ["already-sent", "sent"]
    assert [messages(agent) for agent in agents] == [["hello"]] * 2

    sandbox.ok("fm-fleet", "wait", "--all", "--each")
    sandbox.ok("fm-fleet", "send", "--all", "--message=hello")
    assert [messages(agent) for agent in agents] == [["hello"] * 2] * 2
    assert not list((sandbox.home / "state").glob(".attempt-*"))


def test_a_teardown_passes_over_the_tasks_that_it_has_removed(sandbox, tmux, rows):
    for task in "ab":
        sandbox.spawn(task)
    again = killed_then_again(sandbox, "teardown", "a", "b", "--yes")
    assert (outcomes(again), again.json["complete"]) == ({"a": "skipped", "b": "done"}, True)
    assert rows() == {}
    assert sandbox.run("fm-fleet", "teardown", "a", "slip", "--yes").status == 1


@pytest.mark.parametrize("which", [["--all"], ["a", "b", "--stopped"]])
def test_no_agent_is_relaunched_twice(sandbox, tmux, which):
    for task in "ab":
        sandbox.spawn(task)
    sandbox.ok("fm-fleet", "exit", "--all")
    assert outcomes(killed_then_again(sandbox, "relaunch", *which)) == {"a": "skipped", "b": "done"}
    assert len(sandbox.agents()) == 4


def test_a_task_that_was_begun_is_finished_although_it_no_longer_fits_the_filter(sandbox, chat):
    old = chat()
    control(sandbox, "wait")
    dying_worker = """
        import os
        from controlplane.api import batch
        from controlplane.verbs import relaunch
        relaunch.launch = lambda *_: os.kill(os.getpid(), 9)
        batch.Worker.run = lambda _, context, verb, *given: verb.run(context, *given)
    """
    words = ("relaunch", "--idle-for=0", "--json")
    assert sandbox.run(*patched(dying_worker, "fm-fleet", *words)).status == -9
    assert not old.alive
    assert outcomes(sandbox.ok("fm-fleet", *words)) == {"a1": "done"}


def test_one_send_that_is_killed_just_before_it_reports_is_not_doubled(sandbox, chat):
    agent = chat()
    prelude = """
        import os
        from controlplane.cli import running
        running._print = lambda *_: os.kill(os.getpid(), 9)
    """
    assert sandbox.run(*patched(prelude, "fm-control", "a1", "send", "hello")).status == -9
    assert control(sandbox, "send", "hello", "--wait")["result"] == "already-sent"
    assert messages(agent) == ["hello"]
    assert control(sandbox, "send", "hello")["result"] == "sent"
