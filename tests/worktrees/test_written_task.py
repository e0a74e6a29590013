"""Tests that start no agent write their task by hand. It has to stay like one that was spawned."""

import pytest

ANY_VALUE = {"fm_instance": "", "tmux_socket": ""}


@pytest.mark.parametrize("remote", [False, True])
def test_a_written_task_is_like_a_spawned_one(bench, remote):
    def spawn_and_look():
        bench.spawn()
        own = bench.files(bench.project / ".git/worktrees/t1")
        marks = {name: content for name, (_, content) in own.items() if name.startswith("fm-")}
        settings = (bench.project / ".git/config").read_text()
        names = {name for name in own if not name.startswith("reftable/")}  # whose names are random
        files = names, marks, settings, bench.refs(), bench.state(bench.worktree)
        return {**bench.sandbox.record("t1"), **ANY_VALUE}, files

    if remote:
        bench.add_origin()
    spawned_record, spawned_files = spawn_and_look()
    bench.teardown()
    bench.with_agent = False
    record, files = spawn_and_look()
    assert record.items() <= spawned_record.items()
    assert files == spawned_files
