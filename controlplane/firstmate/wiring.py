"""The wiring of a ship or scout: what lets its supervisor see turns begin and end."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import busy, checkout, global_hooks, hook_sources, state, transcripts, wired_files
from controlplane.firstmate.wired_files import CLAUDE, OPENCODE, POINTERS
from controlplane.hookspecs import Call, Launch
from controlplane.store import files
from controlplane.worktrees import layout

_WIRED = ("codex", "cursor", "muse", *busy.SOURCES, *POINTERS)


def plan(call: Call, launch: Launch) -> None:
    harness, worktree = launch.harness, call.record.worktree
    if harness == "claude" and not wired_files.is_free(worktree, CLAUDE):
        launch.arguments += ["--settings", str(_state_file(call, "claude-settings.json"))]
    elif harness == "codex":
        launch.arguments += ["-c", hook_sources.codex(hook_sources.Reporting(_marker(call)))]
    elif harness in ("pi", "pi-signed"):
        launch.arguments += ["-e", str(_state_file(call, "pi-ext.ts"))]
    elif (name := {"opencode": OPENCODE, **POINTERS}.get(harness)) and not wired_files.is_free(
        worktree, name
    ):
        raise Refusal(
            "wiring_taken",
            f"the wiring for {harness} goes in {worktree}/{name}, which is tracked or the user's",
            next_step="move that file away, or choose another --harness",
        )
    if harness == "kimi":
        global_hooks.check_kimi(call)
    elif harness == "grok":
        global_hooks.check_grok()
    if harness in busy.SOURCES and not _busy_script(call):
        call.warn(f"firstmate's bin/{busy.SCRIPT} cannot be run, so the busy state stays unknown")
    if _is_deaf(call, harness):
        call.warn("claude's settings have disableAllHooks, so firstmate will not see this agent's turns end")
    if harness not in _WIRED:
        _go_unwired(call, harness)


def wire(call: Call, launch: Launch) -> None:
    harness, worktree = launch.harness, call.record.worktree
    reporting = _arm(call, launch)
    if harness == "claude" and str(_state_file(call, "claude-settings.json")) in launch.arguments:
        files.write_private(_state_file(call, "claude-settings.json"), hook_sources.claude(reporting))
    elif harness == "claude":
        _write_in_worktree(call, CLAUDE, hook_sources.claude(reporting))
    elif harness == "opencode":
        _write_in_worktree(call, OPENCODE, hook_sources.opencode(reporting))
    elif harness in ("pi", "pi-signed"):
        files.write_private(_state_file(call, "pi-ext.ts"), hook_sources.pi(reporting))
    elif harness in POINTERS:
        global_hooks.install(call, harness)
        _register_token(call, harness)
    elif harness == "muse":
        binding = transcripts.muse_binding(worktree)
        files.write_private(_state_file(call, "muse-session"), binding)
    elif harness == "cursor":
        files.write_private(_state_file(call, "cursor-session"), transcripts.cursor_binding(worktree))


def clear(call: Call) -> None:
    """Take away the last launch's wiring, whichever harness it was for."""
    worktree = call.record.worktree
    for path in (
        *(Path(worktree, name) for name in wired_files.in_worktree(worktree)),
        *wired_files.registered_tokens(call.home, call.task),
        *(_state_file(call, suffix) for suffix in wired_files.STATE_SUFFIXES),
    ):
        state.delete(path)


def _go_unwired(call: Call, harness: str) -> None:
    names = (f"{harness}-{ending}" for ending in ("settings.json", "ext.ts", "config.json", "plugin"))
    for name in (name for name in names if name in wired_files.STATE_SUFFIXES):
        if _state_file(call, name).exists() or checkout.mentions(call.home, name, "fm-spawn.sh"):
            raise Refusal(
                "wiring_unknown",
                f"this firstmate wires {harness} through state/{call.task}.{name}, which only it can write",
                next_step=f"choose another --harness, or run bin/fm-control.sh with {checkout.BYPASS}=1",
            )
    call.warn(f"firstmate has no wiring for {harness}, so it will not see this agent's turns end")


def _busy_script(call: Call) -> Path | None:
    script = checkout.script(call.home, busy.SCRIPT)
    return script if script and os.access(script, os.X_OK) else None


def _is_deaf(call: Call, harness: str) -> bool:
    return harness == "claude" and not wired_files.claude_runs_hooks(call.record.worktree)


def _arm(call: Call, launch: Launch) -> hook_sources.Reporting:
    source = busy.SOURCES.get(launch.harness)
    script = _busy_script(call) if source and not _is_deaf(call, launch.harness) else None
    generation = busy.arm(call, script, prompted=bool(launch.prompt)) if script else None
    launch.fields["busy_gen"] = generation
    if not generation or not source:
        return hook_sources.Reporting(_marker(call))
    apply = (str(script), "apply", str(call.home.state.resolve()), call.task)
    return hook_sources.Reporting(_marker(call), apply, ("--gen", generation, "--source", source))


def _register_token(call: Call, harness: str) -> None:
    token = f"fm.{os.urandom(6).hex()}"
    # First, so that whatever a crash leaves can be found from the task's state.
    files.write_private(_state_file(call, f"{harness}-turnend-token"), f"{token}\n")
    files.write_private(files.private_folder(wired_files.token_folder(harness)) / token, f"{_marker(call)}\n")
    _write_in_worktree(call, POINTERS[harness], f"token={token}\n")


def _write_in_worktree(call: Call, name: str, text: str) -> None:
    worktree = layout.physical(call.record.worktree)
    if os.path.lexists(worktree / name):
        raise ControlError("wiring_taken", f"{worktree / name} was written while the old agent stopped")
    layout.ignore(worktree, name)
    (worktree / name).parent.mkdir(parents=True, exist_ok=True)
    files.write_private(worktree / name, text, durable=False)


def _state_file(call: Call, suffix: str) -> Path:
    return call.home.state.resolve() / f"{call.task}.{suffix}"


def _marker(call: Call) -> Path:
    return _state_file(call, "turn-ended")
