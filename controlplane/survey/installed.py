"""What is installed, what it can do, and whether its runtime is there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from controlplane.entry_points import EntryPoint
from controlplane.errors import as_control_error

if TYPE_CHECKING:
    from controlplane.context import Context


def describe_plugins(context: Context) -> list[dict[str, Any]]:
    registry = context.plugins
    return [
        *(_describe(context, entry, "backend") for entry in registry.backend_entries),
        *(_describe(context, entry, "plugin") for entry in registry.plugin_entries),
    ]


def _describe(context: Context, entry: EntryPoint, kind: str) -> dict[str, Any]:
    registry = context.plugins
    facts: dict[str, Any] = {
        "name": entry.name,
        "kind": kind,
        "package": entry.dist.name if entry.dist else None,
        "version": entry.dist.version if entry.dist else None,
        "enabled": entry.name not in registry.disabled,
        "capabilities": [],
        "runtime": None,
        "error": None,
    }
    try:
        if facts["enabled"] and kind == "backend":
            backend = context.backend(entry.name)
            facts["capabilities"] = sorted(capability.value for capability in backend.capabilities)
            facts["runtime"] = backend.runtime_version()
        elif entry.name in registry.broken_plugins and kind == "plugin":
            raise registry.broken_plugins[entry.name]
        elif facts["enabled"]:
            facts["capabilities"] = registry.hooks_of(entry.name)
    except Exception as error:
        facts["error"] = as_control_error(error).message
    return facts
