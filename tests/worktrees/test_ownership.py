"""Teardown removes the task's own worktree, branch and temp folder, and nothing else, even by force."""

import os
import shutil
from types import SimpleNamespace

import pytest

from controlplane.store.home import Home
from controlplane.worktrees.workspace import GitWorkspace


@pytest.fixture
def stopped(bench):
    bench.spawn()
    bench.sandbox.ok("fm-control", "t1", "exit")
    return bench


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("ln -s app place", "primary checkout"),
        ("mkdir app/inner; echo n >app/inner/n; ln -s app/inner place", "not a linked worktree"),
        ("mkdir place; echo n >place/n", "not a linked worktree"),
        ("git clone -q app place", "not a linked worktree"),
        ("git clone -q app other; git -C other worktree add -q ../place", "not a linked worktree"),
        ("cp -R home/worktrees/t1 place", "not a linked worktree"),
        ("git -C app worktree add -q ../theirs; ln -s theirs place", "a link to another worktree"),
    ],
    ids=["primary", "subfolder", "folder", "clone", "another project's", "copy", "link"],
)
def test_what_is_no_worktree_of_the_task_is_never_removed(stopped, script, cause):
    stopped.sh(script, stopped.sandbox.root)
    stopped.worktree = stopped.sandbox.root / "place"
    stopped.sandbox.edit_record("t1", worktree=str(stopped.worktree))
    assert cause in stopped.refused("--force")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("git worktree lock --reason 'on a stick' .", "is locked: on a stick"),
        ("git worktree add -q node_modules/theirs", "holds a worktree"),
        (
            "git clone -q $PROJECT ../other; git -C ../other worktree add -q $PWD/target/x",
            "shares its repository",
        ),
        (
            "git clone -q $PROJECT target/x; git -C target/x worktree add -q $PWD/../out",
            "shares its repository",
        ),
    ],
    ids=["locked", "worktree in a cache", "another project's worktree", "clone with a worktree outside"],
)
def test_a_worktree_that_others_depend_on_refuses(bench, script, cause):
    bench.track("printf 'node_modules/\\ntarget/\\n' >.gitignore")
    bench.spawn()
    bench.sh(f"PROJECT={bench.project}; {script}")
    assert cause in bench.refused("--force")
    assert bench.agent.untouched


def test_a_mount_in_a_cache_refuses(bench):
    bench.track("echo target/ >.gitignore")
    bench.spawn()
    bench.sh("mkdir -p 'target/a b'")
    if bench.sandbox.run(
        "mount", "--bind", bench.sandbox.root / "user", bench.worktree / "target/a b"
    ).status:
        pytest.skip("mounting needs privileges")
    try:
        assert "target/a b is a mount point" in bench.refused("--force")
    finally:
        bench.sandbox.ok("umount", bench.worktree / "target/a b")


@pytest.fixture
def unprivileged(bench):
    """The words that run a command as one whom permissions bind."""
    if os.geteuid():
        return []
    if not shutil.which("setpriv"):
        pytest.skip("setpriv is not installed")
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


def test_permissions_neither_hide_files_nor_stop_the_removal(bench, unprivileged):
    bench.track("echo target/ >.gitignore")
    bench.spawn()
    bench.sh("mkdir -p shut target/fixed; echo n | tee shut/n sealed target/fixed/c; chmod 0 shut sealed")
    bench.sh("chmod 555 target/fixed")
    teardown = [*unprivileged, "fm-teardown", "t1", "--force"]
    assert "shut cannot be read" in bench.sandbox.run(*teardown).stderr
    bench.sh("chmod 700 shut")
    bench.sandbox.ok(*teardown)
    assert not bench.worktree.exists()
    assert (
        bench.sh("chmod 600 sealed; cat sealed shut/n", bench.sandbox.home / "data/t1/rescues/1/files")
        == "n\nn"
    )


def test_only_the_tasks_own_branch_is_deleted(bench):
    bench.in_project("git switch -qc develop; git branch release")
    bench.spawn()
    bench.sh("git switch -q main")
    bench.sandbox.edit_record("t1", fm_branch="release")
    bench.teardown("--force")
    assert bench.in_project("git branch --format='%(refname:short)'").split() == [
        "develop",
        "fm/t1",
        "main",
        "release",
    ]


