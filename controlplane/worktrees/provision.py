"""Giving a task its worktree, and checking that it still has one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from controlplane import next_steps, programs
from controlplane.effects import Effect
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.store.home import Home
from controlplane.worktrees import branches, layout, moves, ownership
from controlplane.worktrees.git import LOCAL_WAIT, Git, GitError, plain_environment, sole_writer, too_old_for
from controlplane.worktrees.layout import physical
from controlplane.worktrees.starting_point import EXISTING, require_free

#: Remembered while a new worktree's files are being written. What is missing then was never there.
CHECKING_OUT = "worktree.checking_out"
_HOOK_RUN = (2, 36)  # the first git with `git hook run`


class Project(NamedTuple):
    primary: Path
    checkout: Path  #: The one that the user named, or stands in.
    common: Path

    @classmethod
    def find(cls, home: Home, name: str | None) -> Project:
        """Find it from a folder in any of its checkouts, or from a name in the home's `projects/`."""
        start = _top_level(_project_folder(home, name or "."))
        common = layout.repository(start) or start
        return cls(_primary_checkout(start, common), start, common)

    @property
    def fields(self) -> dict[str, str]:
        return {
            "project": str(self.primary),
            "mode": "direct-PR" if Git(self.primary).remotes else "local-only",
        }


def plan_new(home: Home, config: Mapping[str, Any], task: str, project: Project) -> dict[str, str]:
    """The record keys for a worktree that is still to be made."""
    worktree = place_for(home, config, task, project.primary)
    _require_free_place(home, task, worktree, project.common)
    return project.fields | {"worktree": str(worktree)}


def plan_adoption(home: Home, task: str, project: Project, folder: str) -> dict[str, str]:
    """The record keys for a worktree that is there."""
    worktree = _top_level(_folder(folder))
    directory = _linked(worktree, project.primary, project.common)
    _require_unclaimed(home, task, worktree)
    made = branches.made_in(directory)
    own = {"fm_branch": made} if made and branches.branch_at(directory) == made else {}
    return project.fields | {"worktree": str(worktree), **own}


def place_for(home: Home, config: Mapping[str, Any], task: str, project: Path) -> Path:
    """Where a worktree goes by default. If that would be inside the project, it goes beside it."""
    folder = physical(home.path / os.path.expanduser(config.get("worktrees") or "worktrees"))
    if folder.is_relative_to(project):
        folder = project.with_name(f"{project.name}-worktrees")
    return folder / task


def create(call: Call) -> None:
    """Make the recorded worktree and branch. A worktree that is there already is put on the branch."""
    record = call.record
    project, worktree = Path(record.project), physical(record.worktree)
    common, base = layout.repository(project) or project, record["fm_base"]
    new, git, provided = record.own_branch, Git.with_hooks(project), worktree.exists()
    branch = new or record[EXISTING]
    with sole_writer(project):
        if new:
            require_free(branches.Refs(git, common), new, project)
        if provided:
            _linked(worktree, project, common)
            _require_unclaimed(call.home, call.task, worktree)
            if new:
                git.run("branch", "--no-track", new, base)
        else:
            # The checkout may take long, and other commands need not wait for it.
            where = ("--no-track", "-b", new, worktree, base) if new else (worktree, branch)
            call.remember(CHECKING_OUT, True)
            try:
                git.run("worktree", "add", "--quiet", "--no-checkout", *where)
            except GitError:
                call.remember(CHECKING_OUT, None)  # any files there are somebody's own
                raise
        if new:
            call.changed(Effect.BRANCH_MADE, new)
        ownership.mark(call.home, call.task, git_dir := _linked(worktree, project, common), new)
        if upstream := record.get("fm_upstream"):
            git.attempt("branch", f"--set-upstream-to={upstream}", branch)
    layout.share_keys(git_dir, common)
    if provided:
        Git.with_hooks(worktree).run("switch", "--quiet", "--ignore-other-worktrees", branch)
    else:
        _check_out(call, git, worktree, base)
    call.changed(Effect.WORKTREE_MADE, worktree)


def _check_out(call: Call, project: Git, worktree: Path, commit: str) -> None:
    """What `git worktree add` does last. The hook is the project's, as it would be there."""
    git = Git.with_hooks(worktree)
    git.run("reset", "--hard", "--quiet", "--no-recurse-submodules")
    call.remember(CHECKING_OUT, None)
    hook = project.directory / project.text("rev-parse", "--git-path", "hooks/post-checkout")
    arguments = ("0" * len(commit), commit, "1")
    if git.named("hook", "command") and not too_old_for("to run a hook", _HOOK_RUN):
        # Only git knows which of the hooks in its settings apply. It runs the file after them.
        git = git.using({"core.hooksPath": str(hook.parent)})
        done = git.attempt("hook", "run", "--ignore-missing", "post-checkout", "--", *arguments)
    elif os.access(hook, os.X_OK):
        # Through a shell, which like git also runs a script that has no #! line.
        argv: list[str | Path] = ["sh", "-c", '"$0" "$@"', hook, *arguments]
        done = programs.run(argv, timeout=LOCAL_WAIT, env=plain_environment(), cwd=worktree)
    else:
        return
    if done.status:
        raise ControlError("git_failed", f"the post-checkout hook failed in {worktree}: {done.complaint}")


