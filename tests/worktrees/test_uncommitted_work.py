"""Whatever hides a change, teardown refuses over it, and under --force brings it back whole."""

import os

import pytest

from controlplane.worktrees import dirty, layout
from controlplane.worktrees.git import Git

pytestmark = pytest.mark.agent(started=False)

TRACKED = """
mkdir src; echo one >src/a; echo two >src/b; printf 'keep\\n' >note.nb
printf '.env\\nscratch/\\nnode_modules/\\ntarget/\\n*.log\\n' >.gitignore
"""
DIVERGE = """
git switch -qc side main; echo side >src/a; git commit -qam Side
git switch -q fm/t1; echo mine >src/a; git commit -qam Mine
"""
TAG = "echo Signature: 8a477f597d28d172789f06886806bc55"
NEW_REPOSITORY = "git init -q --template=; echo x >x; git add x; git commit -qm Inner"
HIDDEN = {
    "every plain kind": (
        "echo 1 >>README; git add README; echo 2 >>README; rm src/a; git mv src/b src/c; echo n >new\n"
        "chmod 600 new; ln -s nowhere link; echo i >intent; git add -N intent; echo s >.env",
        "staged: README",
    ),
    "untracked files not shown": ("git config status.showUntrackedFiles no; echo n >new", "untracked: new"),
    "an agent's own folder": ("mkdir -p .claude/skills; echo s >.claude/skills/x.md", ".claude/skills/x.md"),
    "assume-unchanged": ("git update-index --assume-unchanged src/a; echo more >>src/a", "modified: src/a"),
    "assume-unchanged and deleted": ("git update-index --assume-unchanged src/a; rm src/a", "deleted: src/a"),
    "skip-worktree": ("git update-index --skip-worktree src/a src/b; echo more >>src/a", "modified: src/a"),
    "file modes ignored": ("git config core.fileMode false; chmod +x src/a", "modified: src/a"),
    "a split index": ("git update-index --split-index; echo 1 >>src/a; git add src/a", "staged: src/a"),
    "a sparse checkout": (
        "git sparse-checkout set --sparse-index other; mkdir other; echo n >other/new",
        "untracked: other/new",
    ),
    "a clean filter": (
        "git config filter.strip.clean 'grep -v output'; mkdir -p $(git rev-parse --git-path info)\n"
        "echo '*.nb filter=strip' >$(git rev-parse --git-path info/attributes)\n"
        "echo output >>note.nb; git add note.nb",
        "modified: note.nb",
    ),
    "line ends converted": ("git config core.autocrlf input; printf 'a\\r\\n' >dos; git add dos", "dos"),
    "a merge conflict": (f"{DIVERGE}git merge side || true", "conflict: src/a"),
    "a merge with nothing to show": (
        f"{DIVERGE}git merge -s ours --no-commit side",
        "a merge is in progress",
    ),
    "a file that became a folder": ("rm README; mkdir README; echo n >README/new", "untracked: README/new"),
    "a folder that became a link": ("mv src lib; ln -s lib src", "untracked: src"),
    "a repository": (f"mkdir inner; cd inner; {NEW_REPOSITORY}; echo dirt >y", "untracked: inner/"),
    "a repository among tracked files": (f"cd src; {NEW_REPOSITORY}; rm x", "untracked: src/.git"),
    "odd names": (
        "for name in -rf ':(top)*' 'a\"b\\c' 'é ü' \"$(printf 'new\\nline')\" 'end '\n"
        'do echo n >./"$name"; done',
        "untracked: -rf",
    ),
}


@pytest.mark.parametrize("case", HIDDEN)
@pytest.mark.agent(started=True)
def test_hidden_work_refuses_and_comes_back_whole(bench, case):
    script, mention = HIDDEN[case]
    bench.track(TRACKED)
    bench.spawn()
    bench.sh(script)
    said = bench.refused()
    assert f"REFUSED: worktree {bench.worktree} has uncommitted changes." in said
    assert mention in said
    assert bench.agent.untouched
    bench.round_trip("--force")


def test_a_file_system_monitor_that_reports_nothing_does_not_blind_the_check(bench):
    monitor = bench.sandbox.install_program("monitor", "#!/bin/sh\nprintf 'token\\0'\n")
    bench.spawn()
    bench.sh(f"touch -t 200101010000 README; git config core.fsmonitor {monitor}; git status; git status")
    assert bench.sh("echo more >>README; git status --porcelain") == ""
    assert "modified: README" in bench.refused()


def test_a_name_in_another_case_is_not_taken_for_the_tracked_file(bench):
    bench.spawn()
    if (bench.worktree / "readme").exists():
        pytest.skip("the file system ignores case")
    assert bench.sh("git config core.ignoreCase true; echo n >readme; git status --porcelain") == ""
    assert "untracked: readme" in bench.refused()


def test_the_callers_git_variables_do_not_redirect_the_check(bench):
    bench.spawn()
    bench.sh("echo n >new")
    elsewhere = {"GIT_DIR": str(bench.project / ".git"), "GIT_WORK_TREE": str(bench.project)}
    assert "untracked: new" in bench.refused(env={**elsewhere, "GIT_INDEX_FILE": "/nowhere"})


