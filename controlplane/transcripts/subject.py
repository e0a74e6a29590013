"""What a task's record and environment say about where its conversations are."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.harnesses import conversation
from controlplane.harnesses.catalog import Catalog
from controlplane.harnesses.stores import VARIABLES
from controlplane.store import history
from controlplane.store.home import Home
from controlplane.store.record import Record, instance_of
from controlplane.transcripts.formats import KNOWN
from controlplane.transcripts.ledger import Ledger, Source, path_of

Variable = Callable[[str], str | None]


class Subject(NamedTuple):
    """The task that is asked about."""

    home: Home
    record: Record
    #: The format of its present harness's transcripts, or nothing if we cannot read them.
    history: str
    #: The conversations that are known to be its own.
    ids: list[str]
    #: The one that its agent is known to be in.
    current: str | None
    #: Every harness's store, since an earlier launch may have been with another.
    sources: list[Source]

    @classmethod
    def of(
        cls,
        home: Home,
        record: Record,
        catalog: Catalog,
        variable: Variable | None,
        conversations: Sequence[str],
    ) -> Subject | None:
        """Return the subject for a record, or None if the task has no worktree on this machine."""
        if "remote_host" in record or not record.get("worktree", "").startswith("/"):
            return None
        harness = catalog.family(record.harness)
        ids = sorted(filter(None, {record.get(conversation.ID), *conversations}))
        current = conversations[-1] if conversations else None
        form = harness.history if harness and harness.history in KNOWN else ""
        return cls(home, record, form, ids, current, _sources(record, catalog, variable))

    @property
    def ledger_path(self) -> Path:
        return path_of(self.home, self.record.path.stem, instance_of(self.record))

    @property
    def asked_for(self) -> list[str]:
        return [self.history, self.current or "", *self.ids]

    def sources_missing_from(self, ledger: Ledger) -> list[Source]:
        known = [source[:2] for source in ledger.sources]
        return [source for source in self.sources if source[:2] not in known]

    def new_ledger(self) -> Ledger:
        return Ledger(self._spawn_time() or self._launch_time(), [], [], [])

    def _spawn_time(self) -> float | None:
        """When `fm-spawn` took its first step, by the history."""
        if "fm_unattended" not in self.record:  # firstmate started it
            return None
        began: float | None = None
        under_way = False
        with contextlib.suppress(OSError, ControlError):
            for entry in history.read(self.home, self.record.path.stem):
                if entry["verb"] == "teardown" and entry["event"] == "complete":
                    began, under_way = None, False
                elif entry["verb"] == "spawn":
                    # A spawn that was refused has no effects.
                    if entry["event"] == "effect" and not under_way:
                        began = entry["at"]
                    under_way = entry["event"] == "effect"
        return began

    def _launch_time(self) -> float:
        """When its last agent was launched, or else when its record was last written."""
        with contextlib.suppress(ValueError):
            return int((self.record.launch or "").removeprefix("s").partition(".")[0])
        with contextlib.suppress(OSError):
            return self.record.path.stat().st_mtime
        return time.time()


def _sources(record: Record, catalog: Catalog, variable: Variable | None) -> list[Source]:
    """The stores as the live agent finds them, and as one would that was launched from here."""
    given = _given_variables(record)
    from_here = _moving(os.getenv)
    live = _moving(variable) if variable else {}
    sources: list[Source] = []
    for harness in catalog:
        if harness.history in KNOWN:
            declared = _moving(harness.environment.get) if harness.environment else {}
            launched = {**from_here, **declared, **given}
            for environment in (live or launched, launched):
                if (source := Source(harness.history, environment, {})) not in sources:
                    sources.append(source)
    return sources


def _moving(variable: Variable) -> dict[str, str]:
    """Those of an environment's variables that move a store."""
    return {name: value for name in VARIABLES if isinstance(value := variable(name), str) and value}


def _given_variables(record: Record) -> dict[str, str]:
    with contextlib.suppress(ValueError, AttributeError):
        return _moving(json.loads(record.get("fm_env", "{}")).get)
    return {}
