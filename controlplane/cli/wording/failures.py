"""An error in words: its cause, what was done before it, and what to do next."""

from __future__ import annotations

from controlplane.errors import ControlError


def explained(error: ControlError) -> list[str]:
    lines = [f"{error.prefix}: {error.message}", *error.details]
    where = f" at stage '{error.stage}'" if error.stage else ""
    if error.code != "outcome_unknown":
        done = f"Done before it stopped{where}: {'; '.join(error.changes)}."
        lines.append(done if error.changes else "Nothing was changed.")
    return [*lines, f"Next: {error.describe()['next']}"]
