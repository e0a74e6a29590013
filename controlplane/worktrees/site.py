"""What stands at a task's recorded worktree, and whether it is teardown's to remove."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.hookspecs import Call
from controlplane.worktrees import layout, ownership, pool, removal
from controlplane.worktrees.layout import physical


class Site:
    """One reading of the owner and the kind of the folder. It refuses what is no worktree of the project."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.worktree = physical(call.record["worktree"])
        self.project = physical(call.record["project"])
        self.begun: removal.Begun | None = call.recall("worktree.removal")
        self.released = bool(call.recall("worktree.released"))
        self.common = layout.repository(self.project)
        self.git_dir: Path | None = None
        self.slot: pool.Slot | None = None
        self.left_to: str | None = None
        self.present = False  #: There are files to remove.
        self.resumed = False  #: They are what is left of a removal that was cut short.
        if self.released:
            return
        directory = layout.git_dir(self.worktree)
        if self.begun or not directory or (directory / "locked").exists():
            removal.wait_for_earlier_run(self.worktree)
        others = ownership.other_claims(call.home, call.task)
        self.left_to = ownership.taken_by(call.home, call.task, self.worktree, others)
        if self.left_to:
            return
        self.slot = pool.find_slot(self.worktree)
        self.released = self._has_passed_on()
        if not self.released:
            self._identify(others)

    def _has_passed_on(self) -> bool:
        """Whether an earlier run finished the release, and died before it could say so."""
        if not self.begun:
            return False
        if self.slot:
            lease = self.begun["lease"]
            return self.slot.lease_id != lease if lease else self.slot.reserved or self.slot.leased
        self.resumed = removal.is_same_folder(self.worktree, self.begun)
        return not self.resumed and os.path.lexists(self.worktree)

    def _identify(self, others: list[ownership.Claim]) -> None:
        worktree, common = self.worktree, self.common
        self.present = os.path.lexists(worktree) and not (worktree.is_dir() and not os.listdir(worktree))
        if common is None:
            if self.present:
                raise self._not_ours(f"its project {self.project} is not a git repository")
            return
        if not self._call.force and (moved := ownership.moved_to(self._call)):
            raise Refusal(
                "worktree_moved",
                f"worktree {worktree} has been moved to {moved}.",
                next_step=f"set worktree={moved} in {self._call.record.path}, or leave it there with --force",
            )
        if self.present and not self.resumed:
            self.git_dir = layout.linked_git_dir(worktree, common)
            if layout.git_dir(worktree) == common or layout.same_place(worktree, self.project):
                raise self._not_ours(f"it is the primary checkout of {self.project}")
            if self.git_dir is None:
                raise self._not_ours(f"it is not a linked worktree of {self.project}")
            record = self._call.record
            linked = "fm_base" in record and os.path.islink(record["worktree"])
            if linked and not (self.git_dir / ownership.MARK).exists():
                raise self._not_ours("a link to another worktree has taken the recorded one's place")
        else:
            registered = layout.registrations(common).get(worktree)
            self.git_dir = (
                registered if registered and (not self.begun or removal.is_whole(registered)) else None
            )
        if self.git_dir:
            removal.require_unlocked(worktree, self.git_dir)
        if self.present:
            ownership.require_nothing_inside(self._call.home, worktree, common, others)

    def _not_ours(self, cause: str) -> Refusal:
        return Refusal(
            "not_a_worktree",
            f"will not remove {self.worktree}: {cause}; preserving task state.",
            next_step=(
                f"correct worktree= or project= in {self._call.record.path} (a path that does not exist "
                "retires the record alone), or try git worktree repair"
            ),
        )
