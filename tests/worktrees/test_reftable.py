"""In a reftable repository most of git's state is no file."""

import shutil
import subprocess

import pytest

pytestmark = pytest.mark.agent(started=False)


@pytest.fixture
def reftable(bench, need):
    version = subprocess.run(["git", "version"], capture_output=True, text=True).stdout.split()[2]
    if tuple(map(int, version.split(".")[:2])) < (2, 45):
        bench.sandbox.install_program("git", f'#!/bin/sh\nexec {need("git-latest")} "$@"\n')
    shutil.rmtree(bench.project / ".git")
    bench.track("git init -qb main --ref-format=reftable; echo a >kept")
    bench.spawn()
    bench.track("echo theirs >README")
    bench.sh("echo ours >README; git commit -qam Ours")
    return bench


def test_edits_that_a_merge_has_stashed_come_back(reftable):
    reftable.sh("echo precious >kept; ! git merge --autostash main")
    reftable.round_trip("--force")
    assert reftable.sh("git merge --abort; cat kept").endswith("precious")


@pytest.mark.parametrize("verb", ["cherry-pick", "revert"])
def test_a_stopped_pick_is_seen_and_comes_back(reftable, verb):
    reftable.sh(f"! git {verb} main; git checkout -q HEAD README")
    assert f"a {verb} is in progress" in reftable.refused()
    reftable.round_trip("--force")
    reftable.sh(f"git {verb} --abort")
