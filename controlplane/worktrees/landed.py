"""Has a commit landed? It has if a remote holds it now, or the default branch holds its content."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane import programs
from controlplane.errors import ControlError, Refusal
from controlplane.store.config import seconds
from controlplane.store.record import Record
from controlplane.worktrees import base, branches, commits, content, dirty, forge, layout
from controlplane.worktrees.git import Git

_MOST_MERGES_TRIED = 40
_FETCH = (*base.FETCH, "--no-prune", "--no-write-commit-graph")
#: What `land` last did: `<the task's tip>:<the commit that holds it>:<the branch>`.
LANDED = "fm_landed"


class Landing(NamedTuple):
    tip: str
    commit: str
    branch: str

    def __str__(self) -> str:
        return ":".join(self)


def last_landing(record: Record) -> Landing | None:
    """It is noted before the branch moves, so it counts only while the branch holds that commit."""
    noted = re.fullmatch("([0-9a-f]+):([0-9a-f]+):(.+)", record.get(LANDED, ""))
    return Landing(*noted.groups()) if noted else None


class Prover:
    """Proves commits of one task landed. It remembers its answers, and writes nothing in the project."""

    def __init__(self, git: Git, record: Record, *, online: bool = True) -> None:
        self.git = git
        self.record = record
        self.online = online
        self.problems: list[str] = []  #: Why a remote or `gh` could not be asked.
        self.merged: list[str] = []  #: The commits whose work is in a lasting branch, not merely pushed.
        self.targets: list[str] = []  #: Those branches, as far as they are here.
        self._proven: set[str] = set()
        self._answers: dict[tuple[str, ...], str | None] = {}
        self._wait = seconds("FM_CONTROL_REMOTE_WAIT", 20)

    @property
    def by_ancestry_only(self) -> bool:
        """`local-only` asks for a true merge, unless it only says that the project has no remote."""
        implied = "fm_base" in self.record and not self.git.remotes
        return self.record.mode == "local-only" and not implied

    def unlanded(
        self, tip: str, refs: branches.Refs, branch: str | None, authored: Callable[[], bool]
    ) -> list[str]:
        """The commits of `tip` that are at risk, newest first. `authored` says if the task made any."""
        landed_as, by_land = self._landed_by_us(refs)
        self.targets = list(filter(None, [*map(refs.branch, self._target_names(refs)), landed_as]))
        self.merged += filter(None, [by_land])
        held = [*self.targets, by_land, self.record.start_commit]
        holders = [commit for commit in held if commit and re.fullmatch("[0-9a-f]+", commit)]
        if tip in self._proven or tip in holders:
            return []
        missing = commits.beyond(self.git, [tip], holders)
        if missing and refs.cached_default and refs.cached_default not in holders and not authored():
            missing = commits.beyond(self.git, [tip], [*holders, refs.cached_default])
        if missing:
            with self._scratch(refs) as git:
                missing = self._look_further(git, tip, holders, refs, branch)
        if not missing:
            self._proven.add(tip)
        return missing

    def redundant(self, lone: Sequence[str], refs: branches.Refs) -> list[str]:
        """Those of `lone` that add nothing to a lasting branch, as a commit before its rebase does not."""
        targets = [*self.targets, *(filter(None, [refs.cached_default]) if self.merged else ())]
        with self._scratch(refs) as git:
            tried = lone[:_MOST_MERGES_TRIED]
            return [tip for tip in tried if any(content.is_inside(git, target, tip) for target in targets)]

    def _target_names(self, refs: branches.Refs) -> list[str | None]:
        own = self.record.base_branch
        return [
            refs.default,
            *([own] if own not in (None, refs.default, self.record.own_branch) else []),
        ]

    def _landed_by_us(self, refs: branches.Refs) -> tuple[str | None, str | None]:
        """The branch that `land` moved and the tip that it put there, if that is still in it."""
        landing = last_landing(self.record)
        if (
            landing
            and (now := refs.branch(landing.branch))
            and commits.is_ancestor(self.git, landing.commit, now)
        ):
            return now, landing.tip
        return None, None

    @contextlib.contextmanager
    def _scratch(self, refs: branches.Refs) -> Iterator[Git]:
        # A merge driver such as `ours` would make any change look merged.
        drivers = {f"merge.{name}.driver": "false" for name in self.git.named("merge", "driver")}
        with self.git.using(drivers).with_scratch_objects(refs.common) as git:
            yield git

    def _look_further(
        self, git: Git, tip: str, holders: list[str], refs: branches.Refs, branch: str | None
    ) -> list[str]:
        targets: list[str | None] = [*self.targets]
        for remote in self.git.remotes:
            listed = self._ask(remote, refs)
            if listed is None:
                # The rescue ref stands in for the confirmation that cannot be had.
                theirs = [refs.cached_default] if remote == "origin" else []
                holders += filter(None, theirs)
            else:
                names = [self._default_of(remote, listed, refs), *self._target_names(refs)[1:]]
                theirs = [listed.get(f"{branches.HEADS}{name}") for name in names]
                holders += listed.values()
                if self.online and commits.beyond(git, [tip], filter(None, theirs), "-1"):
                    self._fetch_moved(git, remote, listed, tip, [*names, branch])
                if not commits.beyond(git, [tip], filter(None, theirs), "-1"):
                    self.merged.append(tip)
                    return []
            targets[:0] = theirs
            if not commits.beyond(git, [tip], holders, "-1"):
                break
        missing = commits.beyond(git, [tip], holders)
        if self.by_ancestry_only:
            return missing
        here = [commit for commit in dict.fromkeys(targets) if commit and git.commit(commit)]
        if not any(content.is_inside(git, target, tip) for target in here):
            if not (head := self.online and self._merged_pull_request(git, branch)):
                return missing
            if commits.beyond(git, [tip], [head], "-1") and not content.holds(git, head, tip):
                # Patches are compared without their white space, so these are not `merged`, and are rescued.
                unmatched = set(
                    git.lines("rev-list", "--cherry-pick", "--right-only", f"{head}...{tip}", "--")
                )
                return [commit for commit in missing if commit in unmatched]
        # If a remote could not be asked, what it was last seen to hold may be gone.
        self.merged += [] if self.problems and self.git.remotes else [tip]
        return []

    def _ask(self, remote: str, refs: branches.Refs) -> dict[str, str] | None:
        if not self.online:
            prefix = f"refs/remotes/{remote}/"
            cached = {name: tip for name, tip in refs.tips.items() if name.startswith(prefix)}
            return {branches.HEADS + name.removeprefix(prefix): tip for name, tip in cached.items()}
        listing = self._ls_remote(remote, "--heads", "--tags", "--", remote)
        rows = (row.partition("\t") for row in (listing or "").split("\n") if row)
        return None if listing is None else {name: tip for tip, _, name in rows}

    def _default_of(self, remote: str, listed: Mapping[str, str], refs: branches.Refs) -> str | None:
        """A remote that lacks our default branch has renamed it, or never used that name."""
        if not self.online or f"{branches.HEADS}{refs.default}" in listed:
            return refs.default
        answer = self._ls_remote(remote, "--symref", "--", remote, "HEAD") or ""
        named = re.search(f"^ref: {branches.HEADS}(.+)\tHEAD$", answer, re.MULTILINE)
        return named[1] if named else None

    def _ls_remote(self, remote: str, *arguments: str) -> str | None:
        if arguments not in self._answers:
            self._answers[arguments] = self._over_network(self.git, remote, "ls-remote", *arguments)
        return self._answers[arguments]

    def _fetch_moved(
        self, git: Git, remote: str, listed: Mapping[str, str], tip: str, names: list[str | None]
    ) -> None:
        """Fetch the branches that may hold `tip` below commits which are not here yet."""
        prefix = f"refs/remotes/{remote}/"
        tracking = git.lines("for-each-ref", "--format=%(refname)", "--contains", tip, prefix)
        likely = {f"{branches.HEADS}{name.removeprefix(prefix)}" for name in (*names, *tracking) if name}
        wanted = [name for name in sorted(likely) if name in listed and not git.commit(listed[name])]
        if wanted:
            self._over_network(git, remote, *_FETCH, "--", remote, *wanted)

    def _over_network(self, git: Git, remote: str, *arguments: str) -> str | None:
        try:
            done = base.for_remote(git, remote, self.record.get("project")).attempt(
                *arguments, timeout=self._wait
            )
        except programs.ProgramError as error:
            self.problems.append(f"remote {remote} could not be asked: {error.message}")
            return None
        if done.status:
            self.problems.append(f"remote {remote} could not be asked: {done.complaint}")
        return None if done.status else done.text

    def _merged_pull_request(self, git: Git, branch: str | None) -> str | None:
        """The head of the task's pull request, if that is merged and the commit can be had."""
        merged = forge.merged_pull_request(self.git, self.record.pr, branch, self.problems.append)
        if merged and merged.remote and not git.commit(merged.head):
            self._over_network(git, merged.remote, *_FETCH, "--", merged.remote, merged.source)
        return git.commit(merged.head) if merged else None


