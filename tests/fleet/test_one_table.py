"""Every verb on a task works in each of its spellings, and a near miss shows the right one."""

import pytest

from controlplane.api.table import ON_A_TASK, VERBS
from controlplane.cli.reading import read
from controlplane.cli.wording.reports import _reports
from controlplane.results import Done


@pytest.mark.parametrize("verb", ON_A_TASK)
def test_a_verb_on_a_task_is_the_same_request_in_both_commands(verb):
    alone, several = (["hi"], ["--message=hi"]) if verb == "send" else ([], [])
    one = read("fm-control", ["t", verb, *alone])
    many = read("fm-fleet", [verb, "t", *several])
    assert (one.task, type(one.request)) == ("t", VERBS[verb].request)
    if verb == "status":
        assert many.request.tasks == ("t",)
    elif many.task:
        assert many.request == one.request
    else:
        assert (many.request.verb, many.request.wanted.tasks) == (one.request, ("t",))


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_every_result_has_its_wording(verb):
    for kind in (verb.request.result_type(), verb.fleet_request.result_type()):
        assert (
            verb.request.streams
            if verb.name in ("events",)
            else (issubclass(kind, Done) or any(each.__name__ in _reports for each in kind.__mro__))
        )


def test_tasks_are_spawned_looked_at_and_removed_in_each_spelling(sandbox, tmux):
    sandbox.ok("fm-fleet", "spawn", "a", "b", "--harness=claude", "--prompt=Go.", cwd=sandbox.project)
    sandbox.ok("fm-control", "c", "spawn", "--harness=claude", "--prompt=Go.", cwd=sandbox.project)
    for task in "ab":
        (sandbox.worktree(task) / f"by-{task}").write_text("x\n")
    assert sandbox.ok("fm-fleet", "diff", "a", "--name-only").stdout == "by-a\n"
    both = sandbox.ok("fm-fleet", "diff", "a", "b", "--name-only", "--", "by-b").stdout
    assert both == "a:\nb:\nby-b\ndiff: 2 done\n"
    assert [row["task"] for row in sandbox.ok("fm-fleet", "status", "b", "--json").json["tasks"]] == ["b"]
    assert sandbox.ok("fm-fleet").stdout.split()[:2] == ["TASK", "STATE"]
    assert sandbox.ok("fm-control", "c", "teardown").stdout.startswith("teardown c complete (window ")
    assert sandbox.ok("fm-teardown", "a", "b", "--force").stdout.endswith("teardown: 2 done\n")
    assert sandbox.ok("fm-fleet").stdout.startswith(f"no tasks in {sandbox.home}; ")


@pytest.mark.parametrize(
    ("words", "right"),
    [
        (["send", "t", "hi there"], ["fm-fleet", "send", "t", "--message", "hi there"]),
        (["send", "--all", "hi"], ["fm-fleet", "send", "--all", "--message", "hi"]),
        (["answer", "t", "yes"], ["fm-fleet", "answer", "t", "--reply", "yes"]),
        (["t", "diff", "--stat"], ["fm-control", "t", "diff", "--stat"]),
    ],
)
def test_a_near_miss_shows_the_right_spelling(sandbox, words, right):
    result = sandbox.run("fm-fleet", "--json", *words)
    assert result.status == 2
    assert [word for word in result.json["error"]["command"] if word != "--json"] == right
