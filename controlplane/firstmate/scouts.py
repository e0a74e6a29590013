"""A scout's work is its report, and the questions that it raised must not vanish with it."""

from __future__ import annotations

import re

from controlplane.errors import Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call

_SCRIPT = "fm-decision-hold.sh"
_EVENT = re.compile(r"\s*(?P<verb>[^:\[]*)(?P<tags>[^:]*):?\s*(?P<note>.*)")
_KEY = re.compile(r"\[key=([A-Za-z0-9._-]+)\]")


def check(call: Call) -> None:
    task, home = call.task, call.home
    if not (report := home.data / task / "report.md").is_file():
        raise Refusal(
            "no_report",
            f"scout task {task} has no report at {report}.",
            next_step=f"have the scout write it, or go without: fm-teardown {task} --force",
        )
    unpassed = f"scout task {task} has not passed the unresolved-decision completion gate"
    if script := checkout.script(home, _SCRIPT):
        if (
            done := checkout.ask_gate(home, f"the decisions of scout task {task}", script, "verify", task)
        ).status:
            raise Refusal(
                "open_decisions",
                f"{unpassed}.",
                details=[done.complaint],
                next_step=f"bin/{_SCRIPT} complete {task} --none, or with the keys of its decisions",
            )
        return
    recorded = [key for key in call.record.get("decision_keys", "").split(",") if key.strip()]
    if keys := recorded or open_decisions(checkout.text_of(home.state / f"{task}.status")):
        raise checkout.missing_script(_SCRIPT, unpassed, f"its decisions: {', '.join(keys)}")


def open_decisions(log: str) -> list[str]:
    """The keys that a status log leaves open. A task that ended as done or failed has none."""
    keys: dict[str, None] = {}
    verb = ""
    for event in filter(None, (_EVENT.match(line) for line in log.split("\n") if line.strip())):
        verb = event["verb"].strip()
        named = _KEY.search(event["tags"]) or _KEY.match(event["note"])
        key = named[1] if named else "default"
        if verb in ("needs-decision", "blocked"):
            keys[key] = None
        elif verb in ("resolved", "captain-held"):
            keys.pop(key, None)
    return [] if verb in ("done", "failed") else list(keys)
