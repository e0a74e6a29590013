"""Pull requests and issues, with the real gh and a double of GitHub."""

import os
from unittest import mock

import pytest

from controlplane.errors import ControlError
from controlplane.worktrees import forge, remotes
from tests.core.helpers import control, refusal

pytestmark = pytest.mark.agent(started=False)

ANN = "-c user.name=Ann -c user.email=ann@example.invalid"


@pytest.fixture
def upstream(bench, github):
    """The project is a plain clone of this repository."""
    repository = github.host(bench.project)
    bench.origin = repository.path
    return repository


@pytest.fixture
def fork(bench, github, upstream):
    """The project is a clone of this fork, as `gh repo fork` leaves it."""
    repository = github.fork(upstream, "me/app")
    bench.in_project(
        f"git remote rename origin upstream; git remote add -f origin {repository.url}\n"
        "git remote set-head origin main; git branch -qu upstream/main main"
    )
    return repository


def land(bench, *options):
    return control(bench.sandbox, "land", "--pr", *options, task="t1")["pr"]


def published(bench, repository):
    """Its branches and tags, each with its commit."""
    listing = ("for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads", "refs/tags")
    return dict(row.split() for row in bench.sandbox.git(repository.path, *listing).splitlines())


def refused(bench, github, *options):
    """Require a refusal that publishes nothing."""
    before = [published(bench, each) for each in github.repositories.values()]
    error = refusal(bench.sandbox, "land", "--pr", *options, task="t1")
    assert [published(bench, each) for each in github.repositories.values()] == before
    assert error["code"] != "usage"
    return error


def push_as_ann(bench, repository, branch, start="main"):
    bench.origin = repository.path
    return bench.elsewhere(
        f"git switch -q --detach origin/{start}; echo {repository.name} >>ann; git add ann\n"
        f"git {ANN} commit -qm Theirs; git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
    )


def spawn_on(bench, pull):
    """The commit and the branch that a task for this pull request starts on."""
    bench.spawn(f"--pr={pull.number}")
    assert bench.sandbox.record("t1")["pr"] == pull.url
    return bench.sh("git rev-parse HEAD; git branch --show-current").split()


def test_a_forks_pull_request_is_opened_once_and_known_when_merged(bench, github, upstream, fork):
    bench.sandbox.env |= {"CLICOLOR_FORCE": "1", "GH_FORCE_TTY": "1"}
    bench.spawn()
    for name in ("one", "two"):
        tip = bench.commit(name)
        url = land(bench, "--message=--Title $x\n\nBody é")
        assert published(bench, fork)["fm/t1"] == tip
    (pull,) = upstream.pulls
    assert (pull.url, pull.source, pull.title, pull.body) == (url, fork, "--Title $x", "Body é")
    assert list(published(bench, upstream)) == ["main"]
    assert bench.sandbox.record("t1").text.endswith(f"pr={url}\n")
    assert bench.sh("git rev-parse --abbrev-ref @{u}") == "origin/fm/t1"

    push_as_ann(bench, fork, "fm/t1", start="fm/t1")
    github.close(pull)
    stranger = github.fork(upstream, "ann/app")
    push_as_ann(bench, stranger, "fm/t1")
    github.close(github.open_pull(upstream, "fm/t1", stranger))
    bench.sandbox.edit_record("t1", pr=None)
    bench.teardown()


@pytest.mark.parametrize(
    ("names", "text"), [(["one"], ("Add one", "")), (["one", "two"], ("Add one", "- Add one\n- Add two"))]
)
def test_with_no_message_the_commits_describe_it(bench, upstream, names, text):
    bench.spawn()
    for name in names:
        bench.commit(name)
    land(bench)
    assert [(pull.title, pull.body) for pull in upstream.pulls] == [text]


@pytest.mark.parametrize(
    ("settings", "receiver", "name"),
    [
        ("git config remote.pushDefault other", "other", "fm/t1"),
        (
            "git config remote.pushDefault upstream; git config branch.fm/t1.pushRemote other",
            "other",
            "fm/t1",
        ),
        ("git config branch.main.pushRemote other", "other", "fm/t1"),
        ("git remote set-url --push origin $(git remote get-url other)", "other", "fm/t1"),
        ("git branch -qu upstream/main", "origin", "fm/t1"),
        ("git branch -qu upstream/main; git config push.default upstream", "upstream", "fm/t1"),
        ("git config remote.origin.push 'refs/heads/*:refs/heads/me/*'", "origin", "me/fm/t1"),
        ("git config remote.origin.push HEAD:refs/heads/main", "origin", "fm/t1"),
        ("git config remote.origin.mirror true; git config push.followTags true", "origin", "fm/t1"),
    ],
)
def test_the_branch_alone_is_published_where_git_pushes_it(
    bench, github, upstream, fork, settings, receiver, name
):
    hosted = {"upstream": upstream, "origin": fork, "other": github.fork(upstream, "team/app")}
    bench.spawn()
    tip = bench.commit()
    bench.sh(f"git remote add other {hosted['other'].url}; git branch private; git tag -am v1 v1; {settings}")
    expected = {remote: published(bench, each) for remote, each in hosted.items()}
    expected[receiver][name] = tip
    land(bench)
    assert {remote: published(bench, each) for remote, each in hosted.items()} == expected
    assert [(pull.source, pull.branch) for pull in upstream.pulls] == [(hosted[receiver], name)]


