"""Safeguards taken out of the product, in the soak's own processes, to show that the soak can fail."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

from controlplane.store.accounts import Account


def _replace(name: str, result: Callable[[], object]) -> None:
    # `patch` fails if the name is gone, so a sabotage cannot silently become none.
    mock.patch(f"controlplane.{name}", side_effect=lambda *_, **__: result()).start()


def _no_ownership_check() -> None:
    """Any pane with the task's label is the task's, and so is any agent there."""
    _replace("endpoints.observe.works_there", lambda: True)
    _replace("endpoints.observe._may_be_own", lambda: True)
    _replace("endpoints.observe._is_a_neighbour", lambda: False)


def _no_lock() -> None:
    _replace("store.locks.held", contextlib.nullcontext)


def _no_rescue() -> None:
    _replace("worktrees.workspace.GitWorkspace._keep", lambda: None)


def _no_look_at_the_box() -> None:
    """A message is glued to whatever a killed one has left there."""
    _replace("verbs.send._require_open_box", lambda: False)


def _no_swap() -> None:
    """A landing says that the branch has moved, and leaves it."""
    _replace("landing.moving.move", lambda: True)


def _no_check() -> None:
    _replace("landing.checks.run", lambda: None)


def _no_effects() -> None:
    """Whatever a command had done before it failed, it says that nothing was changed."""
    _replace("effects.Effects.add", lambda: None)


def _no_look_at_the_turn() -> None:
    """`sleep` takes every agent for idle."""
    idle = SimpleNamespace(background=False, activity="idle", unread=False)
    _replace("verbs.sleep.reading", lambda: idle)


def _no_look_for_a_checkout() -> None:
    """A landing moves the branch from under the files of the checkout that is on it."""
    _replace("landing.moving.checkout_of", lambda: None)


def _no_order() -> None:
    """A queued task starts at once, whatever it was to wait for."""
    _replace("store.queue.landing_of", lambda: Account(task="", instance="", landed_at=1))


def _no_history() -> None:
    _replace("store.history.append", lambda: None)


SABOTAGES = {
    "ownership": _no_ownership_check,
    "lock": _no_lock,
    "rescue": _no_rescue,
    "box": _no_look_at_the_box,
    "swap": _no_swap,
    "check": _no_check,
    "effects": _no_effects,
    "turn": _no_look_at_the_turn,
    "checkout": _no_look_for_a_checkout,
    "order": _no_order,
    "history": _no_history,
}
