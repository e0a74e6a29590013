import pytest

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
    "gemini": ("--model m --prompt-interactive {prompt}", "--yolo GEMINI_CLI_TRUST_WORKSPACE"),
    "grok": ("--model m --reasoning-effort high --session-id {id} {prompt}", "--always-approve"),
    "kimi": ("--model m", "--auto"),
    "cursor": ("--workspace {worktree} --model m {prompt}", "--trust --yolo"),
    "muse": ("--model m --reasoning-effort high {prompt}", "--yolo"),
    "copilot": ("--model m --reasoning-effort high --session-id {id} --interactive {prompt}", "--allow-all"),
    "qwen": ("--model m --session-id {id} --prompt-interactive {prompt}", "--yolo"),
}


@pytest.mark.parametrize("harness", LAUNCHES)
def test_permissions_are_skipped_only_when_unattended(sandbox, spawn, harness):
    words, unattended = LAUNCHES[harness]
    result = spawn(harness, "--model", "m", "--effort", "high")
    assert result.status == 0, result.stderr
    record, attended = sandbox.record("t"), sandbox.agent("t").start
    values = {"id": record.get("fm_conversation"), "worktree": record["worktree"], "prompt": "Work on t."}
    assert attended["argv"][1:] == [word.format(**values) for word in words.split()]
    assert ("effort 'high' is not passed on" in result.stderr) == ("high" not in words)

    sandbox.edit_record("t", fm_unattended="yes")
    sandbox.ok("fm-control", "t", "relaunch")
    before, after = (
        {*start["argv"], *start["environment"]} for start in (attended, sandbox.agent("t").start)
    )
    assert set(unattended.split()) <= after - before


def test_an_effort_or_a_model_that_cannot_be_passed_is_said(sandbox, configure, spawn):
    configure("[harnesses.grok]\nmodel = []\n")
    result = spawn("grok", "--model", "m", "--effort", "max")
    assert "warning: grok takes only the efforts low, medium, high, so the effort 'max'" in result.stderr
    assert "warning: grok takes no model option, so the model 'm'" in result.stderr
    assert sandbox.agent("t").start["argv"][3:] == ["Work on t."]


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
        install_variant("codex", 'print("a stand-in agent")', f"open('{asked}', 'a').write('.'); {code}")
        return lambda: len(asked.read_text()) if asked.exists() else 0

    return install


def test_codex_is_kept_from_its_daemon_where_its_version_allows(sandbox, spawn, codex_with_help):
    times_asked = codex_with_help("print('  --no-daemon')")
    before = sandbox.stored()
    assert spawn("codex", "--dry-run").status == 0
    assert (sandbox.stored(), times_asked()) == (before, 0)

    spawn("codex")
    sandbox.ok("fm-control", "t", "relaunch")
    assert "--no-daemon" in sandbox.agent("t").start["argv"]
    assert times_asked() == 1

    codex_with_help("print('  --no-daemon-logs')")
    sandbox.ok("fm-control", "t", "relaunch")
    assert "--no-daemon" not in sandbox.agent("t").start["argv"]


def test_a_help_that_fails_is_said_and_a_damaged_cache_is_ignored(sandbox, spawn, codex_with_help):
    codex_with_help("raise ImportError('no node')")
    (sandbox.home / "state/.harness-flags.json").write_text('{"version": 1, "listed": 3')
    result = spawn("codex")
    assert result.status == 0
    assert "codex starts without --no-daemon" in result.stderr
    assert f"`{sandbox.bin}/codex --help` failed with status 1\n" in result.stderr
