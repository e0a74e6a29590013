"""Finding plugins by entry point, and calling their hooks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import pluggy

from controlplane.entry_points import EntryPoint, entry_points
from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.hookspecs import CONTRACT, Backend, Hooks
from controlplane.text import suggestion

BACKENDS = "fm_controlplane.backends"
PLUGINS = "fm_controlplane.plugins"
_REPAIR = "repair that plugin, or list it under disabled_plugins in config/controlplane.toml"


class BrokenPlugin(ControlError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__("plugin_broken", f"plugin '{name}' is broken: {cause}", next_step=_REPAIR)


class Registry:
    """Backends are imported one at a time, when asked for; other plugins at the first hook call."""

    def __init__(self, disabled: Collection[str], on_fault: Callable[[ControlError], None]) -> None:
        self._on_fault = on_fault
        found = sorted(entry_points((BACKENDS, PLUGINS)), key=lambda entry: entry.name)
        self.backend_entries = [entry for entry in found if entry.group == BACKENDS]
        self.plugin_entries = [entry for entry in found if entry.group == PLUGINS]
        self.disabled = disabled
        self._backend_classes: dict[str, type[Backend]] = {}

    @cached_property
    def backend_names(self) -> list[str]:
        return sorted({entry.name for entry in self.backend_entries} - set(self.disabled))

    def backend_class(self, name: str) -> type[Backend]:
        if name not in self._backend_classes:
            self._backend_classes[name] = self._load_backend(name)
        return self._backend_classes[name]

    def _load_backend(self, name: str) -> type[Backend]:
        if name not in self.backend_names:
            raise ControlError(
                "unknown_backend",
                f"no backend is called '{name}'{suggestion(name, self.backend_names)}",
                details=[f"installed: {', '.join(self.backend_names)}"],
            )
        entries = [entry for entry in self.backend_entries if entry.name == name]
        if len(entries) > 1:
            owners = " and ".join(sorted(entry.dist.name if entry.dist else entry.value for entry in entries))
            raise BrokenPlugin(name, f"duplicate backend name, claimed by {owners}; uninstall one")
        manager = _new_manager()
        _register(manager, entries[0])
        try:
            classes = manager.hook.fm_backend()
        except Exception as error:
            raise BrokenPlugin(name, f"{type(error).__name__}: {error}") from error
        if len(classes) != 1 or not isinstance(classes[0], type) or not issubclass(classes[0], Backend):
            raise BrokenPlugin(name, "its fm_backend hook must return a subclass of Backend")
        backend: type[Backend] = classes[0]
        if (contract := getattr(backend, "contract", None)) != CONTRACT:
            raise BrokenPlugin(name, f"it needs contract version {contract}, and this release has {CONTRACT}")
        if getattr(backend, "name", None) != name:
            raise BrokenPlugin(name, "its class has another name than its entry point")
        return backend

    @cached_property
    def _loaded(self) -> tuple[pluggy.PluginManager, dict[str, BrokenPlugin]]:
        manager, broken = _new_manager(), {}
        for entry in self.plugin_entries:
            try:
                if entry.name not in self.disabled:
                    _register(manager, entry)
            except BrokenPlugin as error:
                broken[entry.name] = error
                self._on_fault(error)
        return manager, broken

    @property
    def broken_plugins(self) -> dict[str, BrokenPlugin]:
        """The plugins other than backends that could not be loaded."""
        return self._loaded[1]

    def hooks_of(self, name: str) -> list[str]:
        manager = self._loaded[0]
        return sorted(caller.name for caller in manager.get_hookcallers(manager.get_plugin(name)) or ())

    def call(self, hook: str, **arguments: object) -> Any:
        """Call a hook. A plugin that crashes in it refuses, since it may have been a gate."""
        return _guarded(getattr(self._loaded[0].hook, hook), arguments)

    def call_past_crashes(self, hook: str, **arguments: object) -> Any:
        """Call a hook that is safe to repeat. A plugin that crashes in it is a fault, and is left out."""
        manager, crashed = self._loaded[0], set[object]()
        while True:
            caller = manager.subset_hook_caller(hook, crashed) if crashed else getattr(manager.hook, hook)
            try:
                return caller(**arguments)
            except ControlError:
                raise
            except (Exception, SystemExit) as error:
                fault, culprit = _crash(caller, error)
                if culprit is None:
                    raise fault from error
                self._on_fault(fault)
                crashed.add(culprit.plugin)

    def results(self, hook: str, **arguments: object) -> list[tuple[str, Any]]:
        """Each plugin's name and result, for a hook that only declares. One that crashes is a fault."""
        manager, found = self._loaded[0], []
        plugins = {each.plugin_name: each.plugin for each in getattr(manager.hook, hook).get_hookimpls()}
        for name, plugin in sorted(plugins.items()):
            alone = manager.subset_hook_caller(hook, manager.get_plugins() - {plugin})
            try:
                found += [(name, result) for result in _guarded(alone, arguments)]
            except ControlError as fault:
                self._on_fault(fault)
        return found


def _guarded(caller: pluggy.HookCaller, arguments: Mapping[str, object]) -> Any:
    try:
        return caller(**arguments)
    except ControlError:
        raise
    except (Exception, SystemExit) as error:
        raise _crash(caller, error)[0] from error


def _crash(caller: pluggy.HookCaller, error: BaseException) -> tuple[ControlError, pluggy.HookImpl | None]:
    """The error for a user, and the implementation that has raised it."""
    import traceback

    running = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    culprits = (
        each for each in caller.get_hookimpls() if getattr(each.function, "__code__", None) in running
    )
    culprit = next(culprits, None)
    failed = f"plugin '{culprit.plugin_name if culprit else '?'}' failed in {caller.name}"
    if isinstance(error, OSError):
        return ControlError("io_error", f"{failed}: {as_control_error(error).message}"), culprit
    return Refusal("plugin_broken", f"{failed}: {type(error).__name__}: {error}", next_step=_REPAIR), culprit


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("fm_controlplane")
    manager.add_hookspecs(Hooks)
    return manager


def _register(manager: pluggy.PluginManager, entry: EntryPoint) -> None:
    taken = manager.has_plugin(entry.name)
    try:
        manager.register(entry.load(), entry.name)
        manager.check_pending()
    except (Exception, SystemExit) as error:
        if manager.has_plugin(entry.name) and not taken:
            manager.unregister(name=entry.name)
        raise BrokenPlugin(entry.name, f"{type(error).__name__}: {error}") from error
