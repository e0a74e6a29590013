"""`fm-fleet conflicts` and `fm-fleet land`, and their marks in the status."""

from lab.doubles.chat import messages
from tests.core.helpers import control, in_background

COMMIT = "git add -A; git commit -qm Work"


def outcomes(done):
    return [(each["task"], each["error"] and each["error"]["code"]) for each in done.json["results"]]


def test_conflicts_are_forecast_with_uncommitted_work_and_nothing_is_written(sandbox, night):
    for task, script in {
        "a": "echo a >f",
        "b": f"echo b >f; {COMMIT}",
        "c": "echo c >g",
        "d": "touch d",
    }.items():
        night.finish(task, f"!{script}")
    sandbox.ok("sh", "-c", f"echo base >g; {COMMIT}", cwd=sandbox.project)

    def repository():
        return {path: path.read_bytes() for path in (sandbox.project / ".git").rglob("*") if path.is_file()}

    before = repository()
    found = night.fleet("conflicts", "--json").json["conflicts"]
    assert [(each["task"], each["base"] or each["other"], each["files"]) for each in found] == [
        ("a", "b", ["f"]),
        ("c", "main", ["g"]),
    ]
    assert night.fleet("conflicts", "b", "--json").json["conflicts"] == found[:1]
    rows = night.fleet("status", "--unlanded", "--json").json["tasks"]
    assert {row["task"]: row["conflicts"] for row in rows} == {"a": ["b"], "b": ["a"], "c": ["main"], "d": []}
    assert repository() == before


def test_status_shows_a_check_that_passed_failed_or_is_out_of_date(sandbox, night):
    night.finish("a1", "!touch x")
    seen = [control(sandbox, "status")["check"]]
    for step in ("fm-control a1 check", "touch y", "fm-control a1 check"):
        sandbox.run(*step.split(), cwd=sandbox.worktree("a1"))
        seen.append(control(sandbox, "status")["check"])
    assert seen == [None, "passed", "out-of-date", "failed"]


def test_a_fleet_lands_parents_first_and_sets_a_failure_aside(sandbox, night):
    night.finish("parent", f"!touch x; {COMMIT}")
    night.finish("child", f"!touch c; {COMMIT}", "--base=parent")
    night.finish("rival", f"!touch y; {COMMIT}")
    night.finish("last", f"!touch last; {COMMIT}")
    assert night.rows()["child"]["stacked_on"] == "parent"
    order = ("child", "parent", "rival", "last")
    assert night.fleet("land", *order, "--dry-run").stdout.startswith("dry run: land parent would")
    done = night.fleet("land", *order, "--yes", "--json")
    assert outcomes(done) == [
        ("parent", None),
        ("child", None),
        ("rival", "check_failed"),
        ("last", None),
    ]
    assert (done.status, night.files() & {"x", "c", "y", "last"}) == (1, {"x", "c", "last"})


def test_a_child_stays_back_if_its_parent_does_not_land(sandbox, night):
    night.finish("parent", f"!touch x y; {COMMIT}")
    night.finish("child", f"!rm y; {COMMIT}", "--base=parent")
    assert "2. land child in main, if parent lands" in night.fleet("land", "parent", "child").stderr
    done = night.fleet("land", "parent", "child", "--yes", "--json")
    assert [each["outcome"] for each in done.json["results"]] == ["failed", "skipped"]
    assert "y" in night.files("fm/parent")


def test_the_check_of_the_base_holds_while_an_older_branch_is_checked_out(sandbox, night):
    night.configure(check=None)
    script = f"git branch old; echo 'check = \"test ! -e x\"' >.fm.toml; {COMMIT}; fm-fleet accept"
    sandbox.ok("sh", "-ec", f"{script}; git switch -q old", cwd=sandbox.project)
    night.finish("a1", f"!touch x; {COMMIT}", "--base=main")
    for verb in ("check", "land"):
        assert sandbox.run("fm-control", "a1", verb, "--json").json["error"]["code"] == "check_failed"
    assert "x" not in night.files()


def test_ready_takes_idle_tasks_that_have_work_and_asks_first(sandbox, night):
    sandbox.behave(script={"Busy": [f"!touch busy; {COMMIT}", "hold"]})
    night.finish("done", f"!touch done; {COMMIT}")
    night.finish("empty", "say Nothing to do.")
    night.spawn("busy", "Busy")
    sandbox.eventually(lambda: "busy" in night.files("fm/busy"))
    assert (night.fleet("land", "--ready").status != 0, "done" in night.files()) == (True, False)
    night.fleet("land", "--ready", "--yes")
    assert night.files() & {"done", "busy"} == {"done"}


def test_after_a_kill_the_same_command_goes_on_and_lands_nothing_twice(sandbox, night):
    reached = sandbox.root / "reached"
    night.configure(check=f"! test -e b || test -e {reached} || {{ touch {reached}; sleep 3; }}")
    for task in "abc":
        night.finish(task, f"!touch {task}")
    command = ("land", "a", "b", "c", "--commit", "--squash", "--teardown", "--yes")
    with in_background(sandbox, "fm-fleet", *command) as lander:
        sandbox.eventually(reached.exists)
        lander.kill()
    done = night.fleet(*command)
    assert (done.status, night.rows()) == (0, {}), done.stderr
    subjects = sandbox.git(sandbox.project, "log", "--format=%s", "-4").splitlines()
    assert [each[:7] for each in subjects[:3]] == ["!touch "] * 3 != [each[:7] for each in subjects[1:]]


def test_the_report_tells_why_a_landing_by_hand_failed(night):
    night.finish("a", "!echo a >f")
    night.finish("b", "!echo b >f")
    night.fleet("land", "a", "b", "--commit", "--yes")
    (line,) = night.fleet("report", "--json").json["needs_you"]
    assert (line["task"], line["reason"]) == ("b", "it did not land: the task conflicts with main")


def test_a_hook_that_refuses_the_push_is_handed_back(sandbox, night):
    script = r"""git clone -q --bare . ../origin.git; git remote add origin ../origin.git
        git push -qu origin main; mkdir .git/hooks
        printf '#!/bin/sh\necho Not tidy; exit 1' >.git/hooks/pre-push; chmod +x .git/hooks/*"""
    sandbox.ok("sh", "-ec", script, cwd=sandbox.project)
    night.finish("a", f"!touch a; {COMMIT}")
    assert sandbox.run("fm-control", "a", "land", "--push", "--hand-back").status == 1
    assert "Not tidy" in messages(sandbox.agent("a"))[0]
