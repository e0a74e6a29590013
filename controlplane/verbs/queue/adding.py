"""Putting tasks in the queue, once all that can be checked now has been."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from controlplane import next_steps
from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.errors import ControlError
from controlplane.store import accounts, files, history, queue, titles
from controlplane.store.accounts import Account
from controlplane.store.home import Home
from controlplane.store.memo import digest
from controlplane.store.queue import Queued
from controlplane.store.record import instance_of, read_record
from controlplane.text import suggestion
from controlplane.verbs.queue import Planned
from controlplane.verbs.spawn import Spawn, defaults
from controlplane.verbs.spawn.steps import prompt_with_issue
from controlplane.worktrees import branches, layout, provision, starting_point, tree
from controlplane.worktrees.git import Git


def add(context: Context, requests: Mapping[str, Spawn], *, dry_run: bool, may_repeat: bool) -> list[Planned]:
    """With `may_repeat`, a task that the very same request has queued before is passed over."""
    home = context.home
    context.require_sound()
    context.plugins.call("fm_admit", verb="spawn")
    vetting = _Vetting(context)
    already: dict[str, str | None] = {}
    new: dict[str, tuple[Queued, str]] = {}
    waiting = queue.read(home)
    for task, request in requests.items():
        with _about(task, several=may_repeat):
            origin = vetting.origin_of(request)
            already[task] = _earlier_fate(context, waiting, task, origin if may_repeat else None)
            if not already[task]:
                new[task] = vetting.entry_for(task, request, origin)
    entries = {task: entry for task, (entry, _) in new.items()}
    _require_sound_order(context, waiting, entries)
    vetting.require_apart(waiting, entries)
    if new and not dry_run:
        home.make()
        try:
            with queue.changing(home) as waiting:
                for task in new:
                    _earlier_fate(context, waiting, task, None)  # another command may have been first
                _require_sound_order(context, waiting, entries)
                vetting.require_apart(waiting, entries)
                waiting |= entries
                for task, (_, prompt) in new.items():
                    files.private_folder(home.data / task)
                    files.write_private(queue.prompt_path(home, task), prompt)
        except BaseException:
            # An interrupt can come just after the queue was written.
            first = next(iter(entries.values()))
            if (stored := queue.find(home, first.task)) and stored.instance == first.instance:
                context.changed(Effect.TASKS_QUEUED, len(new))
            raise
        context.changed(Effect.TASKS_QUEUED, len(new))
        for task in new:
            history.append(home, task, "queue", "queued", f"queued {task}")
    return _planned(requests, entries, already)


@contextlib.contextmanager
def _about(task: str, *, several: bool) -> Iterator[None]:
    try:
        yield
    except ControlError as error:
        if several:
            error.message = f"task '{task}': {error.message}"
        raise


def _earlier_fate(
    context: Context, waiting: Mapping[str, Queued], task: str, origin: str | None
) -> str | None:
    """What has become of this very request, if it was queued before. Refuse if another has the id."""
    home = context.home
    if os.path.lexists(home.record_path(task)):
        fate, its_origin = "started", accounts.of(home, task, instance_of(read_record(home, task))).origin
    elif task in waiting:
        fate, its_origin = "queued", waiting[task].origin
    else:
        return _as_landed(accounts.latest(home, task), origin)
    if origin is None or its_origin != origin:
        cause = "is queued already" if fate == "queued" else "already exists"
        step = f"choose another id, or remove that one: {next_steps.teardown(task)}"
        raise ControlError(
            "task_exists", f"task {task} {cause}{', with other settings' if origin else ''}", next_step=step
        )
    return fate


def _as_landed(last: Account | None, origin: str | None) -> str | None:
    """Work that a plan has landed is not done again because the plan was edited."""
    if not (origin and last and last.landed_at and last.origin):
        return None
    (project, work, *_), (its_project, its_work, *_) = origin.split("-"), last.origin.split("-")
    if project == its_project and work != its_work:
        raise ControlError(
            "task_exists",
            "a task of this id has landed already, with other instructions",
            next_step="take it out of the plan, or give it a new id if it is new work",
        )
    return "landed" if project == its_project else None


class _Vetting:
    """A plan's tasks mostly share their options, so a spawn is rehearsed once for each set of them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settled: dict[str, dict[str, Any]] = {}
        self._namings: dict[str, tuple[branches.Refs, str]] = {}

    def origin_of(self, request: Spawn) -> str:
        """Digests of its project, its instructions and all of its options."""
        project = provision.Project.find(self._context.home, request.place).primary
        given = {key: value for key, value in request.given().items() if key != "dry_run"}
        parts = (str(project), [request.prompt, request.issue], sorted((given | {"project": ""}).items()))
        return "-".join(digest(part)[:12] for part in parts)

    def entry_for(self, task: str, request: Spawn, origin: str) -> tuple[Queued, str]:
        """The entry, and the task's prompt."""
        prompt = prompt_with_issue(self._context.home, request)
        if not (prompt and prompt.strip()):
            message = "a queued task needs instructions, since nobody will be there to give it any"
            raise ControlError("no_brief", message, next_step="give it a prompt, a brief or an issue")
        plain = replace(request, prompt=None, issue=None, queue=False, after=(), dry_run=False)
        # Such a task may have no branch yet. Where it lands is known only at the start.
        awaited_base = {"base": request.base} if request.base in request.after else {}
        plain = replace(plain, base=None) if awaited_base else plain
        if (key := json.dumps(plain.given(), sort_keys=True)) not in self._settled:
            self._settled[key] = self._settle(task, replace(plain, prompt=prompt))
        options = self._settled[key] | awaited_base
        self._require_free_names(task, options)
        entry = Queued(
            task,
            os.urandom(6).hex(),
            time.time(),
            titles.first_line(prompt),
            origin,
            options,
            list(request.after),
        )
        return entry, prompt

    def _settle(self, task: str, request: Spawn) -> dict[str, Any]:
        """Settle the options that depend on the caller's folder and runtime, since the runner has others."""
        context = self._context
        project = provision.Project.find(context.home, request.place)
        chosen = defaults.resolve(context, request.given(), project.primary)
        rehearsal = Context(context.home, context.caller)
        request.as_dry_run().run(rehearsal, task)
        for warning in rehearsal.warnings:
            context.warn(warning)
        options = {key: value for key, value in request.given().items() if key != "prompt"}
        options |= {
            "project": str(project.primary),
            "backend": chosen["backend"].name,
            "harness": chosen["harness"],
        }
        if request.worktree:
            options["worktree"] = str(layout.physical(str(request.worktree)))
        if request.base in ("HEAD", "@"):
            here = layout.git_dir(project.checkout) or project.common
            options["base"] = branches.branch_at(here) or Git(project.checkout).commit("HEAD")
        settled: dict[str, Any] = json.loads(json.dumps(options))
        return settled

    def _require_free_names(self, task: str, options: Mapping[str, Any]) -> None:
        if not options.keys() & {"branch", "pr", "worktree"}:
            project = options["project"]
            starting_point.require_free(
                self._naming(project)[0], self._usual_branch(task, project), Path(project)
            )

    def _naming(self, project: str) -> tuple[branches.Refs, str]:
        """The project's refs, and its prefix for branches."""
        if project not in self._namings:
            path = Path(project)
            self._namings[project] = (
                branches.Refs(Git(path), layout.repository(path) or path),
                defaults.setting(self._context, path, "branch_prefix", branches.PREFIX),
            )
        return self._namings[project]

    def _usual_branch(self, task: str, project: str) -> str:
        refs, prefix = self._naming(project)
        with contextlib.suppress(ControlError):  # the task's own rehearsal, or its start, says what is wrong
            return starting_point.usual_name(task, prefix, refs, warn=lambda _: None)
        return branches.branch_for(task, prefix)

    def require_apart(self, waiting: Mapping[str, Queued], new: Mapping[str, Queued]) -> None:
        """Refuse a new task that would need what another in the queue needs."""
        projects = {entry.options["project"] for entry in new.values()}
        owners: dict[tuple[str, str], tuple[str, bool]] = {}
        for task, entry in {**waiting, **new}.items():
            if (project := entry.options["project"]) not in projects:
                continue
            for place, is_shared in self._places(entry):
                owner, shares_too = owners.setdefault((project, place), (task, is_shared))
                if owner != task and task in new and not (is_shared and shares_too):
                    message = f"tasks '{owner}' and '{task}' would both work on {place}"
                    if is_shared or shares_too:
                        message = (
                            f"of tasks '{owner}' and '{task}', one has {place}, and git allows none under it"
                        )
                    raise ControlError("branch_exists", message, next_step="give one of them another branch")

    def _places(self, entry: Queued) -> Iterator[tuple[str, bool]]:
        """What the task takes up, and whether others may share that, as they may a folder of branches."""
        options = entry.options
        if "worktree" in options:
            yield f"the worktree {options['worktree']}", False
        elif "pr" in options:
            yield f"the branch of pull request {options['pr']}", False
        else:
            branch = options.get("branch") or self._usual_branch(entry.task, options["project"])
            yield f"the branch {branch}", False
            yield from ((f"the branch {folder}", True) for folder in tree.parents(branch))


