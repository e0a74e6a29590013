"""Which hosted repository a remote stands for, and where git pushes a branch."""

from __future__ import annotations

import re
from typing import NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store.config import seconds
from controlplane.worktrees.branches import HEADS
from controlplane.worktrees.git import Git

# As a URL with a scheme, or in scp's form.
_HOSTED = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?(scheme)(?::\d+)?/|:/?)"
    r"(?P<owner>[^/]+)/(?P<name>[^/]+?)(?:\.git)?/?"
)


class Address(NamedTuple):
    """A hosted repository. As text it is what gh's `--repo` takes."""

    host: str
    owner: str
    name: str

    @classmethod
    def of(cls, host: str, owner: str, name: str) -> Address:
        """Return the address in lower case, since GitHub ignores case."""
        return cls(host.lower(), owner.lower(), name.lower())

    def __str__(self) -> str:
        return "/".join(self)


class Destination(NamedTuple):
    """Where a branch is pushed."""

    remote: str  #: A remote's name, or a URL.
    branch: str


def address_on(host: str, url: str) -> Address | None:
    """The repository that a git URL names, if it is on this host or on an ssh alias of it."""
    if not (parts := _HOSTED.fullmatch(url)):
        return None
    named = parts["host"].lower()
    if named != host and "ssh" in (parts["scheme"] or "ssh"):
        named = _behind_ssh_alias(parts["host"])
    if named not in (host, f"ssh.{host}", f"www.{host}"):
        return None
    return Address.of(host, parts["owner"], parts["name"])


def _behind_ssh_alias(alias: str) -> str:
    try:
        settings = programs.run(["ssh", "-G", alias], timeout=10, only_reads=True).text
    except programs.ProgramError:
        return alias
    found = re.search(r"(?m)^hostname (.+)$", settings)
    return found[1] if found else alias


def on_host(git: Git, host: str) -> dict[str, Address]:
    """The remotes that fetch from this host, each with its repository."""
    addresses = {remote: address_on(host, _fetch_url(git, remote)) for remote in git.remotes}
    return {remote: address for remote, address in addresses.items() if address}


def any_is_hosted(git: Git) -> bool:
    return any(_HOSTED.fullmatch(_fetch_url(git, remote)) for remote in git.remotes)


def _fetch_url(git: Git, remote: str) -> str:
    return git.text("ls-remote", "--get-url", "--", remote)


def push_urls(git: Git, remote: str) -> list[str]:
    if remote not in git.remotes:
        return [remote]
    return git.lines("remote", "get-url", "--push", "--all", "--", remote)


def destination(git: Git, branch: str, base: str) -> Destination | None:
    """Where git pushes `branch`. A branch with no setting of its own follows the `pushRemote` of `base`."""
    said = git.text("for-each-ref", "--format=%(refname) %(push:remoteref)", HEADS + branch)
    mapped = said.removeprefix(f"{HEADS}{branch} ")  # by `remote.<name>.push`
    name = mapped.removeprefix(HEADS) if mapped != said and mapped.startswith(HEADS) else branch
    # In git's order. It names no remote for a branch that has no setting, or that is not made yet.
    keys = [f"branch.{branch}.pushremote", "remote.pushdefault"]
    # By default git does not push to where a branch was only started from, such as upstream/main.
    tracks_its_copy = git.config.get(f"branch.{branch}.merge", HEADS + name) == HEADS + name
    if tracks_its_copy or git.config.get("push.default", "simple") != "simple":
        keys.append(f"branch.{branch}.remote")
    for key in (*keys, f"branch.{base}.pushremote"):
        if (remote := git.config.get(key)) and remote != ".":
            return Destination(remote, name)
    if "origin" in git.remotes or len(git.remotes) == 1:
        return Destination(git.remotes[0], name)
    return None


def tip_at(git: Git, remote: str, branch: str) -> str | None:
    """Where a branch is now, on a remote or at a URL."""
    limit = seconds("FM_CONTROL_REMOTE_WAIT", 20)
    done = git.attempt("ls-remote", "--", remote, HEADS + branch, timeout=limit)
    if done.status:
        raise ControlError("git_failed", f"git cannot look for the remote's {branch}: {done.complaint}")
    tips = {name: tip for tip, _, name in (row.partition("\t") for row in done.text.split("\n"))}
    return tips.get(HEADS + branch)


def tracking(git: Git, branch: str | None, remote: str | None) -> Git:
    """git as it would be if `branch` tracked `remote`, for fetching that remote's copy of it."""
    return git.using({f"branch.{branch}.remote": remote}) if branch and remote else git
