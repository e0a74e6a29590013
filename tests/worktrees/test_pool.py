"""Pool slots go back through treehouse, once, and only while they are the task's."""

import shutil
import sys
from pathlib import Path

import pytest

from controlplane.firstmate import slots
from controlplane.store.home import Home
from controlplane.worktrees import dirty, layout, pool
from controlplane.worktrees.git import Git
from tests.core.helpers import patched


@pytest.fixture(params=["real treehouse", "double"])
def slot(request, bench, monkeypatch):
    sandbox = bench.sandbox
    if request.param == "double":
        source = Path(__file__).with_name("treehouse_double.py").read_text()
        (sandbox.root / "double").mkdir()
        sandbox.install_program("treehouse", f"#!{sys.executable}\n{source}").rename(
            sandbox.root / "double/treehouse"
        )
        sandbox.env["PATH"] = sandbox.env["PATH"].replace(":", f":{sandbox.root}/double:", 1)
    elif not shutil.which("treehouse"):
        pytest.skip("treehouse is not installed")
    sandbox.env["TREEHOUSE_NO_UPDATE_CHECK"] = "1"
    for name in ("TREEHOUSE_ROOT", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, sandbox.env[name])
    bench.track("printf '.env\\nnode_modules/\\nbuild/\\n' >.gitignore")
    worktree = slots.lease(bench.project, "t1")
    slots.write_owner(worktree, Home.at(sandbox.home), "t1")
    bench.sh("git switch -qc fm/t1 $(git rev-parse HEAD)", worktree)
    bench.spawn("--worktree", worktree)
    sandbox.edit_record("t1", fm_branch="fm/t1")
    return bench


def hand_on(bench):
    """Give the slot to task t2, which starts work there."""
    if (held := pool.find_slot(bench.worktree)).leased:
        pool.give_back(bench.project, bench.worktree, held)
    assert slots.lease(bench.project, "t2") == bench.worktree
    bench.sh("git switch -qc fm/t2; echo theirs >new")


def test_a_holder_gets_the_same_slot_again(slot):
    assert slots.lease(slot.project, "t1") == slot.worktree
    assert slots.lease(slot.project, "t2") != slot.worktree


def test_a_slot_goes_back_with_its_caches_and_nothing_of_the_task(slot):
    tip = slot.commit()
    slot.sh(
        "echo s >.env; mkdir node_modules build; echo s >build/key; echo n >new; git init -q inner\n"
        "touch node_modules/.package-lock.json\n"
        "git update-index --skip-worktree README; echo hidden >>README"
    )
    before = slot.files(slot.worktree)
    slot.teardown("--force")
    assert slot.files(slot.worktree).keys() == {".gitignore", "README", "node_modules/.package-lock.json"}
    assert (slot.worktree / "README").read_text() == "a project\n"
    assert not pool.find_slot(slot.worktree).leased
    assert pool.read_owner(slot.worktree) is None
    assert not slot.refs("refs/heads/fm")
    assert tip in slot.rescued_commits()
    del before["node_modules/.package-lock.json"]
    assert slot.files(slot.restore()) == before


@pytest.fixture
def with_submodules(slot):
    """The slot has `lib`, which has `lib/deep`."""
    sandbox = slot.sandbox
    sandbox.ok("git", "config", "--global", "protocol.file.allow", "always")
    ignore, commit = "printf '.env\\nbuild/\\n.venv/\\n' >.gitignore", "git add -A; git commit -qm More"
    deep, lib = (sandbox.make_project(sandbox.root / name) for name in ("deep", "lib"))
    slot.sh(f"{ignore}; {commit}", deep)
    slot.sh(f"{ignore}; git submodule -q add {deep} deep; {commit}", lib)
    slot.track(f"git submodule -q add {lib} lib")
    slot.sh("git merge -q main; git submodule -q update --init --recursive")
    return slot


def secrets_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.read_bytes() == b"hush\n"]


@pytest.mark.parametrize("paths", ["lib/.env lib/build/key", "lib/deep/.env", "lib/deep/build/key"])
def test_a_submodules_ignored_files_come_back_and_do_not_reach_the_next_task(with_submodules, paths):
    slot = with_submodules
    slot.sh("mkdir lib/.venv; touch lib/.venv/pyvenv.cfg")
    clean = slot.files(slot.worktree)
    slot.sh(f"for path in {paths}; do mkdir -p $(dirname $path); echo hush >$path; done")
    steps = slot.teardown("--dry-run").stdout
    assert all(f"{slot.worktree}/{path.removesuffix('/key')}" in steps for path in paths.split())
    slot.teardown()
    assert slot.files(slot.worktree) == clean
    restored = slot.restore()
    assert set(secrets_in(restored)) == {restored / path for path in paths.split()}


