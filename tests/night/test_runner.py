"""`fm-fleet run` and `report`, on the double of a chat agent."""

import os
import signal

import pytest

from lab.doubles.chat import HARNESS, HOOKS, messages, release
from tests.core.helpers import in_background, patched

TURN_COST = 1000 * 3e-6 + 100 * 15e-6
QUICK = {"FM_CONTROL_LIMIT_PAUSE": "1"}


def reasons(tasks):
    return {each["task"]: each["reason"] for each in tasks}


def test_a_chain_lands_in_order_and_the_report_tells_of_tasks_that_are_gone(sandbox, night):
    night.queue("a", "Add a\n!seq 3 >a", "--land")
    night.queue("b", "Copy a\n!cp a b", "--land", "--after=a")
    ran = night.run()
    assert (ran["status"], ran["landed"], ran["cost"]) == (0, ["a", "b"], pytest.approx(2 * TURN_COST))
    assert night.files() >= {"a", "b"}
    assert (night.rows(), [agent.alive for agent in sandbox.agents()]) == ({}, [False, False])
    report = night.fleet("report", "--json").json
    assert [(each["title"], each["added"], each["attempts"]) for each in report["landed"]] == [
        ("Add a", 3, 1),
        ("Copy a", 3, 1),
    ]
    assert report["landed"][1]["commit"] == sandbox.git(sandbox.project, "rev-parse", "main")
    assert (report["totals"]["tokens"], report["totals"]["cost"]) == (2200, pytest.approx(2 * TURN_COST))
    assert night.fleet("report", "--since=0s", "--json").json["landed"] == []
    assert night.fleet("events", "--since=0s").stdout == ""
    assert night.fleet("events", "--since=1h").stdout.count("b  landed") == 1


def test_what_needs_a_person_is_left_and_holds_back_only_its_dependants(sandbox, night):
    sandbox.install_program("notify-send", f'#!/bin/sh\necho "$2" >>{sandbox.root}/notices\n')
    sandbox.behave(script={"Wonder": ["!touch w", "say Shall I go on?"]})
    for task, prompt in {"asks": "ask", "fails": "error", "idles": "say Done.", "wonders": "Wonder"}.items():
        night.queue(task, prompt, "--land")
    night.queue("later", "!touch later", "--land", "--after=asks")
    night.queue("free", "!touch free", "--land")
    ran = night.run("--jobs=1")
    assert (ran["status"], ran["landed"], reasons(ran["waiting"])) == (1, ["free"], {"later": "asks"})
    assert reasons(ran["left"]) == {
        "asks": "its agent asks a question",
        "fails": "its agent's turn ended in an error",
        "idles": "its turn ended with no work",
        "wonders": "its reply ends in a question",
    }
    assert sandbox.agent("asks").events("input") == []
    sandbox.eventually(
        lambda: set((sandbox.root / "notices").read_text().split()) == set(reasons(ran["left"]))
    )
    page = night.fleet("report").stdout
    assert page.startswith("Needs you")
    assert "its reply ends in a question: Shall I go on?" in page


def test_no_more_agents_work_than_jobs_and_ctrl_c_leaves_them(sandbox, night):
    for task in "abc":
        night.queue(task, "hold")
    with in_background(sandbox, "fm-fleet", "run", "--jobs=2") as runner:
        sandbox.eventually(lambda: len(night.events("spawned")) == 2)
        assert night.fleet("run", "--json").json["error"]["code"] == "lock_busy"
        assert night.rows()["c"]["state"] == "queued"
        release(sandbox, sandbox.agent("a"))
        sandbox.eventually(lambda: "c" in night.events("spawned"))
        runner.send_signal(signal.SIGINT)
        assert runner.wait(60) == 130
    assert [agent.alive for agent in sandbox.agents()] == [True] * 3


def test_a_background_job_holds_the_landing_back(sandbox, night):
    sandbox.behave(script={"Build": ["!touch built", "job"]})
    night.queue("a", "Build", "--land")
    night.queue("b", "!touch b", "--land")
    with in_background(sandbox, "fm-fleet", "run") as runner:
        sandbox.eventually(lambda: night.events("landed") == ["b"] and night.rows()["a"]["background"])
        assert "built" not in night.files()
        release(sandbox, sandbox.agent("a"))
        assert runner.wait(60) == 0
    assert "built" in night.files()