@pytest.mark.parametrize("setting", ["push.recurseSubmodules on-demand", "submodule.recurse true"])
def test_a_submodule_is_not_published_with_it(bench, github, upstream, setting):
    library = github.create("acme/library", bench.project)
    bench.spawn()
    bench.sh(
        f"git submodule -q add {library.url} library; git -C library commit -q --allow-empty -m Private\n"
        f"git commit -qam 'Add a library'; git config {setting}"
    )
    assert "library" in "\n".join(refused(bench, github)["details"])
    bench.sh("git -C library push -q")
    land(bench)


def test_only_the_branchs_own_pull_request_for_that_base_counts(bench, github, upstream):
    bench.in_project("git branch develop; git push -q origin develop")
    stranger = github.fork(upstream, "ann/app")
    push_as_ann(bench, stranger, "1")
    github.open_pull(upstream, "1", stranger)
    bench.spawn()
    bench.sh("git switch -qc 1")
    bench.commit()
    urls = [land(bench), land(bench, "--into=develop"), land(bench)]
    _, for_main, for_develop = upstream.pulls
    assert urls == [for_main.url, for_develop.url, for_main.url]
    assert (for_main.base, for_develop.base) == ("main", "develop")


def test_a_repository_that_was_renamed_is_still_the_remotes(bench, github, upstream):
    github.rename(upstream, "Acme/New")
    bench.spawn()
    bench.commit()
    assert land(bench).endswith("/Acme/New/pull/1")
    assert land(bench).endswith("/Acme/New/pull/1")


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("git remote set-url origin $(git rev-parse --git-common-dir)", [], "GH_HOST"),
        ("git branch develop main", ["--into=develop"], "has no branch develop"),
        ("git remote add backup /nowhere; git config remote.pushDefault backup", [], "is not on github"),
        ("git remote set-url --push origin git@github.localhost:me/other", [], "is no fork of"),
        ("git config remote.origin.push refs/heads/fm/t1:refs/heads/main", [], "would change main"),
    ],
)
def test_what_would_fail_after_the_push_refuses_before_it(bench, github, upstream, script, options, cause):
    github.create("me/other", bench.project)
    bench.spawn()
    bench.commit()
    bench.sh(script)
    for dry in ([], ["--dry-run"]):
        assert cause in refused(bench, github, *options, *dry)["message"]


def test_a_gh_that_is_signed_out_refuses_before_the_push(bench, github, upstream):
    bench.spawn()
    bench.commit()
    del bench.sandbox.env["GH_TOKEN"]
    assert "gh auth login" in refused(bench, github)["message"]


@pytest.mark.parametrize("author", ["", "-c user.email=agent@example.invalid"])
def test_a_rewritten_branch_replaces_the_tasks_own_commits(bench, upstream, author):
    bench.spawn()
    bench.sh(f"echo first >work; git add work; git {author} commit -qm Work")
    url = land(bench)
    tip = bench.sh("echo second >work; git commit -qa --amend -m Better; git rev-parse HEAD")
    assert (land(bench), published(bench, upstream)["fm/t1"]) == (url, tip)


@pytest.mark.parametrize(
    "seen", ["true", "git fetch -q", "git pull -q --ff-only; git reset -q --hard HEAD~"], ids=str
)
def test_a_rewritten_branch_never_replaces_a_colleagues_commit(bench, github, upstream, seen):
    bench.spawn()
    bench.commit()
    land(bench)
    theirs = push_as_ann(bench, upstream, "fm/t1", start="fm/t1")
    bench.sh(f"{seen}; git commit -q --amend -m Better")
    error = refused(bench, github)
    assert error["code"] == "remote_ahead"
    bench.sh(error["next"].removeprefix("run ").partition(" in ")[0] + " --no-edit")
    land(bench)
    bench.sandbox.git(upstream.path, "merge-base", "--is-ancestor", theirs, "fm/t1")


def test_a_rewritten_branch_never_replaces_the_users_commit_from_elsewhere(bench, github, upstream):
    bench.spawn()
    bench.commit()
    land(bench)
    bench.elsewhere("git switch -q fm/t1; echo more >work; git commit -qam Laptop; git push -q")
    bench.sh("git fetch -q; git commit -q --amend -m Better")
    assert "Laptop" in refused(bench, github)["details"][0]


