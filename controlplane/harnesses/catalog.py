"""Every harness that a home knows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from controlplane.errors import ControlError
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.harness import Harness
from controlplane.harnesses.matcher import Matcher
from controlplane.text import suggestion


class Catalog:
    def __init__(self, harnesses: Iterable[Harness]) -> None:
        self._by_name = {harness.name: harness for harness in harnesses}

    def __iter__(self) -> Iterator[Harness]:
        return iter(self._by_name.values())

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self)

    def named(self, name: str) -> Harness:
        if name not in self._by_name:
            raise ControlError(
                "unknown_harness",
                f"'{name}' is not a verified harness{suggestion(name, self._by_name)}",
                details=[f"known: {', '.join(self._by_name)}"],
                next_step="choose one of those, or declare it in config/controlplane.toml",
            )
        return self._by_name[name]

    def family(self, recorded: str) -> Harness | None:
        """The harness that a record's `harness=` stands for: firstmate records a raw command's name."""
        by_prefix = (each for each in self if each.names_by_prefix and recorded.startswith(each.name))
        return self._by_name.get(recorded) or max(by_prefix, key=lambda each: len(each.name), default=None)


def load_catalog(sources: Iterable[tuple[str, object]], on_fault: Callable[[ControlError], None]) -> Catalog:
    """The built-in harnesses, then each source's tables; each may override what came before."""
    known = {harness.name: harness for harness in BUILT_IN}
    for source, tables in sources:
        from controlplane.harnesses.declared import declare

        declare(known, tables, source, on_fault)
    return Catalog(known.values())
