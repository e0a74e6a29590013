"""Queued tasks and plans."""

import pytest

from tests.core.helpers import patched

PLAN = """
[defaults]
land = true

[tasks.lexer]
prompt = "Write the lexer"

[tasks.parser]
brief = "briefs/parser.md"
after = "lexer"
land = false
"""


@pytest.fixture
def plan(sandbox):
    (sandbox.root / "briefs").mkdir()
    (sandbox.root / "briefs/parser.md").write_text("# The parser\n\nWrite it.\n")

    def write(text=PLAN):
        (sandbox.root / "plan.toml").write_bytes(text.encode())
        return sandbox.root / "plan.toml"

    return write


def test_a_queued_task_has_no_record_pane_or_branch_and_shows_what_it_waits_for(sandbox, night):
    night.queue("a", "First.")
    night.queue("b", "Second.", "--after=a")
    assert (list(sandbox.home.glob("state/*.meta")), sandbox.agents()) == ([], [])
    assert sandbox.git(sandbox.project, "branch", "--list", "fm/*") == ""
    assert {task: (row["state"], row["title"], row["waits_for"]) for task, row in night.rows().items()} == {
        "a": ("queued", "First.", []),
        "b": ("queued", "Second.", ["a"]),
    }
    assert "queued" in sandbox.ok("fm-control", "b", "status").stdout
    assert "queued b" in sandbox.ok("fm-fleet", "log", "a", "b").stdout
    refused = sandbox.run("fm-control", "b", "send", "Hello.")
    assert (refused.status, "queued" in refused.stderr) == (1, True)


def test_teardown_takes_a_task_out_of_the_queue_and_its_dependant_stays_back(sandbox, night):
    night.queue("a", "First.")
    night.queue("b", "Second.", "--after=a")
    sandbox.ok("fm-teardown", "a")
    assert list(night.rows()) == ["b"]
    assert (night.run()["waiting"], sandbox.agents()) == ([{"task": "b", "reason": "a"}], [])


def test_a_task_that_starts_while_the_fleet_is_looked_at_is_still_listed(sandbox, night):
    night.queue("a", "say Done.")
    start_meanwhile = """
    import subprocess
    from controlplane.survey import rows
    queued_rows = rows.queued_rows
    def late(home):
        subprocess.run(["fm-fleet", "run"], check=True, capture_output=True)
        return queued_rows(home)
    rows.queued_rows = late
    """
    listed = sandbox.ok(*patched(start_meanwhile, "fm-fleet", "status", "--json")).json["tasks"]
    assert [(row["task"], row["agent"]) for row in listed] == [("a", "alive")]


def test_a_queued_id_is_taken(sandbox, night):
    night.queue("a", "First.")
    for options in ((), ("--queue",)):
        assert night.spawn("a", "Other.", "--json", *options).json["error"]["code"] == "task_exists"
    assert night.rows()["a"]["title"] == "First."


def test_no_variable_of_the_caller_is_stored(sandbox, night):
    secrets = {"ANTHROPIC_API_KEY": "hush-one", "TOKEN": "hush-two"}
    queueing = ("fm-spawn", "a", "--queue", "--prompt=Work.")
    assert sandbox.run(*queueing, "--env=TOKEN=hush-three", cwd=sandbox.project).status == 2
    sandbox.ok(*queueing, "--env=TOKEN", cwd=sandbox.project, env=secrets)
    assert not [path for path in sandbox.home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    night.run(env={"TOKEN": "the runner's"})
    assert sandbox.agent("a").start["environment"]["TOKEN"] == "the runner's"


@pytest.mark.parametrize(
    ("options", "named"),
    [(["--after=nobody"], "nobody"), (["--after=a"], "a after a"), (["--base=nowhere"], "nowhere")],
)
def test_what_cannot_start_is_refused_by_name(night, options, named):
    done = night.spawn("a", "Work.", "--queue", *options)
    assert (done.status != 0, named in done.stderr, night.rows()) == (True, True, {})


def test_land_needs_a_check(night):
    night.configure(check=None)
    assert night.spawn("a", "Work.", "--queue", "--land", "--json").json["error"]["code"] == "no_check"


def test_a_plan_is_drawn_and_then_queued_once(night, plan):
    drawn = night.fleet("queue", plan(), "--dry-run").stdout.splitlines()
    assert drawn[:2] == ["1. lexer (to be landed): Write the lexer", "  2. parser (after lexer): The parser"]
    assert night.rows() == {}
    assert "queued 2 tasks" in night.fleet("queue", plan()).stdout
    before = night.rows()
    assert "queued 0 tasks" in night.fleet("queue", plan("\ufeff" + PLAN.replace("\n", "\r\n"))).stdout
    assert night.rows() == before


def test_a_plan_that_has_run_queues_nothing_again(night, plan):
    path = plan('[tasks.a]\nprompt = "!touch a"\nland = true\n[tasks.b]\nprompt = "say Done."\n')
    night.fleet("queue", path)
    assert night.run()["status"] == 0
    again = night.fleet("queue", path, "--json").json["tasks"]
    assert {each["task"]: each["already"] for each in again} == {"a": "landed", "b": "started"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ('modle = "x"', ["parser", "modle"]),
        ("trust = 1", ["parser", "trust"]),
        ('harness = "nosuch"', ["parser", "nosuch"]),
        ('prompt = "Too."', ["parser", "prompt", "brief"]),
        ('[tasks.x]\nprompt = "X"\nafter = "lexr"', ["'x'", "lexr", "lexer"]),
        ('[tasks.x]\nprompt = "X"\nafter = "y"\n[tasks.y]\nprompt = "Y"\nafter = "x"', ["x after y"]),
        ("[tasks.x]", ["'x'", "instructions"]),
    ],
)
def test_a_fault_in_one_task_is_named_and_queues_none(night, plan, fault, words):
    done = night.fleet("queue", plan(f"{PLAN}{fault}\n"))
    assert done.status != 0
    assert [word for word in words if word not in done.stderr] == [], done.stderr
    assert night.rows() == {}


