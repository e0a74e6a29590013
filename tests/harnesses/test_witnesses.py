"""Weighing the witnesses, adding up signals, and telling a menu from a list."""

# ruff: noqa: RUF001

import json
import shlex
import subprocess
import tomllib

import pytest

from controlplane.agents.turns import add_up
from controlplane.agents.witnesses import Sight, Witnesses, weigh
from controlplane.harnesses import hook_scripts
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog
from controlplane.harnesses.hooks import FORMATS, Site
from controlplane.store import signals
from controlplane.store.signals import Signal

RULE = "─" * 20
NOW = 100


def told(*kinds, **last):
    """Signals a second apart, from the time 10."""
    made = [Signal(kind, 10 + at, "s1") for at, kind in enumerate(kinds)]
    made[-1:] = [each._replace(**last) for each in made[-1:]]
    return add_up([Signal("launched", 9, "s1", harness="claude", hooked=True), *made])


def ending(kind, at, resets_at=None):
    return Signal(kind, at, "s1", resets_at=resets_at)


@pytest.mark.parametrize(
    ("hooks", "transcript", "sight", "expected"),
    [
        (told("began", "ended"), None, Sight("idle"), ("idle", "idle", 11, "ended")),
        (told("began", "ended"), None, Sight("draft"), ("idle", "idle", 11, "ended")),
        (told("began", "ended"), None, Sight("working"), ("working", "working", None, None)),
        (told("began", "ended"), None, Sight("blocked"), ("blocked", "blocked", 11, None)),
        (told("began", at=NOW - 0.1), None, Sight("idle"), ("working", "working", NOW - 0.1, None)),
        (told("began"), None, Sight("idle"), ("idle", "idle", None, "interrupted")),
        (told("began"), None, Sight("unreadable"), ("working", "working", 10, None)),
        (told("began"), None, Sight("draft", silent_since=NOW), ("working", "working", 10, None)),
        (told("began"), None, Sight("strange", silent_since=81), ("working", "working", 10, None)),
        (told("began"), None, Sight("strange", silent_since=80), ("stalled", "working", 80, None)),
        (told(), None, Sight("strange", silent_since=80), ("stalled", None, 80, None)),
        (told(), None, Sight("unreadable", silent_since=1), ("unknown", None, None, None)),
        (told("began", "asked"), None, Sight("draft", silent_since=11), ("blocked", "blocked", 11, None)),
        (told("began"), ending("limited", 12), Sight("idle"), ("limited", "idle", 12, "limited")),
        (told("began"), ending("limited", 5), Sight("idle"), ("idle", "idle", None, "interrupted")),
        (told("began", "failed"), ending("limited", 11), Sight("idle"), ("limited", "idle", 11, "limited")),
        (told("limited", resets_at=200), None, Sight("working"), ("limited", "working", 10, None)),
        (told("began", "ended", "prompted"), None, Sight("idle"), ("idle", "idle", None, None)),
        (told("prompted", at=80), None, Sight("idle"), ("working", "working", 80, None)),
        (
            told("ended", "prompted", at=80, is_command=True),
            None,
            Sight("idle"),
            ("idle", "idle", 10, "ended"),
        ),
        (told("ended", "launched"), None, Sight("strange"), ("unknown", None, None, None)),
        (told(), None, Sight("blank", silent_since=70), ("unknown", None, None, None)),
        (told(), None, Sight("blank", silent_since=40), ("stalled", None, 40, None)),
        (told("prompted"), None, Sight("idle"), ("idle", "idle", None, "ended")),
        (
            told("began", "ended", background=True),
            None,
            Sight("idle", False),
            ("working", "working", 10, None),
        ),
        (
            told("ended", background=True),
            None,
            Sight("idle", False, typed_at=50),
            ("idle", "idle", 10, "ended"),
        ),
        (told("began", "ended"), None, Sight("idle", True), ("working", "working", 10, None)),
    ],
)
def test_the_witnesses_are_weighed(hooks, transcript, sight, expected):
    verdict = weigh(Witnesses(hooks, transcript, sight), NOW)
    assert (verdict.doing, verdict.activity, verdict.since, verdict.ending) == expected


@pytest.mark.parametrize(("shows", "doing"), [("idle", "idle"), ("strange", "working")])
def test_a_busy_state_that_an_interrupt_left_behind_yields_to_the_screen(shows, doing):
    assert weigh(Witnesses(add_up([]), None, Sight(shows), plugin="working"), NOW).doing == doing