def test_a_colleagues_commit_may_be_rebased_with_the_rest(bench, upstream):
    bench.spawn()
    bench.commit()
    land(bench)
    push_as_ann(bench, upstream, "fm/t1", start="fm/t1")
    bench.elsewhere("echo new >new; git add new; git commit -qm New; git push -q")
    bench.sh("git pull -q --ff-only; git rebase -q origin/main")
    land(bench)
    assert published(bench, upstream)["fm/t1"] == bench.sh("git rev-parse HEAD")


def test_a_push_that_comes_after_the_last_look_is_not_forced_over(bench, upstream):
    bench.spawn()
    bench.commit()
    land(bench)
    theirs = push_as_ann(bench, upstream, "waiting", start="fm/t1")
    bench.sh("git commit -q --amend -m Better")
    bench.intercept("push --quiet", f"$real --git-dir={upstream.path} branch -qf fm/t1 {theirs}")
    assert refusal(bench.sandbox, "land", "--pr", task="t1")["code"] == "git_failed"
    assert published(bench, upstream)["fm/t1"] == theirs


@pytest.mark.parametrize(("source", "branch"), [("acme", "topic"), ("me", "topic"), ("ann", "fm/t1")])
def test_a_task_starts_from_the_pull_requests_head(bench, github, upstream, fork, source, branch):
    bench.sandbox.env |= {"CLICOLOR_FORCE": "1", "GH_FORCE_TTY": "1"}
    hosted = {"acme": upstream, "me": fork, "ann": github.fork(upstream, "ann/app")}
    heads = {owner: push_as_ann(bench, each, "topic") for owner, each in hosted.items()}
    bench.in_project("git fetch -q origin; git branch -qu origin/main main")
    pull = github.open_pull(upstream, "topic", hosted[source])
    assert spawn_on(bench, pull) == [heads[source], branch]
    if branch == "topic":
        tip = bench.commit()
        bench.sandbox.ok("fm-control", "t1", "exit")
        assert (land(bench), published(bench, hosted[source])["topic"]) == (pull.url, tip)


def test_a_commit_that_was_taken_off_the_base_is_not_published(bench, github, upstream):
    bench.track("echo >secret")
    bench.spawn()
    bench.commit()
    bench.in_project("git reset -q --hard HEAD^")
    result = bench.sandbox.run("fm-control", "t1", "land", "--pr", "--json")
    assert result.json["error"]["code"] == "foreign_commits"
    assert list(published(bench, upstream)) == ["main"]


def test_a_pull_request_outlives_its_branch(bench, github, upstream):
    head = push_as_ann(bench, upstream, "topic")
    github.close(pull := github.open_pull(upstream, "topic"), "CLOSED")
    assert spawn_on(bench, pull) == [head, "topic"]


def test_a_stale_local_branch_does_not_pass_for_the_pull_request(bench, github, upstream):
    bench.in_project("git branch topic")
    push_as_ann(bench, upstream, "topic")
    github.open_pull(upstream, "topic")
    result = bench.sandbox.run("fm-spawn", "t1", "app", "--harness=claude", "--pr=1", "--json")
    assert result.json["error"]["code"] == "branch_behind"


@pytest.mark.parametrize("script", ["true", "git remote remove upstream"])
def test_an_issue_is_the_projects_also_in_a_clone_of_a_fork(bench, github, upstream, fork, script):
    made = github.open_issue(upstream, "Crash on `é`", "Steps:\n\n1. $(run)\n")
    push_as_ann(bench, upstream, "topic")
    github.open_pull(upstream, "topic")
    bench.in_project(script)
    with mock.patch.dict(os.environ, bench.sandbox.env, clear=True):
        assert forge.issue(bench.project, 1) == (made.title, made.body, made.url)
        for number, cause in [(2, "is a pull request"), (3, "Could not resolve")]:
            with pytest.raises(ControlError, match=cause):
                forge.issue(bench.project, number)


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://github.localhost/Acme/App", True),
        ("https://me:dummy@GitHub.localhost:8443/acme/app.git/", True),
        ("git@github.localhost:acme/app.git", True),
        ("ssh://git@ssh.github.localhost:443/acme/app.git", True),
        ("work:acme/app", True),
        ("https://work/acme/app", False),
        ("git@other.localhost:acme/app.git", False),
        ("/github.localhost/acme/app", False),
        ("file:///acme/app", False),
    ],
)
def test_a_remotes_url_names_its_repository(sandbox, need, monkeypatch, url, found):
    (sandbox.root / "ssh_config").write_text("Host work\nHostName github.localhost\n")
    sandbox.install_program("ssh", f'#!/bin/sh\nexec {need("ssh")} -F {sandbox.root}/ssh_config "$@"\n')
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    expected = ("github.localhost", "acme", "app") if found else None
    assert remotes.address_on("github.localhost", url) == expected
