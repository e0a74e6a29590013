import pytest

PRINTS_HELP = 'print(behaviour.get("help", "a stand-in agent"))'

# What each harness gets from `--model m --effort high`, and what `--unattended` adds.
LAUNCHES = {
    "claude": ("--model m --effort high --session-id {id} {prompt}", "--dangerously-skip-permissions"),
    "codex": (
        '--model m -c model_reasoning_effort="high" {prompt}',
        "--dangerously-bypass-approvals-and-sandbox",
    ),
    "opencode": ("--model m --prompt {prompt}", "OPENCODE_CONFIG_CONTENT"),
    "pi": ("--model m --thinking high {prompt}", ""),
    "pi-signed": ("--model m --thinking high {prompt}", ""),
    "gemini": ("--model m", "--yolo --prompt-interactive GEMINI_CLI_TRUST_WORKSPACE"),
    "grok": ("--model m --reasoning-effort high --session-id {id} {prompt}", "--always-approve"),
    "kimi": ("--model m", "--auto"),
    "cursor": ("--workspace {worktree} --model m {prompt}", "--yolo"),
    "muse": ("--model m --reasoning-effort high {prompt}", "--yolo"),
    "copilot": ("--model m --reasoning-effort high --session-id {id} --interactive {prompt}", "--allow-all"),
    "qwen": ("--model m --session-id {id} --prompt-interactive {prompt}", "--yolo"),
}


@pytest.mark.parametrize("harness", LAUNCHES)
def test_permissions_are_skipped_only_when_unattended(sandbox, configure, spawn, harness):
    configure("[harnesses.gemini]\nready = '^> *$'\ndraft = ''\n")  # the stand-in's box
    words, unattended = LAUNCHES[harness]
    result = spawn(harness, "--model", "m", *(["--effort", "high"] if "high" in words else []))
    assert result.status == 0, result.stderr
    record, attended = sandbox.record("t"), sandbox.agent("t").start
    values = {"id": record.get("fm_conversation"), "worktree": record["worktree"], "prompt": "Work on t."}
    assert attended["argv"][1:] == [word.format(**values) for word in words.split()]

    sandbox.edit_record("t", fm_unattended="yes")
    sandbox.ok("fm-control", "t", "relaunch")
    before, after = (
        {*start["argv"], *start["environment"]} for start in (attended, sandbox.agent("t").start)
    )
    if harness == "opencode":  # whose hooks come in the same variable
        assert "permission" not in attended["environment"][unattended]
        assert '"permission": {"*": "allow"}' in sandbox.agent("t").start["environment"][unattended]
        return
    assert set(unattended.split()) <= after - before


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--effort=max", "takes only the efforts low, medium, high"), ("--model=m", "takes no model option")],
)
def test_an_effort_or_a_model_that_cannot_be_passed_refuses(sandbox, configure, spawn, option, cause):
    configure("[harnesses.grok]\nmodel = []\n")
    result = spawn("grok", option)
    assert (result.status, sandbox.agents(), sandbox.git(sandbox.project, "branch")) == (1, [], "* main")
    assert cause in result.stderr
    assert "Nothing was changed" in result.stderr

    spawn("grok")
    assert cause in sandbox.run("fm-control", "t", "relaunch", option).stderr
    assert [agent.untouched for agent in sandbox.agents()] == [True]


def test_a_configured_effort_refuses_only_for_the_harness_that_it_was_set_for(sandbox, configure, spawn):
    configure("harness = 'gemini'\neffort = 'high'\n")
    assert spawn("gemini", "--json").json["error"]["code"] == "bad_config"
    assert spawn("gemini", "--effort=default", "--dry-run").status == 0
    configure("effort = 'high'\n")
    assert spawn("gemini", "--unattended").status == 0
    assert sandbox.record("t")["effort"] == "default"


def test_an_effort_that_firstmate_recorded_and_never_passed_does_not_stop_a_relaunch(sandbox, spawn):
    spawn("gemini", "--unattended")
    sandbox.edit_record("t", effort="high")
    assert "the recorded effort 'high' is not passed on" in sandbox.ok("fm-control", "t", "relaunch").stderr


@pytest.mark.parametrize(
    ("note", "passed"), [("(default: false)", True), ("(only works with\n    --print/headless mode)", False)]
)
def test_cursor_gets_trust_only_where_it_works_on_a_terminal(sandbox, spawn, install_variant, note, passed):
    text = f"  --trust  Trust the workspace {note}\n  --other  Only in headless mode"
    install_variant("cursor-agent", PRINTS_HELP, f"print({text!r})")
    assert spawn("cursor", "--unattended").status == 0
    assert ("--trust" in sandbox.agent("t").start["argv"]) == passed


