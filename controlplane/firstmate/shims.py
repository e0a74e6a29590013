"""`fm-fleet shims install|remove|status`."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout, fit, registry, shim_files
from controlplane.outcome import Outcome, dry_run
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, Record, instance_of
from controlplane.verbs.request import DRY_RUN, HomeRequest, Result, option
from controlplane.worktrees import pool
from controlplane.worktrees.layout import physical

if TYPE_CHECKING:
    from controlplane.context import Context

_ACTIONS = ("install", "remove", "status")
_BACKENDS = ("tmux", "herdr", "zellij", "cmux", "orca")
_HARNESSES = ("claude", "codex", "opencode", "pi", "grok", "kimi", "cursor", "muse")


@dataclass(frozen=True)
class Shims(HomeRequest[Result]):
    """Have a firstmate checkout call these commands."""

    action: str = option(", ".join(_ACTIONS), "action", choices=_ACTIONS, positional=True, required=True)
    dry_run: bool = option(DRY_RUN)
    force: bool = option("install although this firstmate does things that these commands do not")

    @property
    def changes(self) -> bool:
        return self.action != "status"

    def run(self, context: Context) -> Outcome:
        return _run(context, self)


def _run(context: Context, request: Shims) -> Outcome:
    action, homes = request.action, _family(context.home)
    checkouts = {root: home for home in reversed(homes) if (root := _checkout_of(home))}
    if _checkout_of(context.home) is None:
        raise ControlError(
            "no_checkout",
            f"{context.home.root} is no firstmate checkout: it has no bin/fm-control.sh or fm-teardown.sh",
            next_step="run this in one, or name it with FM_HOME or FM_ROOT_OVERRIDE",
        )
    wanted = {root: _lines(root, home) for root, home in reversed(checkouts.items())}
    if action != "install":
        for slot in (each for root in checkouts for each in shim_files.left_in_pool(root)):
            wanted.setdefault(slot, dict.fromkeys(_lines(slot, context.home), ""))
    if action != "remove":
        for root in reversed(checkouts):
            _mind_gaps(context, root, may_refuse=action == "install" and not request.force)
    if action == "status":
        return _report(action, wanted)
    context.plugins.call("fm_admit", verb="shims")
    scripts = [root / "bin" / name for root, lines in wanted.items() for name in lines]
    if action == "install":
        for script in scripts:
            shim_files.require_shimmable(script)
    stranded = [each for home in homes for each in _stranded(home)] if action == "remove" else []
    if request.dry_run:
        steps = [
            f"{action} the shim in {each}" for each in scripts if action == "install" or _is_shimmed(each)
        ]
        return dry_run("shims", action, [*steps, *map(_describe, stranded)])
    for root, lines in wanted.items():
        if action == "install":
            shim_files.put_in(root, lines)
        else:
            shim_files.take_out(root)
        context.changed(f"{'installed' if action == 'install' else 'removed'} the shims in {root}")
    return _report(action, wanted, stranded)


def _mind_gaps(context: Context, root: Path, *, may_refuse: bool) -> None:
    """Where the shims are in already, refusing would keep nothing from being skipped."""
    gaps, subject = (
        list(fit.gaps(context, root)),
        f"these commands cannot fully serve the firstmate in {root}",
    )
    scripts = (root / "bin" / name for name in shim_files.COMMANDS)
    if gaps and may_refuse and not any(each.exists() and _is_shimmed(each) for each in scripts):
        step = "keep its own scripts, or do without those things: fm-fleet shims install --force"
        raise Refusal("firstmate_unserved", subject, details=gaps, next_step=step)
    for gap in gaps:
        context.warn(f"{subject}: {gap}")


def _family(home: Home) -> list[Home]:
    """The home and every local secondmate's below it."""
    homes = [home]
    for each in homes:
        recorded = {
            task: physical(record.get("home") or record.get("worktree", "/"))
            for task, record in _records(each)
            if record.get("kind") == "secondmate" and not record.get("remote_host")
        }
        for task, place in (*registry.local_homes(each).items(), *recorded.items()):
            is_new = all(place != physical(known.path) for known in homes)
            if is_new and checkout.first_line(place / checkout.MARKER) == task:
                homes.append(Home.at(place))
    return homes


def _records(home: Home) -> Iterator[tuple[str, Record]]:
    for task in home.tasks():
        try:
            yield task, Record.read(home.record_path(task))
        except (OSError, ControlError):
            yield task, Record(home.record_path(task))


def _checkout_of(home: Home) -> Path | None:
    script = next(filter(None, (checkout.script(home, name) for name in shim_files.COMMANDS)), None)
    return physical(script.parent.parent) if script else None


def _lines(root: Path, home: Home) -> dict[str, str]:
    present = {
        name: command for name, command in shim_files.COMMANDS.items() if (root / "bin" / name).exists()
    }
    return {name: shim_files.line_for(_our_program(command), root, home) for name, command in present.items()}


def _our_program(command: str) -> Path:
    """The command of this very installation. One found on PATH might lead back to the shim."""
    for folder in (physical(sys.argv[0]).parent, Path(sysconfig.get_path("scripts"))):
        program = folder / command
        if os.access(program, os.X_OK) and physical(program).name not in shim_files.COMMANDS:
            return program
    raise ControlError("program_missing", f"{command} is not installed beside {sys.argv[0]}")


def _is_shimmed(script: Path) -> bool:
    return not script.is_symlink() and shim_files.shim_in(script) is not None


def _report(
    action: str, wanted: dict[Path, dict[str, str]], stranded: list[dict[str, str]] | None = None
) -> Outcome:
    states = {}
    for root, lines in wanted.items():
        for script, line in ((root / "bin" / name, line) for name, line in lines.items()):
            found = shim_files.shim_in(script) if _is_shimmed(script) else None
            states[script] = "original" if found is None else "installed" if found == line else "stale"
    shims = [{"path": str(script), "state": state} for script, state in states.items()]
    data: dict[str, Any] = {"result": action, "shims": shims}
    if action == "remove":
        data["stranded"] = stranded
    return Outcome(
        [*(f"{state} {script}" for script, state in states.items()), *map(_describe, stranded or ())], data
    )


def _describe(stranded: dict[str, str]) -> str:
    return "firstmate could not finish task {task} of {home}: {reason}".format_map(stranded)


def _stranded(home: Home) -> Iterator[dict[str, str]]:
    for task, record in _records(home):
        if not record.get("remote_host") and (reason := next(_obstacles(home, task, record), None)):
            yield {"task": task, "home": str(home.path), "reason": reason}


def _obstacles(home: Home, task: str, record: Record) -> Iterator[str]:
    """Why firstmate's own scripts could not stop or tear down a task."""
    backend, harness = record.get("backend", "tmux"), record.get("harness", "")
    if not all(map(record.exact, ("window", "worktree", "project"))):
        yield "its record names no single endpoint, worktree and project"
    if backend not in _BACKENDS:
        yield f"firstmate has no backend {backend}"
    if backend != "tmux" and BINDING not in record:
        yield f"its record is unbound; run fm-control {task} rebind"
    if verb := Journal(home.journal_path(task), instance_of(record)).unfinished:
        yield f"its {verb} is unfinished"
    worktree = physical(record["worktree"])
    returned_to_pool = record.get("kind") != "secondmate" and backend != "orca"
    if returned_to_pool and worktree.is_dir() and not pool.find_slot(worktree):
        yield f"its worktree {worktree} is not from treehouse"
    if "fm_tag" in record and not harness.startswith(_HARNESSES):
        yield f"firstmate may not know how to stop {harness}"
