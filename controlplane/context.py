"""What one command knows: its home, settings, plugins, and what it has changed so far."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from controlplane.processes.tag import VARIABLE, Tag
from controlplane.store.config import FILE_NAME, Limits, check_shape, load_config
from controlplane.store.home import Home
from controlplane.text import printable

if TYPE_CHECKING:
    from controlplane.harnesses.catalog import Catalog
    from controlplane.hookspecs import Backend
    from controlplane.plugins import Registry
    from controlplane.processes.census import Census


class Context:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.changes: list[str] = []
        self.warnings: list[str] = []
        #: In a detached worker, the pins of the command that it works for and of that one's ancestors.
        self.callers: list[str] | None = None
        # Taken out of the environment, so that no server that we start passes it on.
        self.callers_tag = Tag.parse(os.environ.pop(VARIABLE, None))
        self._backends: dict[str, Backend] = {}

    @cached_property
    def config(self) -> Mapping[str, Any]:
        return load_config(self.home)

    @cached_property
    def limits(self) -> Limits:
        return Limits.from_environment()

    @cached_property
    def plugins(self) -> Registry:
        from controlplane.plugins import Registry

        return Registry(self.config.get("disabled_plugins", ()), self.warn)

    @cached_property
    def harnesses(self) -> Catalog:
        from controlplane.harnesses.catalog import load_catalog

        return load_catalog(self)

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            settings = self.config.get("plugins", {}).get(name, {})
            backend = self.plugins.backend_class(name)
            shape = dict(backend.setting_types)
            check_shape(settings, shape, self.home.config / FILE_NAME, f"plugins.{name}")
            self._backends[name] = backend(self.home, settings, self.limits.runtime_wait)
        return self._backends[name]

    def census(self) -> Census:
        """A fresh pass over the process table."""
        from controlplane.processes.census import Census

        return Census(self.harnesses.matcher, self.config.get("shared_programs", ()))

    def say(self, message: str) -> None:
        """Progress. The terminal may have been closed, perhaps by this very command."""
        with contextlib.suppress(OSError, ValueError):
            if sys.stderr:
                print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.say(f"warning: {message}")

    def release(self) -> None:
        """Let go of every runtime."""
        while self._backends:
            name, backend = self._backends.popitem()
            try:
                backend.release()
            except Exception as error:
                self.warn(f"backend {name} did not let go cleanly: {error}")
