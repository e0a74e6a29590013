"""What the user's git settings say about merges into a branch."""

from __future__ import annotations

from typing import Literal

from controlplane.errors import Refusal
from controlplane.worktrees.git import Git

FastForward = Literal["only", "never", "if possible"]
_OPTIONS: dict[str, FastForward] = {"--ff-only": "only", "--no-ff": "never", "--ff": "if possible"}


def fast_forward(git: Git, branch: str | None) -> FastForward:
    """From the branch's `mergeOptions`, or else from `merge.ff`."""
    for option in reversed(git.config.get(f"branch.{branch}.mergeoptions", "").split()):
        if option in _OPTIONS:
            return _OPTIONS[option]
    if (setting := git.config.get("merge.ff")) == "only":
        return "only"
    return "never" if setting is not None and _is_false(git, "merge.ff") else "if possible"


def pull_merges(git: Git, branch: str) -> bool:
    """Whether `git pull` may make a merge commit on the branch."""
    for key in (f"branch.{branch}.rebase", "pull.rebase"):
        if key in git.config:
            if not _is_false(git, key):
                return False
            break
    return git.config.get("pull.ff", fast_forward(git, branch)) != "only"


def _is_false(git: Git, key: str) -> bool:
    return git.attempt("config", "--type=bool", key).text == "false\n"


def no_merge_commit(branch: str, next_step: str) -> Refusal:
    message = f"{branch} would get a merge commit, and your git settings allow it only fast-forwards"
    return Refusal("not_fast_forward", message, next_step=next_step)


def require_signature(git: Git, commit: str) -> None:
    """Under `merge.verifySignatures`, git merges only a commit with a good signature."""
    if git.is_set("merge.verifySignatures") and (done := git.attempt("verify-commit", commit)).status:
        raise Refusal(
            "unsigned_commit",
            f"merge.verifySignatures is set, and {commit[:9]} has no good signature",
            details=[done.complaint],
            next_step="sign that commit, or land with --squash or --rebase",
        )
