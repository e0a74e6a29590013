"""The hooks of one launch: the files, arguments and variables that make an agent report its turns.

A harness says which of its events stand for which signal, and in whose format it takes hooks.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.harnesses import hook_scripts

_SECONDS = 5
_PLUGIN = json.dumps({"name": "fm-controlplane", "description": "Reports this agent's turns"})
_QWEN_DEFAULTS = ("/etc/qwen-code", "/Library/Application Support/QwenCode")


class Site(NamedTuple):
    """What a launch's hooks are made from."""

    events: Mapping[str, str]  #: The signal that each of the harness's events stands for.
    folder: Path  #: Where their files go.
    signals: Path  #: The file that they append to.
    launch: str
    environment: Mapping[str, str | None]  #: What the agent gets apart from them.

    def command(self, signal: str) -> str:
        return shlex.join(["/bin/sh", str(self.folder / hook_scripts.REPORTER), signal, self.launch])

    @property
    def commands(self) -> dict[str, str]:
        return {event: self.command(signal) for event, signal in self.events.items()}


class Hooks(NamedTuple):
    files: Mapping[str, str] = {}  #: By their names in the site's folder.
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = {}


class Format(NamedTuple):
    #: Raises `ValueError` or `OSError` if the hooks would displace a setting of the user's.
    build: Callable[[Site], Hooks]
    #: A flag in the `--help` of every version that takes them. An older one is given none.
    flag: str = ""
    #: Whether its own script reports a person's interrupt, whatever the harness's `hooks` are.
    reports_interrupts: bool = False


def command_hooks(commands: Mapping[str, str], **options: object) -> dict[str, Any]:
    """The `hooks` table of claude's settings, which other programs have adopted."""
    table: dict[str, Any] = {}
    for key, command in commands.items():
        event, _, tool = key.partition(":")
        group = {"matcher": tool} if tool else {}
        table.setdefault(event, []).append(
            {**group, "hooks": [{"type": "command", "command": command, **options}]}
        )
    return table


def _claude(site: Site) -> Hooks:
    # A plugin, since of two `--settings` only the last counts.
    hooks = json.dumps({"hooks": command_hooks(site.commands, timeout=_SECONDS)})
    files = {"claude/.claude-plugin/plugin.json": _PLUGIN, "claude/hooks/hooks.json": hooks}
    return Hooks(files, ["--plugin-dir", str(site.folder / "claude")])


def _codex(site: Site) -> Hooks:
    """codex runs only the hooks whose digests it is told to trust, so exactly these are named."""
    table = command_hooks(site.commands, timeout=3)  # the most that some events allow
    trusted = codex_trust("/<session-flags>/config.toml", table)
    settings = [f"hooks.{key}={_toml(value)}" for key, value in {**table, "state": trusted}.items()]
    return Hooks(arguments=[word for setting in settings for word in ("-c", setting)])


def codex_trust(source: str, table: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """The `hooks.state` that trusts a table from `command_hooks`, in the settings file `source`."""
    import hashlib

    state = {}
    for event, groups in table.items():
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
        for position, group in enumerate(groups):
            identity = {**group, "event_name": name, "hooks": [{**group["hooks"][0], "async": False}]}
            compact = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            digest = hashlib.sha256(compact.encode()).hexdigest()
            state[f"{source}:{name}:{position}:0"] = {"trusted_hash": f"sha256:{digest}"}
    return state


def _toml(value: object) -> str:
    """TOML reads JSON's strings and numbers alike."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _copilot(site: Site) -> Hooks:
    hooks = {
        event: [{"type": "command", "bash": command, "timeoutSec": _SECONDS}]
        for event, command in site.commands.items()
    }
    files = {"copilot/plugin.json": _PLUGIN, "copilot/hooks.json": json.dumps({"version": 1, "hooks": hooks})}
    return Hooks(files, ["--plugin-dir", str(site.folder / "copilot")])


def _qwen(site: Site) -> Hooks:
    """It reads one file of system defaults, so ours is a copy of that with the hooks added."""
    variable = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
    usual = (f"{folder}/system-defaults.json" for folder in _QWEN_DEFAULTS)
    theirs = site.environment.get(variable) or next(filter(os.path.exists, usual), None)
    settings = _table(Path(theirs).read_text("utf-8-sig") if theirs else "{}")
    for event, groups in command_hooks(site.commands).items():
        settings.setdefault("hooks", {}).setdefault(event, []).extend(groups)
    # A suggested follow-up would look like a draft, and so keep every message out.
    settings.setdefault("ui", {}).setdefault("enableFollowupSuggestions", False)
    return Hooks({"qwen.json": json.dumps(settings)}, environment={variable: str(site.folder / "qwen.json")})


def _opencode(site: Site) -> Hooks:
    variable = "OPENCODE_CONFIG_CONTENT"
    settings = _table(site.environment.get(variable) or "{}")
    settings["plugin"] = [*settings.get("plugin", ()), (site.folder / "opencode.js").as_uri()]
    source = hook_scripts.appending(site.signals, site.launch) + hook_scripts.STARTED + hook_scripts.OPENCODE
    return Hooks(
        {"opencode.js": source, hook_scripts.STARTING: ""}, environment={variable: json.dumps(settings)}
    )


def _pi(site: Site) -> Hooks:
    source = hook_scripts.appending(site.signals, site.launch) + hook_scripts.PI
    return Hooks({"pi.ts": source}, ["--extension", str(site.folder / "pi.ts")])


def _table(text: str) -> dict[str, Any]:
    if not isinstance(settings := json.loads(text), dict):
        raise ValueError("the settings are not a JSON object")
    return settings


FORMATS = {
    "claude": Format(_claude, "--plugin-dir"),
    "codex": Format(_codex, "--dangerously-bypass-hook-trust"),  # looked for, and never passed
    "copilot": Format(_copilot, "--plugin-dir"),
    "opencode": Format(_opencode, reports_interrupts=True),
    "pi": Format(_pi, "--extension", reports_interrupts=True),
    "qwen": Format(_qwen),
}
