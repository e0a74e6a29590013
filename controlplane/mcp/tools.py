"""Which verbs and options a supervising agent gets. Schemas and descriptions come from the requests."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from controlplane.api.fleet import Fleet
from controlplane.api.table import VERBS, Verb
from controlplane.errors import misuse
from controlplane.results import (
    Result,
)
from controlplane.verbs.request import Option, Request, TaskRequest

_WITHHELD = {
    *("force", "legacy_record"),  # they overrule a refusal
    *(
        "unattended",
        "trust",
        "no_trust",
        "agent_args",
        "env",
    ),  # they can answer or silence an agent's questions
    "relaunch",  # a restored task would get its old permissions, or the configured ones
    *("prune", "prune_older_than", "fix"),  # they delete
    *("attach", "colour"),  # they are for a terminal
}
#: Set wherever a verb has them. No configuration turns prompts off, and an agent's look is not a person's.
_ALWAYS = {"attended": True, "unseen": True}
#: What these do when no task is named.
_ON_ALL: Mapping[str, Callable[[Fleet], Callable[..., Result]]] = {
    "status": lambda fleet: fleet.status,
    "wait": lambda fleet: fleet.select(all=True).wait,
}
_OFFSET = Option("where to go on in a long result: its next_offset", "N", convert=int)
#: Some clients give up on a call after ten minutes, with an error that says less than ours.
_USUAL_TIMEOUT = 300


class Tool(NamedTuple):
    verb: Verb

    @property
    def name(self) -> str:
        return self.verb.name

    @property
    def kind(self) -> type[Request[Any]]:
        return self.verb.request

    @property
    def changes(self) -> bool:
        return self.verb.mcp != "looks"

    @property
    def is_destructive(self) -> bool:
        return self.verb.mcp == "changes"

    @property
    def paged_field(self) -> str | None:
        return self.verb.paged

    @property
    def description(self) -> str:
        every = " With no task, it is for all of them." if self.name in _ON_ALL else ""
        limit = (
            f" The timeout is {_USUAL_TIMEOUT} s unless given."
            if "timeout" in dict(self.kind.options())
            else ""
        )
        return inspect.cleandoc(self.kind.__doc__ or "") + every + limit

    @property
    def schema(self) -> dict[str, Any]:
        hidden = {*_WITHHELD, *_ALWAYS, "tasks", "all", *(() if self.changes else ["dry_run"])}
        kinds = [self.kind, self.verb.fleet_request] if self.name in _ON_ALL else [self.kind]
        options = {name: about for kind in kinds for name, about in kind.options() if about.help}
        if issubclass(self.kind, TaskRequest):
            options = {"task": Option("the task's id", "task", required=self.name not in _ON_ALL), **options}
        properties = {name: _property(about) for name, about in options.items() if name not in hidden}
        if self.name == "wait":
            properties["tasks"] = _property(Option("these tasks, in place of one or all", "task", many=True))
        if self.paged_field:
            properties["offset"] = {**_property(_OFFSET), "minimum": 0}
        return {
            "type": "object",
            "properties": properties,
            "required": [name for name, about in options.items() if about.required],
            "additionalProperties": False,
        }

    def call(self, fleet: Fleet, arguments: Mapping[str, Any]) -> Result:
        if faults := list(Draft202012Validator(self.schema).iter_errors(arguments)):
            details = (": ".join([*map(str, fault.path), fault.message]) for fault in faults)
            raise misuse(f"{self.name} does not take these arguments", *details)
        own = dict(self.kind.options())
        options = {**arguments, **{name: value for name, value in _ALWAYS.items() if name in own}}
        options.pop("offset", None)
        if self.name == "wait" or options.get("wait"):
            options.setdefault("timeout", _USUAL_TIMEOUT)
        method: Callable[..., Result] = getattr(fleet, self.name)
        if not issubclass(self.kind, TaskRequest):
            return method(**options)
        if "tasks" in options and "task" not in options:
            return fleet.select(options.pop("tasks")).wait(**options)
        if (task := options.pop("task", None)) is None:
            return _ON_ALL[self.name](fleet)(**options)
        if filters := options.keys() - own:
            raise misuse(f"{' and '.join(sorted(filters))} cannot go with a task")
        return method(task, **options)


def offered(*, allow_changes: bool) -> dict[str, Tool]:
    tools = {name: Tool(verb) for name, verb in VERBS.items() if verb.mcp}
    return {name: tool for name, tool in tools.items() if allow_changes or not tool.changes}


def _property(about: Option) -> dict[str, Any]:
    kinds: dict[object, Any] = {str: "string", int: "integer"}
    one = {"type": kinds.get(about.convert, ["number", "string"]) if about.metavar else "boolean"}
    one |= {"type": ["boolean", "string"]} if about.bare else {}
    one |= {"enum": list(about.choices)} if about.choices else {}
    return {**({"type": "array", "items": one} if about.many else one), "description": about.help}
