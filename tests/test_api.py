"""`Fleet`, used from programs of its own, since it runs with its caller's environment."""

import inspect
import pickle
import re
import sys
import textwrap
from pathlib import Path

import pytest

import controlplane
from controlplane.api.table import VERBS
from controlplane.plugins import BrokenPlugin
from controlplane.store import history
from controlplane.store.home import Home
from lab import reference


@pytest.fixture
def program(sandbox, tmux):
    """Runs Python in the sandbox, and requires that nothing is printed."""

    def run(source, **how):
        start = f"from controlplane import *\nproject = {str(sandbox.project)!r}\nfleet = Fleet()\n"
        done = sandbox.ok(sys.executable, "-c", start + textwrap.dedent(source), **how)
        assert (done.stdout, done.stderr) == ("", "")

    return run


def test_the_manual_s_examples(program):
    page = (Path(__file__).parents[1] / "docs/how-to/script.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 4
    program("\n".join(examples))


def test_every_verb_is_a_method_with_its_options():
    for name in VERBS.keys() - {"status"}:
        parameters = inspect.signature(getattr(controlplane.Fleet, name)).parameters
        assert {option for option, _ in VERBS[name].request.options()} <= set(parameters), name
    assert reference.STUB.read_text() == reference.typed_methods()


def test_importing_the_package_imports_nothing_else(sandbox):
    script = "import sys; before = set(sys.modules); import controlplane; print(*set(sys.modules) - before)"
    assert sandbox.ok(sys.executable, "-E", "-c", script).stdout.split() == ["controlplane"]


def test_threads_share_a_fleet_and_leave_the_process_as_it_was(sandbox, program):
    program("""
        import os, signal
        from concurrent.futures import ThreadPoolExecutor
        def process():
            return os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), len(os.listdir("/dev/fd"))
        def life(task):
            fleet.spawn(task, project, harness="claude", prompt=task)
            assert fleet.status(task).agent == "alive"
            return fleet.teardown(task).result
        def attempt(_):
            try:
                return fleet.spawn("same", project, harness="claude").result
            except ControlError as error:
                return error.code
        before = process()
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(life, "abc")) == ["complete"] * 3
            results = list(threads.map(attempt, range(3)))
        assert [each for each in results if each not in ("lock_busy", "task_exists")] == ["spawned"]
        assert process() == before
    """)
    assert [agent.start["cwd"] for agent in sandbox.agents() if agent.alive] == [
        str(sandbox.worktree("same"))
    ]


def test_a_result_is_frozen_and_declares_what_the_json_has(program):
    program("""
        import typing
        verbs = "peek path attach interrupt rebind relaunch exit".split()
        results = [
            fleet.spawn("a", project, harness="claude"),
            *(fleet.status("a", unlanded=True), fleet.status(unlanded=True).tasks[0]),
            *(getattr(fleet, verb)("a") for verb in verbs),
            *(fleet.status(), fleet.doctor(), fleet.plugins(), fleet.recover()),
            *(fleet.log("a"), fleet.log("a").events[0], fleet.teardown("a"), fleet.rescued()),
        ]
        for result in results:
            hints = typing.get_type_hints(type(result)).items()
            fields = {name for name, hint in hints if typing.get_origin(hint) is not typing.ClassVar}
            assert vars(result).keys() == fields, result
        try:
            results[0].task = "b"
        except AttributeError:
            pass
        assert results[0].task == "a"
    """)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("exit('../a')", "not a valid task id"),
        ("relaunch('a', effort='huge')", "--effort must be one of"),
        ("relaunch('a', model=5)", "--model must be text"),
        ("spawn('a', base='main', worktree='.')", "not allowed with"),
        ("teardown('a', force='no')", "--force must be True or False"),
        ("spawn('a', env={'A': 'b'})", "--env must be text"),
        ("select([], stopped=True).teardown()", "the list of tasks is empty"),
        ("select().exit()", "say which tasks"),
        ("select(all=True).relaunch(harness='codex')", "for one task only"),
    ],
)
def test_a_bad_value_is_a_usage_error(program, call, cause):
    program(f"""
        try:
            fleet.{call}
            raise SystemExit("it was accepted")
        except ControlError as error:
            assert error.code == "usage" and {cause!r} in error.message, error
    """)


