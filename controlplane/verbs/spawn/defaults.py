"""What a spawn does where it is not told: the project's settings, then the home's, then what is at hand."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.agents.command import find_program
from controlplane.endpoints.validate import UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.store.config import one_word, project_settings
from controlplane.verbs.request import EFFORTS

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.hookspecs import Backend


def resolve(context: Context, given: Mapping[str, Any], project: Path) -> dict[str, Any]:
    """`given`, filled in. A model, an effort or arguments that were set for another harness are left out."""
    chosen, levels = dict(given), [project_settings(context.home, context.config, project), context.config]
    chosen["backend"] = backend(context, given.get("backend"), levels[0].get("backend"))
    chosen["harness"] = _harness(context, given.get("harness") or levels[0].get("harness"))
    for at, level in enumerate(levels):
        meant_for = next((each["harness"] for each in levels[at:] if "harness" in each), chosen["harness"])
        keys = ["unattended", "trust", "branch_prefix", *["base"] * ("pr" not in given)]
        for key in keys + ["model", "effort"] * (meant_for == chosen["harness"]):
            if key in level:
                chosen.setdefault(key, level[key])
        if meant_for == chosen["harness"]:
            chosen["agent_args"] = [*level.get("agent_args", ()), *chosen.get("agent_args", ())]
    if chosen.get("effort", "default") not in EFFORTS:
        raise ControlError("bad_config", f"the configured effort must be one of {', '.join(EFFORTS)}")
    chosen["env"] = {name: value for level in (*reversed(levels), given) for name, value in _variables(level)}
    return chosen


def _variables(level: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    if isinstance(env := level.get("env", ()), Mapping):
        return list(env.items())
    return [
        (name, value if equals else None) for name, equals, value in (each.partition("=") for each in env)
    ]


def backend(context: Context, given: str | None = None, the_projects: str | None = None) -> Backend:
    name = (
        given
        or os.environ.get("FM_BACKEND")
        or the_projects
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


def _harness(context: Context, given: str | None) -> str:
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
