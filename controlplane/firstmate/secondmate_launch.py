"""Relaunching a secondmate: its pin, its charter, its environment, and the sync of its home."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.firstmate import checkout, registry, secondmate_home
from controlplane.harnesses.harness import EFFORTS
from controlplane.hookspecs import Call, Choice, Launch

_CREW_ONLY = ("muse", "gemini")
_PI_EXTENSIONS = ("fm-primary-turnend-guard.ts", "fm-primary-pi-watch.ts")
_OVERRIDES = ("ROOT", "STATE", "DATA", "PROJECTS", "CONFIG")
_FAST_FORWARD = (
    'tip=$(primary_head_commit "$1") && ff_target "$2" "secondmate $3" "$tip" yes yes | grep skipped: >&2; :'
)
_INHERIT = (
    'propagate_secondmate_inheritance "$1" "$2" "$3" "$4" && fm_config_reread_discard_pending "$2" "$5" "$1"'
)


def choose(call: Call, choice: Choice) -> None:
    charter = secondmate_home.recorded(call) / "data/charter.md"
    if charter.is_file():
        choice.brief = charter
    choice.notes_in_brief = False
    pin = [] if "harness" in call.options else read_pin(call.home.config / "secondmate-harness")
    if not pin or pin[0] == "default":
        return
    choice.harness, model, effort = [*pin, "default", "default"][:3]
    if effort not in (*EFFORTS, "default"):
        call.warn(f"config/secondmate-harness effort token '{effort}' is not one of {', '.join(EFFORTS)}")
    choice.model = None if model == "default" else model
    choice.effort = effort if effort in EFFORTS else None


def read_pin(path: Path) -> list[str]:
    """The words of the first line that is neither blank nor a comment."""
    rows = (line.split() for line in checkout.text_of(path).split("\n"))
    return next((words for words in rows if words and not words[0].startswith("#")), [])


def plan(call: Call, launch: Launch, *, tracing: bool) -> None:
    place = secondmate_home.recorded(call)
    if launch.harness in _CREW_ONLY:
        raise _unfit(f"{launch.harness} is not verified to run a secondmate task", "choose another --harness")
    if fault := secondmate_home.fault(call):
        raise _unfit(f"secondmate {call.task}'s home {place} {fault}")
    for name in ("AGENTS.md", "bin"):
        if (call.home.root / "AGENTS.md").exists() and not (place / name).exists():
            raise _unfit(f"secondmate {call.task}'s home {place} is no firstmate checkout: it lacks {name}")
    _require_readable_children(call, place / "state")
    if launch.harness in ("pi", "pi-signed"):
        for path in (place / ".pi/extensions" / name for name in _PI_EXTENSIONS):
            if not path.is_file():
                raise _unfit(f"{launch.harness} cannot supervise without {path}")
            launch.arguments += ["-e", str(path)]
    launch.environment |= {
        **{f"FM_{name}_OVERRIDE": "" for name in _OVERRIDES},
        "FM_HOME": str(place),
        "FM_PUBLIC_FOLLOWUP_PRIMARY_HOME": str(call.home.path),
        "FM_SUPERVISION_MODEL": "autoarm" if launch.harness in ("claude", "cursor") else "persistent",
        "FM_TRACE_CONTEXT": "on" if tracing else "off",
    }
    for entry in registry.read(call.home) or ():
        if entry.id == call.task:
            launch.fields["projects"] = entry.projects
    busy = f"the inherited configuration of secondmate {call.task} stayed locked"
    checkout.hold(call, place / "state/.fm-inherited-config.lock", busy, patient=True)


def sync(call: Call) -> None:
    """Bring the home's code and inherited settings up to its parent's, with firstmate's own libraries."""
    home, place = call.home, secondmate_home.recorded(call)
    forward, inherit = (checkout.script(home, f"fm-{name}-lib.sh") for name in ("ff", "config-inherit"))
    if forward:
        command = checkout.library_call([forward], _FAST_FORWARD, forward.parent.parent, place, call.task)
        checkout.advise(call, f"the sync of secondmate {call.task}", *command)
    if inherit and os.environ.get("FM_SKIP_SECONDMATE_INHERIT") != "1":
        folders = (home.path, place, home.config, home.data)
        command = checkout.library_call([inherit], _INHERIT, *folders, call.task)
        live = {"FM_CONFIG_INHERIT_LIVE": "1"}
        checkout.advise(call, f"the inheritance of secondmate {call.task}", *command, env=live)


def _require_readable_children(call: Call, state: Path) -> None:
    try:
        records = [state / name for name in os.listdir(state) if name.endswith(".meta")]
    except OSError as error:
        cause = f"{state}: {error.strerror}"
        step = f"make {state} a folder that you can read, then run this command again"
        raise _unfit(f"secondmate {call.task}'s child records cannot be traversed: {cause}", step) from None
    for path in records:
        if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
            raise _unfit(f"secondmate {call.task}'s child record {path} is not a readable regular file")


def _unfit(message: str, next_step: str = "correct that, then run this command again") -> ControlError:
    return ControlError("secondmate_unfit", message, next_step=next_step)
