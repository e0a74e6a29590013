"""What a spawn does where it is not told: the project's settings, then the home's, then what is at hand."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.agents.command import find_program, why_not_taken
from controlplane.endpoints.validate import UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.store.config import FILE_NAME, one_word, project_settings
from controlplane.verbs.request import EFFORTS

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.harnesses.harness import Harness
    from controlplane.hookspecs import Backend


def resolve(context: Context, given: Mapping[str, Any], project: Path) -> dict[str, Any]:
    """Return `given`, filled in. A model, an effort or arguments set for another harness are left out."""
    chosen, levels = dict(given), [project_settings(context.home, context.config, project), context.config]
    chosen["backend"] = backend(context, given.get("backend"), levels[0].get("backend"))
    harness = _harness(context, given.get("harness") or levels[0].get("harness"))
    chosen["harness"] = harness.name
    for at, level in enumerate(levels):
        for key in ("unattended", "trust", "branch_prefix"):
            if key in level:
                chosen.setdefault(key, level[key])
        if "base" in level and "pr" not in given:
            chosen.setdefault("base", level["base"])
        meant_for = next((each["harness"] for each in levels[at:] if "harness" in each), None)
        if meant_for not in (None, harness.name):
            continue
        for key in ("model", "effort"):
            if key in level and key not in chosen and _applies(context, harness, key, level[key], meant_for):
                chosen[key] = level[key]
        chosen["agent_args"] = [*level.get("agent_args", ()), *chosen.get("agent_args", ())]
    chosen["env"] = {name: value for level in (*reversed(levels), given) for name, value in _variables(level)}
    return chosen


def setting(context: Context, project: Path, key: str, default: Any) -> Any:
    """The project's, or else the home's."""
    return project_settings(context.home, context.config, project).get(key, context.config.get(key, default))


def model_for(context: Context, project: Path, harness: str) -> str | None:
    """The model that a spawn with this harness gets where it is told none."""
    model: str | None = resolve(context, {"harness": harness}, project).get("model")
    return model


def _applies(context: Context, harness: Harness, key: str, value: str, meant_for: str | None) -> bool:
    """A model or effort that is set for no harness in particular applies to those that can take it."""
    if key == "effort" and value not in EFFORTS:
        raise ControlError("bad_config", f"the configured effort must be one of {', '.join(EFFORTS)}")
    if not (cause := why_not_taken(harness, key, value)):
        return True
    if meant_for:
        raise ControlError(
            "bad_config",
            f"{cause}, but the {key} '{value}' is configured for it",
            next_step=f"correct {context.home.config / FILE_NAME}, or pass --{key} default",
        )
    context.say(f"{cause}, so the configured {key} '{value}' does not apply")
    return False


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


def configured_harness(context: Context) -> str | None:
    return context.config.get("harness") or one_word(context.home.config / "crew-harness")


def installed_harnesses(context: Context) -> list[str]:
    return [harness.name for harness in context.harnesses if find_program(harness)]


def _harness(context: Context, given: str | None) -> Harness:
    if name := given or configured_harness(context):
        return context.harnesses.named(name)
    if len(installed := installed_harnesses(context)) == 1:
        return context.harnesses.named(installed[0])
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
