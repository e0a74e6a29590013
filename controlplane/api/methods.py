"""A method for each row of the table of verbs. `methods.pyi` spells them out for type checkers."""

from controlplane.api.binding import on_each, on_home, on_task
from controlplane.api.table import VERBS


class FleetMethods:
    pass


class TasksMethods:
    pass


for name, verb in VERBS.items():
    if verb.scope == "home":
        setattr(FleetMethods, name, on_home(name, verb.request))
    else:
        setattr(FleetMethods, name, on_task(name, verb.request))
        setattr(TasksMethods, name, on_each(name, verb.request))
