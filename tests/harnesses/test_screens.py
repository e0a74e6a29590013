"""Dialogs, typed prompts and interrupts: what is sent to an agent depends on what its screen shows."""

# ruff: noqa: RUF001  (the screens hold the glyphs that these programs draw)

import subprocess

import pytest

from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog

ASK_FOR_BRACKETS = "\x1b[?2004h"
RULE = "─" * 20
TRUST = "   Yes, I trust this repository"
PAINT = '        os.write(1, f"stand-in agent ready'
READY = '        log("ready")\n        run_input_box()'
ECHO = "        os.write(1, data.replace("


@pytest.mark.parametrize(
    ("harness", "screen", "activity"),
    [
        ("claude", f"{RULE}\n\u276f\u00a0\n{RULE}\n  bypass permissions on", "idle"),
        ("claude", f"{RULE}\n\u276f\u00a0\n{RULE}\n  bypass permissions on · esc to interrupt", "working"),
        ("claude", f"{RULE}\n\u276f a draft hides the hint\n{RULE}\n  manual mode on", None),
        ("claude", " Do you want to proceed?\n \u276f 1. Yes\n   2. No", "blocked"),
        ("claude", TRUST, "blocked"),
        ("claude", "Fix the text 'Yes, I trust this repository' and press esc to interrupt", None),
        ("codex", "\u203a Ask Codex to do anything\n  ? for shortcuts", None),
        ("codex", "\u203a Ask Codex to do anything\n  m default · ~/wt\n  ? for shortcuts", "idle"),
        ("codex", "  m default · ~/wt\n  tab to queue message · esc to interrupt", "working"),
        ("gemini", " Thinking... (esc to cancel, 1s)\n *   Type your message", "working"),
        ("gemini", "│ ● 1. Allow once   │", "blocked"),
        ("opencode", "  ╹▀▀▀\n   ■■■  esc interrupt    ctrl+p commands", "working"),
        ("opencode", "  ╹▀▀▀\n   /wt    ctrl+p commands", "idle"),
        ("pi", f" ⠹ Working...\n{RULE}\n\n{RULE}\n/wt (main)\n0.0%/128k", "working"),
        ("pi", f"{RULE}\n\n{RULE}\n/wt (main)\n0.0%/128k", "idle"),
        ("muse", "$ ", None),
    ],
)
def test_activity_is_read_from_the_screen_or_left_unknown(harness, screen, activity):
    assert Catalog(BUILT_IN).named(harness).activity(screen) == activity


@pytest.mark.parametrize(
    ("place", "late"),
    [
        (PAINT, f"        time.sleep(0.5); os.write(1, b'{TRUST}\\r\\n')\n"),
        (READY, f"        while time.process_time() < 0.5: pass\n        os.write(1, b'\\r\\n{TRUST}')\n"),
    ],
    ids=["after a blank screen", "after a box and more work"],
)
def test_a_dialog_that_paints_late_is_reported_and_never_answered(
    sandbox, spawn, install_variant, place, late
):
    install_variant("claude", place, late + place)
    assert "blocked on a prompt: folder trust" in spawn("claude").stderr
    assert "blocked on a prompt: folder trust" in sandbox.ok("fm-control", "t", "relaunch").stderr
    assert sandbox.run("fm-control", "t", "interrupt").status == 1
    assert [agent.received for agent in sandbox.agents()] == [b"", b""]


def test_an_agent_that_shows_it_is_starting_is_watched_though_it_rests(spawn, install_variant):
    box = "\u203a Ask Codex to do anything\r\n  ? for shortcuts".encode()
    late = f"        os.write(1, {box}); time.sleep(0.5); os.write(1, b'\\r\\n1. Trust and continue\\r\\n')\n"
    install_variant("codex", PAINT, late + PAINT)
    assert "blocked on a prompt: folder trust" in spawn("codex").stderr


def test_an_agent_at_rest_is_not_waited_for(spawn):
    # Waiting out this limit would run into the sandbox's own.
    assert spawn("claude", env={"FM_CONTROL_SETTLE_WAIT": "9999"}).status == 0


def test_the_last_agents_dialog_is_not_taken_for_the_new_ones(sandbox, spawn):
    sandbox.behave(screen=TRUST)
    assert "blocked on a prompt" in spawn("claude").stderr
    sandbox.behave()
    assert "blocked on a prompt" not in sandbox.ok("fm-control", "t", "relaunch").stderr
    sandbox.ok("fm-control", "t", "interrupt")


def submitted(agent):
    return [event["text"] for event in agent.events("submit")]


def pointer(sandbox):
    return f"Read the brief at {sandbox.home}/data/t/brief.md and follow it exactly."


def test_a_prompt_is_typed_only_once_the_box_shows(sandbox, spawn, install_variant):
    install_variant("kimi", PAINT, f"        time.sleep(0.5); termios.tcflush(0, termios.TCIFLUSH)\n{PAINT}")
    assert spawn("kimi").status == 0
    assert submitted(sandbox.agent("t")) == [pointer(sandbox)]


