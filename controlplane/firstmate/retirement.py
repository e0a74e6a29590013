"""Retiring a secondmate: its tasks go first, then what its home holds is kept, then the home goes."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from controlplane.errors import Refusal
from controlplane.firstmate import (
    checkout,
    descendants,
    home_contents,
    index_lock,
    process_events,
    registry,
    secondmate_home,
    shim_files,
)
from controlplane.hookspecs import Call
from controlplane.store import files
from controlplane.worktrees import dirty, layout, ownership, pool, removal, tree
from controlplane.worktrees.git import Git
from controlplane.worktrees.layout import physical

_KEPT = "firstmate.kept"
_REMOVING = "firstmate.removing"
_RISKS_SHOWN = 20


class Retirement:
    """Implements `hookspecs.Workspace` for a secondmate's home."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._place = secondmate_home.recorded(call)
        self._caches = dirty.cache_names(call.config)
        self._steps: list[str] = []

    @property
    def owned(self) -> bool:
        """False while a task of the secondmate works inside the home: the agent there is that task's."""
        inside = (claim for claim in self._claims("worktree") if claim.path.is_relative_to(self._place))
        return self._present and not any(map(self._is_descendant, inside))

    def check(self) -> None:
        call, place = self._call, self._place
        listed = registry.local_homes(call.home).get(call.task, place)
        if not self._present:
            if listed != place and listed.exists():
                raise Refusal(
                    "home_unsafe",
                    f"secondmate home {place} is missing, and {registry.path_of(call.home)} gives {listed}",
                    next_step=f"correct home= and worktree= in {call.record.path}",
                )
            return
        if fault := secondmate_home.fault(call, marked=not call.recall(_REMOVING)) or self._other_users():
            raise Refusal(
                "home_unsafe",
                f"unsafe secondmate home removal target {place} {fault}",
                next_step=f"correct that, or {call.record.path}, then run this command again",
            )
        self._hold_task_set()
        children = descendants.children(place)
        if children and not call.force:
            raise Refusal(
                "children_in_flight",
                f"secondmate {call.task} still has in-flight work in {place / 'state'}.",
                details=[f"its tasks: {', '.join(children)}"],
                next_step=f"let them finish, or tear them down too: fm-teardown {call.task} --force",
            )
        self._steps = descendants.check(call, place)
        process_events.check(place)
        self._require_removable(vacant=not children and not process_events.exist(place))
        if not call.force and (risks := home_contents.unlanded(place, self._caches)):
            raise Refusal(
                "unlanded_work",
                f"secondmate home {place} has work not on any remote and not landed.",
                details=risks[:_RISKS_SHOWN],
                next_step=f"push that work, or keep it outside the home: fm-teardown {call.task} --force",
            )

    def preview(self) -> Iterator[str]:
        yield from self._steps
        if self._present:
            yield f"keep the home's own files, and each clone that holds work, in {self._kept}"
            if process_events.exist(self._place):
                yield "sweep the home's process events"
            yield f"{'return' if pool.find_slot(self._place) else 'remove'} the home {self._place}"
        if self._call.task in registry.local_homes(self._call.home):
            yield f"drop its line from {registry.path_of(self._call.home)}"

    def preserve(self) -> None:
        if self._present:
            descendants.tear_down(self._call, self._place)

    def release(self) -> Mapping[str, Any]:
        call, place = self._call, self._place
        if self._present:
            # Only now, with its pane closed, can nothing of the secondmate's write there any more.
            self.check()
            descendants.tear_down(call, place)
            call.remember(_KEPT, str(self._kept))
            files.private_folder(self._kept.parent.parent)
            home_contents.keep(place, self._kept, self._caches)
            call.changed(f"kept the home's files in {self._kept}")
            with process_events.swept(place, self._kept):
                self._remove()
            call.changed(f"removed the home {place}")
        if (begun := call.recall(_REMOVING)) and os.path.lexists(begun["bin"]):
            tree.delete(Path(begun["bin"]))
        registry.drop(call.home, call.task)
        if not (kept := call.recall(_KEPT)):
            return {}
        if "descendant" not in call.options:  # else that folder is about to move with its parent's home
            listing = f"FM_HOME={shlex.quote(kept)} fm-fleet rescued"
            call.warn(f"what the home held is kept; for its rescues: {listing}")
        return {"kept": kept}

    @property
    def _present(self) -> bool:
        """Whether the home is still there.

        It is not if an earlier run removed it and the path is now somebody else's.
        """
        begun = self._call.recall(_REMOVING)
        return os.path.lexists(self._place) and (
            not begun or (not begun.get("done") and begun["identity"] == self._identity())
        )

    def _identity(self) -> list[object]:
        slot = pool.find_slot(self._place)
        return [self._place.stat().st_ino, slot and [slot.leased, slot.holder, slot.lease_id]]

    @property
    def _kept(self) -> Path:
        if kept := self._call.recall(_KEPT):
            return Path(kept)
        shelf = physical(self._call.home.data) / self._call.task / "retired"
        return shelf / str(
            max((int(name) for name in checkout.names_in(shelf) if name.isdecimal()), default=0) + 1
        )

    def _claims(self, *keys: str) -> list[ownership.Claim]:
        return ownership.other_claims(self._call.home, self._call.task, keys)

    def _is_descendant(self, claim: ownership.Claim) -> bool:
        homes, pending = set(), [self._place]
        while pending:
            homes.add(above := pending.pop())
            below = (each.path for each in self._claims("home") if physical(each.home.path) == above)
            pending += [path for path in below if path not in homes]
        return physical(claim.home.path) in homes

    def _other_users(self) -> str | None:
        call, place = self._call, self._place
        if holder := ownership.slot_taken_by(call.home, call.task, place):
            return f"is a pool slot that belongs to {holder}"
        if physical(self._kept).is_relative_to(place):
            return f"holds {call.home.data}, where its files would be kept"
        for claim in self._claims("worktree", "home", "project"):
            # Clones of one remote share a pool, so another home's task may work in a slot of this one's.
            needs = (claim.path, layout.repository(claim.path) or claim.path)
            if any(path.is_relative_to(place) for path in needs) and not self._is_descendant(claim):
                return f"is needed by task {claim.task} of {claim.home.path}"
        return None

    def _hold_task_set(self) -> None:
        lock = self._place / "state/.task-set.lock"
        busy = f"secondmate home {self._place} is publishing a task right now (task-set lock is held)"
        descendants.require_free(self._call, lock, busy)
        if lock.parent.is_dir():
            checkout.hold(self._call, lock, busy)

    def _require_removable(self, *, vacant: bool) -> None:
        place = self._place
        tree.Walk(place).require_removable()
        if git_dir := layout.git_dir(place):
            removal.require_unlocked(place, git_dir)
            home_contents.tracked(place)  # raises now what would fail after the stop
        if pool.find_slot(place):
            pool.require_treehouse(place)
            if vacant and (strangers := self._call.strangers(place)):
                raise Refusal(
                    "stranger_in_worktree",
                    f"secondmate home {place} is in use, and giving it back would end those processes.",
                    details=strangers,
                    next_step="end them or move them out of it, then run this command again",
                )

    def _remove(self) -> None:
        call, place = self._call, self._place
        self._require_removable(vacant=True)
        begun = call.recall(_REMOVING) or {
            "identity": self._identity(),
            "bin": str(place.with_name(f".fm-retired-{call.task}-{os.urandom(4).hex()}")),
        }
        call.remember(_REMOVING, begun)
        # Renames leave nothing half deleted for a rerun to judge.
        aside = files.private_folder(files.private_folder(Path(begun["bin"])) / os.urandom(4).hex())
        git_dir, slot = layout.git_dir(place), pool.find_slot(place)
        common = layout.common_dir(git_dir) if git_dir else None
        with _set_aside(place, aside):
            shim_files.take_out(place)
            home_contents.keep_checkout(place, self._kept, self._caches)
            if slot and common:
                Git(place).run("clean", "-ffdxq")
                index_lock.clear(place)
                pool.give_back(common.parent if common.name == ".git" else common, place, slot)
                pool.clear_owner(place, call.task)
            else:
                place.rename(aside / "home")
        call.remember(_REMOVING, {**begun, "done": True})
        if common and common != git_dir and not slot:
            Git.inside(common).attempt("worktree", "remove", "--force", place)


@contextlib.contextmanager
def _set_aside(place: Path, aside: Path) -> Iterator[None]:
    """Move the secondmate's own entries out of the home, and back again if the home stays."""
    in_git = {path.partition("/")[0] for path in home_contents.tracked(place)}
    try:
        for name in home_contents.PRIVATE:
            if name not in in_git and os.path.lexists(place / name):
                (place / name).rename(aside / name)
        yield
    except BaseException:
        for name in os.listdir(aside):
            (aside / name).rename(place / name)
        raise