def test_two_that_fail_only_together_are_mended_by_a_hand_back(sandbox, night):
    sandbox.behave(script={"could not land": ["!git mv x z || git mv y z"]})
    night.queue("x", "!echo x >x", "--land")
    night.queue("y", "!echo y >y", "--land")
    assert night.run()["status"] == 0
    assert (len(night.files() & {"x", "y"}), "z" in night.files()) == (1, True)
    assert [each["attempts"] for each in night.fleet("report", "--json").json["landed"]] == [1, 2]


def test_a_failure_is_handed_back_three_times_over_any_number_of_runs(sandbox, night):
    night.queue("a", "!touch x y", "--land")
    for _ in range(2):
        assert "after 3 hand-backs" in reasons(night.run()["left"])["a"]
    assert (len(messages(sandbox.agent("a"))), night.files() & {"x", "y"}) == (3, set())


def test_an_agent_that_dies_is_resumed_twice(sandbox, night):
    sandbox.behave(script={"": ["!sleep 2; kill -9 $PPID"]})
    night.queue("a", "Work.", "--land")
    assert reasons(night.run()["left"]) == {"a": "its agent has died 3 times"}
    assert ["--resume" in each.start["argv"] for each in sandbox.agents()] == [False, True, True]


def kill_agent(sandbox, task):
    agent = sandbox.agent(task)
    os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: not agent.alive)


@pytest.mark.parametrize(("hooks", "last_step"), [(True, "job"), (False, "hold")])
def test_work_that_a_death_cut_off_is_carried_on_and_not_landed_half_done(sandbox, night, hooks, last_step):
    night.configure(hooks=hooks)
    sandbox.behave(script={"carry on": ["!mv half whole"]})
    assert night.spawn("a", last_step, "--land").status == 0
    (sandbox.worktree("a") / "half").touch()
    sandbox.eventually(lambda: sandbox.agent("a").events("idle" if hooks else "ready"))
    kill_agent(sandbox, "a")
    assert (night.run()["landed"], night.files() & {"half", "whole"}) == (["a"], {"whole"})


def test_an_agent_that_recover_brought_back_untold_is_not_taken_for_done(sandbox, night):
    night.configure(hooks=False)
    assert night.spawn("a", "hold", "--land").status == 0
    (sandbox.worktree("a") / "half").touch()
    kill_agent(sandbox, "a")
    sandbox.ok("fm-fleet", "recover")
    assert (reasons(night.run()["left"]), "half" in night.files()) == (
        {"a": "its turn was interrupted"},
        False,
    )


@pytest.mark.parametrize("hooks", [True, False])
def test_a_question_outlasts_the_agent_that_asked_it(sandbox, night, hooks):
    night.configure(hooks=hooks)
    night.queue("a", "ask", "--land")
    night.run()
    kill_agent(sandbox, "a")
    assert reasons(night.run()["left"]) == {"a": "its agent died while it asked a question"}
    assert "asked a question: Allow this command?" in night.fleet("report").stdout
    assert len(sandbox.agents()) == 1


def test_the_report_drops_a_reason_that_a_person_has_dealt_with(sandbox, night):
    night.queue("a", "ask", "--land")
    night.run()
    sandbox.ok("fm-control", "a", "answer", "yes")
    sandbox.ok("fm-control", "a", "wait", "--timeout=60")
    (line,) = night.fleet("report", "--json").json["needs_you"]
    assert (line["state"], line["reason"], line["said"]) == ("finished", None, "Done.")


def test_a_limit_pauses_its_harness_until_the_reset(sandbox, night):
    sandbox.behave(resets_in=4, script={"usage limit": ["!touch a"]})
    night.queue("a", "limit", "--land")
    night.queue("b", "say Done.")
    with in_background(sandbox, "fm-fleet", "run", "--jobs=1", env=QUICK) as runner:
        reset = sandbox.eventually(lambda: night.rows()["a"]["resets_at"])
        assert runner.wait(60) == 0
    first, second = sandbox.agents()
    assert (second.start["time"] > reset, len(messages(first)), "a" in night.files()) == (True, 1, True)


def test_an_agent_that_went_on_by_itself_is_not_prompted(sandbox, night, tmux):
    night.queue("a", "limit", "--land")
    with in_background(sandbox, "fm-fleet", "run", env=QUICK) as runner:
        sandbox.eventually(lambda: night.rows()["a"]["state"] == "limited")
        tmux.type(sandbox.record("a")["tmux_pane_id"], "!touch a\r")
        assert runner.wait(60) == 0
    assert messages(sandbox.agents()[0]) == ["!touch a"]


