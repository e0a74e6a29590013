"""What is installed, what it can do, and whether its runtime is there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.entry_points import EntryPoint
from controlplane.errors import as_control_error
from controlplane.hookspecs import Capability
from controlplane.results import (
    Fields,
)

if TYPE_CHECKING:
    from controlplane.context import Context


class Plugin(Fields):
    name: str
    kind: str
    package: str | None
    version: str | None
    enabled: bool
    capabilities: Sequence[str]
    runtime: str | None
    error: str | None


def describe_plugins(context: Context) -> list[Plugin]:
    registry = context.plugins
    return [
        *(_describe(context, entry, "backend") for entry in registry.backend_entries),
        *(_describe(context, entry, "plugin") for entry in registry.plugin_entries),
    ]


def _describe(context: Context, entry: EntryPoint, kind: str) -> Plugin:
    registry, package = context.plugins, entry.dist
    plugin = Plugin(
        name=entry.name,
        kind=kind,
        package=package.name if package else None,
        version=package.version if package else None,
        enabled=entry.name not in registry.disabled,
        capabilities=(),
        runtime=None,
        error=None,
    )
    try:
        if plugin.enabled and kind == "backend":
            backend = context.backend(entry.name)
            plugin = plugin.but(capabilities=sorted(each.value for each in Capability if backend.can(each)))
            return plugin.but(runtime=backend.runtime_version())
        if entry.name in registry.broken_plugins and kind == "plugin":
            raise registry.broken_plugins[entry.name]
        return plugin.but(capabilities=registry.hooks_of(entry.name)) if plugin.enabled else plugin
    except Exception as error:
        return plugin.but(error=as_control_error(error).message)
