"""A launch's typed prompt, which a dialog has kept back. It waits in the journal for the answer."""

from __future__ import annotations

from controlplane.agents.console import Console, DialogShown
from controlplane.effects import Effect
from controlplane.harnesses.harness import TRUST, shows
from controlplane.store import looks


def release_prompt(console: Console, *, declined: bool = False, has_settled: bool = False) -> None:
    """Give the agent its held prompt, unless another dialog or a person's draft is in the way.

    It is dropped if the user has `declined` the dialog, or has refused to trust the folder. Unless the
    agent `has_settled`, its box is waited for.
    """
    txn, harness = console.txn, console.harness
    pending = txn.view.held_prompt
    if not pending or txn.view.pin("fm_agent") != console.agent.pin:
        return
    try:
        if not declined and "before" not in pending:
            screen = console.screen() if has_settled else console.await_start()
            declined = pending["held_by"] == TRUST and shows(harness.distrusted, screen)
            if not declined and (harness.dialog_on(screen) or not harness.has_empty_box(screen)):
                return
        if not declined:
            console.deliver(pending, lambda step: txn.journal.put(typing=step))
    except DialogShown as shown:
        if str(shown) == TRUST:
            txn.journal.put(typing={**(txn.view.held_prompt or pending), "held_by": TRUST})
        return
    txn.journal.put(typing=None)
    if declined:
        txn.warn(
            f"{harness.name} has not been given its prompt, since the answer was no; a relaunch gives it"
        )
        return
    txn.context.effects.forget(Effect.TYPING_BEGUN)
    txn.changed(Effect.PROMPT_GIVEN)
    looks.mark(txn.home, txn.task_id, idle=False)