def test_at_a_limit_the_task_moves_to_the_fallback_with_a_note(sandbox, night):
    other = (HARNESS + HOOKS).replace("harnesses.chat", "harnesses.spare").replace('["chat"]', '["spare"]')
    night.configure(f'fallback = "spare"\n{other}')
    sandbox.install_program("spare", (sandbox.bin / "chat").read_text())
    sandbox.behave(script={"reached its usage limit": ["!touch a"], "Port": ["say Half is done.", "limit"]})
    night.queue("a", "Port the lexer", "--land")
    assert night.run()["landed"] == ["a"]
    told = sandbox.agents()[1].start["argv"]
    assert (told[0].endswith("spare"), "Port the lexer" in told[-1], "> Half is done." in told[-1]) == (
        True,
    ) * 3


def test_a_spent_budget_starts_nothing_and_hands_nothing_back(sandbox, night):
    night.queue("a", "!touch x y", "--land")
    night.queue("b", "!touch b", "--land")
    ran = night.run("--jobs=1", f"--budget={TURN_COST / 2}")
    assert "the budget is spent" in reasons(ran["left"])["a"]
    assert (reasons(ran["waiting"]), messages(sandbox.agent("a"))) == ({"b": "the budget is spent"}, [])


def test_the_report_says_that_the_budget_held_a_task_back_for_as_long_as_that_is_so(sandbox, night):
    for task in "abd":
        night.queue(task, "say Done.")
    night.queue("c", "say Done.", "--after=b")
    night.run("--jobs=1", f"--budget={TURN_COST / 2}")
    sandbox.ok("fm-teardown", "d")
    night.queue("d", "Another.")
    night.run("--dry-run")
    waiting = night.fleet("report", "--json").json["waiting"]
    assert reasons(waiting) == {"b": "the budget is spent", "c": None, "d": None}
    assert "b: say Done. (not started: the budget is spent)" in night.fleet("report").stdout
    night.run()
    assert "budget" not in night.fleet("report", "--json").stdout


def test_the_report_says_that_a_usage_limit_held_a_task_back(sandbox, night):
    sandbox.behave(resets_in=5 * 86400)
    night.queue("a", "limit")
    night.queue("b", "say Done.")
    with in_background(sandbox, "fm-fleet", "run", "--jobs=1") as runner:
        assert "usage limit until" in runner.stderr.readline()
        runner.kill()
    assert reasons(night.fleet("report", "--json").json["waiting"]) == {"b": "the usage limit of chat"}


def test_a_budget_refuses_a_task_with_no_known_price(sandbox, night):
    night.queue("a", "Work.", "--harness=claude", "--model=home-made")
    assert night.fleet("run", "--budget=5", "--json").json["error"]["code"] == "cost_unknown"
    assert sandbox.agents() == []


@pytest.mark.parametrize("where", ["setup", "check", "cleanup"])
def test_a_killed_runner_goes_on_and_does_nothing_twice(sandbox, night, where):
    reached = sandbox.root / "reached"
    pause = f"test -e {reached} || {{ touch {reached}; sleep 3; }}"
    night.configure(**{where: pause})
    night.queue("a", "!echo once >>a", "--land")
    night.queue("b", "!echo once >>b", "--land", "--after=a")
    with in_background(sandbox, "fm-fleet", "run") as runner:
        sandbox.eventually(reached.exists)
        runner.kill()
    assert night.run()["status"] == 0
    assert [(sandbox.project / name).read_text() for name in "ab"] == ["once\n"] * 2
    assert (len(sandbox.agents()), night.rows()) == (2, {})
    assert [each["task"] for each in night.fleet("report", "--json").json["landed"]] == ["a", "b"]


def test_keep_going_takes_up_a_task_that_is_queued_later(sandbox, night):
    with in_background(sandbox, "fm-fleet", "run", "--keep-going") as runner:
        sandbox.eventually((sandbox.home / "state/.runner.lock").exists)
        night.queue("a", "!touch a", "--land")
        lines = [runner.stdout.readline().split(maxsplit=2)[2] for _ in range(2)]
        runner.send_signal(signal.SIGINT)
    assert lines == ["started a with chat\n", "landed a\n"]


