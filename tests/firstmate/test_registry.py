"""The registry and the pin read alike however they were saved, and an id is never a pattern."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controlplane.firstmate import registry
from controlplane.firstmate.secondmate_launch import read_pin
from controlplane.text import decode

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
ids = st.text("ab.-_", min_size=1, max_size=3)
prose = st.text("ab ;:()é-", min_size=1, max_size=12).map(lambda text: f"x{text}")
saved_as = st.tuples(st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n", "\r"]))


def line(task, summary="x", scope="y", home=None, remote=""):
    home = home or f"/home-{task}"
    return f"- {task} - {summary} ({remote}home: {home}; scope: {scope}; projects: app; added 2026-01-01)"


@quick
@given(st.dictionaries(ids, st.tuples(prose, prose, st.booleans()), min_size=1, max_size=5), ids, saved_as)
def test_dropping_an_id_changes_its_line_and_no_other_byte(mates, dropped, style):
    encoding, end = style
    lines = {
        task: line(task, summary, scope, remote="host: far; root: /code; " if remote else "")
        for task, (summary, scope, remote) in mates.items()
    }

    def saved(tasks):
        return "".join(f"{text}{end}" for text in [*map(lines.get, tasks), "", "Some prose."]).encode(
            encoding
        )

    entries = registry.parse(decode(saved(mates)))
    assert [(each.id, each.home, each.host) for each in entries] == [
        (task, f"/home-{task}", "far" if remote else None) for task, (_, _, remote) in mates.items()
    ]
    assert registry.without(saved(mates), dropped) == saved(task for task in mates if task != dropped)


@quick
@given(st.integers(0, 70), st.integers(0, 4), st.text(st.characters(codec="utf-8"), max_size=4))
def test_a_damaged_line_is_an_error_or_an_entry_with_an_absolute_home(at, length, junk):
    text = line("ops")
    with contextlib.suppress(ValueError):
        assert all(
            each.home.startswith("/") for each in registry.parse(text[:at] + junk + text[at + length :])
        )


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (line("b").replace(" ", "\u00a0", 1), "plain spaces"),
        ("- b", "not a secondmate's entry"),
        (line("a", home="/other"), "listed twice"),
        (line("b", home="/home-a"), "overlap"),
        (line("b", home="/"), "overlap"),
        (line("b", home="relative"), "not absolute"),
        (line("b", home="/no/such/folder"), "is missing"),
        (line("b", remote="host: -oBad; root: /code; "), "not a plain name"),
        (line("b", remote="host: far; root: /code/../x; "), "plain form"),
        (line("b", remote="host: far; root: /home-b/code; "), "overlap"),
    ],
)
def test_an_unsound_entry_is_refused_by_line(second, fault):
    with pytest.raises(ValueError, match=f"line 3: .*{fault}"):
        registry.parse(f"# Secondmates\n{line('a')}\n{second}\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_pin_is_its_first_line_that_says_something(tmp_path, encoding):
    (tmp_path / "pin").write_bytes("# pinned\r\n\r\n  codex\tgpt high \r\nclaude".encode(encoding))
    assert read_pin(tmp_path / "pin") == ["codex", "gpt", "high"]