def test_an_agent_that_opens_no_files_is_typed_its_whole_brief(sandbox, configure, spawn):
    configure("[harnesses.aider]\nready = '^> *$'\ndraft = ''\n")
    sandbox.behave(screen=ASK_FOR_BRACKETS)
    assert spawn("aider", prompt="!Two\nlines").status == 0
    assert sandbox.agent("t").received == b"\x1b[200~Follow this brief exactly.\n\n!Two\nlines\x1b[201~\r"
    assert sandbox.agent("t").start["argv"][1:] == ["--no-gitignore"]


def test_nothing_is_typed_at_a_dialog(sandbox, configure, spawn):
    configure("[harnesses.kimi]\ndialogs.login = 'Log in'\n")
    sandbox.behave(screen="Log in")
    result = spawn("kimi")
    assert "blocked on a prompt: login" in result.stderr
    assert "gets its prompt once its dialog is answered" in result.stderr
    assert sandbox.agent("t").untouched


def test_a_box_that_never_shows_fails_the_launch_with_nothing_typed(sandbox, configure, spawn):
    assert spawn("claude").status == 0
    configure("[harnesses.claude]\nprompt = []\nready = 'never shown'\n")
    result = sandbox.run("fm-control", "t", "relaunch", "--json", env={"FM_CONTROL_LAUNCH_WAIT": "5"})
    assert result.json["error"]["code"] == "prompt_undelivered"
    assert "| stand-in agent ready" in result.stderr
    assert [(agent.alive, agent.received) for agent in sandbox.agents()] == [(False, b"")] * 2


def test_a_typed_note_cannot_end_its_paste_or_press_a_key(sandbox, configure, spawn):
    configure("[harnesses.claude]\nhistory = ''\nresume_types_prompt = true\nready = '^>'\ndraft = ''\n")
    sandbox.behave(screen=ASK_FOR_BRACKETS)
    spawn("claude")
    sandbox.ok("fm-control", "t", "relaunch", "--resume", "--note", "é\x1b[201~\x03\nlast")
    received = sandbox.agent("t").received.decode()
    assert received.startswith("\x1b[200~")
    assert received.endswith("\n\né\nlast\x1b[201~\r")


@pytest.mark.parametrize("moment", ["before the text", "after the text"])
def test_a_rerun_finishes_typing_and_types_once(sandbox, spawn, install_variant, moment):
    spawn("claude")
    gate = sandbox.root / "gate"
    hold = f"log('held')\n        while not os.path.exists('{gate}'): time.sleep(0.01)\n"
    place = PAINT if moment == "before the text" else ECHO
    install_variant("kimi", place, f"        {hold}{place}")
    command = ["fm-control", "t", "relaunch", "--harness", "kimi"]
    with subprocess.Popen(command, env=sandbox.env) as killed:
        sandbox.eventually(lambda: sandbox.agents()[-1].events("held"))
        killed.kill()
    gate.touch()
    sandbox.eventually(
        lambda: moment == "before the text" or "exactly." in sandbox.ok("fm-control", "t", "peek").stdout
    )
    sandbox.ok(*command)
    assert len(sandbox.agents()) == 2
    assert submitted(sandbox.agent("t")) == [pointer(sandbox)]


@pytest.mark.parametrize(
    ("harness", "screen", "keys"),
    [
        ("opencode", "", b"\x1b\x1b"),
        ("grok", "", b"\x03"),
        ("muse", "", b"\x1b\x15"),
        ("pi", "", b"\x1b"),
        ("pi", f"/m\r\n{RULE}\r\n→ model   Select model", b"\x1b\x1b"),
    ],
)
def test_interrupt_sends_the_harnesss_keys_and_one_more_for_a_popup(sandbox, spawn, harness, screen, keys):
    sandbox.behave(screen=screen)
    spawn(harness)
    sandbox.ok("fm-control", "t", "interrupt", env={"FM_CONTROL_SETTLE_WAIT": "0.5"})
    sandbox.eventually(lambda: sandbox.agent("t").received == keys)


@pytest.mark.parametrize(
    ("name", "screen"),
    [
        (
            "claude",
            "● Do you want to keep it?\n  1. Yes, keep it\n  2. No\n\n────\n❯ \n────\n  ? for shortcuts",
        ),
        ("codex", "• Well?\n  1. Yes, proceed now\n  2. No\n\n› Ask Codex to do anything\n\n  gpt · ~/app"),
    ],
)
def test_choices_in_a_reply_above_the_box_are_no_dialog(name, screen):
    (harness,) = (each for each in BUILT_IN if each.name == name)
    assert harness.activity(screen) == "idle"


def test_yes_clicks_its_choice_where_only_a_colour_marks_one(sandbox, spawn):
    sandbox.behave(screen="\x1b[H\x1b[2J\x1b[5;1H  ┃   Allow once   Allow always   Reject\r\n")
    spawn("opencode")
    sandbox.eventually(lambda: sandbox.run("fm-control", "t", "answer").status == 0)
    sandbox.run("fm-control", "t", "answer", "yes")
    sandbox.eventually(lambda: sandbox.agent("t").received)
    assert sandbox.agent("t").received == b"\x1b[<0;7;5M\x1b[<0;7;5m"