def test_an_exit_that_we_caused_is_not_a_users():
    assert (told("quit").quit_at, told("stopping", "quit").quit_at) == (10, None)


def test_neither_an_earlier_launch_nor_an_agent_that_a_tool_started_is_heard():
    turns = add_up(
        [
            Signal("launched", 1, "s2", inherited=True),
            Signal("began", 2, "s2", "own"),
            Signal("ended", 3, "s1", "old"),
            Signal("opened", 4, "s2", "nested", source="startup"),
            Signal("ended", 5, "s2", "nested"),
        ]
    )
    assert (turns.last.at, list(turns.conversations)) == (2, ["own"])


def test_a_hook_is_silent_and_succeeds_whatever_it_is_given(tmp_path):
    path = tmp_path / "it's $(here).jsonl"
    path.write_text('{"signal":"began","at":"17')
    event = {
        "session_id": "a",
        "transcript_path": '/é "x"',
        "tool_input": {"session_id": "b"},
        "x": "y" * 10**6,
    }
    for file, given in [(path, json.dumps(event, indent=1)), (path, "{garbage"), (tmp_path / "no/file", "")]:
        argv = ["sh", "-c", hook_scripts.reporter(file), "sh", "began", "s1"]
        done = subprocess.run(argv, input=given.encode(), capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert [(each.conversation, each.transcript) for each in signals.read(path)] == [
        ("a", '/é "x"'),
        (None, None),
    ]


def test_hooks_are_added_to_the_users_settings_and_trust_nothing_else(tmp_path):
    (theirs := tmp_path / "defaults.json").write_text('{"hooks": {"Stop": ["theirs"]}, "theme": "dark"}')
    variables = {
        "OPENCODE_CONFIG_CONTENT": '{"plugin": ["theirs"]}',
        "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(theirs),
    }
    site = Site({"Stop": "ended"}, tmp_path / "é \"x'", tmp_path / "signals", "s1", variables)
    opencode = json.loads(FORMATS["opencode"].build(site).environment["OPENCODE_CONFIG_CONTENT"])
    assert opencode["plugin"] == ["theirs", (site.folder / "opencode.js").as_uri()]
    qwen = json.loads(FORMATS["qwen"].build(site).files["qwen.json"])
    assert (qwen["theme"], qwen["hooks"]["Stop"][0], len(qwen["hooks"]["Stop"])) == ("dark", "theirs", 2)
    arguments = FORMATS["codex"].build(site).arguments
    codex = tomllib.loads("\n".join(arguments[1::2]))["hooks"]
    assert (set(arguments[::2]), list(codex["state"])) == ({"-c"}, ["/<session-flags>/config.toml:stop:0:0"])
    assert shlex.split(codex["Stop"][0]["hooks"][0]["command"])[1] == str(site.folder / "report.sh")


@pytest.mark.parametrize(
    ("harness", "screen", "choices"),
    [
        ("claude", " Which?\n ❯ 1. Amber\n     warm\n   2. Teal\n enter to select", ("Amber", "Teal")),
        ("codex", " 1. Dig\n 2. Build\n Implement?\n› 1. Yes     Start\n  2. No", ("Yes", "No")),
        (
            "opencode",
            " ┃  1. Amber\n ┃  2. Teal\n ┃  ↑↓ select  enter submit  esc dismiss",
            ("Amber", "Teal"),
        ),
        ("muse", "│ ● 1. Go on │\n│   2. Stop │", ("Go on", "Stop")),
        ("muse", "Steps:\n 1. Dig\n 2. Build", None),
        ("claude", f"{RULE}\n❯ 1. a draft\n  2. of mine\n{RULE}", None),
        ("claude", f"❯ 1. my old\n  2. message\n{RULE}\n❯ a draft\n{RULE}", None),
        ("codex", "› 1. a draft\n  2. of mine\n  m default · ~/wt", None),
    ],
)
def test_a_menu_that_awaits_a_key_is_a_question_and_a_list_is_not(harness, screen, choices):
    known = Catalog(BUILT_IN).named(harness)
    menu = known.menu_on(screen)
    assert (menu and menu.choices, known.activity(screen) == "blocked") == (choices, bool(choices))


def test_claude_takes_a_message_after_an_error():
    screen = f"{RULE}\n❯ Send a message to try again\n{RULE}\n  ? for shortcuts"
    assert Catalog(BUILT_IN).named("claude").has_empty_box(screen)
