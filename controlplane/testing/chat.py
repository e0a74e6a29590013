"""The chat agent's double, as a harness of a sandbox."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from controlplane.testing.sandbox import Agent, Sandbox

HARNESS = r"""
[harnesses.chat]
programs = ["chat"]
prompt = ["--say", "{prompt}"]
new_conversation = ["--new", "{conversation}"]
resume = ["--resume", "{conversation}"]
ready = '^chat> *$'
draft = '^chat> \S'
working = '^working \(esc to stop\)'
queues = true
shell_signs = []
blocked = ['^Allow this command\?']
dialogs = { "folder trust" = '^Do you trust this folder\?' }
answers = [
    { when = '^Allow this command\?', yes = ["1"], no = ["3"] },
    { when = '^Do you trust this folder\?', yes = ["1"], no = ["2"] },
]
background = '^1 job runs$'
"""
HOOKS = """\
hook_format = "claude"
hooks.SessionStart = "opened"
hooks.UserPromptSubmit = "began"
hooks.PermissionRequest = "asked"
hooks.PostToolUse = "continued"
hooks.Stop = "ended"
hooks.StopFailure = "failed"
"""
TRANSCRIPT = """\
history = "claude"
arguments = ["--transcript"]
"""


def install_chat(
    sandbox: Sandbox, settings: str = "", *, hooks: bool = False, transcript: bool = False
) -> None:
    """Declare it in the home's configuration, after `settings`. By default it has only a screen."""
    source = Path(__file__).with_name("chat_agent.py").read_text()
    sandbox.install_program("chat", f"#!{os.path.realpath(sys.executable)} -SE\n{source}")
    (sandbox.home / "config").mkdir(exist_ok=True)
    declared = HARNESS + (HOOKS if hooks else "") + (TRANSCRIPT if transcript else "")
    (sandbox.home / "config/controlplane.toml").write_text(f"{settings}\n{declared}")


def messages(agent: Agent) -> list[str]:
    return [event["text"] for event in agent.events("submit")]


def release(sandbox: Sandbox, agent: Agent) -> None:
    """End the turn that `hold` began, or the job that `job` did."""
    (sandbox.bin / f"agents/{agent.pid}.release").touch()
