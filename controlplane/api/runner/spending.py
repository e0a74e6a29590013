"""A run's tasks, kept in `data/.run.json` so that a killed run keeps its budget."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from controlplane.agents import speech
from controlplane.api.runner.facts import Known
from controlplane.context import Context
from controlplane.errors import ControlError, Refusal
from controlplane.store import accounts, files
from controlplane.survey.survey import Survey
from controlplane.verbs.spawn import defaults

_VERSION = 1


class Ledger:
    def __init__(self, context: Context) -> None:
        self._context, self._path = context, context.home.data / ".run.json"
        self.tasks: dict[str, str] = {}  #: The id of each task that the run has had, by its instance.
        self._spent_before: dict[str, float] = {}  #: By the tasks that had started before the run.
        self._final_costs: dict[str, tuple[float | None, bool]] = {}
        with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
            stored = json.loads(files.read_text(self._path, limit=64 * files.MEBIBYTE))
            if stored["version"] == _VERSION:
                self.tasks, self._spent_before = dict(stored["tasks"]), dict(stored["spent_before"])

    def note(self, started: Mapping[str, str]) -> None:
        if started.keys() - self.tasks.keys():
            self.tasks |= started
            self._save()

    def close(self) -> None:
        """The run has reported its end, so the next one has a budget of its own."""
        if self.tasks:
            self.tasks, self._spent_before = {}, {}
            self._save()

    def _save(self) -> None:
        stored = {"tasks": self.tasks, "spent_before": self._spent_before}
        files.write_private(self._path, json.dumps({"version": _VERSION, **stored}))

    def cost(self, survey: Survey, known: Mapping[str, Known]) -> tuple[float | None, bool]:
        """What the runner's tasks have spent during the run, and whether some of that has no price."""
        costs = []
        live = {each.instance: each.view for each in known.values() if each.view and each.job.managed}
        for instance, task in (self.tasks | {instance: view.task for instance, view in live.items()}).items():
            if view := live.get(instance):
                usage = speech.summary(self._context, view, survey.seen[task].agents).usage
                if instance not in self.tasks and usage and usage.cost:
                    self._spent_before[instance] = usage.cost
                costs.append((usage.cost, bool(usage.unpriced)) if usage else (None, False))
                continue
            if (
                instance not in self._final_costs
                and (account := accounts.of(self._context.home, task, instance)).ended_at
            ):
                self._final_costs[instance] = (account.cost, bool(account.tokens) and account.cost is None)
            costs.append(self._final_costs.get(instance, (None, False)))
        priced = [cost for cost, _ in costs if cost is not None]
        spent = max(sum(priced) - sum(self._spent_before.values()), 0)
        return spent if priced else None, any(unpriced for _, unpriced in costs)


def require_known_costs(context: Context, known: Iterable[Known]) -> None:
    """A budget means nothing if what a task spends cannot be known."""
    from controlplane.transcripts.prices import can_price

    tried = set()
    for each in known:
        job = each.job
        if not job.managed:
            continue
        model = each.entry.options.get("model") if each.entry else each.view and each.view.record.model
        for harness, given in ((job.harness, model), (job.fallback, None)):
            if harness is None or (job.project, harness, given) in tried:
                continue
            tried.add((job.project, harness, given))
            chosen = given or defaults.model_for(context, Path(job.project), harness)
            if not can_price(context.harnesses.named(harness), chosen):
                raise Refusal(
                    "cost_unknown",
                    f"the cost of task {job.task} cannot be known: "
                    f"{harness} with the model '{chosen or 'default'}' has no price",
                    next_step="give it a harness and a model that have one, or leave out --budget",
                )
