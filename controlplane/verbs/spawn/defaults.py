"""The backend and harness of a spawn that names none."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from controlplane.agents.command import find_program
from controlplane.endpoints.validate import UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.store.config import one_word

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.hookspecs import Backend


def backend(context: Context, given: str | None) -> Backend:
    name = (
        given
        or os.environ.get("FM_BACKEND")
        or context.config.get("backend")
        or one_word(context.home.config / "backend")
        or _surrounding_backend(context)
    )
    chosen = context.backend(name)
    if chosen.runtime_version() is None:
        raise ControlError(
            "runtime_missing",
            f"{name} is not installed",
            next_step="install it, or choose another with --backend",
        )
    return chosen


def harness(context: Context, given: str | None) -> str:
    if name := given or context.config.get("harness") or one_word(context.home.config / "crew-harness"):
        return context.harnesses.named(name).name
    installed = [harness.name for harness in context.harnesses if find_program(harness)]
    if len(installed) == 1:
        return installed[0]
    raise ControlError(
        "harness_ambiguous",
        f"several harnesses are installed: {', '.join(installed)}"
        if installed
        else "no harness is installed",
        next_step=f"pass --harness, or set harness in {context.home.config}/controlplane.toml",
    )


def _surrounding_backend(context: Context) -> str:
    around = []
    for name in context.plugins.backend_names:
        try:
            if (candidate := context.backend(name)).surrounds_caller():
                around.append(candidate)
        except ControlError as error:
            context.warn(error.message)
    return max(around, key=lambda each: each.nesting).name if around else UNNAMED_BACKEND