def test_a_branch_that_a_person_has_checked_out_stays(bench):
    bench.spawn()
    bench.sh("git switch -q --detach")
    bench.in_project("git switch -q fm/t1")
    assert f"kept the branch fm/t1: it is checked out in {bench.project}" in bench.teardown().stderr
    assert bench.refs("refs/heads/fm/t1")


def test_a_branch_that_moves_after_the_last_check_stays(bench):
    bench.spawn()
    late = bench.in_project("git commit-tree -p main -m Late main^{tree}")
    bench.intercept("-d refs/heads/fm/t1", f"$real -C {bench.project} update-ref refs/heads/fm/t1 {late}")
    assert "it has moved" in bench.teardown().stderr
    assert late in bench.refs("refs/heads/fm/t1")


def test_two_records_that_claim_one_worktree_do_not_block_each_other(stopped):
    sandbox = stopped.sandbox
    record = f"window=fleet:fm-old\nworktree={stopped.worktree}/\nproject={stopped.project}\nharness=claude\n"
    (sandbox.home / "state/old.meta").write_text(record)
    stopped.sh("echo n >new")
    assert "worktree left to task t1" in sandbox.ok("fm-teardown", "old", "--force").stdout
    assert "untracked: new" in stopped.refused()
    stopped.round_trip("--force")


def test_a_task_of_another_home_keeps_its_worktree(stopped):
    sandbox, other = stopped.sandbox, stopped.sandbox.root / "other"
    (other / "state").mkdir(parents=True)
    record = f"window=fleet:fm-old\nworktree={stopped.worktree}\nproject={stopped.project}\nharness=claude\n"
    (other / "state/old.meta").write_text(record)
    assert (
        "left to task t1" in sandbox.ok("fm-teardown", "old", "--force", env={"FM_HOME": str(other)}).stdout
    )
    assert stopped.worktree.is_dir()


def test_the_tasks_temp_folder_goes(bench):
    bench.spawn()
    bench.sh(
        "mkdir -p tmp/fm-t1/gotmp; touch tmp/fm-t1/gotmp/x; chmod 555 tmp/fm-t1/gotmp", bench.sandbox.root
    )
    bench.sandbox.edit_record("t1", tasktmp=str(bench.sandbox.root / "tmp/fm-t1"))
    bench.teardown()
    assert not (bench.sandbox.root / "tmp/fm-t1").exists()


@pytest.mark.parametrize("case", ["other name", "not in a temp directory", "link", "stranger", "other agent"])
def test_a_temp_folder_that_is_not_the_tasks_alone_stays(bench, tmux, case):
    bench.spawn()
    root = bench.sandbox.root
    folder = root / {"other name": "tmp/mine", "not in a temp directory": "user/fm-t1"}.get(case, "tmp/fm-t1")
    folder.symlink_to(root / "user") if case == "link" else folder.mkdir()
    (folder / "x").touch()
    if case == "stranger":
        tmux.open_window("person", "shell", folder)
    elif case == "other agent":
        tmux.open_window("other", "fm-t1", root, "env", f"GOTMPDIR={folder}/gotmp", "sleep", "600")
    bench.sandbox.edit_record("t1", tasktmp=str(folder))
    assert f"left the temp folder {folder}" in bench.teardown("--force").stderr
    assert (folder / "x").exists()


def test_a_runtimes_removal_does_not_take_a_persons_branch(stopped):
    stopped.sh("git switch -qc theirs")
    tip, journal = stopped.commit(), {}
    call = SimpleNamespace(
        verb="teardown",
        task="t1",
        force=True,
        dry_run=False,
        record=stopped.sandbox.record("t1"),
        home=Home.at(stopped.sandbox.home),
        config={},
        changed=print,
        remember=journal.__setitem__,
        recall=journal.get,
        strangers=lambda _: [],
    )

    def remover():
        stopped.in_project(f"git worktree remove {stopped.worktree}; git branch -D theirs")

    for _ in range(2):  # the second run would fail if it removed again
        workspace = GitWorkspace(call, list, remover, print)
        workspace.check()
        workspace.preserve()
        workspace.release()
    assert stopped.in_project("git rev-parse theirs") == tip
    assert not stopped.refs("refs/heads/fm")
