"""Somebody commits in the task's worktree while it lands."""

import itertools

import pytest

from tests.core.helpers import patched

# Before the n-th program that the command starts. Those that only read cannot lose anything.
PRELUDE = """
    import itertools, subprocess
    from controlplane import programs
    real, moments, wrote = programs._start, itertools.count(), False

    def start(argv, *rest):
        global wrote
        writes = bool({{"merge", "commit", "update-ref", "symbolic-ref"}} & set(argv))
        if (writes or wrote) and next(moments) == {moment}:
            script = "echo mine >{name}; git add {name}; git commit -m {name} -- {name} >{said}"
            subprocess.run(script, shell=True, cwd="{worktree}")
        wrote = writes
        return real(argv, *rest)

    programs._start = start
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["--merge", "--rebase"])
def test_a_commit_made_just_before_or_after_any_write_lands_as_a_commit(bench, method):
    bench.spawn()
    sandbox, said = bench.sandbox, bench.sandbox.root / "said"
    for moment in itertools.count():
        name = f"late{moment}"
        bench.sh(f"echo work >work{moment}; git add .; git commit -qm work")
        bench.track(f"echo theirs >theirs{moment}")
        prelude = PRELUDE.format(moment=moment, name=name, said=said, worktree=bench.worktree)
        sandbox.run(*patched(prelude, "fm-control", "t1", "land", method))
        if not said.exists():
            break
        sandbox.ok("fm-control", "t1", "land", method, "--commit")
        assert (sandbox.project / name).read_text() == "mine\n"
        assert (sandbox.project / f"theirs{moment}").exists()
        assert (sandbox.project / f"work{moment}").exists()
        # While the base's commit is made HEAD is detached, and git may refuse. The file stays staged.
        if said.read_text().startswith("[fm/t1 "):
            assert name in sandbox.git(sandbox.project, "log", "--format=%s").split("\n"), moment
        said.unlink()
    assert moment > 4


def test_later_work_keeps_its_commit_after_a_squash_that_was_killed_at_its_end(bench):
    bench.spawn()
    bench.commit()
    prelude = """
        import os
        from controlplane.verbs.land.steps import _Landing
        _Landing._report = lambda *_: os._exit(9)
    """
    assert bench.sandbox.run(*patched(prelude, "fm-control", "t1", "land", "--squash")).status == 9
    assert "already-landed" in bench.sandbox.ok("fm-control", "t1", "land", "--squash").stdout
    bench.sh("echo later >later; git add later; git commit -qm Later")
    bench.sandbox.ok("fm-control", "t1", "land")
    assert bench.in_project("git log -1 --format=%s --name-only").split() == ["Later", "later"]