def test_a_brief_comes_from_an_issue(sandbox, night, github):
    github.open_issue(github.host(sandbox.project), "Mend the $(lexer)", "It drops tabs.")
    sandbox.ok("fm-spawn", "a", "--queue", "--issue=1", cwd=sandbox.project)
    assert "Mend the $(lexer)" in night.rows()["a"]["title"]
    night.run()
    assert "It drops tabs." in sandbox.agent("a").start["argv"][-1]


COMMIT = "git add -A; git commit -qm Work"


def test_a_plan_can_take_back_a_configured_trust(sandbox, night, plan):
    night.configure("trust = true")
    night.fleet("queue", plan('[tasks.a]\nprompt = "Hi"\ntrust = false\n[tasks.b]\nprompt = "Hi"'))
    night.run()
    assert [sandbox.record(task).get("fm_trust") for task in "ab"] == [None, "yes"]


def test_an_earlier_task_of_that_id_releases_nobody(sandbox, night):
    night.finish("a", f"!touch a; {COMMIT}")
    sandbox.ok("fm-control", "a", "land", "--teardown")
    night.queue("a", "Again")
    night.queue("b", "Later", "--after=a")
    sandbox.ok("fm-teardown", "a")
    assert night.rows()["b"]["waits_for"] == ["a"]


def test_a_task_that_was_only_updated_has_not_landed(sandbox, night):
    night.finish("a", "say Nothing to do.")
    night.queue("b", "Later", "--after=a")
    sandbox.git(sandbox.project, "commit", "-qm", "Theirs", "--allow-empty")
    for verb in ("update", "land", "teardown"):
        sandbox.ok("fm-control", "a", verb)
    assert (night.rows()["b"]["waits_for"], night.fleet("report", "--json").json["landed"]) == (["a"], [])


def test_a_task_that_was_merged_by_hand_is_reported_and_not_queued_again(sandbox, night, plan):
    path = plan(f'[tasks.a]\nprompt = "!touch a; {COMMIT}"')
    night.fleet("queue", path)
    night.run()
    sandbox.git(sandbox.project, "merge", "-q", "fm/a")
    sandbox.ok("fm-teardown", "a")
    assert [(each["task"], each["into"]) for each in night.fleet("report", "--json").json["landed"]] == [
        ("a", "main")
    ]
    assert night.fleet("queue", path, "--json").json["tasks"][0]["already"] == "landed"


def test_one_that_was_to_be_stacked_on_a_task_starts_from_where_that_has_landed(night):
    night.finish("a", f"!touch a; {COMMIT}", "--land")
    night.queue("b", "!cp a b", "--base=a", "--after=a", "--land")
    assert night.run()["landed"] == ["a", "b"]
    assert {"a", "b"} <= night.files()


def test_an_edited_plan_does_no_landed_work_again(night, plan):
    text = '[tasks.a]\nprompt = "!echo once >>a"\nland = true\n'
    night.fleet("queue", plan(text))
    night.run()
    assert night.fleet("queue", plan(f"{text}trust = true"), "--json").json["tasks"][0]["already"] == "landed"
    assert "has landed already" in night.fleet("queue", plan(text.replace("once", "twice"))).stderr
    assert night.rows() == {}


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [("scout = true", 'after = "a"', "is a scout"), ('branch = "fm/b"', "", "both work on")],
)
def test_a_plan_that_cannot_work_is_refused(night, plan, a, b, cause):
    text = f'[defaults]\nprompt = "Work"\n[tasks.a]\n{a}\n[tasks.b]\n{b}'
    assert cause in night.fleet("queue", plan(text)).stderr


