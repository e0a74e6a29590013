"""GitHub's repositories, pull requests and issues, through `gh`.

gh chooses the repository that a clone is for: in a clone of a fork, that is the remote `upstream`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store.config import seconds
from controlplane.worktrees import layout, remotes
from controlplane.worktrees.branches import HEADS
from controlplane.worktrees.git import Git, plain_environment
from controlplane.worktrees.remotes import Address

# With these gh colours its JSON, or buries its error in a trace.
_FOR_A_TERMINAL = ("CLICOLOR_FORCE", "GH_FORCE_TTY", "GH_DEBUG", "DEBUG")
_MOST_LISTED = "--limit=100"


class Repository(NamedTuple):
    address: Address  #: Under its present name.
    parent: Address | None  #: What it is a fork of.
    default_branch: str
    archived: bool
    has_issues: bool


class Pull(NamedTuple):
    """A pull request."""

    url: str
    base: str
    branch: str
    head: str  #: The commit.
    source: Address | None  #: The repository that has the branch, unless that was deleted.
    merged: bool

    @property
    def repository(self) -> Address:
        return _repository_of(self.url)

    @property
    def ref(self) -> str:
        """Where its repository keeps the head, even after the branch is deleted."""
        return f"refs/pull/{self.url.rpartition('/')[2]}/head"


class Merged(NamedTuple):
    """The head of a merged pull request, and where to fetch it from."""

    head: str
    remote: str | None
    source: str


class Issue(NamedTuple):
    title: str
    body: str
    url: str


def repository(directory: Path, address: Address | None = None) -> Repository:
    """The repository at `address`, or else the one that gh opens this clone's pull requests in."""
    name = str(address or os.environ.get("GH_REPO", ""))  # `repo view` alone ignores that variable
    found = _ask(
        directory,
        f"show the repository {name}" if name else "find the project on GitHub",
        ["repo", "view", *filter(None, [name])],
        "url,parent,defaultBranchRef,isArchived,hasIssuesEnabled",
    )
    here, parent = _repository_of(found["url"]), found["parent"]
    return Repository(
        here,
        Address.of(here.host, parent["owner"]["login"], parent["name"]) if parent else None,
        found["defaultBranchRef"]["name"],
        found["isArchived"],
        found["hasIssuesEnabled"],
    )


def remote_for(git: Git, wanted: Address) -> str:
    """The remote that fetches from this repository, perhaps under a name that it once had."""
    addresses = remotes.on_host(git, wanted.host)
    for remote, address in addresses.items():
        if address == wanted:
            return remote
    for remote, address in addresses.items():
        try:
            if repository(git.directory, address).address == wanted:
                return remote
        except ControlError as error:
            if error.code != "gh_failed":  # which is what a remote that no longer exists gives
                raise
    raise ControlError(
        "no_remote",
        f"no remote of {git.directory} fetches from {wanted}",
        next_step="add one with git remote add, or choose another repository with gh repo set-default",
    )


_PULL_FIELDS = "url,state,baseRefName,headRefName,headRefOid,headRepository,headRepositoryOwner"


def pull_request(directory: Path, which: str) -> Pull:
    """The pull request with this number or URL."""
    return _as_pull(_ask(directory, f"show pull request {which}", ["pr", "view", which], _PULL_FIELDS))


def open_pull_request(
    directory: Path, target: Address, base: str, source: Address, branch: str
) -> Pull | None:
    """The pull request that is open in `target` for `base`, from this branch of `source`."""
    listed = _list(directory, branch, f"--repo={target}", f"--base={base}", "--state=open")
    return next((pull for pull in listed if pull.source == source), None)


def create_pull_request(
    directory: Path, target: Address, base: str, source: Address, branch: str, message: str
) -> str:
    """Open a pull request, and return its URL. The first line of `message` is its title."""
    title, _, body = message.strip().partition("\n")
    head = branch if source == target else f"{source.owner}:{branch}"
    options = (f"--repo={target}", f"--base={base}", f"--head={head}", f"--title={title.strip()}")
    done = _gh(directory, "pr", "create", *options, "--body-file=-", stdin=os.fsencode(body.strip()))
    url = done.text.strip().rpartition("\n")[2]
    if done.status or not url.startswith("http"):
        raise ControlError("gh_failed", f"gh opened no pull request: {done.complaint}")
    return url


