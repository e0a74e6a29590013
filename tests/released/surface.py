"""Print, as JSON, the Python names that the manual makes public. Each release runs this file.

`offered` has every name, and each parameter by its keyword and its position. `required` has the parameters
that have no default.
"""

import inspect
import json

import controlplane
from controlplane import sdk, testing
from controlplane.hookspecs import Hooks

#: The manual names these members, and keeps the others of their classes private.
ONLY = {
    "Process": ["pid", "parent", "session", "tty", "pin", "asleep", "variable", "again"],
    "ProcessTable": ["scan", "get", "pinned", "children", "ancestors"],
}
offered, required = [], []


def note(name, thing):
    offered.append(name)
    if inspect.isroutine(thing):
        note_parameters(name, thing)


def note_parameters(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # one of Python's own
        return
    for position, each in enumerate(parameters):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            offered.append(f"{name}({position}: {each.name})")
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            offered.append(f"{name}({each.name}=)")
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append([name, each.name])


def note_class(name, kind):
    offered.append(name)
    note_parameters(name, kind)
    fields = [field for each in kind.__mro__ for field in inspect.get_annotations(each)]
    for member in ONLY.get(name) or {*dir(kind), *fields}:
        if not member.startswith("_") and (member in fields or hasattr(kind, member)):
            note(f"{name}.{member}", getattr(kind, member, None))


for module in (controlplane, sdk, testing):
    for name in module.__all__:
        thing = getattr(module, name)
        (note_class if inspect.isclass(thing) else note)(name, thing)
note_class("Hooks", Hooks)
note_class("select", type(controlplane.Fleet().select(all=True)))
print(json.dumps({"offered": offered, "required": required}))
