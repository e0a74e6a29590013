"""A relaunch keeps the supervisor informed, and never at the cost of a file that is not the supervisor's."""

import json
import tomllib
from pathlib import Path

import pytest

from controlplane.agents.brief import RELAUNCH_NOTICE

RELAUNCH = ("fm-control", "t", "relaunch")
SETTINGS = ".claude/settings.local.json"


def relaunch_as(sandbox, harness, program=None):
    sandbox.install_agent(program or harness)
    sandbox.ok(*RELAUNCH, "--harness", harness)
    return sandbox.agent("t").start["argv"]


def fire(sandbox, settings, event):
    sandbox.ok("sh", "-c", json.loads(Path(settings).read_text())["hooks"][event][0]["hooks"][0]["command"])


def activity(sandbox):
    return sandbox.ok("fm-fleet", "status", "--json").json["tasks"][0]["activity"]


def test_claudes_hooks_settle_the_busy_state_that_its_launch_armed(sandbox, supervisor):
    supervisor.task("t")
    supervisor.with_busy_script()
    with sandbox.record("t").path.open("a") as record:
        record.write("pr=https://example.invalid/pull/1\ncontrol_relaunch_tx=1.2.3\n")
    prompt = relaunch_as(sandbox, "claude")[-1]
    assert prompt == f"\u2063FIRSTMATE_OP: v1 launch-brief: Work on t.\n\n{RELAUNCH_NOTICE}"
    assert list(sandbox.record("t"))[-1] == "pr"
    assert sandbox.record("t")["busy_gen"] == (supervisor.state / "t.busy-gen").read_text().strip()
    assert activity(sandbox) == "working"
    fire(sandbox, sandbox.worktree("t") / SETTINGS, "Stop")
    assert activity(sandbox) == "idle"
    assert (supervisor.state / "t.turn-ended").exists()
    assert sandbox.git(sandbox.worktree("t"), "status", "--porcelain") == ""

    argv = relaunch_as(sandbox, "codex")
    assert not (sandbox.worktree("t") / SETTINGS).exists()
    assert "busy_gen" not in sandbox.record("t")
    assert not (supervisor.state / "t.busy-state").exists()
    (supervisor.state / "t.turn-ended").unlink()
    sandbox.ok(*tomllib.loads(next(word for word in argv if word.startswith("notify=")))["notify"])
    assert (supervisor.state / "t.turn-ended").exists()


def test_nothing_is_armed_that_no_hook_could_settle(sandbox, supervisor):
    supervisor.task("t")
    assert "busy state stays unknown" in sandbox.ok(*RELAUNCH).stderr
    assert not list(supervisor.state.glob("t.busy-*"))
    supervisor.with_busy_script()
    sandbox.behave(die=1)
    assert sandbox.run(*RELAUNCH).status == 1
    assert not list(supervisor.state.glob("t.busy-*"))


@pytest.mark.parametrize("tracked", [False, True])
def test_the_users_settings_are_neither_overwritten_nor_deleted(sandbox, supervisor, tracked):
    supervisor.task("t")
    supervisor.with_busy_script()
    worktree = sandbox.worktree("t")
    hooks = {"hooks": {"Stop": [{"hooks": [{"command": "touch /state/t.turn-ended"}]}]}}
    text = json.dumps(hooks if tracked else {**hooks, "permissions": {"allow": ["Bash(ls)"]}})
    settings = supervisor.write(worktree / SETTINGS, text)
    if tracked:
        sandbox.git(worktree, "add", "-f", SETTINGS)
    argv = relaunch_as(sandbox, "claude")
    fire(sandbox, argv[argv.index("--settings") + 1], "SessionEnd")
    assert activity(sandbox) == "idle"
    relaunch_as(sandbox, "codex")
    assert settings.read_text() == text