@pytest.mark.parametrize("source", ["echo Fix it |", "<README", "{ sleep 0.5; echo Fix it; } |", "sleep 4 |"])
def test_a_piped_prompt_refuses(sandbox, source):
    result = sandbox.run("sh", "-c", f"{source} fm-spawn t --harness claude", cwd=sandbox.project)
    assert (result.status, sandbox.stored()) == (2, {})
    assert "--brief -" in result.stderr


def test_a_loop_that_reads_its_tasks_and_an_empty_pipe_are_no_prompt(sandbox, tmux):
    loop = "printf 'a\\nb\\n' | while read t; do fm-spawn $t --harness claude --prompt $t-job; done"
    sandbox.ok("sh", "-ec", f"{loop}; true | fm-spawn c --harness claude", cwd=sandbox.project)
    assert [sandbox.agent(task).start["argv"][-1].strip() for task in "ab"] == ["a-job", "b-job"]
    assert sandbox.agent("c").alive


def test_a_command_with_its_own_text_leaves_its_input_to_others(sandbox, chat):
    chat("a")
    script = "echo later | { fm-control a send Hello; cat; }"
    assert sandbox.ok("sh", "-ec", script).stdout.endswith("later\n")
    # Here the event's JSON is piped to that one command, just as a forgotten prompt would be.
    spawn = f"exec fm-spawn b {sandbox.project} --harness=chat --prompt=Review"
    sandbox.ok("fm-fleet", "events", "--exec", f'[ "$FM_EVENT_EVENT" != spawned ] || {spawn}')
    assert sandbox.agent("b").alive


@pytest.mark.parametrize("effort", ["max", "ultra"])
def test_codex_takes_the_highest_efforts(sandbox, spawn, effort):
    assert "warning" not in spawn("codex", "--effort", effort).stderr
    assert f'model_reasoning_effort="{effort}"' in sandbox.agent("t").start["argv"]


def test_an_effort_gets_the_programs_own_name(sandbox, spawn):
    assert "warning" not in spawn("muse", "--effort", "max").stderr
    assert sandbox.agent("t").start["argv"][1:3] == ["--reasoning-effort", "ultra"]


@pytest.mark.parametrize("prompt", ["--help", "- a list item", "@/etc/hostname", "update"])
def test_a_prompt_is_never_an_option_a_file_or_a_subcommand(sandbox, spawn, prompt):
    assert spawn("pi", prompt=prompt).status == 0
    assert sandbox.agent("t").start["argv"][1:] == [f" {prompt}"]


@pytest.fixture
def codex_with_help(sandbox, install_variant):
    """Install a codex whose --help runs this code. Return a function that counts how often it was asked."""
    asked = sandbox.root / "asked"

    def install(code):
        install_variant("codex", PRINTS_HELP, f"open('{asked}', 'a').write('.'); {code}")
        return lambda: len(asked.read_text()) if asked.exists() else 0

    return install


def test_codex_is_kept_from_its_daemon_where_its_version_allows(sandbox, spawn, codex_with_help):
    times_asked = codex_with_help("print('  --no-daemon --dangerously-bypass-hook-trust')")
    before = sandbox.stored()
    assert spawn("codex", "--dry-run").status == 0
    assert (sandbox.stored(), times_asked()) == (before, 0)

    spawn("codex")
    sandbox.ok("fm-control", "t", "relaunch")
    flags = [word for word in sandbox.agent("t").start["argv"] if word.startswith("--")]
    assert ("--no-daemon" in flags, "--dangerously-bypass-hook-trust" in flags) == (True, False)
    assert times_asked() == 2  # once for each flag

    codex_with_help("print('  --no-daemon-logs')")
    sandbox.ok("fm-control", "t", "relaunch")
    assert "--no-daemon" not in sandbox.agent("t").start["argv"]


def test_a_help_that_fails_refuses_and_a_damaged_cache_is_ignored(sandbox, spawn, codex_with_help):
    codex_with_help("raise ImportError('no node')")
    (sandbox.home / "state/.harness-flags.json").write_text('{"version": 1, "listed": 3')
    result = spawn("codex")
    assert (result.status, sandbox.agents()) == (1, [])
    assert f"`{sandbox.bin}/codex --help` failed with status 1" in result.stderr
    assert spawn("codex", "--agent-arg=--no-daemon").status == 0
