"""`fm-fleet plugins`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from controlplane.context import Context
from controlplane.outcome import Outcome
from controlplane.survey.installed import describe_plugins
from controlplane.verbs.request import HomeRequest, Result


class Installed(Result):
    plugins: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Plugins(HomeRequest[Installed]):
    """List each plugin with its package and version, what it can do, and whether its runtime is there."""

    def run(self, context: Context) -> Outcome:
        plugins = describe_plugins(context)
        return Outcome([_line(plugin) for plugin in plugins], {"plugins": plugins})


def _line(plugin: dict[str, Any]) -> str:
    if plugin["error"] or not plugin["enabled"]:
        state = plugin["error"] or "disabled"
    elif plugin["kind"] == "backend":
        abilities = ", ".join(plugin["capabilities"]) or "only look"
        state = f"runtime {plugin['runtime'] or 'not found'}; can {abilities}"
    else:
        state = f"hooks: {len(plugin['capabilities'])}"
    return f"{plugin['name']:<10} {plugin['kind']:<8} {plugin['package']} {plugin['version']}  {state}"
