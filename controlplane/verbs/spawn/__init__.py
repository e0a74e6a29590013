"""`fm-spawn <task>`. The request stands apart from its steps, so that `--help` starts quickly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

from controlplane import next_steps
from controlplane.errors import misuse
from controlplane.results import (
    Done,
    DryRun,
    Instead,
)
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import EFFORTS, Pathlike, option

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction
    from controlplane.store.queue import Queued
    from controlplane.verbs.premise import Premise


class Spawned(Done):
    harness: str
    kind: str
    mode: str | None = None
    yolo: str | None = None
    window: str
    worktree: str
    backend: str
    endpoint: str
    pid: int
    attach: str | None  #: The command that goes to its pane.
    branch: str | None
    base: str | None
    attaches: bool = False

    on_line: ClassVar[Sequence[str]] = ("harness", "kind", "mode", "yolo", "window", "worktree")

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "wait")

    @property
    def hands_over_to(self) -> Sequence[str]:
        import shlex

        return shlex.split(self.attach) if self.attaches and self.attach else ()


class Enqueued(Instead):
    after: Sequence[str]

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.fleet("run")


@dataclass(frozen=True)
class Spawn(Change[Spawned]):
    """Start an agent on a new branch, in its own git worktree and terminal pane."""

    name, makes_task, starts_agent = "spawn", True, True
    project: Pathlike | None = option(
        "a git repository, or a name in the home's projects/ (default: the current one)",
        "project",
        positional=True,
    )
    _: KW_ONLY
    prompt: str | None = option(
        "the agent's instructions", "TEXT", from_file=("--brief", 16 << 20), short="-p"
    )
    base: str | None = option(
        "the branch or task to start from and land in (default: the default branch)", "REF|TASK"
    )
    branch: str | None = option("work on this local or remote branch, or make it", "NAME")
    pr: int | None = option(
        "work on this pull request's branch; needs gh", "N", convert=int, excludes=["branch"]
    )
    issue: int | None = option(
        "take its instructions from this GitHub issue, before any --prompt; needs gh", "N", convert=int
    )
    no_fetch: bool = option("do not fetch the base first")
    worktree: Pathlike | None = option(
        "adopt this linked worktree instead of making one; teardown removes it like any other",
        "PATH",
        excludes=["base", "branch", "pr"],
    )
    resume: str | bool | None = option(
        "with --worktree: take over the conversation that was begun there, or the one with this id",
        "ID",
        bare=True,
    )
    backend: str | None = option(
        "the runtime (default: FM_BACKEND, the configured one, the one this runs in, else tmux)", "B"
    )
    harness: str | None = option(
        "the agent program, such as claude or codex (default: the configured or only installed one)", "H"
    )
    model: str | None = option("the agent's model, or 'default'", "M")
    effort: str | None = option(", ".join(EFFORTS), "E", choices=EFFORTS)
    env: Sequence[str] = option(
        "a variable for the agent; with no value, the caller's at each launch", "NAME[=VALUE]", many=True
    )
    agent_args: Sequence[str] = option(
        "one more argument for the agent", "ARG", many=True, verbatim=True, spelling="--agent-arg"
    )
    scout: bool = option("the task yields data/<task>/report.md, not commits, and its prompt says so")
    unattended: bool = option("turn the agent's permission prompts off, at every launch")
    attended: bool = option(
        "keep its permission prompts on, whatever the configuration says", excludes=["unattended"]
    )
    trust: bool = option("say yes if the agent asks whether to trust the folder, at every launch")
    no_trust: bool = option("leave that question to you, whatever the configuration says", excludes=["trust"])
    attach: bool = option("go to its pane afterwards")
    queue: bool = option(
        "only check and store this request; fm-fleet run starts it", excludes=["attach", "resume"]
    )
    after: Sequence[str] = option(
        "queue it, to start once this task has landed; repeatable",
        "TASK",
        many=True,
        excludes=["attach", "resume"],
    )
    land: bool = option(
        "have fm-fleet run land it when it is done; the project needs a check", excludes=["scout"]
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and not self.worktree:
            raise misuse("--resume goes with --worktree, the folder in which the conversation was begun")
        if (self.queue or self.after) and (valued := [each for each in self.env if "=" in each]):
            name = valued[0].partition("=")[0]
            raise misuse(
                f"the value of --env {name} may be a secret, and none is stored with a queued task; "
                "the name alone takes it from the runner",
                next_step=f"give --env {name}, or set env in the settings",
            )

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Spawned | Instead:
        if not (self.queue or self.after):
            return super().run(context, task, premise)
        from controlplane.verbs.queue import adding

        adding.add(context, {task: self}, dry_run=self.dry_run, may_repeat=False)
        if self.dry_run:
            return DryRun.of(self.name, task, ["put it in the queue"])
        return Enqueued(result="queued", task=task, after=self.after)

    @property
    def queued_as(self) -> Queued | None:
        """For a task that is being started from the queue: its entry there."""
        return None

    @property
    def place(self) -> str | None:
        """A folder of its project, if one was named."""
        named = self.project or self.worktree
        return str(named) if named else None

    @property
    def revived(self) -> Mapping[str, str | None] | None:
        """For a task that is being restored: the keys of its last record that come back."""
        return None

    def open(self, txn: Transaction) -> None:
        from controlplane.verbs.spawn import steps

        steps.open_task(txn, self)

    def check(self, txn: Transaction) -> Plan[Spawned]:
        from controlplane.verbs.spawn import steps

        return steps.check_killed(txn, self) if txn.published else steps.check(txn, self)
