"""What stands at a task's recorded worktree, and whether it is teardown's to remove."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.hookspecs import Call
from controlplane.worktrees import aside, layout, moves, ownership, pool, removal
from controlplane.worktrees.layout import physical


class Site:
    """One reading of the owner and the kind of the folder. It refuses what is no worktree of the project."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.worktree = physical(call.record.worktree)
        self.project = physical(call.record.project)
        self.begun: removal.Begun | None = call.recall("worktree.removal")
        note = aside.noted(call)
        #: Where the files are now.
        self.root = Path(note["path"]) if note and os.path.lexists(note["path"]) else self.worktree
        self.released = bool(call.recall("worktree.released") or (note and "since" in note))
        #: The commits that an earlier look has found landed, or has rescued.
        self.cleared = [*(self.begun["tips"] if self.begun else ()), *(note.get("tips", ()) if note else ())]
        self.common = layout.repository(self.project)
        self.git_dir: Path | None = None
        self.slot: pool.Slot | None = None
        self.left_to: str | None = None
        self.present = False  #: There are files to remove.
        self.resumed = False  #: They are what is left of a removal that was cut short.
        self.stranded = False  #: Their repository is gone, or has forgotten them.
        if self.released:
            return
        others = ownership.other_claims(call.home, call.task)
        if self.root == self.worktree:
            self.left_to = ownership.taken_by(call.home, call.task, self.worktree, others)
            if self.left_to:
                return
            self.slot = pool.find_slot(self.worktree)
        self.released = self._has_passed_on()
        if not self.released:
            self._identify(others)

    @property
    def owned(self) -> bool:
        return not (self.left_to or self.released)

    def _has_passed_on(self) -> bool:
        """Whether an earlier run finished the release, and died before it could say so."""
        if not self.begun:
            return False
        if self.slot:
            lease = self.begun["lease"]
            return self.slot.lease_id != lease if lease else self.slot.reserved or self.slot.leased
        self.resumed = removal.is_same_folder(self.root, self.begun)
        return not self.resumed and os.path.lexists(self.root)

    def _identify(self, others: list[ownership.Claim]) -> None:
        root, common = self.root, self.common
        self.present = os.path.lexists(root) and not (root.is_dir() and not os.listdir(root))
        self.git_dir = layout.linked_git_dir(root, common) if common and self.present else None
        if self.git_dir:
            record = self._call.record
            if (
                "fm_base" in record
                and os.path.islink(record.worktree)
                and not ownership.read_mark(self.git_dir)
            ):
                raise self._not_ours("a link to another worktree has taken the recorded one's place")
        elif self.present and not self.resumed:
            self._require_stranded()
        elif common:
            self._require_unmoved()
            registered = layout.registrations(common).get(self.worktree)
            whole = registered and (not self.begun or removal.is_whole(registered))
            self.git_dir = registered if whole else None
        if self.git_dir:
            removal.require_unlocked(self.worktree, self.git_dir)
        if self.present:
            ownership.require_nothing_inside(self._call.home, root, common or self.project, others)

    def _require_stranded(self) -> None:
        named = layout.named_git_dir(self.root)
        self.stranded = named is not None and not os.path.lexists(named)
        self._require_unmoved(forced_too=not self.stranded)
        if self.stranded and not self._call.force:
            lost = "no longer knows it" if self.common else "is gone"
            raise Refusal(
                "project_missing",
                f"nothing can say what work is in {self.worktree}: its project {self.project} {lost}.",
                details=[f"if the project has moved, run there: fm-control {self._call.task} rebind"],
                next_step=f"keep all its files as a rescue: fm-teardown {self._call.task} --force",
            )
        if self.stranded:
            self.slot = None  # no pool can reset it now
        elif self.common is None:
            raise self._not_ours(f"its project {self.project} is not a git repository")
        elif layout.git_dir(self.root) == self.common or layout.same_place(self.root, self.project):
            raise self._not_ours(f"it is the primary checkout of {self.project}")
        else:
            raise self._not_ours(f"it is not a linked worktree of {self.project}")

    def _require_unmoved(self, *, forced_too: bool = False) -> None:
        call = self._call
        if (forced_too or not call.force) and (move := moves.find(call.home, call.task, call.record)):
            otherwise = "" if forced_too else ", or leave it there with --force"
            raise Refusal(
                f"{move.what}_moved",
                f"{move.what} {move.old} has been moved to {move.new}.",
                next_step=f"follow it with fm-control {call.task} rebind{otherwise}",
            )

    def _not_ours(self, cause: str) -> Refusal:
        return Refusal(
            "not_a_worktree",
            f"will not remove {self.worktree}: {cause}; preserving task state.",
            next_step=(
                f"correct worktree= or project= in {self._call.record.path} (a path that does not exist "
                "retires the record alone), or try git worktree repair"
            ),
        )
