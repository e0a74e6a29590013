"""The work to land is remembered between looks, and must never be out of date."""

import shutil
import time

import pytest

SETTLE = 2.2


@pytest.fixture
def look(sandbox, tmux):
    """It returns the counts and the conflicts of `t1`, and whether git was asked about its files."""
    (sandbox.project / ".gitignore").write_text("*.log\n")
    (sandbox.project / "folder").mkdir()
    (sandbox.project / "folder/kept").write_text("kept\n")
    sandbox.git(sandbox.project, "add", ".")
    sandbox.git(sandbox.project, "commit", "-qm", "More")
    sandbox.spawn("t1")
    asked = sandbox.root / "asked"
    sandbox.install_program("git", f'#!/bin/sh\necho "$@" >>{asked}\nexec {shutil.which("git")} "$@"\n')

    def look():
        asked.write_text("")
        (row,) = sandbox.ok("fm-fleet", "status", "--unlanded", "--json").json["tasks"]
        counts = row["unlanded"]["uncommitted"], row["unlanded"]["commits"]
        return (*counts, row.get("conflicts", [])), " status " in asked.read_text()

    return look


def test_every_kind_of_change_shows_at_the_next_look(sandbox, look):
    changes = [
        # The same size and date, in a file that git is told to overlook.
        ("touch -r folder/kept ../date; echo KEPT >folder/kept; touch -r ../date folder/kept", (2, 0, [])),
        ("echo draft >>$(git rev-parse --git-common-dir)/info/exclude", (1, 0, [])),
        ("echo mine >README; git commit -qam Mine", (1, 1, [])),
        (f"cd {sandbox.project}; echo theirs >README; git commit -qam Theirs", (1, 1, ["main"])),
        ("git update-ref refs/heads/fm/t1 HEAD~", (2, 0, ["main"])),
    ]
    (sandbox.project / ".git/info").mkdir(exist_ok=True)
    worktree, now = sandbox.worktree("t1"), (1, 0, [])
    sandbox.ok(
        "sh", "-ec", "touch draft old.log; git update-index --assume-unchanged folder/kept", cwd=worktree
    )
    for change, expected in changes:
        time.sleep(SETTLE)  # only what has not changed for so long is remembered
        assert look()[0] == now
        (worktree / "old.log").write_text("ignored, so of no account")
        assert look() == (now, False)
        sandbox.ok("sh", "-ec", change, cwd=worktree)
        assert look() == (now := expected, True), change


def test_a_file_that_has_just_changed_is_looked_at_again(sandbox, look):
    draft = sandbox.worktree("t1") / "draft"
    for _ in range(2):
        draft.write_text("draft")
        assert look() == ((1, 0, []), True)
    (sandbox.home / "data/.unlanded.json").write_text('{"version": 1, "results": {"task t1": 7}}')
    assert look() == ((1, 0, []), True)
