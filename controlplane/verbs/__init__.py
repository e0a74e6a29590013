"""One module for each verb. A verb is a `Request`; this is where it is registered."""

from __future__ import annotations

from importlib import import_module
from typing import Any

#: The verbs of `fm-control <task>`: where each one's request is, and what it does.
CONTROL = {
    "send": ("verbs.send:Send", "give the agent a message"),
    "answer": ("verbs.answer:Answer", "print the agent's question, or answer it"),
    "wait": ("verbs.wait:Wait", "wait until the agent needs you"),
    "diff": ("verbs.diff:Diff", "show all of its work"),
    "land": ("verbs.land:Land", "bring its work into its base, or open a pull request"),
    "check": ("verbs.check:Check", "run the project's check on its work as it stands"),
    "update": ("verbs.update:Update", "bring its base's new commits into it"),
    "sleep": ("verbs.sleep:Sleep", "stop an idle agent until it is sent a message"),
    "interrupt": ("verbs.interrupt:Interrupt", "end the agent's turn and keep the agent"),
    "exit": ("verbs.exit:Exit", "stop the agent; keep its pane and its work"),
    "relaunch": ("verbs.relaunch:Relaunch", "replace the agent in the same worktree"),
    "rebind": ("verbs.rebind:Rebind", "bind a legacy record, or follow a folder that has moved"),
    "status": ("verbs.status:Status", "say what is true of the task now"),
    "attach": ("verbs.attach:Attach", "go to the task's pane"),
    "peek": ("verbs.peek:Peek", "print its screen, or the one saved when it stopped"),
    "path": ("verbs.path:Path", "print the folder of its worktree"),
    "log": ("verbs.log:Log", "print its history, which outlives a teardown"),
}


def load(place: str) -> type[Any]:
    """The class at `<module>:<name>` in this package. Only a verb that is used costs its imports."""
    module, _, name = place.partition(":")
    found: type[Any] = getattr(import_module(f"controlplane.{module}"), name)
    return found
