"""The ways in which a worktree goes: we delete it, its pool takes it back, or its runtime removes it."""

from __future__ import annotations

import abc
import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from controlplane.effects import Effect
from controlplane.errors import Refusal
from controlplane.hookspecs import Call
from controlplane.waiting import wait_for
from controlplane.worktrees import aside, branches, pool, removal, tree
from controlplane.worktrees.inventory import Inventory
from controlplane.worktrees.site import Site

_PANE_EXIT_WAIT = 5
#: Asks the runtime to remove the worktree that it made.
RuntimeRemoval = Callable[[], None]
#: Tells the plugins that this slot is about to go back to its pool.
SlotNotice = Callable[[Path], object]


class Remover(abc.ABC):
    """One way of removing the worktree at a site."""

    #: Whether the files may go as soon as the pane closes, so that they must be rescued before.
    in_place = False

    def __init__(self, call: Call, site: Site, by_runtime: RuntimeRemoval | None) -> None:
        self._call = call
        self._site = site
        self._by_runtime = by_runtime

    def check(self) -> None:  # noqa: B027
        """Refuse if this way is closed."""

    def wait_until_free(self) -> None:  # noqa: B027
        """Wait for what ends with the pane."""

    def preview(self, inventory: Inventory | None) -> Iterator[str]:
        if inventory and (self._site.present or self._site.git_dir):
            yield from (f"drop the cache {path}" for path in inventory.found.caches)
            yield f"remove the worktree {self._site.worktree}"

    @contextlib.contextmanager
    def last_look(self) -> Iterator[None]:
        """Surround the last check and the rescue."""
        if (note := aside.noted(self._call)) and "since" in note:
            aside.delete(self._call)  # an earlier run was cut short while it deleted the files
        yield

    @abc.abstractmethod
    def remove(self, site: Site, inventory: Inventory | None) -> None:
        """Remove the worktree as the last look found it. All its work is safe by now."""

    def _prepare(self, site: Site, inventory: Inventory | None) -> None:
        call = self._call
        if inventory and inventory.branch != branches.own_branch(call.task, call.record, None):
            call.remember("worktree.branch", inventory.branch)
        if site.present and not site.slot:
            ((inventory and inventory.found.walk) or tree.Walk(site.root)).make_writable()


class Nothing(Remover):
    """Removes nothing: the worktree is another task's, or an earlier run has given it up."""

    def remove(self, site: Site, inventory: Inventory | None) -> None:
        pass


class Deletion(Remover):
    """We rename the worktree out of reach, look once more, and delete it."""

    @contextlib.contextmanager
    def last_look(self) -> Iterator[None]:
        try:
            self._since = aside.take(self._call, self._site.worktree, self._site.git_dir)
            yield
        except BaseException:
            aside.put_back(self._call)
            raise

    def remove(self, site: Site, inventory: Inventory | None) -> None:
        call = self._call
        self._prepare(site, inventory)
        aside.clear(call, self._since, inventory.tips if inventory else ())
        aside.delete(call)
        if self._site.present or self._site.git_dir:
            call.changed(Effect.WORKTREE_REMOVED, site.worktree)
        if os.path.lexists(site.worktree):
            call.warn(f"{site.worktree} was made again during the teardown, and was left as it is")
        elif self._by_runtime:
            self._by_runtime()


class _InPlace(Remover):
    """Another program removes the worktree. It knows it by its path, and ends whatever runs there."""

    in_place = True

    def check(self) -> None:
        if self._site.present and (strangers := self._call.strangers(self._site.worktree)):
            raise Refusal(
                "stranger_in_worktree",
                f"worktree {self._site.worktree} is in use by a process that is not the task's, "
                "and giving it back would end that process.",
                details=strangers,
                next_step="end it or move it out of the worktree, then run this command again",
            )

    def wait_until_free(self) -> None:
        wait_for(self._is_free, _PANE_EXIT_WAIT)

    def _is_free(self) -> bool:
        return not self._call.strangers(self._site.worktree)

    def _begin(self, site: Site, inventory: Inventory | None, lease: str | None) -> None:
        self._prepare(site, inventory)
        if inventory and (site.present or site.git_dir):
            self._call.remember("worktree.removal", removal.begin(inventory, lease))


class ByRuntime(_InPlace):
    """The runtime that made the worktree removes it."""

    def remove(self, site: Site, inventory: Inventory | None) -> None:
        assert self._by_runtime
        if not site.owned:
            return
        self._begin(site, inventory, lease=None)
        if inventory:
            removal.remove_through(self._by_runtime, site.project, inventory)
        else:
            self._by_runtime()
        self._call.remember("worktree.released", True)
        self._call.changed(Effect.WORKTREE_REMOVED, site.worktree)


class SlotReturn(_InPlace):
    """treehouse resets the slot, for another task."""

    def __init__(self, call: Call, site: Site, by_runtime: RuntimeRemoval | None, notice: SlotNotice) -> None:
        super().__init__(call, site, by_runtime)
        self._notice = notice

    def check(self) -> None:
        pool.require_treehouse(self._site.worktree)
        super().check()

    def preview(self, inventory: Inventory | None) -> Iterator[str]:
        if inventory:
            found, worktree = inventory.found, self._site.worktree
            for path in (*found.ignored_in_submodules, *found.likely_caches, *removal.wiring_in(inventory)):
                yield f"remove {worktree / path}"
            yield from (
                f"empty the submodule {worktree / path}" for path in removal.worked_in_submodules(inventory)
            )
        yield f"return the pool slot {self._site.worktree} through treehouse"

    def _is_free(self) -> bool:
        # When its shell ends, `treehouse get` returns the slot by itself.
        slot = pool.find_slot(self._site.worktree)
        return not (slot and slot.reserved) and super()._is_free()

    def remove(self, site: Site, inventory: Inventory | None) -> None:
        call, slot = self._call, site.slot
        if not (site.owned and site.present and slot and inventory):
            return
        if slot.reserved:
            raise Refusal(
                "worktree_taken",
                f"pool slot {site.worktree} is still held by treehouse (pid {slot.owner_pid}).",
                next_step="leave the shell that it opened, then run this command again",
            )
        self._begin(site, inventory, slot.lease_id)
        if Site(call).slot != slot:
            raise Refusal(
                "worktree_taken",
                f"pool slot {site.worktree} changed hands during teardown.",
                next_step="run this command again",
            )
        super().check()
        removal.empty_slot(inventory)
        if slot.leased or not inventory.is_at_rest:
            self._notice(site.worktree)
            pool.give_back(site.project, site.worktree, slot)
        call.remember("worktree.released", True)
        call.changed(Effect.SLOT_RETURNED, site.worktree)


def remover_for(call: Call, site: Site, by_runtime: RuntimeRemoval | None, notice: SlotNotice) -> Remover:
    """Return the way in which this worktree is to go."""
    # Neither a pool nor a runtime can remove what git no longer takes for a worktree.
    is_broken = site.stranded or (site.resumed and not (site.root / ".git").exists())
    if not site.owned:
        return Nothing(call, site, by_runtime)
    if site.slot and site.present and not is_broken:
        return SlotReturn(call, site, by_runtime, notice)
    if by_runtime and not is_broken:
        return ByRuntime(call, site, by_runtime)
    return Deletion(call, site, by_runtime)
