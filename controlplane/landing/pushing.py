"""Pushing the base. It never forces, and pushes no other ref."""

from __future__ import annotations

from controlplane import next_steps
from controlplane.errors import ControlError, Refusal
from controlplane.landing.bases import Base
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN, MEND_FOR_THE_HOOK, Mendable
from controlplane.programs import Finished
from controlplane.worktrees.base import for_remote
from controlplane.worktrees.branches import HEADS
from controlplane.worktrees.git import Git


def destination(git: Git, base: Base) -> tuple[str, str]:
    """The remote and the branch to which `git push` would send it."""
    configured = git.config.get(f"branch.{base.name}.pushremote") or git.config.get("remote.pushdefault")
    if not (remote := configured or base.remote):
        message = f"{base.name} has no remote to push to"
        raise ControlError("no_remote", message, next_step="land with --no-push")
    rule = git.config.get("push.default", "simple")
    if remote != base.remote or base.name_on_remote == base.name or rule in ("current", "matching"):
        return remote, base.name
    if rule in ("upstream", "tracking"):
        return remote, base.name_on_remote
    raise ControlError(
        "no_remote",
        f"{base.name} follows {remote}/{base.name_on_remote}, and git pushes to another name only if told to",
        next_step="run git config push.default upstream, or land with --no-push",
    )


def push(checkout: Checkout, base: Base, commit: str) -> Finished:
    remote, branch = destination(checkout.git, base)
    git = for_remote(Git.committing(checkout.root, checkout.project), remote, checkout.project)
    only_this = git.using({f"remote.{remote}.mirror": "false"})
    if git.config.get("push.recursesubmodules") == "only":  # git would succeed, and not push the branch
        only_this = only_this.using({"push.recurseSubmodules": "on-demand"})
    return only_this.perform("push", "--no-follow-tags", "--", remote, f"{commit}:{HEADS}{branch}")


def refusal(task: str, base: Base, done: Finished) -> Refusal:
    said = done.stdout.decode(errors="replace").strip().splitlines()[-LINES_SHOWN:]
    is_protected = any("[remote rejected]" in line for line in said)
    message = f"{base.name} could not be pushed, so it stays where it was here too"
    # git says no more than this where its `pre-push` hook has refused. It names any other cause.
    has_own_cause = any(line.startswith(("fatal: ", " ! [")) for line in said)
    if not has_own_cause and any(line.startswith("error: failed to push") for line in said):
        return Mendable("push_refused", message, said, MEND_FOR_THE_HOOK)
    return Refusal(
        "push_refused",
        message,
        details=said,
        next_step=next_steps.control(task, "land", "--pr")
        if is_protected
        else "run this command again, or add --no-push",
    )
