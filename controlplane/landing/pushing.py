"""Pushing the base. It never forces, and pushes no other ref."""

from __future__ import annotations

from controlplane import next_steps
from controlplane.errors import ControlError, Refusal
from controlplane.landing.bases import Base
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN
from controlplane.programs import Finished
from controlplane.worktrees.base import for_remote
from controlplane.worktrees.branches import HEADS
from controlplane.worktrees.git import Git


def remote_for(git: Git, base: Base) -> str:
    """Where `git push` would send the branch."""
    configured = git.config.get(f"branch.{base.name}.pushremote") or git.config.get("remote.pushdefault")
    if remote := configured or base.remote:
        return remote
    raise ControlError("no_remote", f"{base.name} has no remote to push to", next_step="land with --no-push")


def push(checkout: Checkout, base: Base, commit: str) -> Finished:
    remote = remote_for(checkout.git, base)
    git = for_remote(Git.committing(checkout.root, checkout.project), remote, checkout.project)
    only_this = git.using({f"remote.{remote}.mirror": "false"})
    if git.config.get("push.recursesubmodules") == "only":  # git would succeed, and not push the branch
        only_this = only_this.using({"push.recurseSubmodules": "on-demand"})
    return only_this.perform("push", "--no-follow-tags", "--", remote, f"{commit}:{HEADS}{base.name}")


def refusal(task: str, base: Base, done: Finished) -> Refusal:
    said = done.stdout.decode(errors="replace").strip().splitlines()[-LINES_SHOWN:]
    is_protected = any("[remote rejected]" in line for line in said)
    return Refusal(
        "push_refused",
        f"{base.name} could not be pushed, so it stays where it was here too",
        details=said,
        next_step=next_steps.control(task, "land", "--pr")
        if is_protected
        else "run this command again, or add --no-push",
    )
