"""`land --pr`: pushing the task's branch, and opening its pull request."""

from __future__ import annotations

import contextlib
from pathlib import Path

from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.worktrees import base, branches, forge
from controlplane.worktrees.git import Git, failure, sole_writer


class PullRequest:
    """Making one refuses whatever can be refused before the push, and changes nothing."""

    def __init__(self, task: Transaction, root: Path, branch: str | None, into: str) -> None:
        git = Git(root)
        if not (branch and (remote := base.remote_of(git, into))):
            raise ControlError(
                "no_remote",
                "a pull request needs a remote, and a task that is on a branch",
                next_step="land without --pr",
            )
        if not task.dry_run:
            forge.gh(root, "--version")
        self._task, self._root, self._branch, self._into = task, root, branch, into
        self._remote = git.config.get("remote.pushdefault") or remote
        #: The remote whose copy of the base the pull request is for.
        self.base_remote = remote

    def describe(self) -> str:
        return f"push {self._branch} and open a pull request for {self._into}"

    def open(self, tip: str, message: str | None) -> str:
        """Push `tip`, record the pull request in the task, and return its URL."""
        task, root, branch, remote = self._task, self._root, self._branch, self._remote
        done = Git.with_hooks(root).attempt(
            "push", "--quiet", "--", remote, f"{tip}:{branches.HEADS}{branch}"
        )
        if done.status:
            raise failure(f"git would not push {branch} to {remote}", done)
        task.changed(f"pushed {branch} to {remote}")
        with sole_writer(root):
            Git(root).attempt("branch", f"--set-upstream-to={remote}/{branch}", branch)
        url = None
        with contextlib.suppress(ControlError):
            found = forge.view(root, branch, "state", "url")
            url = found["url"] if found["state"] == "OPEN" else None
        if not url:
            title, _, body = (message or "").partition("\n")
            text = [f"--title={title}", f"--body={body.strip()}"] if title else ["--fill"]
            done = forge.gh(root, "pr", "create", "--base", self._into, "--head", branch, *text)
            if done.status or not (url := done.text.strip().rpartition("\n")[2]).startswith("http"):
                raise ControlError("gh_failed", f"gh opened no pull request: {done.complaint}")
            task.changed(f"opened {url}")
        if (earlier := task.record.get("pr", url)) != url:
            task.warn(f"the task's pull request is now {url}; {earlier} was left as it is")
        task.rewrite({"pr": url})
        return str(url)
