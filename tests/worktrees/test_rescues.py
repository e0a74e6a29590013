"""Listing, restoring and pruning rescues, and keeping a whole clone."""

import json
import shutil

import pytest

from controlplane.firstmate import clones

pytestmark = pytest.mark.agent(started=False)


@pytest.fixture
def twice(bench):
    for name in ("first", "second"):
        bench.spawn()
        bench.commit(name)
        bench.teardown("--force")
    return bench


def test_rescues_of_one_id_stay_apart(twice):
    listed = twice.sandbox.ok("fm-fleet", "rescued").stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["t1@1", "t1@2"]
    assert twice.sh("ls; git branch --show-current", twice.restore()).split() == ["README", "second", "fm/t1"]
    older = twice.sh("ls; git branch --show-current", twice.restore("t1@1"))
    assert older.split() == ["README", "first", "fm/t1-rescue-1"]


def test_a_restored_worktree_can_be_adopted(twice):
    twice.spawn("--worktree", twice.restore())
    assert "Add second" in twice.refused()


def test_pruning_takes_only_what_was_named(twice):
    before = twice.refs(), twice.sandbox.stored()
    assert (
        "refs/fm-rescue/t1/1/head"
        in twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1", "--dry-run").stdout
    )
    twice.sandbox.ok("fm-fleet", "restore", "t1", "--dry-run")
    assert (twice.refs(), twice.sandbox.stored()) == before
    twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1@1")
    assert "/t1/1/" not in twice.refs()
    assert (twice.restore() / "second").exists()
    twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert twice.sandbox.ok("fm-fleet", "rescued").stdout == "no rescues\n"
    assert (twice.sandbox.home / "data/t1/brief.md").exists()


def test_a_restore_that_cannot_be_made_says_why(twice):
    def said(*arguments):
        result = twice.sandbox.run("fm-fleet", "restore", *arguments)
        assert result.status == 1
        return result.stderr

    assert "no rescue of ../t1" in said("../t1")
    assert "is in use" in said("t1", "--to", twice.project)
    manifest = twice.sandbox.home / "data/t1/rescues/2/rescue.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 3}))
    assert "has format 3" in said("t1")
    manifest.write_text("[]")
    assert "damaged" in said("t1")
    assert "t1@2 unusable" in twice.sandbox.ok("fm-fleet", "rescued").stdout
    shutil.rmtree(twice.project)
    assert "no longer has the commits" in said("t1@1")


def test_a_clone_is_tested_and_kept_whole(bench):
    bench.track("printf '.env\\ntarget/\\n' >.gitignore")
    bench.add_origin()
    clone, kept = bench.sandbox.root / "clone", bench.sandbox.root / "kept"
    bench.sandbox.ok("git", "clone", "-q", "--shared", bench.origin, clone)
    assert clones.unlanded(clone) == []
    bench.worktree = clone
    bench.commit()
    bench.sh("git switch -qc side origin/main; echo 1 >>README; git stash -q; mkdir target")
    bench.sh("touch target/pyvenv.cfg")
    bench.sh("echo n | tee new .env target/out")
    risks = clones.unlanded(clone)
    assert [risk.split(":")[0] for risk in risks] == ["untracked", "stash", "unpushed commits on main"]
    clones.rescue(clone, kept)
    for gone in (clone, bench.origin):
        shutil.rmtree(gone)
    assert bench.sh(
        "git fsck; git show main:work; git stash pop -q; tail -1 README; cat new .env", kept / "files"
    ).split()[-4:] == ["work", "1", "n", "n"]
    assert not (kept / "files/target").exists()


def test_a_linked_checkout_keeps_its_detached_commits(bench):
    bench.worktree, kept = bench.sandbox.root / "linked", bench.sandbox.root / "kept"
    bench.in_project(f"git worktree add -q --detach {bench.worktree}")
    assert clones.unlanded(bench.worktree) == []
    tip = bench.commit()
    blob = bench.sh("echo n >new; git add new; git hash-object new")
    assert clones.unlanded(bench.worktree) == ["staged: new", "unpushed commits on HEAD: 1"]
    clones.rescue(bench.worktree, kept)
    assert tip in bench.rescued_commits()
    assert (kept / "files/new").exists()
    assert blob not in bench.in_project("git rev-list --objects --glob=refs/*")
    assert blob in bench.in_project(
        f"git index-pack -o ../idx {kept}/uncommitted.pack; git show-index <../idx"
    )


