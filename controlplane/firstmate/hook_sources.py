"""The text of the hooks through which each harness reports to the supervisor."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from controlplane.harnesses import hook_scripts
from controlplane.harnesses.hooks import command_hooks


class Reporting(NamedTuple):
    """Where a launch's hooks report."""

    marker: Path  #: Touched at the end of each turn.
    #: The command that applies a busy event, less the state and `--event`. Empty if nothing is armed.
    before_state: tuple[str, ...] = ()
    after_state: tuple[str, ...] = ()

    @property
    def touch(self) -> str:
        return f"touch {shlex.quote(str(self.marker))}"

    def command(self, state: str, event: str) -> str:
        words = (*self.before_state, state, *self.after_state, "--event", event)
        return f"{shlex.join(words)} 2>/dev/null || true"


def claude(to: Reporting) -> str:
    commands = {"Stop": to.touch}
    if to.before_state:
        commands = {
            "UserPromptSubmit": to.command("busy", "user-prompt-submit"),
            "Stop": f"{to.touch}; {to.command('idle', 'stop')}",
            "StopFailure": to.command("idle", "stop-failure"),
            "SessionEnd": to.command("idle", "session-end"),
        }
    return _command_hooks(commands)


def codex(to: Reporting) -> str:
    """Return the value of codex's `-c`. A JSON list of strings is valid TOML if it has no surrogates."""
    return f"notify={json.dumps(['bash', '-c', to.touch], separators=(',', ':'), ensure_ascii=False)}"


def opencode(to: Reporting) -> str:
    return _javascript(to) + hook_scripts.OPENCODE


def pi(to: Reporting) -> str:
    return _javascript(to) + hook_scripts.PI


def grok(tokens: Path) -> dict[str, str]:
    """The global hook's files by name. It does nothing in a workspace that has no registered token."""
    script = tokens.with_name("fm-turn-end.sh")
    return {
        script.name: _GROK.replace("@TOKENS@", shlex.quote(str(tokens))),
        "fm-turn-end.json": _command_hooks({"Stop": f"bash {shlex.quote(str(script))}"}),
    }


def _command_hooks(commands: dict[str, str]) -> str:
    return json.dumps({"hooks": command_hooks(commands)}) + "\n"


def _javascript(to: Reporting) -> str:
    wiring = {"marker": str(to.marker), "before": to.before_state, "after": to.after_state}
    return _PRELUDE.replace("@WIRING@", json.dumps(wiring))


_PRELUDE = """\
// Reports this agent's turns to firstmate. fm-controlplane replaces it at every launch.
import { execFile } from "node:child_process";

const wiring = @WIRING@;
const run = ([program, ...words]) => new Promise((done) => execFile(program, words, () => done(undefined)));
const states = { began: "busy", ended: "idle", interrupted: "idle", failed: "idle" };
const report = async (signal, event) => {
  if (signal === "step") await run(["touch", wiring.marker]);
  else if (wiring.before.length && states[signal]) {
    await run([...wiring.before, states[signal], ...wiring.after, "--event", event]);
  }
};

"""
_GROK = """\
#!/bin/sh
# Marks the end of a turn for the firstmate task whose token is in grok's workspace.
[ -n "${GROK_WORKSPACE_ROOT:-}" ] || exit 0
pointer=$GROK_WORKSPACE_ROOT/.fm-grok-turnend
token=$(sed -n '1s/^token=\\(fm\\.[A-Za-z0-9._-]\\{12\\}\\)$/\\1/p' "$pointer" 2>/dev/null)
[ -n "$token" ] && marker=$(cat @TOKENS@/"$token" 2>/dev/null) || exit 0
case $marker in /*.turn-ended) touch "$marker" 2>/dev/null ;; esac
exit 0
"""
