"""One command's view of a home: its settings, plugins and runtimes, each loaded when first needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.effects import Effect, Effects, Happened
from controlplane.errors import ControlError
from controlplane.events import Event
from controlplane.processes.caller import Caller
from controlplane.store.config import FILE_NAME, Config, Limits, load_config, sift
from controlplane.store.home import Home

if TYPE_CHECKING:
    from controlplane.harnesses.catalog import Catalog
    from controlplane.harnesses.census import Census
    from controlplane.hookspecs import Backend
    from controlplane.plugins import Registry
    from controlplane.store.attempts import Attempt


class Context:
    """One command's settings, plugins and backends. Not thread-safe. `listener` is told of each event."""

    def __init__(
        self, home: Home, caller: Caller | None = None, listener: Callable[[Event], None] = lambda _: None
    ) -> None:
        self.home = home
        self.caller = caller or Caller()
        self.listener = listener
        self.effects = Effects()
        self.warnings: list[str] = []
        self.locks_held: set[Path] = set()
        #: The broken settings and plugins that this command has gone on without.
        self.faults: list[ControlError] = []
        self._strict = False
        self._attempts: list[Attempt] = []
        self._backends: dict[str, Backend] = {}

    @cached_property
    def _config(self) -> Config:
        config = load_config(self.home)
        for fault in config.faults:
            self.tolerate(fault)
        return config

    @property
    def config(self) -> Mapping[str, Any]:
        return self._config.settings

    def trusted_setting(self, key: str, default: Any) -> Any:
        """Return a setting, or raise if it is faulty.

        It is for those whose default is unsafe even to look or to stop.
        """
        if key in self._config.doubtful:
            raise self._config.faults[0]
        return self.config.get(key, default)

    @cached_property
    def limits(self) -> Limits:
        return Limits.from_environment(self.tolerate)

    @cached_property
    def plugins(self) -> Registry:
        from controlplane.plugins import Registry

        return Registry(self.config.get("disabled_plugins", ()), self.tolerate)

    def tolerate(self, fault: ControlError) -> None:
        """Go on without a broken setting or plugin, unless `require_sound` has been called."""
        if self._strict:
            raise fault
        self.faults.append(fault)
        self.warn(fault.message)

    def require_sound(self) -> None:
        """Raise if any setting or plugin is broken.

        Call it before destroying or starting anything, since what is broken may have been a safeguard.
        """
        self._strict = True
        if self.faults:
            raise self.faults[0]
        _ = self.limits, self.harnesses

    @cached_property
    def harnesses(self) -> Catalog:
        from controlplane.harnesses.catalog import load_catalog

        sources = [(f"plugin '{name}'", tables) for name, tables in self.plugins.results("fm_harnesses")]
        if tables := self.config.get("harnesses"):
            sources.append((str(self.home.config / FILE_NAME), tables))
        return load_catalog(sources, self.tolerate)

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            settings = self.config.get("plugins", {}).get(name, {})
            backend = self.plugins.backend_class(name)
            faults: list[ControlError] = []
            source = self.home.config / FILE_NAME
            settings = sift(settings, dict(backend.setting_types), source, faults, f"plugins.{name}")
            for fault in faults:
                self.tolerate(fault)
            self._backends[name] = backend(self.home, settings, self.limits.runtime_wait)
        return self._backends[name]

    def census(self) -> Census:
        """A fresh pass over the process table."""
        from controlplane.harnesses.census import Census
        from controlplane.processes.table import ProcessTable

        known = "shared_programs" not in self._config.doubtful
        shared = self.config.get("shared_programs", ()) if known else None
        return Census(ProcessTable.scan(), self.harnesses.matcher, shared)

    def say(self, message: str) -> None:
        self.listener(Event("progress", message))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.listener(Event("warning", message))

    def changed(self, effect: Effect, *subjects: object) -> Happened | None:
        """Note an effect, so that a later failure reports it. Return it if it is new."""
        if happened := self.effects.add(effect, *subjects):
            self.listener(Event("effect", str(happened), effect=effect))
        return happened

    def attempt(self, words: object) -> Attempt:
        """Begin the command that these words describe, or go on with one that was cut short."""
        from controlplane.store.attempts import Attempt

        self._attempts.append(Attempt(self.home, words))
        return self._attempts[-1]

    def reported(self) -> None:
        """Note that the caller was told how the command ended, so the same words now begin a new command."""
        while self._attempts:
            self._attempts.pop().close()

    def release(self) -> None:
        """Let go of every runtime."""
        while self._backends:
            name, backend = self._backends.popitem()
            try:
                backend.release()
            except Exception as error:
                self.warn(f"backend {name} did not let go cleanly: {error}")