def refusal(
    prover: Prover, worktree: Path, default: str | None, at_stake: Sequence[str], task: str
) -> Refusal:
    shown = prover.git.lines("log", "--no-walk=unsorted", "--format=%h %s", *at_stake[:5], "--")
    more = [f"and {len(at_stake) - 5} more"] if len(at_stake) > 5 else []
    heading = "unpushed commits:"
    if prover.record.mode != "local-only":
        message = f"worktree {worktree} has work not on any remote and not landed."
    elif default is None:
        project = prover.record.project
        message = f"cannot determine default branch for {project}; expected origin/HEAD, main, or master."
    else:
        message = (
            f"local-only worktree {worktree} has work not yet merged into {default} and not on any remote."
        )
        heading = f"commits not yet on {default}:"
    return Refusal(
        "unlanded_work",
        message,
        details=[heading, *shown, *more, *dict.fromkeys(prover.problems)],
        next_step=f"push or merge that work, or keep it as a rescue: fm-teardown {task} --force",
    )


class Risk(NamedTuple):
    """How much a task has that teardown would refuse over."""

    uncommitted: int
    commits: int
    ignored: Sequence[str] = ()  #: The paths whose content has no bearing on it.


def at_risk(record: Record, wired: Sequence[str] = (), refs: branches.Refs | None = None) -> Risk | None:
    """A task's unlanded work going by the last fetch, with no network. None if git cannot tell."""
    try:
        worktree, project = layout.physical(record.worktree), layout.physical(record.project)
        common, directory = layout.repository(project), layout.git_dir(worktree)
        if common is None:
            return None
        git = Git(worktree if directory else project)
        found = dirty.scan(worktree, directory, git, dirty.CACHES, wired) if directory else dirty.Changes()
        refs, prover = refs or branches.Refs(git, common), Prover(git, record, online=False)
        tips = {found.head, refs.branch(branches.own_branch(record.path.stem, record, directory))}
        missing = {each for tip in tips if tip for each in prover.unlanded(tip, refs, None, lambda: False)}
    except (ControlError, OSError, KeyError):
        return None
    return Risk(len(found.risks()), len(missing), [*found.ignored, *found.caches, *found.likely_caches])


def has_landed(record: Record, wired: Sequence[str], *, online: bool = True) -> bool:
    """Whether the task has made commits, all are merged, and nothing is uncommitted."""
    with contextlib.suppress(ControlError, OSError):
        worktree = layout.physical(record.worktree)
        if not (directory := layout.git_dir(worktree)):
            return False
        git = Git(worktree)
        if not commits.history(git, ["HEAD"]).authored:
            return False
        found = dirty.scan(worktree, directory, git, dirty.CACHES, wired)
        if found.risks() or not found.head:
            return False
        refs, prover = branches.Refs(git, layout.common_dir(directory)), Prover(git, record, online=online)
        prover.unlanded(found.head, refs, branches.branch_at(directory), lambda: True)
        in_target = not commits.beyond(git, [found.head], prover.targets, "-1")
        return found.head != record.start_commit and (in_target or found.head in prover.merged)
    return False