def test_an_id_that_two_projects_used_means_the_callers_project(bench):
    sandbox, first = bench.sandbox, bench.project
    second = sandbox.make_project(sandbox.root / "second")
    for bench.project in (first, second):
        bench.spawn()
        bench.sh(f"touch of-{bench.project.name}")
        said = bench.teardown("--force").stderr
    assert "fm-fleet restore t1@2" in said
    for command in (["restore", "t1"], ["rescued", "--prune", "t1"]):
        assert f"t1@1 is of {first}" in sandbox.run("fm-fleet", *command).stderr
    sandbox.ok("fm-fleet", "restore", "t1", cwd=first)
    assert (bench.worktree / "of-app").exists()
    assert sandbox.ok("fm-fleet", "rescued", "--prune", "t1", cwd=first).stdout == "pruned t1@1\n"


def test_a_relaunch_takes_the_worktree_that_was_restored(bench):
    bench.spawn()
    bench.sh("touch old")
    bench.teardown("--force")
    restored = bench.restore("t1", "--to", bench.sandbox.root / "back")
    bench.sh("mv old new", restored)
    assert bench.restore("t1", "--relaunch") == restored == bench.sandbox.worktree("t1")
    assert bench.sh("git status --porcelain", restored) == "?? new"


def test_a_relaunch_that_fails_says_what_was_restored_and_can_be_run_again(bench):
    bench.spawn()
    bench.commit()
    bench.teardown("--force")
    broken = bench.sandbox.root / "broken"
    bench.in_project(f"mkdir {broken}; cd {broken}; printf '#!/bin/sh\\nexit 1' >claude; chmod +x claude")
    path = {"PATH": f"{broken}:{bench.sandbox.env['PATH']}"}
    failed = bench.sandbox.run("fm-fleet", "restore", "t1", "--relaunch", env=path)
    assert failed.status == 1
    assert "Nothing was changed" not in failed.stderr
    assert f"restored the files to {bench.worktree}" in failed.stderr
    assert bench.restore("t1", "--relaunch") == bench.worktree


def expire(bench):
    manifest = bench.sandbox.home / "data/t1/rescues/1/rescue.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "expires": "2001-01-01T00:00:00Z"}))


@pytest.mark.parametrize("beside_work", [False, True])
def test_a_folder_that_is_only_named_like_a_cache_is_kept_for_a_while(bench, beside_work):
    bench.track("printf 'target/\\n.env\\n' >.gitignore")
    bench.spawn()
    bench.sh("mkdir target; echo cat >target/labels.csv" + ("; echo s >.env" if beside_work else ""))
    said = bench.teardown().stderr
    assert "set aside target/ for 14 days; to bring that back: fm-fleet restore t1" in said
    assert ("work was rescued" in said) == beside_work

    def another_teardown():
        bench.spawn()
        bench.teardown()

    another_teardown()
    restored = bench.restore()
    assert (restored / "target/labels.csv").read_text() == "cat\n"
    bench.in_project(f"git worktree remove --force {restored}; git branch -D fm/t1")
    expire(bench)
    another_teardown()
    left = {path.name for path in (bench.sandbox.home / "data/t1").rglob("*")}
    assert ("labels.csv" in left, ".env" in left) == (False, beside_work)
    assert bool(bench.refs("refs/fm-rescue")) == beside_work


def test_a_commit_that_was_amended_away_is_kept_where_no_push_reaches_it(sandbox, tmux):
    sandbox.spawn("a")
    script = "touch c; echo SECRET >key; git add .; git commit -qm One; git rev-parse HEAD"
    script += "; git rm -q key; git commit -q --amend -m One"
    amended = sandbox.ok("sh", "-ec", script, cwd=sandbox.worktree("a")).stdout.strip()
    sandbox.ok("fm-teardown", "a", "--force")
    sandbox.ok(
        "sh", "-ec", "git reflog expire --expire=now --all; git gc -q --prune=now", cwd=sandbox.project
    )
    assert sandbox.run("git", "cat-file", "-e", amended, cwd=sandbox.project).status
    assert amended in sandbox.ok("fm-fleet", "restore", "a").stderr
    assert sandbox.git(sandbox.project, "show", f"{amended}:key") == "SECRET"


def test_a_bare_id_prunes_nothing_of_another_project(sandbox, tmux):
    sandbox.spawn("a")
    (sandbox.worktree("a") / "work").touch()
    sandbox.ok("fm-teardown", "a", "--force")
    other = sandbox.make_project(sandbox.root / "other")
    sandbox.ok("fm-spawn", "a", other, "--harness=claude", "--prompt=Work")
    sandbox.ok("fm-teardown", "a")
    refused = sandbox.run("fm-fleet", "rescued", "--prune", "a", "--json", cwd=other)
    assert refused.json["error"]["code"] == "ambiguous_rescue"
    sandbox.ok("fm-fleet", "rescued", "--prune", "a@1", cwd=other)