def _require_sound_order(context: Context, waiting: Mapping[str, Queued], new: Mapping[str, Queued]) -> None:
    home, everyone = context.home, {**waiting, **new}
    for task, entry in new.items():
        for name in entry.after:
            if not (
                name in everyone
                or os.path.lexists(home.record_path(name))
                or queue.landing_of(home, everyone, name)
            ):
                hint = suggestion(name, [*everyone, *home.tasks()])
                message = f"task '{task}' is to come after '{name}', and there is no such task{hint}"
                raise ControlError("no_task", message, next_step="correct its `after`")
            if _is_a_scout(home, everyone, name):
                message = f"task '{task}' would wait for ever: '{name}' is a scout, which lands nothing"
                raise ControlError("no_task", message, next_step="correct its `after`")
    try:
        TopologicalSorter({task: entry.after for task, entry in everyone.items()}).prepare()
    except CycleError as circle:
        message = (
            f"these tasks would wait for each other for ever: {' after '.join(reversed(circle.args[1]))}"
        )
        raise ControlError("circle", message, next_step="take one of those out of its `after`") from None


def _is_a_scout(home: Home, waiting: Mapping[str, Queued], task: str) -> bool:
    if task in waiting:
        return "scout" in waiting[task].options
    return os.path.lexists(home.record_path(task)) and read_record(home, task).kind == "scout"


def _planned(
    requests: Mapping[str, Spawn], new: Mapping[str, Queued], already: Mapping[str, str | None]
) -> list[Planned]:
    steps: dict[str, int] = {}
    graph = {task: [name for name in request.after if name in requests] for task, request in requests.items()}
    for task in TopologicalSorter(graph).static_order():
        steps[task] = 1 + max((steps[name] for name in graph[task]), default=0)
    return [
        Planned(
            task=task,
            title=new[task].title if task in new else titles.first_line(request.prompt or ""),
            after=request.after,
            land=request.land,
            step=steps[task],
            already=already[task],
        )
        for task, request in sorted(requests.items(), key=lambda pair: steps[pair[0]])
    ]
