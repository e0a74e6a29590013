"""A secondmate on another host is retired by firstmate's own script, which knows the far side."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from controlplane import programs
from controlplane.errors import Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.text import printable

_SCRIPT = "fm-teardown.sh"
_WAIT = 900
_OUTCOME_UNKNOWN = 255


def is_far_side(call: Call) -> bool:
    """Return whether this is a remote secondmate's own host, where its record lies inside its home."""
    place = call.record.secondmate_home
    return bool(place) and call.home.state.resolve() == Path(place or "/", "state/parent-route").resolve()


def retire(call: Call) -> int:
    host = call.record.remote_host or "this host"
    subject = f"task {call.task} is a remotely placed secondmate on {host}"
    if call.record.kind != "secondmate":
        raise Refusal(
            "record_invalid",
            f"task {call.task} names a remote host but is no secondmate; preserving task state.",
            next_step=f"correct {call.record.path}",
        )
    if (script := checkout.script(call.home, _SCRIPT)) is None:
        raise checkout.missing_script(_SCRIPT, subject)
    if os.environ.get(checkout.BYPASS) == "1":
        raise Refusal(
            "shim_loop",
            f"{subject}, and {script} leads back to this command; preserving task state.",
            next_step=f"restore firstmate's own {_SCRIPT}, then run fm-fleet shims install",
        )
    argv = [str(script), call.task, *(["--force"] if call.force else [])]
    if call.dry_run:
        call.warn(f"dry run: {subject}; teardown would be left to {' '.join(argv)}")
        return 0
    try:
        environment = {**checkout.environment(call.home), checkout.BYPASS: "1"}
        done = programs.run(argv, timeout=_WAIT, env=environment, cwd=call.home.path)
    except programs.ProgramError as error:
        if error.code != "program_missing":
            error.exit_code = _OUTCOME_UNKNOWN
            call.changed(f"started {script}, whose outcome is unknown")
        raise
    results = sys.stderr if "--json" in sys.argv else sys.stdout
    for stream, said in ((sys.stderr, done.stderr), (results, done.stdout)):
        with contextlib.suppress(OSError):
            stream.writelines(f"{printable(line)}\n" for line in said.decode(errors="replace").splitlines())
    return done.status if done.status >= 0 else _OUTCOME_UNKNOWN