def test_a_sparse_checkout_is_not_dirty(bench):
    bench.track(TRACKED)
    bench.spawn()
    bench.sh("git sparse-checkout set other")
    assert "restore" not in bench.teardown().stderr


@pytest.mark.parametrize("pause", ["git merge --autostash side", "git rebase --autostash side"])
def test_a_mirror_gets_nothing_that_was_never_committed(bench, pause):
    bench.track(TRACKED)
    bench.spawn()
    bench.sh(f"{DIVERGE}echo secret 1 >src/b; {pause} || true")
    bench.sh(
        "echo secret 2 >README; git add README; echo secret 3 >README; echo secret 4 >new; echo secret >.env"
    )
    bench.round_trip("--force")
    assert bench.sh("git show :README :2:src/a :3:src/a | sort").splitlines() == ["mine", "secret 2", "side"]
    mirrored = bench.in_project(
        "git init -q --bare ../mirror; git push -q --mirror ../mirror\n"
        "git -C ../mirror cat-file --batch-all-objects --batch | tr -cd '[:print:]'"
    )
    assert ("mine" in mirrored, "secret" in mirrored) == (True, False)
    kept = bench.sandbox.home / "data/t1/rescues/1"
    assert (kept / "files/.env").read_text() == "secret\n"
    assert bench.sh(f"git checkout -q README; git {pause.split()[1]} --abort; cat src/b") == "secret 1"
    assert kept.stat().st_mode & 0o777 == 0o700


def test_ignored_data_is_kept_without_force_and_only_caches_are_dropped(bench):
    bench.track(f"{TRACKED}mkdir src/target; echo c >src/target/code; git add -f src/target")
    bench.spawn()
    bench.sh(
        "mkdir -p scratch/target node_modules/plain node_modules/patched target; mkfifo scratch/pipe fifo\n"
        "echo d | tee .env scratch/target/db src/target/run.log node_modules/plain/index.js target/out\n"
        f"touch node_modules/.package-lock.json; {TAG} >target/CACHEDIR.TAG\n"
        f"cd node_modules/patched; {NEW_REPOSITORY}"
    )
    bench.teardown()
    back = bench.restore()
    kept = {".env", "scratch/target/db", "src/target/run.log", "node_modules/patched/x"}
    assert kept <= bench.files(back).keys()
    assert bench.sh("git log --format=%s", back / "node_modules/patched") == "Inner"
    assert not (back / "node_modules/plain").exists()
    assert not (back / "target").exists()


def test_the_list_of_caches_is_a_setting(bench):
    bench.configure('caches = ["scratch"]')
    bench.track(TRACKED)
    bench.spawn()
    bench.sh("mkdir scratch target; echo d | tee scratch/a target/b")
    bench.teardown()
    assert list(bench.files(bench.sandbox.home / "data/t1/rescues/1/files")) == ["target/b"]


def test_a_rebase_can_be_finished_after_a_restore(bench):
    bench.track(TRACKED)
    bench.spawn()
    bench.sh(f"{DIVERGE}echo stashed >>README; git rebase --autostash side || true")
    assert "a rebase is in progress" in bench.refused()
    bench.round_trip("--force")
    bench.sh("echo both >src/a; git add src/a; GIT_EDITOR=true git rebase --continue")
    assert bench.sh("git branch --show-current; tail -1 README").split() == ["fm/t1", "stashed"]


def test_a_scout_needs_no_force_and_is_rescued_all_the_same(bench):
    bench.spawn("--scout")
    bench.commit()
    bench.sh("echo n >new")
    (bench.sandbox.home / "data/t1/report.md").write_text("found\n")
    bench.round_trip()


def test_a_failed_rescue_removes_nothing(bench):
    bench.track(TRACKED)
    bench.spawn()
    bench.sh("echo n >new; echo s >.env")
    bench.in_project("git update-ref refs/fm-rescue/t1 HEAD")
    assert "nothing was removed" in bench.refused("--force")
    assert not list((bench.sandbox.home / "data/t1/rescues").iterdir())


@pytest.mark.agent(started=True)
def test_a_dry_run_lists_what_would_go_and_writes_nothing(bench):
    bench.track(TRACKED)
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.sh("git push -q origin HEAD; touch README; mkdir target; echo d | tee .env target/out")
    bench.elsewhere(
        "git merge -q --squash origin/fm/t1; git commit -qm Squash; git push -q origin main :fm/t1"
    )

    def everything():
        return [bench.files(place) for place in (bench.project / ".git", bench.sandbox.home)]

    before = everything()
    steps = bench.teardown("--dry-run").stdout
    assert everything() == before
    for step in ("rescues/1/", "ignored .env", "set target/ aside", "refs/heads/fm/t1", bench.worktree):
        assert str(step) in steps


@pytest.fixture
def with_submodule(bench):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.sandbox.ok("git", "config", "--global", "protocol.file.allow", "always")
    bench.track(f"git submodule -q add {library} lib; git config -f .gitmodules submodule.lib.ignore all")
    bench.spawn()
    return bench


