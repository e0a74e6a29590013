"""`fm-fleet shims install|remove|status`."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane.effects import Effect
from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout, fit, registry, shim_files
from controlplane.results import (
    DryRun,
    Fields,
    Result,
)
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, Record, instance_of
from controlplane.verbs.request import DRY_RUN, HomeRequest, option
from controlplane.worktrees import pool
from controlplane.worktrees.layout import physical

if TYPE_CHECKING:
    from controlplane.context import Context

_ACTIONS = ("install", "remove", "status")
_BACKENDS = ("tmux", "herdr", "zellij", "cmux", "orca")
_HARNESSES = ("claude", "codex", "opencode", "pi", "grok", "kimi", "cursor", "muse")


class Shim(Fields):
    path: str
    state: str  #: `original`, `installed` or `stale`.


class Stranded(Fields):
    """A task that firstmate's own scripts could not finish."""

    task: str
    home: str
    reason: str

    @property
    def line(self) -> str:
        return f"firstmate could not finish task {self.task} of {self.home}: {self.reason}"


class ShimStates(Result):
    result: str
    shims: Sequence[Shim]
    stranded: Sequence[Stranded] | None = None


@dataclass(frozen=True)
class Shims(HomeRequest[ShimStates]):
    """Have a firstmate checkout call these commands."""

    action: str = option(", ".join(_ACTIONS), "action", choices=_ACTIONS, positional=True, required=True)
    dry_run: bool = option(DRY_RUN)
    force: bool = option("install although this firstmate does things that these commands do not")

    @property
    def changes(self) -> bool:
        return self.action != "status"

    def run(self, context: Context) -> ShimStates | DryRun:
        return _run(context, self)


def _run(context: Context, request: Shims) -> ShimStates | DryRun:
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
        return DryRun.of("shims", action, [*steps, *(each.line for each in stranded)])
    for root, lines in wanted.items():
        if action == "install":
            shim_files.put_in(root, lines)
        else:
            shim_files.take_out(root)
        context.changed(
            Effect.OTHER, f"{'installed' if action == 'install' else 'removed'} the shims in {root}"
        )
    return _report(action, wanted, stranded)


def _mind_gaps(context: Context, root: Path, *, may_refuse: bool) -> None:
    """Refuse, or else warn, if this firstmate does things that our commands would skip.

    Once the shims are installed a refusal would prevent nothing, so it only warns.
    """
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
            task: physical(record.secondmate_home or record.get("worktree", "/"))
            for task, record in _records(each)
            if record.kind == "secondmate" and not record.remote_host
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


def _report(action: str, wanted: dict[Path, dict[str, str]], stranded: Sequence[Stranded] = ()) -> ShimStates:
    states = {}
    for root, lines in wanted.items():
        for script, line in ((root / "bin" / name, line) for name, line in lines.items()):
            found = shim_files.shim_in(script) if _is_shimmed(script) else None
            states[script] = "original" if found is None else "installed" if found == line else "stale"
    shims = [Shim(path=str(script), state=state) for script, state in states.items()]
    return ShimStates(result=action, shims=shims, stranded=stranded if action == "remove" else None)


def _stranded(home: Home) -> Iterator[Stranded]:
    for task, record in _records(home):
        if not record.remote_host and (reason := next(_obstacles(home, task, record), None)):
            yield Stranded(task=task, home=str(home.path), reason=reason)


def _obstacles(home: Home, task: str, record: Record) -> Iterator[str]:
    """Why firstmate's own scripts could not stop or tear down a task."""
    backend, harness = record.get("backend", "tmux"), record.harness
    if not all(map(record.exact, ("window", "worktree", "project"))):
        yield "its record names no single endpoint, worktree and project"
    if backend not in _BACKENDS:
        yield f"firstmate has no backend {backend}"
    if backend != "tmux" and BINDING not in record:
        yield f"its record is unbound; run fm-control {task} rebind"
    if verb := Journal(home.journal_path(task), instance_of(record)).unfinished:
        yield f"its {verb} is unfinished"
    worktree = physical(record.worktree)
    returned_to_pool = record.kind != "secondmate" and backend != "orca"
    if returned_to_pool and worktree.is_dir() and not pool.find_slot(worktree):
        yield f"its worktree {worktree} is not from treehouse"
    if "fm_tag" in record and not harness.startswith(_HARNESSES):
        yield f"firstmate may not know how to stop {harness}"