def test_a_task_that_was_spawned_by_hand_is_not_the_runners(sandbox, night):
    night.finish("own", "!touch own")
    assert night.run()["status"] == 0
    assert ("own" in night.files(), sandbox.agent("own").alive) == (False, True)


def test_a_teardown_that_fails_is_not_called_a_failed_landing(night):
    night.configure(cleanup="false")
    night.queue("a", "!touch a", "--land")
    (left,) = night.run()["left"]
    assert left["reason"].startswith("it has landed, but was not torn down: the cleanup command")


def test_a_budget_counts_nothing_from_before_the_run(night):
    night.finish("mine", "say Done.")
    night.finish("early", "!touch early", "--land")
    night.queue("a", "!touch a", "--land", "--after=early")
    ran = night.run(f"--budget={TURN_COST / 2}")
    assert (ran["landed"], ran["cost"]) == (["early", "a"], pytest.approx(TURN_COST))


def test_what_a_failed_check_wrote_never_lands(sandbox, night):
    night.configure(check="test ! -e bad || { touch crash.dump; exit 1; }")
    sandbox.behave(
        script={"exited with status": ["!git mv bad good"], "would be committed": ["!rm crash.dump"]}
    )
    night.queue("a", "!touch bad", "--land")
    assert (night.run()["landed"], night.files()) == (["a"], {"README", "good"})


def test_an_ignored_source_file_cannot_make_the_check_pass(sandbox, night):
    night.configure(check="sh main.sh")
    sandbox.ok("sh", "-ec", "echo lib/ >.gitignore; git add .; git commit -qm Ignore", cwd=sandbox.project)
    sandbox.behave(script={"git ignores source": ["!git add --force src"]})
    night.queue("a", "!mkdir -p src/lib; touch src/lib/util.sh; echo . src/lib/util.sh >main.sh", "--land")
    assert night.run()["landed"] == ["a"]
    sandbox.ok("sh", "main.sh", cwd=sandbox.project)


def test_a_turn_that_ends_well_lifts_a_limit(sandbox, night):
    sandbox.behave(resets_in=5 * 86400)
    night.queue("a", "limit", "--land")
    night.queue("b", "!touch b", "--land")
    running = in_background(sandbox, "fm-fleet", "run", "--jobs=1")
    assert "usage limit until" in running.stderr.readline()
    sandbox.ok("fm-control", "a", "send", "!touch a")
    running.communicate(timeout=120)
    assert (running.returncode, night.files()) == (0, {"README", "a", "b"})


def test_a_fallback_that_is_not_installed_is_done_without(sandbox, night):
    night.configure('fallback = "absent"\n[harnesses.absent]\nprograms = ["absent"]')
    sandbox.behave(resets_in=1, script={"usage limit should be over": ["!touch a"]})
    night.queue("a", "limit", "--land")
    assert night.run(env={"FM_CONTROL_LIMIT_PAUSE": "1"})["landed"] == ["a"]


def test_a_change_to_the_projects_file_is_left_for_a_person(night):
    night.queue("a", "!echo '# A note' >.fm.toml", "--land")
    night.queue("b", "!touch b", "--land")
    ran = night.run()
    assert (ran["landed"], ".fm.toml" in reasons(ran["left"])["a"]) == (["b"], True)


@pytest.mark.slow
def test_keep_going_tries_again_what_a_person_has_mended(sandbox, night):
    (sandbox.project / "README").write_text("mine")
    night.queue("a", "!echo theirs >README", "--land")
    running = in_background(sandbox, "fm-fleet", "run", "--keep-going")
    assert "(README)" in next(line for line in running.stdout if "needs you" in line)
    sandbox.git(sandbox.project, "checkout", "README")
    assert running.stdout.readline().endswith("landed a\n")
    running.kill()
    running.communicate()


def test_a_runner_that_fails_after_a_start_does_not_say_that_nothing_was_changed(sandbox, night):
    night.queue("a", "ask")
    prelude = """
        from controlplane.api.runner.loop import Runner
        def full(*_, **__):
            raise OSError(28, "No space left on device")
        Runner._leave = full
    """
    done = sandbox.run(*patched(prelude, "fm-fleet", "run"))
    assert (done.status, "Done before it stopped: acted on tasks" in done.stderr) == (1, True)
