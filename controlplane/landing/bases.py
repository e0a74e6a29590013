"""The branch that a task lands in: where it is here, and where its remote has it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from controlplane.errors import ControlError, Refusal
from controlplane.landing import policy
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN
from controlplane.worktrees import base, commits, merges
from controlplane.worktrees.branches import HEADS, Refs
from controlplane.worktrees.git import Git


class Diverged(Refusal):
    """A branch and its remote's each have new commits, and cannot simply be merged."""

    def __init__(self, name: str, theirs: str, conflicts: Sequence[str]) -> None:
        self.conflicts = conflicts
        cause = "they conflict" if conflicts else "your git settings allow no merge commit"
        super().__init__(
            "base_diverged",
            f"{name} and {theirs} have diverged, and {cause}",
            details=[f"conflict: {path}" for path in conflicts[:LINES_SHOWN]],
            next_step=f"run git pull on {name}, then run this command again",
        )


class Base(NamedTuple):
    name: str
    remote: str | None
    name_on_remote: str
    local: str | None  #: The branch's tip here.
    pushed: str | None  #: Its tip on the remote, as last fetched.

    @classmethod
    def read(cls, git: Git, refs: Refs, name: str) -> Base:
        name = refs.symbolic.get(HEADS + name, name).removeprefix(HEADS)
        remote, there = base.remote_of(git, name), base.name_on_remote(git, name)
        return cls(name, remote, there, refs.branch(name), refs.remote(there, remote))

    @property
    def tips(self) -> list[str]:
        return list(dict.fromkeys(tip for tip in (self.local, self.pushed) if tip))

    def newest(self, git: Git, make_commit: Callable[..., str] = merges.throwaway_commit) -> base.Tip:
        """The commit that has all of both tips. If they have diverged, `make_commit` makes their merge."""
        local, pushed, theirs = self.local, self.pushed, f"{self.remote}/{self.name_on_remote}"
        if local and (not pushed or commits.is_ancestor(git, pushed, local)):
            return base.Tip(self.name, local)
        if not pushed:
            message = f"there is no branch '{self.name}'"
            raise ControlError("bad_base", message, next_step="name one with land --into, or update --onto")
        if not local or commits.is_ancestor(git, local, pushed):
            return base.Tip(theirs, pushed)
        merged = merges.merge(git, local, pushed)
        if merged.tree is None or not policy.pull_merges(git, self.name):
            raise Diverged(self.name, theirs, merged.conflicts)
        return base.Tip(f"{self.name} and {theirs}", make_commit(git, merged.tree, local, pushed))


def fetch(checkout: Checkout, names: Sequence[str], warn: Callable[[str], None]) -> None:
    """Offline, it says so and goes on."""
    if remote := base.remote_of(checkout.git, names[0]):
        base.fetch(base.for_remote(checkout.git, remote, checkout.project), list(names), warn)
