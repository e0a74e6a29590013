"""Making a launch report to the task's signals, and adding what we did ourselves."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from controlplane.agents.command import has_flag
from controlplane.agents.traffic import disown_input
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses import hook_scripts
from controlplane.harnesses.harness import Harness
from controlplane.harnesses.hooks import FORMATS, Hooks, Site
from controlplane.processes.table import Process
from controlplane.store import files, signals
from controlplane.store.home import Home


def plan_hooks(
    txn: Transaction, harness: Harness, program: Path, launch: str, environment: Mapping[str, str | None]
) -> Hooks | None:
    """Return the hooks for this launch, or None if the program takes none.

    Its transcript and its screen then tell its state.
    """
    if not harness.hook_format:
        return None
    form = FORMATS[harness.hook_format]
    site = Site(harness.hooks, hook_folder(txn.home, txn.task_id), _signals_path(txn), launch, environment)
    with contextlib.suppress(ControlError, OSError, ValueError, TypeError, AttributeError):
        if not form.flag or has_flag(txn.call, program, form.flag):
            return form.build(site)
    return None


def install(txn: Transaction, harness: Harness, hooks: Hooks | None) -> None:
    """Replace the last launch's files with those of the one in the record, and signal it."""
    folder = hook_folder(txn.home, txn.task_id)
    files.private_folder(folder.parent)
    remove_hooks(txn)
    files.private_folder(folder)
    site = Site({}, folder, _signals_path(txn), txn.record["spawn_gen"], {})
    scripts = {
        hook_scripts.REPORTER: hook_scripts.reporter(site.signals),
        hook_scripts.ON_QUIT: hook_scripts.on_quit(site.command("quit"), folder),
    }
    for name, text in {**scripts, **(hooks.files if hooks else {})}.items():
        files.private_folder((folder / name).parent)
        files.write_private(folder / name, text, durable=False)
    inherited = bool(hooks and hooks.environment)
    signal(txn, "launched", harness=harness.name, hooked=hooks is not None, inherited=inherited)


def remove_hooks(txn: Transaction) -> None:
    shutil.rmtree(hook_folder(txn.home, txn.task_id), ignore_errors=True)


def forget(txn: Transaction) -> None:
    """Remove the hooks and the signals of a spawn that is undone."""
    remove_hooks(txn)
    with contextlib.suppress(OSError):
        _signals_path(txn).unlink(missing_ok=True)
        _signals_path(txn).parent.rmdir()


def signal(txn: Transaction, kind: str, **facts: object) -> None:
    """Add one of our own signals, for the launch that the record names."""
    signals.append(_signals_path(txn), kind, txn.record.launch or "", **facts)


@contextlib.contextmanager
def own_keys(txn: Transaction, agent: Process) -> Iterator[None]:
    """Keep the keys that the agent reads during the block from passing for those of a user who quits it."""
    pressing = hook_folder(txn.home, txn.task_id) / hook_scripts.PRESSING
    with contextlib.suppress(ControlError, OSError):
        files.write_or_overwrite(pressing, "", durable=False)
    try:
        yield
    finally:
        if disown_input(agent):
            with contextlib.suppress(OSError):
                pressing.unlink()


def quit_script(home: Home, task: str) -> Path:
    return hook_folder(home, task) / hook_scripts.ON_QUIT


def hook_folder(home: Home, task: str) -> Path:
    return home.data / task / ".hooks"


def _signals_path(txn: Transaction) -> Path:
    assert txn.journal.instance
    return signals.path(txn.home, txn.task_id, txn.journal.instance)
