"""What every launch under a supervisor gets: its prompt's envelope, its environment and its wiring."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.firstmate import checkout, transcripts, wiring
from controlplane.hookspecs import Call, Launch

_ENVELOPE = "\u2063FIRSTMATE_OP: v1 launch-brief: "
_MODES = ("no-mistakes", "direct-PR", "local-only")
_CURSOR_MARKERS = ("CURSOR_AGENT", "CURSOR_INVOKED_AS")
_MARKERS = (*_CURSOR_MARKERS, "CLAUDECODE", "PI_CODING_AGENT", "GROK_AGENT", "FM_PI_HARNESS")


def plan(call: Call, launch: Launch) -> None:
    # firstmate's own relaunch leaves this key after `pr=`, where it stops the merge poll.
    launch.fields["control_relaunch_tx"] = None
    carrier = _trace_carrier(call)
    launch.fields["traceparent"] = launch.environment["TRACEPARENT"] = carrier
    _fit_harness(call, launch)
    if temp := _go_temp(call):
        launch.environment["GOTMPDIR"] = str(temp)
    kind = call.record.kind or "ship"
    if kind == "ship":
        _agree_on_delivery(call, launch)
    if kind == "secondmate":
        from controlplane.firstmate import secondmate_launch

        secondmate_launch.plan(call, launch, tracing=carrier is not None)
    else:
        wiring.plan(call, launch)
    if launch.prompt and launch.harness != "kimi":
        launch.prompt = _enveloped(call, launch.prompt)


def wire(call: Call, launch: Launch) -> None:
    if temp := launch.environment.get("GOTMPDIR"):
        Path(temp).parent.mkdir(mode=0o700, exist_ok=True)
        Path(temp).mkdir(exist_ok=True)
    if call.record.kind == "secondmate":
        from controlplane.firstmate import secondmate_launch

        secondmate_launch.sync(call)
    else:
        wiring.clear(call)
        wiring.wire(call, launch)


def _fit_harness(call: Call, launch: Launch) -> None:
    """Set the variables and arguments that this harness needs under firstmate.

    firstmate tells harnesses apart by their variables, so none may inherit another's from the pane.
    """
    harness, environment = launch.harness, launch.environment
    environment |= dict.fromkeys(_MARKERS if harness in ("cursor", "muse") else _CURSOR_MARKERS)
    if harness == "muse":
        # Without this, muse sends the user's rules for other agents to its own service.
        environment["MUSE_EXPERIMENTAL_FOREIGN_PERSONAL_CONTEXT_KILL"] = "on"
        environment |= transcripts.muse_folders()
    elif harness in ("pi", "pi-signed"):
        from controlplane.agents.command import has_flag

        environment["FM_PI_HARNESS"] = harness
        with contextlib.suppress(ControlError):
            if has_flag(call, launch.program, "--tui-mode"):
                launch.arguments += ["--tui-mode", "regular"]


def _enveloped(call: Call, prompt: str) -> str:
    encoder = checkout.script(call.home, "fm-operational-input.sh")
    if encoder is None:
        return _ENVELOPE + prompt
    done = checkout.run(call.home, encoder, "encode", "launch-brief", stdin=os.fsencode(prompt))
    if done.status or not done.text.strip():
        raise ControlError(
            "script_failed",
            f"{encoder} could not encode the brief: {done.complaint}",
            next_step="repair that, then run this command again",
        )
    return done.text.rstrip("\n")


def _agree_on_delivery(call: Call, launch: Launch) -> None:
    # A note may quote such a line, so only the first counts.
    line = re.search(r"^Delivery contract: mode=(\S+)", launch.prompt, re.MULTILINE)
    recorded = call.record.mode
    if line and call.verb == "spawn" and line[1] in _MODES:
        launch.fields["mode"] = line[1]
    elif line and recorded and line[1] != recorded:
        raise ControlError(
            "delivery_mismatch",
            f"delivery mismatch for {call.task}: its brief says mode={line[1]}, the record mode={recorded}",
            next_step="make them agree, then run this command again",
        )


def _trace_carrier(call: Call) -> str | None:
    """The task's W3C trace context, if the supervisor that runs now has tracing on."""
    state = call.home.state
    pid, _, switch = checkout.first_line(state / ".trace-context-effective").partition(" ")
    if switch != "on" or pid != checkout.first_line(state / ".lock"):
        return None
    recorded = call.record.get("traceparent", "")
    valid = re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", recorded)
    return recorded if valid else f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"


def _go_temp(call: Call) -> Path | None:
    """Go's build folder in the recorded temp folder, unless someone else has put something there."""
    folder = Path(call.record.get("tasktmp", ""))
    if not folder.is_absolute() or folder.name != f"fm-{call.task}" or not folder.parent.is_dir():
        return None
    for path in filter(os.path.lexists, (folder, folder / "gotmp")):
        if path.is_symlink() or not path.is_dir() or path.stat().st_uid != os.geteuid():
            call.warn(f"GOTMPDIR is not set: {path} is not a real folder of yours")
            return None
    return folder / "gotmp"
