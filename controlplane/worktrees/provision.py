"""Giving a task its worktree, and checking that it still has one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlplane import programs
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.store.home import Home
from controlplane.worktrees import branches, layout, moves, ownership
from controlplane.worktrees.git import LOCAL_WAIT, Git, plain_environment, sole_writer
from controlplane.worktrees.layout import physical

#: Remembered while a new worktree's files are being written. What is missing then was never there.
CHECKING_OUT = "worktree.checking_out"


class Taken(ControlError):
    """The task's branch exists already."""


def plan(
    home: Home, config: Mapping[str, Any], task: str, project: str | None, base: str | None, adopt: str | None
) -> dict[str, str]:
    """The record keys that say where a new task works. Writes nothing and asks no remote."""
    start = _top_level(_project_folder(home, project) if project else _folder(adopt or "."))
    common = layout.repository(start) or start
    primary = _primary_checkout(start, common)
    git = Git(primary)
    fields = {"project": str(primary), "mode": "direct-PR" if git.remotes else "local-only"}
    if adopt:
        return fields | _adoption(home, task, _top_level(_folder(adopt)), primary, common)
    refs, branch = branches.Refs(git, common), branches.branch_for(task)
    commit = _base_commit(Git(start), refs, base)
    worktree = place_for(home, config, task, primary)
    _require_free_branch(refs, branch, primary)
    _require_free_place(home, task, worktree, common)
    return fields | {"worktree": str(worktree), "fm_branch": branch, "fm_base": commit}


def place_for(home: Home, config: Mapping[str, Any], task: str, project: Path) -> Path:
    """Where a worktree goes by default. If that would be inside the project, it goes beside it."""
    folder = physical(home.path / os.path.expanduser(config.get("worktrees") or "worktrees"))
    if folder.is_relative_to(project):
        folder = project.with_name(f"{project.name}-worktrees")
    return folder / task


def create(call: Call) -> None:
    """Make the recorded worktree and branch. A worktree that is there already is put on the branch."""
    record = call.record
    project, worktree = Path(record["project"]), physical(record["worktree"])
    common, branch, base = layout.repository(project) or project, record["fm_branch"], record["fm_base"]
    git, provided = Git.with_hooks(project), worktree.exists()
    with sole_writer(project):
        _require_free_branch(branches.Refs(git, common), branch, project)
        if provided:
            _linked(worktree, project, common)
            _require_unclaimed(call.home, call.task, worktree)
            git.run("branch", "--no-track", branch, base)
        else:
            # The checkout may take long, and other commands need not wait for it.
            git.run("worktree", "add", "--quiet", "--no-checkout", "--no-track", "-b", branch, worktree, base)
        call.changed(f"made the branch {branch}")
        ownership.mark(call.home, call.task, _linked(worktree, project, common), branch)
    if provided:
        Git.with_hooks(worktree).run("switch", "--quiet", "--ignore-other-worktrees", branch)
    else:
        _check_out(call, git, worktree, base)
    call.changed(f"made the worktree {worktree}")


def _check_out(call: Call, project: Git, worktree: Path, commit: str) -> None:
    """What `git worktree add` does last. The hook is the project's, as it would be there."""
    call.remember(CHECKING_OUT, True)
    Git.with_hooks(worktree).run("reset", "--hard", "--quiet", "--no-recurse-submodules")
    call.remember(CHECKING_OUT, None)
    hook = project.directory / project.text("rev-parse", "--git-path", "hooks/post-checkout")
    if os.access(hook, os.X_OK):
        # Through a shell, which like git also runs a script that has no #! line.
        argv: list[str | Path] = ["sh", "-c", '"$0" "$@"', hook, "0" * len(commit), commit, "1"]
        if (done := programs.run(argv, timeout=LOCAL_WAIT, env=plain_environment(), cwd=worktree)).status:
            raise ControlError("git_failed", f"the hook {hook} failed in {worktree}: {done.complaint}")


