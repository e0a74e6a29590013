"""Shims put our commands behind firstmate's names, unseen by git, and come out without a trace."""

from pathlib import Path

import pytest

NAMES = ("fm-control.sh", "fm-teardown.sh")


@pytest.fixture
def upstream(sandbox, supervisor):
    """The repository that the home is a clone of."""
    place = sandbox.make_project(sandbox.root / "upstream")
    for name in NAMES:
        supervisor.script(name, "echo original", place)
    supervisor.write(place / ".gitignore", "state/\ndata/\nworktrees/\n.fm-secondmate-home\n")
    sandbox.git(place, "add", ".")
    sandbox.git(place, "commit", "-qm", "Add the scripts")
    supervisor.state.rmdir()
    sandbox.git(sandbox.root, "clone", "-q", place, sandbox.home)
    supervisor.state.mkdir()
    return place


def states(sandbox):
    return {shim["state"] for shim in sandbox.ok("fm-fleet", "shims", "status", "--json").json["shims"]}


def contents(home):
    paths = [*home.glob("bin/*"), home / ".git/config", *home.glob(".git/info/*"), *home.glob(".git/fm-*")]
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


def test_removal_restores_the_checkout_exactly_even_an_edit_made_meanwhile(sandbox, upstream):
    before, script = contents(sandbox.home), sandbox.home / "bin/fm-control.sh"
    sandbox.ok("fm-fleet", "shims", "install", "--dry-run")
    assert contents(sandbox.home) == before
    for _ in range(2):
        sandbox.ok("fm-fleet", "shims", "install")
    assert states(sandbox) == {"installed"}
    assert sandbox.git(sandbox.home, "status", "--porcelain") == ""
    assert (
        f"no task 'x' in {sandbox.home}/state" in sandbox.run(script, "x", "exit", env={"FM_HOME": ""}).stderr
    )
    assert sandbox.ok(script, env={"FM_SHIM_BYPASS": "1"}).stdout == "original\n"
    sandbox.ok("fm-fleet", "shims", "remove")
    assert contents(sandbox.home) == before
    assert sandbox.git(sandbox.home, "status", "--porcelain") == ""

    sandbox.ok("fm-fleet", "shims", "install")
    with script.open("a") as file:
        file.write("# mine\n")
    sandbox.ok("fm-fleet", "shims", "remove")
    assert script.read_text() == "#!/bin/sh\necho original\n# mine\n"
    assert sandbox.git(sandbox.home, "diff", "--name-only") == "bin/fm-control.sh"


def test_an_update_of_a_shimmed_script_reaches_every_home_and_keeps_the_shim(sandbox, supervisor, upstream):
    mate, crew = sandbox.root / "a mate's home", sandbox.root / "crew"
    sandbox.git(sandbox.home, "worktree", "add", "-q", "--detach", mate)
    supervisor.write(mate / ".fm-secondmate-home", "ops\n")
    (mate / "state").mkdir()
    supervisor.write(
        "data/secondmates.md", f"- ops - x (home: {mate}; scope: y; projects: ; added 2026-01-01)\n"
    )
    sandbox.ok("fm-fleet", "shims", "install")
    supervisor.script("fm-teardown.sh", "echo newer", upstream)
    sandbox.git(upstream, "commit", "-qam", "Change teardown")
    sandbox.git(sandbox.home, "fetch", "-q")
    for home in (sandbox.home, mate):
        sandbox.git(home, "merge", "--ff-only", "origin/main")
        assert sandbox.git(home, "status", "--porcelain") == ""
        assert (
            f"{home}/state/x.meta"
            in sandbox.run(home / "bin/fm-teardown.sh", "x", env={"FM_HOME": ""}).stderr
        )
    sandbox.git(sandbox.home, "worktree", "add", "-q", "--detach", crew)
    assert sandbox.ok(crew / "bin/fm-teardown.sh").stdout == "newer\n"
    sandbox.ok("fm-fleet", "shims", "remove")
    assert sandbox.ok(mate / "bin/fm-teardown.sh").stdout == "newer\n"


def test_removal_reaches_a_home_that_firstmate_has_returned_to_its_pool(sandbox, supervisor, upstream):
    supervisor.with_treehouse()
    before = contents(sandbox.home)
    slot = Path(
        sandbox.ok("treehouse", "get", "--lease", "--lease-holder=ops", cwd=sandbox.home).stdout.split()[-1]
    )
    supervisor.write(slot / ".fm-secondmate-home", "ops\n")
    record = supervisor.write("state/ops.meta", f"kind=secondmate\nhome={slot}\n")
    sandbox.ok("fm-fleet", "shims", "install")
    sandbox.ok("treehouse", "return", "--force", slot, cwd=sandbox.home)
    record.unlink()
    assert states(sandbox) == {"installed", "stale"}
    sandbox.ok("fm-fleet", "shims", "remove")
    assert sandbox.ok(slot / "bin/fm-teardown.sh").stdout == "original\n"
    assert contents(sandbox.home) == before


def test_removal_lists_the_tasks_that_firstmate_could_not_finish(sandbox, upstream):
    plain = sandbox.root / "plain"
    sandbox.git(sandbox.project, "worktree", "add", "-q", plain)
    sandbox.spawn("t", "--worktree", plain)
    last = sandbox.ok("fm-fleet", "shims", "remove").stdout.splitlines()[-1]
    assert last.startswith("firstmate could not finish task t of ")
    assert last.endswith("is not from treehouse")


def test_a_home_with_no_checkout_has_nothing_to_shim(sandbox):
    refused = sandbox.run("fm-fleet", "shims", "install")
    assert (refused.status, "is no firstmate checkout" in refused.stderr) == (1, True)


BEYOND_US = {
    "bin/fm-teardown.sh has steps that would be skipped: fm-archive.sh": {
        "fm-teardown.sh": '# not bin/fm-old.sh\n"$DIR/fm-guard.sh"; "$DIR/fm-archive.sh"; "$DIR/fm-gone.sh"',
        **dict.fromkeys(("fm-archive.sh", "fm-guard.sh", "fm-old.sh"), ""),
    },
    "its backend wezterm is unknown here": {"fm-backend.sh": 'FM_BACKEND_KNOWN="tmux wezterm"'},
    "its verb park is unknown here": {
        "fm-control-lib.sh": "fm_control_verb_allowed() {\n  case $1 in exit|park) return 0;; esac\n}"
    },
    "its harness hal is unknown here": {
        "fm-control-lib.sh": "fm_control_harness_supported() {\n  case $1 in hal|pi) return 0;; esac\n}"
    },
}


@pytest.mark.parametrize("gap", BEYOND_US)
def test_a_firstmate_that_does_more_than_we_do_gets_shims_only_by_force(sandbox, supervisor, upstream, gap):
    for name, body in BEYOND_US[gap].items():
        supervisor.script(name, body)
    before = contents(sandbox.home)
    for options in ((), ("--dry-run",)):
        error = sandbox.run("fm-fleet", "shims", "install", "--json", *options).json["error"]
        assert (error["code"], error["details"]) == ("firstmate_unserved", [gap])
    assert contents(sandbox.home) == before
    for words in (("install", "--force"), ("install",), ("status",)):
        assert gap in sandbox.ok("fm-fleet", "shims", *words).stderr
    assert states(sandbox) == {"installed"}


def test_a_firstmate_that_takes_no_task_locks_is_refused(sandbox, upstream):
    (sandbox.home / "bin/fm-control.sh").unlink()
    refused = sandbox.run("fm-fleet", "shims", "install")
    assert (refused.status, "it is older than bin/fm-control.sh" in refused.stderr) == (1, True)
