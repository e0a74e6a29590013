"""Drafts and questions, on screens that are cut down from the real programs'."""

# ruff: noqa: RUF001

import itertools

import pytest

from controlplane.agents.console import cell_at, whole_screen
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog
from controlplane.harnesses.harness import TRUST, shows

HARNESS = Catalog(BUILT_IN).named
RULE = "─" * 20
SIDEBAR = " " * 70 + "/the/sidebar"
# The screen round the box, with an earlier message; then the box empty, with drafts, and as a shell.
BOXES = {
    "claude": (
        f"❯ earlier\n\n{RULE}\n{{}}\n{RULE}\n  auto mode on",
        ["❯\u00a0", '❯\u00a0Try "fix the tests"'],
        ["❯\u00a0half", "❯\n  second", '❯\u00a0Try "this" instead', "!"],
    ),
    "codex": (
        f"› earlier\n\n{RULE}\n{{}}\n{RULE}\n  m default · /wt",
        ["› Ask Codex to do anything  "],
        ["› half", "›\n  second", "› Ask Codex to do anything else", "!"],
    ),
    "opencode": (
        "  ┃\n  ┃  earlier\n  ┃\n\n  ┃\n{}\n  ╹▀▀▀\n   /wt  ctrl+p commands",
        [
            f"  ┃\n  ┃{SIDEBAR}\n  ┃  Build · m",
            '  ┃  Ask anything... "Fix it"\n  ┃\n  ┃  Build · m',
        ],
        ["  ┃  half\n  ┃\n  ┃  Build · m", "  ┃\n  ┃  second\n  ┃\n  ┃  Build · m", "  ┃\n  ┃\n  ┃  Shell"],
    ),
    "pi": (
        f"{RULE}\n $ earlier\n{RULE}\n answer\n{RULE}\n{{}}\n{RULE}\n/wt (main)\n1.0%/128k",
        ["", "  "],
        ["half", "\nsecond", "first\n", "!"],
    ),
    "gemini": (
        "▄▄▄\n > earlier\n▀▀▀\n✦ answer\n▄▄▄\n{}\n▀▀▀\n workspace",
        [" >   Type your message or @path/to/file", " *   Type your message or @path/to/file"],
        [" > half", " *\n   second", " !   Type your shell command"],
    ),
    "grok": (
        "     ❯ earlier\n  ╭──╮\n{}  │  Ctrl+x:shortcuts",
        [
            "  │ ❯   │\n  ╰──╯\n\n  Shift+Tab:mode",
            "  │ ❯ A suggestion │\n  ╰──╯\n\n  Tab/→:accept suggestion",
        ],
        ["  │ ❯ half │\n  ╰──╯\n\n  Enter:send", "  │ ❯ half │\n  ╰──╯\n\n  Enter:queue"],
    ),
    "kimi": (
        " ✨ earlier\n ╭──╮\n{}\n ╰──╯\n m  /wt",
        [" │ >    │"],
        [" │ > half │", " │ >    │\n │   second │"],
    ),
    "copilot": (
        f" ❯ earlier\n{RULE}\n{{}}\n{RULE}\n Interactive · / commands · ? help",
        ["❯"],
        ["❯ half", "❯\n  second"],
    ),
    "qwen": (
        f"  > earlier\n{RULE}\n{{}}\n{RULE}\n  ➜ t · m",
        [">   Type your message or @path/to/file"],
        ["> half \u200b", ">\n  second"],
    ),
    "aider": (f"{RULE}\n> earlier\n\nanswer\n\n{RULE}\n{{}}\n\n", [">", "README\ndiff>"], ["> half"]),
}


@pytest.mark.parametrize("name", BOXES)
def test_a_draft_is_told_from_an_empty_box_and_from_earlier_messages(name):
    harness, (screen, empty, drafts) = HARNESS(name), BOXES[name]
    assert [box for box in empty + drafts if shows(harness.draft, screen.format(box))] == drafts
    assert {harness.activity(screen.format(box)) for box in empty} == {"idle"}


def test_a_half_painted_screen_neither_makes_a_draft_nor_hides_one():
    gemini, (screen, (empty, _), (draft, *_)) = HARNESS("gemini"), BOXES["gemini"]
    torn, blank = screen.partition("✦")[0], " Thinking... (esc to cancel, 1s)"
    assert shows(gemini.draft, torn)
    for first, rest, believed in [(torn, screen.format(empty), 1), (screen.format(draft), blank, 0)]:
        frames = itertools.chain([first], itertools.repeat(rest))
        assert whole_screen(gemini, frames.__next__, 0.5) == (first, rest)[believed]


def test_a_draft_that_has_scrolled_past_its_prompt_sign_is_seen():
    assert shows(HARNESS("claude").draft, f"─── ↑ 27 more {RULE}\n  line\n{RULE}\n  auto mode on")


