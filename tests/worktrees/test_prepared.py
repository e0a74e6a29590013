"""What was put into a worktree to make it ready is not the task's work."""

import pytest

from controlplane.worktrees import layout, prepared

SETUP = "echo 1 >>README; echo 1 >lock; rm old; mkdir gen; echo 1 >gen/out; git init -q vendor"


def not_work(bench):
    return prepared.not_work(bench.worktree, layout.git_dir(bench.worktree))


@pytest.fixture
def ready(bench):
    bench.track("printf 'gen/\\n.secret\\n' >.gitignore; echo o >old")
    bench.in_project("echo s | tee .env .secret")
    bench.configure(f"[projects.app]\ncopy = ['.env', '.secret']\nsetup = '{SETUP}'")
    bench.spawn()
    return bench


def test_what_nobody_changed_is_no_work_and_needs_no_rescue(ready):
    ready.in_project("echo rotated >.secret")
    ready.sh("echo 1 >lock; git add .env")
    assert not_work(ready) == {".env", "README", "lock", "old", "vendor"}
    assert "rescue" not in ready.teardown().stderr
    assert not (ready.sandbox.home / "data/t1/rescues").exists()


def test_a_change_to_what_setup_left_is_work_and_so_is_a_committed_copy(ready):
    ready.sh("echo 2 >lock; echo 2 >>README; touch vendor/x; git add .env; git commit -qm Env; echo 2 >.env")
    assert not_work(ready) == {"old"}
    said = ready.refused()
    for risk in ("modified: README", "modified: .env", "untracked: lock", "untracked: vendor/"):
        assert risk in said


@pytest.mark.parametrize("path", [".env", "gen/out"])
def test_a_changed_copy_or_ignored_file_is_rescued_without_force(ready, path):
    ready.sh(f"cp -p {path} ../was; echo 2 >{path}; touch -r ../was {path}")
    ready.teardown()
    assert (ready.restore() / path).read_text() == "2\n"


@pytest.mark.agent(started=False)
def test_with_no_note_the_settings_say_what_was_copied(bench):
    bench.configure("[projects.app]\ncopy = ['.env*', 'README']")
    bench.spawn()
    bench.in_project("echo s >.env; rm .git/worktrees/t1/fm-prepared.json")
    bench.sh("echo changed | tee .env .env.example README")
    assert not_work(bench) == {".env"}
