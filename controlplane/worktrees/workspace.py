"""Teardown's view of a task's git worktree: check it, rescue it, release it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.effects import Effect
from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.hookspecs import Call
from controlplane.worktrees import (
    branches,
    commits,
    dirty,
    landed,
    pool,
    provision,
    removal,
    tree,
)
from controlplane.worktrees.git import Git, GitError
from controlplane.worktrees.inventory import Inventory
from controlplane.worktrees.removers import Remover, RuntimeRemoval, SlotNotice, remover_for
from controlplane.worktrees.site import Site

if TYPE_CHECKING:
    from controlplane.worktrees.rescue import Rescue

_RISKS_SHOWN = 20


class GitWorkspace:
    """Implements `hookspecs.Workspace` for a linked worktree, a pool slot, or a runtime's own worktree."""

    def __init__(
        self,
        call: Call,
        wired: Callable[[], Sequence[str]],
        by_runtime: RuntimeRemoval | None,
        slot_notice: SlotNotice,
    ) -> None:
        self._call = call
        self._wired = wired
        self._by_runtime = by_runtime
        self._slot_notice = slot_notice
        self._site: Site | None = None
        self._inventory: Inventory | None = None
        self._changes: dirty.Changes | None = None
        self._config: dict[str, str] = {}
        self._prover: landed.Prover | None = None
        self._wiring: set[str] = set()

    @property
    def site(self) -> Site:
        self._site = self._site or Site(self._call)
        return self._site

    @property
    def owned(self) -> bool:
        return self.site.owned

    @property
    def _remover(self) -> Remover:
        return remover_for(self._call, self.site, self._by_runtime, self._slot_notice)

    def check(self) -> None:
        self._site = self._inventory = None
        site = self.site
        if site.stranded:
            tree.Walk(site.root).require_removable()
        if site.left_to or site.stranded or site.common is None:
            return
        self._remover.check()
        try:
            self._inventory = self._look(site, site.common)
            if not self._call.force and self._call.record.kind != "scout":
                self._require_committed(self._inventory)
                self._require_landed(self._inventory)
        except GitError as error:
            raise Refusal(
                "worktree_unreadable",
                f"cannot inspect worktree {site.worktree} for uncommitted or unlanded work.",
                details=[error.message],
                next_step="repair what git complains of, then run this command again",
            ) from None

    def preview(self) -> Iterator[str]:
        call, site, inventory = self._call, self.site, self._inventory
        if site.left_to:
            yield f"leave the worktree {site.worktree} to {site.left_to}"
        if site.stranded:
            yield f"rescue every file of {site.worktree}, and remove it"
        if inventory and self._needs_rescue(inventory, lone := self._lone_commits(inventory)):
            from controlplane.worktrees import rescue

            upcoming, _ = rescue.upcoming(call.home, call.task, inventory.git)
            yield from (f"rescue commit {commit[:12]} and its ancestors" for commit in lone)
            yield from (f"rescue to {upcoming.folder}: {risk}" for risk in inventory.found.risks())
            kept = inventory.found.ignored if inventory.private else ()
            yield from (
                f"move ignored {path} to {upcoming.files}" for path in kept if path not in inventory.wired
            )
            likely = inventory.found.likely_caches if inventory.set_aside else ()
            yield from (f"set {path} aside for {rescue.SET_ASIDE_DAYS} days" for path in likely)
        yield from self._remover.preview(inventory)
        if not site.left_to and (owner := pool.read_owner(site.worktree)) and owner.task == call.task:
            yield f"remove {site.worktree.parent / pool.OWNER_FILE}"
        if inventory and inventory.branch_tip:
            yield f"delete the branch {branches.HEADS}{inventory.branch} at {inventory.branch_tip[:12]}"

    def preserve(self) -> None:
        if self._site is None:
            self.check()
        if self._remover.in_place:
            self._keep()  # a pool may reset its slot as soon as the pane closes

    def release(self) -> Mapping[str, Any]:
        call = self._call
        self._remover.wait_until_free()
        self._site = None  # the folder may have changed hands
        remover = self._remover
        with remover.last_look():
            self.check()  # a closing shell or a person may have written since
            self._keep()
        remover.remove(self.site, self._inventory)
        site, inventory = self.site, self._inventory
        if site.begun and not site.left_to:
            removal.remove_broken_git_dir(site.begun)
        if not site.left_to:
            pool.clear_owner(site.worktree, call.task)
        elif (branch := call.record.own_branch) and Git(site.project).commit(branches.HEADS + branch):
            call.warn(f"kept the branch {branch}, since the worktree is left to {site.left_to}")
        deleted = self._delete_branch(inventory) if inventory else None
        result = {"left_to": site.left_to, "deleted_branch": deleted, **self._rescue_facts()}
        if call.verb == "teardown":
            from controlplane.worktrees import upkeep

            upkeep.tidy(call.home)
        return {key: value for key, value in result.items() if value}

    def _rescue_facts(self) -> dict[str, Any]:
        if not (kept := self._rescue()):
            return {}
        from controlplane.worktrees import rescue

        manifest, name = {}, rescue.short_name(self._call.home, kept)
        with contextlib.suppress(ControlError):  # `fm-fleet rescued` says what is wrong with it
            manifest = kept.read()
        return {
            "rescue": None if manifest.get("only_set_aside") and not manifest["over"] else kept.name,
            "restore": f"fm-fleet restore -- {name}" if name.startswith("-") else f"fm-fleet restore {name}",
            "set_aside": manifest.get("set_aside"),
        }

    def _keep(self) -> None:
        call, inventory = self._call, self._inventory
        lone = self._lone_commits(inventory) if inventory else []
        if not (self.site.stranded or (inventory and self._needs_rescue(inventory, lone))):
            return
        from controlplane.worktrees import rescue

        # Once removal has begun, the worktree lacks what the earlier rescue holds.
        over = call.recall("worktree.rescue") if self.site.begun or self.site.released else None
        try:
            made = (
                rescue.make(call, inventory, lone, over)
                if inventory
                else rescue.make_of_files(call, self.site.root)
            )
        except (OSError, ControlError) as error:
            raise ControlError(
                "rescue_failed",
                f"cannot rescue the work in {self.site.worktree}, so nothing was removed",
                details=[as_control_error(error).message],
                next_step="correct that, then run this command again",
            ) from None
        call.remember("worktree.rescue", made.number)
        call.changed(Effect.WORK_RESCUED, made.name)

    def _look(self, site: Site, common: Path) -> Inventory:
        call, root, git_dir = self._call, site.root, site.git_dir
        wired = self._wiring = self._wiring | {os.path.normpath(path) for path in self._wired()}
        usable = git_dir if site.present and (root / ".git").exists() else None
        git = Git(root) if usable else Git.inside(git_dir) if git_dir else Git(site.project)
        git.config = self._config = self._config or git.config
        found = None
        if usable and call.recall(provision.CHECKING_OUT):
            found = dirty.Changes()  # no agent has been there, and git can write those files again
        elif usable:
            try:
                caches = dirty.cache_names(call.config)
                found = self._changes = dirty.scan(root, usable, git, caches, wired, self._changes)
            except GitError:
                if not site.resumed:
                    raise
        if found is None:
            found = removal.scan_git_dir(git_dir, site.begun)
            if site.present:
                found.walk = tree.Walk(root)
                found.nested = [path for path in tree.leaves(root, [""], but={".git"}) if path[-1] != "/"]
        if site.resumed:
            found.deleted = []
        elif site.begun:
            found.deleted = [path for path in found.deleted if path not in site.begun.get("submodules", ())]
        # Once the worktree is gone, nothing else shows which branch was its own.
        branch = branches.own_branch(call.task, call.record, git_dir) or call.recall("worktree.branch")
        inventory = Inventory(root, git_dir, git, branches.Refs(git, common), found, branch)
        inventory.wired, inventory.pooled = wired, bool(site.slot)
        inventory.project = site.project
        return inventory

    def _require_committed(self, inventory: Inventory) -> None:
        if self.site.present and (risks := inventory.found.risks()):
            more = [f"and {len(risks) - _RISKS_SHOWN} more"] if len(risks) > _RISKS_SHOWN else []
            raise Refusal(
                "uncommitted_work",
                f"worktree {self.site.worktree} has uncommitted changes.",
                details=["uncommitted changes present", *risks[:_RISKS_SHOWN], *more],
                next_step=f"commit or discard them, or rescue them: fm-teardown {self._call.task} --force",
            )

    def _require_landed(self, inventory: Inventory) -> None:
        prover = self._prover = self._prover or landed.Prover(inventory.git, self._call.record)
        prover.git = inventory.git
        at_stake: dict[str, None] = {}
        for tip, branch in inventory.tips.items():
            if tip not in self.site.cleared:
                missing = prover.unlanded(tip, inventory.refs, branch, lambda: inventory.history().authored)
                at_stake |= dict.fromkeys(missing)
        if at_stake:
            raise landed.refusal(
                prover, self.site.worktree, inventory.refs.default, list(at_stake), self._call.task
            )

    def _lone_commits(self, inventory: Inventory) -> list[str]:
        prover, record = self._prover, self._call.record
        lone = inventory.lone_commits(
            prover.merged if prover else (), record.start_commit, by_runtime=bool(self._by_runtime)
        )
        redundant = prover.redundant(lone, inventory.refs) if prover and lone else ()
        return [commit for commit in lone if commit not in redundant]

    def _rescue(self) -> Rescue | None:
        if not (number := self._call.recall("worktree.rescue")):
            return None
        from controlplane.worktrees.rescue import Rescue

        kept = Rescue(self._call.home, self._call.task, number)
        return kept if kept.folder.is_dir() else None

    def _needs_rescue(self, inventory: Inventory, lone: list[str]) -> bool:
        if not lone and not inventory.has_uncommitted and not inventory.set_aside:
            return False
        kept = self._rescue()
        return not (kept and kept.covers(inventory, lone))

    def _delete_branch(self, inventory: Inventory) -> str | None:
        call, git, branch = self._call, Git(self.site.project), inventory.branch
        for stash in commits.stashes(git, inventory.refs.common, branch):
            call.warn(f"the project keeps a stash of this task: {stash}")
        reason = inventory.branch_stays_because
        if branch and inventory.branch_tip:
            if user := branches.user_of(branch, inventory.refs.common, but=None):
                reason = f"it is checked out in {user}"
            elif removal.delete_branch(git, inventory.git.config, branch, inventory.branch_tip):
                call.changed(Effect.BRANCH_DELETED, branch)
                return branch
            else:
                reason = "it has moved since it was checked"
        if reason:
            call.warn(f"kept the branch {branch}: {reason}")
        return None
