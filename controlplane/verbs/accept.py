"""`fm-fleet accept`, and the project's commands that wait for it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from controlplane.context import Context
from controlplane.errors import ControlError, Refusal
from controlplane.events import Event
from controlplane.results import (
    Done,
    DryRun,
)
from controlplane.store.config import project_settings
from controlplane.verbs.request import DRY_RUN, HomeRequest, Pathlike, option
from controlplane.worktrees import layout, project_file
from controlplane.worktrees.project_file import ProjectFile
from controlplane.worktrees.provision import Project

if TYPE_CHECKING:
    from controlplane.endpoints.transaction import Transaction


class Accepted(Done):
    path: str
    commands: Sequence[str]

    @property
    def is_a_report(self) -> bool:
        return True


@dataclass(frozen=True)
class Accept(HomeRequest[Accepted]):
    """Let the commands in a project's .fm.toml run, for as long as the file stays as it is now."""

    project: Pathlike | None = option(
        "a git repository (default: the current one)", "project", positional=True
    )
    _: KW_ONLY
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Accepted | DryRun:
        context.plugins.call("fm_admit", verb="accept")
        file = ProjectFile.read(Project.find(context.home, self.given().get("project")).primary)
        if not file.commands:
            raise ControlError(
                "no_commands", f"{file.path} has no command to accept", next_step="write it first"
            )
        if self.dry_run:
            return DryRun.of("accept", str(file.path), [f"accept {line}" for line in file.commands])
        context.home.make()
        file.accept(context.home)
        return Accepted(result="accepted", task=str(file.path), path=str(file.path), commands=file.commands)


def project_command(txn: Transaction, key: str, branch: str | None = None) -> str:
    """Return the project's command for this step, which is empty if it has none. It is to guard `branch`.

    If it has not been accepted, a person at a terminal is asked. Without a yes it refuses.
    """
    project = layout.physical(txn.record.project)
    own: str | None = project_settings(txn.home, txn.config, project).get(key)
    if own is not None:
        return own
    file = ProjectFile.for_branch(project, key, branch)
    if not (command := str(file.settings.get(key, ""))) or file.is_accepted(txn.home):
        return command
    if not txn.dry_run and txn.context.caller.agrees(
        file.commands, f"Let these commands of {file.path} run?"
    ):
        file.accept(txn.home)
        return command
    first = f"check out {file.branch} and read it" if file.branch else "read it"
    raise Refusal(
        "not_accepted",
        f"the {key} command in {file.path} has not been accepted",
        details=file.commands,
        next_step=f"{first}, then fm-fleet accept {shlex.quote(str(project))}",
    )


def require_check(txn: Transaction, branch: str | None = None) -> str:
    """Return the project's check command, or refuse if it has none."""
    if command := project_command(txn, "check", branch):
        return command
    step = f"fm-fleet init {shlex.quote(txn.record.project)}, or set check in its .fm.toml"
    raise Refusal("no_check", f"{txn.record.project} has no check command", next_step=step)


def run_project_command(txn: Transaction, key: str, command: str | None) -> None:
    if command:
        txn.context.listener(Event("waiting", f"running the {key} command: {command}"))
        project_file.run(key, command, txn.task_id, txn.record)
        txn.context.listener(Event("waiting", ""))