@pytest.mark.parametrize(
    ("a", "b", "sound"),
    [
        ('branch = "me/b"', "", False),
        ('branch = "me/b/part"', "", False),
        ('branch = "x/y"', 'branch = "x"', False),
        ('branch = "fm/b"', "", True),
        ('branch = "me/bb"', "", True),
    ],
)
def test_queued_branches_are_compared_by_the_names_that_they_will_get(night, plan, a, b, sound):
    night.configure('branch_prefix = "me/"')
    done = night.fleet(
        "queue", plan(f'[defaults]\nprompt = "Work"\n[tasks.a]\n{a}\n[tasks.b]\n{b}'), "--json"
    )
    assert done.json.get("error", {}).get("code") == (None if sound else "branch_exists")
    assert list(night.rows()) == (["a", "b"] if sound else [])


def test_a_branch_in_the_way_of_the_usual_prefix_is_got_around_as_in_a_spawn(sandbox, night):
    sandbox.git(sandbox.project, "branch", "fm")
    night.queue("a", "Work.")
    assert "both work on" in night.spawn("b", "Work.", "--queue", "--branch=fm-a").stderr


def test_two_queued_tasks_cannot_adopt_one_worktree(sandbox, night):
    sandbox.git(sandbox.project, "worktree", "add", "-q", sandbox.root / "mine")
    night.queue("a", "Work.", f"--worktree={sandbox.root}/mine")
    assert "both work on" in night.spawn("b", "Work.", "--queue", f"--worktree={sandbox.root}/mine").stderr
    night.queue("c", "Work.", "--branch=fm/a")


@pytest.mark.parametrize("table", ["defaults", "tasks.a"])
@pytest.mark.parametrize("env", ['["PLAIN", "TOKEN=hush"]', '{TOKEN = "hush"}'])
def test_a_value_in_a_plans_env_is_refused_and_goes_nowhere(sandbox, night, plan, table, env):
    path = plan('[defaults]\nprompt = "Work"\n[tasks.a]\n'.replace(f"{table}]", f"{table}]\nenv = {env}"))
    done = night.fleet("queue", path, "--json", env={"PLAIN": ""})
    assert (done.status, night.rows()) == (1, {})
    assert "task 'a': the value of env TOKEN" in done.json["error"]["message"]
    assert "hush" not in done.stdout + done.stderr
    assert not [path for path in sandbox.home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_a_name_in_a_plans_env_is_read_from_the_runner(sandbox, night, plan):
    night.fleet("queue", plan('[tasks.a]\nprompt = "Work"\nenv = ["TOKEN"]'), env={"TOKEN": "hush-one"})
    night.run(env={"TOKEN": "hush-two"})
    assert sandbox.agent("a").start["environment"]["TOKEN"] == "hush-two"
    assert not [path for path in sandbox.home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_a_plan_may_name_a_task_of_its_own_as_a_base_and_change_the_harness(sandbox, night, plan):
    text = '[defaults]\nharness = "claude"\nmodel = "opus"\nland = true\n'
    text += '[tasks.a]\nharness = "chat"\nprompt = "---\\nkind: x\\n---\\n!touch a"\n'
    text += '[tasks.b]\nharness = "chat"\nprompt = "!cp a b"\nbase = "a"\nafter = "a"'
    assert night.fleet("queue", plan(text), "--json").json["tasks"][0]["title"] == "!touch a"
    assert night.run()["landed"] == ["a", "b"]


@pytest.mark.parametrize(
    ("failure", "queued"),
    [
        ("raise OSError(28, 'No space left')", []),
        ("real(path, text); raise KeyboardInterrupt", ["lexer", "parser"]),
    ],
)
def test_queueing_that_fails_says_what_it_has_changed_and_leaves_no_stray_prompt(
    sandbox, night, plan, failure, queued
):
    prelude = f"""
        from controlplane.store import files
        real = files.write_private
        def write(path, text, **options):
            if path.name == ".queue.json":
                {failure}
            real(path, text, **options)
        files.write_private = write
    """
    done = sandbox.run(*patched(prelude, "fm-fleet", "queue", plan(), "--json"), cwd=sandbox.project)
    assert (done.json["ok"], bool(done.json["changes"])) == (False, bool(queued))
    assert sorted(night.rows()) == queued
    assert sorted(path.parent.name for path in sandbox.home.glob("data/*/queued-brief.md")) == queued
