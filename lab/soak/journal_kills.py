"""A kill at every journalled step: a command dies at the first one that its verb has not yet died at."""

from __future__ import annotations

import os
import signal
from collections import defaultdict
from collections.abc import Collection, Mapping

from controlplane.store.journal import Journal

_MARK = "\ndying "


class Sweep:
    """The steps at which each kind of command has died. Reruns, and each runtime, count apart."""

    def __init__(self) -> None:
        self.steps: defaultdict[tuple[str, str, bool], frozenset[str]] = defaultdict(frozenset)

    def summary(self) -> str:
        by_verb: defaultdict[str, set[str]] = defaultdict(set)
        for (verb, _, _), steps in self.steps.items():
            by_verb[verb].update(step.partition(" ")[2] for step in steps)
        counts = ", ".join(f"{verb} {len(steps)}" for verb, steps in sorted(by_verb.items()) if steps)
        return f"{sum(map(len, self.steps.values()))} kills just before or after a journalled step: {counts}"


def die_at_a_new_step(spared: Collection[str]) -> None:
    """For the command's own process. A step is named by its stage and the entries that it sets or clears."""
    write, remove = Journal._write, Journal.remove

    def reach(moment: str) -> None:
        if moment not in spared:
            os.write(2, f"-{_MARK}{moment}\n".encode())
            os.kill(os.getpid(), signal.SIGKILL)

    def writing(journal: Journal, entries: Mapping[str, object]) -> None:
        keys = (f"-{key}" if value is None else key for key, value in sorted(entries.items()))
        step = f"{entries.get('stage') or journal.state['stage']}({','.join(keys)})"
        reach(f"before {step}")
        write(journal, entries)
        reach(f"after {step}")

    def removing(journal: Journal) -> None:
        reach("before removal")
        remove(journal)
        reach("after removal")

    Journal._write, Journal.remove = writing, removing  # type: ignore[assignment,method-assign]


def last_words(said: str) -> str:
    """The step at which a command killed itself, if it did."""
    return said.partition(_MARK)[2].partition("\n")[0]