def test_a_callback_that_raises_cuts_no_change_short(sandbox, program):
    before = sandbox.spawn("a1")
    program("""
        for verb in (lambda f: f.relaunch("a1"), lambda f: f.select(["a1"]).relaunch()):
            try:
                verb(Fleet(on_event=lambda event: open("/no/such/log")))
                raise SystemExit("the error was lost")
            except FileNotFoundError:
                assert (fleet.status("a1").agent, fleet.status("a1").unfinished) == ("alive", None)
    """)
    assert (before.alive, len(sandbox.agents())) == (False, 3)


def test_an_error_can_cross_to_another_process():
    error = BrokenPlugin("gate", "it has a typo")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.describe()) == (BrokenPlugin, str(error), error.describe())


def test_another_host_answers_alike(program):
    program("""
        there = Fleet(host=".")
        assert there.spawn("a", project, harness="claude", prompt="-x\\ny").host == "."
        assert [(row.host, row.task) for row in there.status().tasks] == [(".", "a")]
        try:
            there.exit("b")
            raise SystemExit("it was found")
        except ControlError as error:
            assert error.code == "no_task"
        assert there.select(["a"]).teardown().summary.done == 1
    """)


def test_path_prints_the_worktree_and_nothing_for_one_that_is_gone(sandbox, tmux):
    sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    assert sandbox.ok("fm-control", "a1", "path").stdout == f"{worktree}\n"
    worktree.rename(worktree.with_name("elsewhere"))
    done = sandbox.run("fm-control", "a1", "path")
    assert (done.status, done.stdout, "is missing" in done.stderr) == (1, "", True)


def test_the_log_outlives_the_task_and_tells_only_what_changed(sandbox, tmux):
    sandbox.spawn("a1"), sandbox.spawn("a10")
    sandbox.ok("fm-control", "a1", "exit", "--dry-run")
    assert sandbox.run("fm-control", "a1", "relaunch", "--harness", "none").status == 1
    sandbox.behave(die=3)
    assert sandbox.run("fm-control", "a1", "relaunch").status == 1
    sandbox.ok("fm-teardown", "a1")
    events = sandbox.ok("fm-control", "a1", "log", "--json").json["events"]
    results = [(each["verb"], each["event"]) for each in events if each["event"] != "effect"]
    assert results == [("spawn", "spawned"), ("relaunch", "failed"), ("teardown", "complete")]
    assert "stopped the agent" in sandbox.ok("fm-control", "a1", "log").stdout
    assert sandbox.run("fm-control", "never", "log", "--json").json["error"]["code"] == "no_task"


@pytest.mark.parametrize("verb", ["log", "peek"])
def test_what_outlives_one_task_is_shown_for_several(sandbox, tmux, verb):
    for task in "abc":
        sandbox.spawn(task)
    sandbox.ok("fm-fleet", "teardown", "a", "b", "--yes")
    shown = sandbox.ok("fm-fleet", verb, "a", "b", "c", "--json").json
    assert (shown["complete"], shown["summary"]["done"]) == (True, 3)
    alone = sandbox.ok("fm-control", "a", verb, "--json").json
    assert shown["results"][0]["data"].items() <= alone.items()
    for more, code in (("never", "no_task"), ("--stopped", "filtered_out")):
        assert sandbox.run("fm-fleet", verb, "a", "b", more, "--json").json["error"]["code"] == code


def test_the_history_is_bounded_and_survives_a_cut_line(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "LIMIT", 1000)
    home = Home.at(tmp_path)
    for number in range(100):
        history.append(home, "a", "exit", "effect", str(number))
    with history.paths(home)[1].open("a") as file:
        file.write('{"task": "a", "eve')
    history.append(home, "a", "exit", "effect", "100")
    kept = [int(each["message"]) for each in history.read(home, "a")]
    assert kept == list(range(kept[0], 101))
    assert 8 < len(kept) < 25