@pytest.mark.parametrize(
    ("name", "screen"),
    [
        ("pi", f"── ⠏ Working {RULE}\n\n{RULE}\n/wt (main)\n1.1%/128k"),
        ("kimi", "  ⠼ Working… · Tip: none\n ╭──╮\n │ >   │\n ╰──╯"),
        ("kimi", "  🌑 · Tip: none\n ╭──╮\n │ >   │\n ╰──╯"),
        ("copilot", f"{RULE}\n❯\n{RULE}\n ○ Working · 55 B esc esc interrupt"),
        ("qwen", f"  .  Thinking... (1s · esc to cancel)\n{RULE}\n>   Type your message\n{RULE}"),
        ("aider", f"{RULE}\n> earlier\n\nThought 3.\n"),
    ],
)
def test_a_turn_is_seen_although_the_box_is_empty(name, screen):
    assert HARNESS(name).activity(screen) == "working"
    assert not shows(HARNESS(name).draft, screen)


GEMINI_TRUST = (
    " │ Do you trust the files in this folder? │\n │ ● 1. Trust folder (t) │\n"
    " │   2. Trust parent folder (worktrees) │\n │   3. Don't trust │\n"
)


@pytest.mark.parametrize(
    ("name", "screen", "yes", "no"),
    [
        ("claude", " ❯ No, exit\n   Yes, I trust this repository", "down enter", "escape"),
        ("claude", "   No, exit\n ❯ Yes, I trust this repository", "enter", "escape"),
        ("codex", "› 1. Trust and continue\n  2. Back", "enter", ""),
        ("codex", "  1. Trust and continue\n› 2. Back", "", ""),
        ("pi", " Trust project folder?\n → Trust\n   Trust parent folder (/)", "enter", "escape"),
        ("pi", " Trust project folder?\n   Trust\n → Trust parent folder (/)", "", ""),
        ("gemini", GEMINI_TRUST, "1", "3"),
        ("kimi", "  Trust this folder?\n   ❯ Trust this folder\n     Don't trust", "enter", "escape"),
        ("copilot", "│ Confirm folder trust │\n│ ❯ 1. Yes │\n│   2. Yes, and remember │", "1", "escape"),
        ("qwen", "   │ Do you trust this folder?\n   │ › 1. Trust folder (t)", "1", "escape"),
    ],
)
def test_trust_is_given_to_this_folder_only(name, screen, yes, no):
    assert HARNESS(name).dialog_on(screen) == TRUST
    assert [" ".join(HARNESS(name).keys_for(each, screen)) for each in ("yes", "no")] == [yes, no]


@pytest.mark.parametrize(("sandboxing", "distrusted"), [("untrusted", True), ("no sandbox", False)])
def test_only_geminis_footer_says_that_the_folder_was_refused(sandboxing, distrusted):
    screen = f" >   untrusted  \n workspace   branch   sandbox   /model\n /wt   fm/t   {sandboxing}   m\n"
    assert shows(HARNESS("gemini").distrusted, screen) == distrusted


def test_an_answered_dialog_that_stays_during_a_restart_is_not_asked_again():
    screen = f"{GEMINI_TRUST}\n Gemini CLI is restarting to apply the trust changes..."
    assert HARNESS("gemini").activity(screen) is None
    assert shows(HARNESS("gemini").starting, screen)
    assert HARNESS("gemini").activity(f"{screen}\n >   Type your message") == "idle"


@pytest.mark.parametrize(
    ("name", "screen", "yes"),
    [
        ("claude", " Do you want to proceed?\n   1. Yes\n ❯ 2. Yes, and don't ask again", "1"),
        ("claude", " Do you want to proceed?\n ❯ 1. Yes, and don't ask again\n   2. No", ""),
        ("codex", "  1. Yes, proceed (y)\n› 2. Yes, and don't ask again (p)", "y"),
        ("opencode", "  ┃   Allow once   Allow always   Reject", "click"),
        ("opencode", "  ┃  Always allow\n  ┃   Confirm   Cancel", ""),
        ("gemini", "│   1. Allow once │\n│ ● 2. Allow for this session │", "1"),
        ("grok", "  ┃  1 (●) Yes, and don't ask\n  ┃  2 (○) Yes, proceed\n  ┃  3 (○) No, reject", "2"),
        ("kimi", "     1. Approve once\n   ▶ 2. Approve for this session\n     3. Reject", "1"),
        ("copilot", "│ Do you want to run this command? │\n│   1. Yes │\n│ ❯ 2. Yes, and don't ask │", "1"),
        ("qwen", "     1. Yes, allow once\n   › 2. Always allow", "1"),
        ("aider", "Run shell command? (Y)es/(N)o/(D)on't ask again [Yes]: \n", "y enter"),
    ],
)
def test_yes_is_for_this_once_wherever_the_cursor_stands(name, screen, yes):
    assert HARNESS(name).activity(screen) == "blocked"
    assert " ".join(HARNESS(name).keys_for("yes", screen)) == yes


@pytest.mark.parametrize(
    ("above", "row"),
    [("", 2), ("x" * 50, 2), ("x" * 51, 3), ("世" * 26, 3), ("e\u0301" * 50, 2), ("x" * 150 + "\n", 5)],
)
def test_a_click_goes_to_the_question_itself_below_quotes_and_wrapped_rows(above, row):
    choices = "  ┃   Allow once   Allow always   Reject"
    screen = f"{choices}\n{above}\n{choices}"
    assert cell_at(screen, HARNESS("opencode").click_on(screen), 50) == (row + 1, 7)