def test_an_untouched_submodule_needs_no_rescue(with_submodule):
    with_submodule.sh("git submodule -q update --init")
    assert "restore" not in with_submodule.teardown().stderr
    assert not with_submodule.worktree.exists()


def test_work_in_a_submodule_that_git_ignores_comes_back(with_submodule):
    bench = with_submodule
    bench.sh("git submodule -q update --init; cd lib; git commit -q --allow-empty -m Inner; echo n >new")
    assert "unpushed commits in submodule: lib" in bench.refused()
    bench.round_trip("--force")
    assert bench.sh("cd lib; git log -1 --format=%s; git status --porcelain") == "Inner\n?? new"


def test_commits_of_a_submodule_that_is_no_longer_checked_out_refuse(with_submodule):
    with_submodule.sh(
        "git submodule -q update --init; git -C lib switch -qc mine\n"
        "git -C lib commit -q --allow-empty -m In; git submodule -q deinit -f lib"
    )
    assert "unpushed commits in submodule: lib" in with_submodule.refused()


def test_files_in_the_folder_of_an_absent_submodule_are_seen(with_submodule):
    assert with_submodule.sh("echo n >lib/new; git status --porcelain") == ""
    assert "untracked: lib/new" in with_submodule.refused()
    with_submodule.round_trip("--force")


def test_a_name_that_is_not_utf8_comes_back(bench):
    bench.spawn()
    try:
        (bench.worktree / os.fsdecode(b"caf\xe9")).write_text("n")
    except OSError:
        pytest.skip("the file system takes only UTF-8 names")
    bench.round_trip("--force")


def test_only_the_exact_wired_files_are_exempt(bench):
    bench.spawn()
    bench.sh("mkdir .claude; echo {} | tee .claude/settings.local.json .claude/settings.json")
    git_dir = layout.git_dir(bench.worktree)
    found = dirty.scan(bench.worktree, git_dir, Git(bench.worktree), (), [".claude/settings.local.json"])
    assert found.risks() == ["untracked: .claude/settings.json"]


@pytest.mark.parametrize("flag", ["--no-assume-unchanged", "--assume-unchanged"])
def test_a_large_checkout_is_looked_at_as_closely(sandbox, flag):
    project = sandbox.project
    for number in range(1200):
        (project / f"{number:0200}").touch()
    script = f"git add .; git commit -qm Many; git update-index {flag} README; echo more >>README"
    sandbox.ok("sh", "-ec", script, cwd=project)
    assert dirty.scan(project, project / ".git", Git(project), ()).risks() == ["modified: README"]


@pytest.mark.parametrize(
    ("change", "risk"),
    [
        ("git update-index --assume-unchanged README; echo more >>README", "modified: README"),
        ("git init -q src", "untracked: src/.git"),
    ],
)
def test_a_second_look_misses_nothing_that_came_after_the_first(sandbox, monkeypatch, change, risk):
    project = sandbox.project
    sandbox.ok("sh", "-ec", "mkdir src; touch src/a; git add .; git commit -qm Add", cwd=project)
    monkeypatch.setattr("controlplane.worktrees.tree._COARSEST_STAMP", 0)
    first = dirty.scan(project, project / ".git", Git(project), ())
    again = dirty.scan(project, project / ".git", Git(project), (), earlier=first)
    assert again.listing is first.listing
    sandbox.ok("sh", "-ec", change, cwd=project)
    assert dirty.scan(project, project / ".git", Git(project), (), earlier=again).risks() == [risk]


@pytest.mark.parametrize(
    ("rule", "script", "kind"),
    [
        (".env", "mkdir -p deploy/target; echo s >deploy/target/.env", "ignored"),
        ("target", "echo data >target", "ignored"),
        ("target/*", "mkdir -p target/debug; touch target/debug/out target/log", "likely_caches"),
        ("target/", "mkdir target; echo no >target/CACHEDIR.TAG", "likely_caches"),
        ("out/", f"mkdir out; {TAG} >out/CACHEDIR.TAG", "caches"),
        ("*.pyc", "mkdir __pycache__; touch __pycache__/a.pyc", "caches"),
        ("__pycache__/", "mkdir __pycache__; touch __pycache__/notes", "likely_caches"),
        ("none", "mkdir .venv; echo '*' >.venv/.gitignore; touch .venv/pyvenv.cfg", "caches"),
        ("node_modules", "mkdir node_modules; touch node_modules/mine.js", "likely_caches"),
        ("node_modules", "ln -s .. node_modules", "caches"),
    ],
)
def test_a_folder_is_no_cache_by_its_name_alone(sandbox, rule, script, kind):
    project = sandbox.project
    sandbox.ok("sh", "-ec", f"echo '{rule}' >.gitignore; {script}", cwd=project)
    found = dirty.scan(project, project / ".git", Git(project), None)
    assert [each for each in ("caches", "likely_caches", "ignored") if getattr(found, each)] == [kind]