def require_usable(call: Call, doing: str = "relaunch") -> None:
    """Refuse to start an agent in a worktree that is gone, broken, half removed or another task's."""
    recorded = call.record.worktree
    worktree, subject = physical(recorded), f"task {call.task}'s recorded worktree {recorded}"
    finish = next_steps.teardown(call.task)

    def unusable(
        message: str, *details: str, next_step: str | next_steps.Command | None = None
    ) -> ControlError:
        return ControlError("worktree_unusable", message, details=details, next_step=next_step)

    if move := moves.find(call.home, call.task, call.record):
        raise unusable(
            f"task {call.task}: {move}; refusing to {doing}",
            next_step=next_steps.control(call.task, "rebind"),
        )
    if not worktree.is_dir():
        raise unusable(f"{subject} is missing; refusing to {doing}", next_step=finish)
    if call.record.kind != "secondmate" and worktree == physical(call.record.project):
        raise unusable(f"{subject} is the project's primary checkout; refusing to {doing}")
    if holder := ownership.slot_taken_by(call.home, call.task, worktree):
        raise Refusal("worktree_taken", f"{subject} now belongs to {holder}", next_step=finish)
    if call.recall("worktree.released") or call.recall("worktree.aside"):
        raise unusable(f"{subject} was given up by a teardown that did not finish", next_step=finish)
    if not os.path.lexists(worktree / ".git"):
        raise unusable(f"{subject} is not a git worktree root; refusing to {doing}")
    git = Git(worktree)
    # The path matches nothing: git reads HEAD and the index, but need not look at every file.
    status = git.attempt("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno", "--", ".git")
    if status.status or "# branch.oid (initial)" in status.text:
        if not git.commit("HEAD") and git.attempt("symbolic-ref", "--quiet", "HEAD").status:
            repair = next_steps.fleet("doctor")
            raise unusable(f"{subject}: its HEAD cannot be inspected", status.complaint, next_step=repair)
        if status.status:
            raise unusable(f"{subject}: its status cannot be inspected", status.complaint)
    for claim in ownership.other_claims(call.home, call.task, ("worktree",)):
        if claim.path != worktree:
            continue
        if claim.task != call.task and f"# branch.head {branches.branch_for(claim.task)}\n" in status.text:
            raise Refusal("worktree_taken", f"{subject} now belongs to {claim.task}", next_step=finish)
        call.warn(f"task {claim.task} has {recorded} as its worktree too")
    if call.recall("worktree.removal") and git.text("ls-files", "--deleted"):
        raise unusable(f"{subject} was partly removed by a teardown that did not finish", next_step=finish)


def _folder(text: str) -> Path:
    try:
        path = physical(os.path.expanduser(text))
    except FileNotFoundError:
        raise ControlError("no_project", "the current directory no longer exists") from None
    if not os.path.isdir(path):
        prose = any(map(str.isspace, text))
        step = "give instructions with --prompt TEXT, or on standard input with --brief -" if prose else None
        raise ControlError("no_project", f"'{text[:200]}' is not a directory", next_step=step)
    return path


def _project_folder(home: Home, name: str) -> Path:
    listed = home.path / "projects" / name.removeprefix("projects/")
    bare = "/" not in name.removeprefix("projects/").rstrip("/") and name not in (".", "..")
    return (
        physical(listed)
        if bare and os.path.isdir(listed) and not layout.git_dir(Path(name))
        else _folder(name)
    )


def _top_level(folder: Path) -> Path:
    for place in (folder, *folder.parents):
        if layout.git_dir(place):
            return place
    raise ControlError(
        "no_project",
        f"{folder} is not in a git repository",
        next_step="run this in a repository, or name one: fm-spawn <task> <project>",
    )


def _primary_checkout(start: Path, common: Path) -> Path:
    if common.name == ".git":
        return common.parent
    if layout.git_dir(start) == common:
        return start
    # A submodule's repository names its checkout; a bare one has none.
    elsewhere = Git.inside(common).config.get("core.worktree")
    return physical(common / elsewhere) if elsewhere else common


def _require_unclaimed(home: Home, task: str, worktree: Path) -> None:
    if holder := ownership.taken_by(home, task, worktree, ownership.other_claims(home, task)):
        raise Refusal("worktree_taken", f"worktree {worktree} already belongs to task {holder}")


def _linked(worktree: Path, project: Path, common: Path) -> Path:
    if directory := layout.linked_git_dir(worktree, common):
        return directory
    what = "the primary checkout" if layout.git_dir(worktree) == common else "not a linked worktree"
    raise Refusal(
        "not_a_worktree",
        f"{worktree} is {what} of {project}, and a task needs a linked worktree of its own",
        next_step="leave out --worktree, or make one with git worktree add",
    )


def _require_free_place(home: Home, task: str, worktree: Path, common: Path) -> None:
    if os.path.lexists(worktree):
        cause, remedy = "already exists", "adopt it with --worktree"
    elif worktree in layout.registrations(common):
        cause, remedy = "is missing, but git still lists it", "clear it with git worktree remove"
    elif rival := next((each for each in ownership.other_claims(home, task) if each.path == worktree), None):
        cause, remedy = f"is recorded for task {rival.task}", "tear that task down"
    else:
        return
    raise ControlError(
        "worktree_exists", f"{worktree} {cause}", next_step=f"choose another task id, or {remedy}"
    )