def merged_pull_request(
    git: Git, recorded: str | None, branch: str | None, on_problem: Callable[[str], None]
) -> Merged | None:
    """The `recorded` pull request, or else the branch's, if it is merged."""
    try:
        if recorded and not recorded.startswith("-"):
            pull: Pull | None = pull_request(git.directory, recorded)
        elif branch and remotes.any_is_hosted(git):
            pull = _merged_from(git, branch)
        else:
            return None
    except ControlError as error:
        # With none recorded, the project may well not be on GitHub.
        if error.code != "program_missing" and (recorded or error.code != "gh_failed"):
            on_problem(error.message)
        return None
    if not pull or not pull.merged:
        return None
    try:
        return Merged(pull.head, remote_for(git, pull.repository), pull.ref)
    except ControlError:
        return Merged(pull.head, next(iter(git.remotes), None), pull.head)  # a fork may have the commit


def _merged_from(git: Git, branch: str) -> Pull | None:
    """The latest pull request that was merged from this branch. Others' forks may use the same name."""
    listed, tip = _list(git.directory, branch, "--state=merged"), git.commit(HEADS + branch)
    if not listed:
        return None
    ours = remotes.on_host(git, listed[0].repository.host).values()
    exact = [pull for pull in listed if pull.head == tip]
    from_a_remote = [pull for pull in listed if pull.source in ours]
    return (exact or from_a_remote or listed)[0]


def issue(directory: Path, number: int) -> Issue:
    """The project's issue. A fork that keeps no issues of its own has those of its parent."""
    project = repository(directory)
    tracker = project.parent if project.parent and not project.has_issues else project.address
    arguments = ["issue", "view", str(number), f"--repo={tracker}"]
    found = _ask(directory, f"show issue {number} of {tracker}", arguments, "title,body,url")
    if found["url"].split("/")[-2] == "pull":
        message = f"{found['url']} is a pull request, not an issue"
        raise ControlError("not_an_issue", message, next_step=f"work on it with --pr {number}")
    return Issue(found["title"], found["body"], found["url"])


def _list(directory: Path, branch: str, *filters: str) -> list[Pull]:
    """Pull requests from any repository's branch of this name, newest first."""
    arguments = ["pr", "list", f"--head={branch}", *filters, _MOST_LISTED]
    listed = _ask(directory, f"list the pull requests of {branch}", arguments, _PULL_FIELDS)
    return [_as_pull(found) for found in listed]


def _as_pull(found: dict[str, Any]) -> Pull:
    source = None
    if found["headRepository"]:
        host = _repository_of(found["url"]).host
        source = Address.of(host, found["headRepositoryOwner"]["login"], found["headRepository"]["name"])
    base, branch, head = found["baseRefName"], found["headRefName"], found["headRefOid"]
    return Pull(found["url"], base, branch, head, source, merged=found["state"] == "MERGED")


def _repository_of(url: str) -> Address:
    """The repository in the URL of a page on GitHub."""
    host, owner, name = url.split("/")[2:5]
    return Address.of(host, owner, name)


def _ask(directory: Path, purpose: str, arguments: Sequence[str], fields: str) -> Any:
    """What gh answers in JSON."""
    done = _gh(directory, *arguments, "--json", fields)
    try:
        return json.loads(done.text)
    except ValueError:
        message = f"gh cannot {purpose}: {done.complaint}"
        raise ControlError("gh_failed", message, next_step="gh auth status") from None


def _gh(directory: Path, *arguments: str, stdin: bytes = b"") -> programs.Finished:
    environment = {name: value for name, value in plain_environment().items() if name not in _FOR_A_TERMINAL}
    environment |= {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
    if layout.is_git_dir(directory):
        environment["GIT_DIR"] = str(directory)  # its git may be set to use a bare repository only by name
    limit = seconds("FM_CONTROL_REMOTE_WAIT", 20)
    done = programs.run(["gh", *arguments], timeout=limit, env=environment, cwd=directory, stdin=stdin)
    if done.status and (lack := re.match(r"(Unknown JSON field|unknown flag): \S+", done.complaint)):
        raise programs.ProgramError(
            "program_too_old",
            f"gh is too old ({lack[0]}): pull requests need gh 2.18 or later",
            next_step="put a newer gh first on PATH",
        )
    return done
