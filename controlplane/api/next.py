"""`fm-fleet next`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.api.hosts import on_host, on_hosts
from controlplane.context import Context
from controlplane.outcome import Outcome, incomplete_lines, name_of
from controlplane.survey.attention import NEEDS_YOU, by_urgency
from controlplane.verbs.attach import Attach
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, Pathlike, Result, option
from controlplane.verbs.status import Overview


class NextUp(Result):
    """All are None if no task needs you."""

    task: str | None
    state: str | None
    command: Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class Next(HomeRequest[NextUp]):
    """Go to the first task that needs you: its agent has died, asks a question, or has finished unseen."""

    project: Pathlike | None = option("only the tasks of this project", "PROJECT", short="-p")
    dry_run: bool = option("print the command and do not run it")

    def run(self, context: Context) -> Outcome:
        return self.across(context, ())

    def across(self, context: Context, hosts: Sequence[str]) -> Outcome:
        look, attach = Overview(project=self.project), Attach(dry_run=self.dry_run)
        data = (on_hosts(context, hosts, "status", look, as_json=True) if hosts else look.run(context)).data
        for line in incomplete_lines(data["diagnostics"]):
            context.warn(line)
        waiting = sorted((each for each in data["tasks"] if each["state"] in NEEDS_YOU), key=by_urgency)
        for row in waiting:
            if row["endpoint"] != "present":
                context.say(f"{name_of(row)} needs you, and has no pane to go to; see fm-fleet recover")
                continue
            task, premise = row["task"], Premise(instance=row.get("instance"))
            if hosts:
                command = ["fm-control", "attach"]
                done = on_host(context, row["host"], command, task, attach, as_json=True, premise=premise)
            else:
                done = attach.run_as_picked(context, task, premise)
            return done._replace(data={**done.data, "state": row["state"]})
        if not waiting:
            context.say(f"no task {'is seen to need' if data['diagnostics'] else 'needs'} you")
        return Outcome([], {"task": None, "state": None, "command": None})