def test_settings_that_turn_hooks_off_or_say_nothing_are_the_users(sandbox, supervisor):
    supervisor.task("t")
    supervisor.with_busy_script()
    settings = supervisor.write(sandbox.worktree("t") / SETTINGS, "{}")
    supervisor.write(sandbox.root / "user/.claude/settings.json", '{"disableAllHooks": true}')
    assert "disableAllHooks" in sandbox.ok(*RELAUNCH).stderr
    assert not list(supervisor.state.glob("t.busy-*"))
    assert settings.read_text() == "{}"
    settings.write_text('{"disableAllHooks": false}')
    sandbox.ok(*RELAUNCH)
    assert activity(sandbox) == "working"


def test_a_harness_gets_its_own_variables_and_not_those_of_another(sandbox, supervisor):
    supervisor.write(
        sandbox.root / "user/.bashrc", "export CURSOR_AGENT=1 CLAUDECODE=1 XDG_DATA_HOME=/pane\n"
    )
    supervisor.task("t")
    relaunch_as(sandbox, "pi-signed")
    environment = sandbox.agent("t").start["environment"]
    assert (environment["FM_PI_HARNESS"], environment.get("CURSOR_AGENT")) == ("pi-signed", None)
    relaunch_as(sandbox, "muse")
    environment = sandbox.agent("t").start["environment"]
    assert "CLAUDECODE" not in environment
    assert environment["MUSE_EXPERIMENTAL_FOREIGN_PERSONAL_CONTEXT_KILL"] == "on"
    binding = (supervisor.state / "t.muse-session").read_text()
    assert binding.startswith(f"sessions_root={environment['XDG_DATA_HOME']}/muse/sessions\n")


def test_kimis_settings_are_edited_only_by_a_launch_that_goes_ahead(sandbox, supervisor):
    agent, settings = supervisor.task("t"), supervisor.write("../user/.kimi-code/config.toml", "mine\n")
    supervisor.script("fm-kimi-turnend-hook.sh", 'echo hook >>"$HOME/.kimi-code/config.toml"')
    sandbox.install_agent("kimi")
    sandbox.behave(screen="Welcome to Kimi Code!")
    supervisor.refuses(agent, *RELAUNCH, "--harness", "kimi", "--model", "m" * 131_000, saying="too large")
    assert settings.read_text() == "mine\n"
    relaunch_as(sandbox, "kimi")
    assert settings.read_text() == "mine\nhook\n"


def test_whatever_cannot_be_wired_is_refused_before_the_stop(sandbox, supervisor):
    agent = supervisor.task("t")
    supervisor.write(sandbox.worktree("t") / ".opencode/plugins/fm-busy-state.js", "// mine\n")
    supervisor.write("state/t.gemini-settings.json", "{}")
    supervisor.write("../user/.grok/hooks", "a file")
    for harness, saying in [
        ("grok", "is not a writable folder"),
        ("opencode", "which is tracked or the user's"),
        ("kimi", "bin/fm-kimi-turnend-hook.sh is missing"),
        ("gemini", "which only it can write"),
    ]:
        sandbox.install_agent(harness)
        supervisor.refuses(agent, *RELAUNCH, "--harness", harness, saying=saying)
    supervisor.script("fm-kimi-turnend-hook.sh", "exit 1")
    supervisor.refuses(agent, *RELAUNCH, "--harness", "kimi", saying="could not be installed safely")
    supervisor.script("fm-operational-input.sh", "exit 1")
    supervisor.refuses(agent, *RELAUNCH, saying="could not encode the brief")
    supervisor.write("data/t/brief.md", "Delivery contract: mode=no-mistakes\n")
    supervisor.refuses(agent, *RELAUNCH, saying="delivery mismatch")


def test_groks_global_hook_marks_the_turn_and_its_token_goes_with_the_launch(sandbox, supervisor):
    supervisor.task("t")
    relaunch_as(sandbox, "grok")
    hooks = sandbox.root / "user/.grok/hooks"
    sandbox.env["GROK_WORKSPACE_ROOT"] = str(sandbox.project)
    fire(sandbox, hooks / "fm-turn-end.json", "Stop")
    assert not (supervisor.state / "t.turn-ended").exists()
    sandbox.env["GROK_WORKSPACE_ROOT"] = str(sandbox.worktree("t"))
    fire(sandbox, hooks / "fm-turn-end.json", "Stop")
    assert (supervisor.state / "t.turn-ended").exists()
    relaunch_as(sandbox, "claude")
    assert not list((hooks / "fm-turn-end.d").iterdir())
    assert not (sandbox.worktree("t") / ".fm-grok-turnend").exists()