@pytest.mark.parametrize(
    "work",
    [
        "echo hush >new",
        "echo hush >deep/README",
        "echo hush >new; git add new; git commit -qm Mine",
        "echo hush >README; git stash -q",
        "echo hush >new; git add new; git commit -qm Mine; git tag -am Mine mine",
    ],
)
def test_work_in_a_submodule_comes_back_and_does_not_reach_the_next_task(with_submodules, work):
    slot = with_submodules
    look = (
        "git submodule -q foreach --recursive 'git log --all --format=%s; git status --porcelain --ignored'"
    )
    clean = slot.files(slot.worktree), slot.sh(look)
    slot.sh(f"cd lib; echo hush >.env; {work}")
    before = slot.files(slot.worktree), slot.sh(look)
    slot.teardown("--force")
    assert (secrets_in(slot.worktree.parent), slot.sh("git status --porcelain")) == ([], "")
    restored = slot.restore()
    assert (slot.files(restored), slot.sh(look, restored)) == before
    assert slots.lease(slot.project, "t2") == slot.worktree
    slot.sh("git submodule -q update --init --recursive")
    assert (slot.files(slot.worktree), slot.sh(look)) == clean
    slot.sh("git switch -qc fm/t2")
    found = dirty.scan(slot.worktree, layout.git_dir(slot.worktree), Git(slot.worktree), None)
    assert (found.risks(), found.keep_submodules) == ([], False)


def test_a_submodules_settings_and_locks_stay_neither_in_the_slot_nor_tied_to_it(with_submodules):
    slot = with_submodules
    settings = "git -C lib config --local --name-only --list | grep -v ^branch | sort"
    clean = slot.files(slot.worktree), slot.sh(settings)
    slot.sh("cd lib; git sparse-checkout set --no-cone /README; echo mine >README")
    slot.sh("cd lib; git remote add mine ../hush; cd $(git rev-parse --git-dir); touch HEAD.lock index.lock")
    slot.teardown("--force")
    restored = slot.restore()
    assert slot.sh("git -C lib rev-parse --show-toplevel", restored) == str(restored / "lib")
    assert slots.lease(slot.project, "t2") == slot.worktree
    slot.sh("git submodule -q update --init --recursive")
    assert (slot.files(slot.worktree), slot.sh(settings)) == clean


def test_a_slot_whose_submodules_were_taken_out_serves_a_git_that_recurses(with_submodules):
    slot = with_submodules
    slot.sh("git config --global submodule.recurse true; echo hush >lib/new")
    slot.teardown("--force")
    assert slots.lease(slot.project, "t2") == slot.worktree
    slot.sh("git submodule -q update --init --recursive; test -e lib/deep/README")


DIE_AFTER_A_RENAME = """
import os
rename = os.rename
def rename_and_die(old, new):
    rename(old, new)
    if str(new).endswith("{to}"):
        os.kill(os.getpid(), 9)
os.rename = rename_and_die
"""


@pytest.mark.parametrize("step", ["fm-leaving", "symbolic-ref", "fm-leaving/old"])
def test_a_kill_while_submodules_leave_the_slot_loses_and_leaks_nothing(with_submodules, step):
    slot = with_submodules
    slot.sh(
        "cd lib; echo hush >.env; git commit -q --allow-empty -m Mine; git push -q origin HEAD:refs/heads/x"
    )
    slot.sh("git -C lib checkout -q HEAD^")
    argv = ["fm-teardown", "t1"]
    if "leaving" in step:
        argv = patched(DIE_AFTER_A_RENAME.format(to=step), *argv)
    else:
        slot.intercept(step, '$real "$@"; kill -9 $PPID; exit')
    assert slot.sandbox.run(*argv).status == -9
    slot.teardown()
    assert secrets_in(slot.worktree.parent) == []
    assert not list(slot.project.rglob("*fm-leaving"))
    assert slot.sh("cd lib; cat .env; git log -1 --format=%s HEAD@{1}", slot.restore()) == "hush\nMine"


def test_a_stranger_in_the_slot_refuses_even_by_force(slot, tmux):
    pane = tmux.open_window("person", "shell", slot.worktree)
    assert "is in use by a process that is not the task's" in slot.refused("--force")
    assert slot.agent.untouched
    assert pane in tmux.panes()