def prepare(call: Call) -> None:
    """Copy the project's listed files into the new worktree, then run its set-up command there."""
    if call.config.get("projects"):
        from controlplane.worktrees import project_setup

        project_setup.apply(call)


def require_usable(call: Call) -> None:
    """Refuse to start an agent in a worktree that is gone, broken, half removed or another task's."""
    recorded = call.record["worktree"]
    worktree, subject = physical(recorded), f"task {call.task}'s recorded worktree {recorded}"
    finish = f"fm-teardown {call.task}"

    def unusable(message: str, *details: str, next_step: str | None = None) -> ControlError:
        return ControlError("worktree_unusable", message, details=details, next_step=next_step)

    if move := moves.find(call.home, call.task, call.record):
        raise unusable(
            f"task {call.task}: {move}; refusing to relaunch", next_step=f"fm-control {call.task} rebind"
        )
    if not worktree.is_dir():
        raise unusable(f"{subject} is missing; refusing to relaunch", next_step=finish)
    if call.record.get("kind") != "secondmate" and worktree == physical(call.record["project"]):
        raise unusable(f"{subject} is the project's primary checkout; refusing to relaunch")
    if holder := ownership.slot_taken_by(call.home, call.task, worktree):
        raise Refusal("worktree_taken", f"{subject} now belongs to {holder}", next_step=finish)
    if call.recall("worktree.released") or call.recall("worktree.aside"):
        raise unusable(f"{subject} was given up by a teardown that did not finish", next_step=finish)
    if not os.path.lexists(worktree / ".git"):
        raise unusable(f"{subject} is not a git worktree root; refusing to relaunch")
    git = Git(worktree)
    # The path matches nothing: git reads HEAD and the index, but need not look at every file.
    status = git.attempt("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno", "--", ".git")
    if status.status or "# branch.oid (initial)" in status.text:
        if not git.commit("HEAD") and git.attempt("symbolic-ref", "--quiet", "HEAD").status:
            repair = "fm-fleet doctor"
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
    if not path.is_dir():
        raise ControlError("no_project", f"'{text}' is not a directory")
    return path


def _project_folder(home: Home, name: str) -> Path:
    listed = home.path / "projects" / name.removeprefix("projects/")
    bare = "/" not in name.removeprefix("projects/").rstrip("/") and name not in (".", "..")
    return physical(listed) if bare and listed.is_dir() and not layout.git_dir(Path(name)) else _folder(name)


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


def _adoption(home: Home, task: str, worktree: Path, project: Path, common: Path) -> dict[str, str]:
    directory = _linked(worktree, project, common)
    _require_unclaimed(home, task, worktree)
    made = ownership.read_mark(directory).get("branch")
    own = {"fm_branch": made} if made and branches.branch_at(directory) == made else {}
    return {"worktree": str(worktree), **own}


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


def _base_commit(git: Git, refs: branches.Refs, base: str | None) -> str:
    if base:
        if commit := git.commit(base) or git.commit(f"refs/remotes/origin/{base}"):
            return commit
        raise ControlError("bad_base", f"'{base}' names no commit in {git.directory}")
    if commit := refs.branch(refs.default) or refs.cached_default or git.commit("HEAD"):
        return commit
    raise ControlError(
        "no_commit",
        f"{git.directory} has no commit to start from",
        next_step="make a first commit there, then run this command again",
    )


def _require_free_branch(refs: branches.Refs, branch: str, project: Path) -> None:
    for name in (ref.removeprefix(branches.HEADS) for ref in refs.tips):
        if f"{branch}/".startswith(f"{name}/") or name.startswith(f"{branch}/"):
            clash = "" if name == branch else f", so git cannot make {branch}"
            raise Taken(
                "branch_exists",
                f"branch {name} already exists in {project}{clash}",
                next_step="choose another task id, rename that branch, or adopt its worktree with --worktree",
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