DRIVERS = {
    "opencode": """const { event } = await plugin.FmTurns();
        const status = (sessionID, type) =>
          event({ event: { type: "session.status", properties: { sessionID, status: { type } } } });
        await status("main", "busy"); await status("sub", "idle"); show();
        await event({ event: { type: "session.idle", properties: { sessionID: "main" } } }); show();""",
    "pi": """const on = {}; plugin.default({ on: (name, handler) => (on[name] = handler) });
        await on.agent_start(); await on.agent_settled({}, { isIdle: () => false }); show();
        await on.turn_end(); await on.agent_settled({}, { isIdle: () => true }); show();""",
}


@pytest.mark.parametrize(("harness", "source"), [("opencode", "opencode-plugin"), ("pi", "pi-ext")])
def test_the_javascript_hooks_follow_the_main_turn(sandbox, supervisor, need, harness, source):
    node = need("node")
    supervisor.task("t")
    supervisor.with_busy_script()
    argv = relaunch_as(sandbox, harness)
    path = argv[argv.index("-e") + 1] if harness == "pi" else ".opencode/plugins/fm-busy-state.js"
    supervisor.write("plugin.mjs", (sandbox.worktree("t") / path).read_text())
    driver = supervisor.write(
        "driver.mjs",
        f"""import * as plugin from "./plugin.mjs"; import {{ readFileSync }} from "node:fs";
        const show = () => process.stdout.write(readFileSync("state/t.busy-state")); {DRIVERS[harness]}""",
    )
    seen = [line.split()[3:5] for line in sandbox.ok(node, driver, cwd=sandbox.home).stdout.splitlines()]
    assert seen == [["state=busy", f"source={source}"], ["state=idle", f"source={source}"]]
    assert (supervisor.state / "t.turn-ended").exists()


def test_earlier_transcripts_of_the_worktree_are_named_as_prior(sandbox, supervisor):
    supervisor.task("t")
    worktree, user = str(sandbox.worktree("t")), sandbox.root / "user"
    for name, place in (("here", worktree), ("elsewhere", "/elsewhere")):
        supervisor.write(
            user / f".cursor/projects/{name}/.workspace-trusted", json.dumps({"workspacePath": place})
        )
        supervisor.write(user / f".cursor/projects/{name}/agent-transcripts/{name}/{name}.jsonl")
        first = json.dumps({"payload": {"record": {"workspace_root": place}}})
        supervisor.write(
            user / f".local/share/muse/sessions/2026/01/01/{name}/session.jsonl", f"{first}\n{{}}\n"
        )
    relaunch_as(sandbox, "cursor", "cursor-agent")
    assert (supervisor.state / "t.cursor-session").read_text().splitlines()[2:] == ["prior_conversation=here"]
    relaunch_as(sandbox, "muse")
    log = user / ".local/share/muse/sessions/2026/01/01/here/session.jsonl"
    assert (supervisor.state / "t.muse-session").read_text().splitlines()[3:] == [f"prior_log={log}"]
    assert not (supervisor.state / "t.cursor-session").exists()


def test_the_trace_context_lasts_only_while_its_supervisor_traces(sandbox, supervisor):
    carrier = f"00-{'a' * 32}-{'b' * 16}-01"
    supervisor.task("t", traceparent=carrier)
    supervisor.write("state/.trace-context-effective", "41 on\n")
    for pid, expected in (("41", carrier), ("42", None)):
        supervisor.write("state/.lock", f"{pid}\n")
        sandbox.ok(*RELAUNCH)
        assert sandbox.agent("t").start["environment"].get("TRACEPARENT") == expected
        assert sandbox.record("t").get("traceparent") == expected