@pytest.mark.parametrize("evidence", ["lease", "owner file"])
def test_a_slot_that_has_passed_on_is_left_alone(slot, evidence):
    slot.sandbox.ok("fm-control", "t1", "exit")
    if evidence == "lease":
        hand_on(slot)
    else:
        slots.write_owner(slot.worktree, Home.at(slot.sandbox.home), "t2")
    before = slot.state(slot.worktree), pool.find_slot(slot.worktree), slot.refs()
    assert "now belongs to t2" in slot.sandbox.run("fm-control", "t1", "relaunch").stderr
    assert "worktree left to task t2" in slot.teardown("--force").stdout
    assert (slot.state(slot.worktree), pool.find_slot(slot.worktree), slot.refs()) == before


def test_an_unreadable_owner_file_refuses(slot):
    (slot.worktree.parent / pool.OWNER_FILE).write_bytes(b"\0")
    assert "does not name one task" in slot.refused("--force")


def test_a_slot_that_is_free_already_counts_as_returned(slot):
    slot.sandbox.ok("fm-control", "t1", "exit")
    pool.give_back(slot.project, slot.worktree, pool.find_slot(slot.worktree))
    slot.intercept("return", "exit 1", "treehouse")
    slot.teardown()
    assert not slot.refs("refs/heads/fm")


def test_a_failed_return_keeps_the_record_and_a_rerun_finishes(slot):
    slot.sh("echo s >.env")
    slot.intercept("return", "echo broken >&2; exit 1", "treehouse")
    failed = slot.sandbox.run("fm-teardown", "t1")
    assert f"treehouse return failed for worktree {slot.worktree}; teardown aborted" in failed.stderr
    assert slot.worktree.is_dir()
    slot.teardown()
    assert (slot.restore() / ".env").read_text() == "s\n"


def test_a_return_is_not_repeated_after_a_kill(slot):
    slot.intercept("return", '$real "$@"; kill -9 $PPID; exit', "treehouse")
    assert slot.sandbox.run("fm-teardown", "t1").status == -9
    hand_on(slot)
    slot.teardown("--force")
    assert (slot.worktree / "new").read_text() == "theirs\n"
    assert pool.find_slot(slot.worktree).holder == "t2"


def test_a_stale_index_lock_does_not_keep_the_slot(slot):
    slot.sh("touch -t 200101010000 $(git rev-parse --git-path index.lock)")
    slot.teardown(env={"FM_TREEHOUSE_RETURN_LOCK_RETRIES": "0"})
    assert not pool.find_slot(slot.worktree).leased


def test_a_slot_held_by_the_panes_own_treehouse_shell_is_rescued_before_it_closes(bench, tmux):
    if not shutil.which("treehouse"):
        pytest.skip("treehouse is not installed")
    sandbox = bench.sandbox
    pane = tmux.open_window("fleet", "fm-t1", bench.project)
    tmux.type(pane, "TREEHOUSE_NO_UPDATE_CHECK=1 treehouse get\n")
    sandbox.eventually(lambda: ".treehouse" in tmux.show(pane, "pane_current_path"))
    bench.worktree = Path(tmux.show(pane, "pane_current_path"))
    sandbox.eventually(lambda: (held := pool.find_slot(bench.worktree)) and held.reserved)
    sandbox.eventually(lambda: tmux.show(pane, "pane_current_command") == "bash")
    record = f"window=fleet:fm-t1\nworktree={bench.worktree}\nproject={bench.project}\nharness=claude\n"
    (sandbox.home / "state/t1.meta").write_text(record)
    bench.sh("git switch -qc fm/t1; echo n >new")
    tip = bench.commit()
    bench.teardown("--force")
    assert not pool.find_slot(bench.worktree).reserved
    assert not (bench.worktree / "new").exists()
    assert not bench.refs("refs/heads/fm")
    assert bench.sh("git rev-parse HEAD; cat new", bench.restore()).split() == [tip, "n"]


def test_a_free_slot_is_not_left_on_the_tasks_commit(slot):
    pool.give_back(slot.project, slot.worktree, pool.find_slot(slot.worktree))
    tip = slot.commit()
    assert f"remove {slot.worktree.parent / pool.OWNER_FILE}" in slot.teardown("--force", "--dry-run").stdout
    slot.teardown("--force")
    assert tip in slot.rescued_commits()
    assert slot.sh("git rev-parse HEAD") == slot.in_project("git rev-parse main")
