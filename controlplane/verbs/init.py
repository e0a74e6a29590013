"""`fm-fleet init`: propose a project's settings and, on a yes, write and accept them."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.errors import ControlError, Refusal
from controlplane.results import (
    Done,
    DryRun,
)
from controlplane.store import config, files
from controlplane.text import decode
from controlplane.verbs.request import DRY_RUN, HomeRequest, Pathlike, option
from controlplane.verbs.spawn.defaults import configured_harness, installed_harnesses
from controlplane.worktrees import layout, toolchains
from controlplane.worktrees.project_file import NAME, ProjectFile
from controlplane.worktrees.provision import Project


class Initialised(Done):
    project: str
    path: str
    #: The agent programs that are installed, and the one that a spawn in this project starts.
    harnesses: Sequence[str]
    harness: str | None
    commands: Sequence[str]
    written: Sequence[str]

    @property
    def is_a_report(self) -> bool:
        return True


class _Addition(NamedTuple):
    """New lines for a file, every byte of which stays."""

    path: Path
    lines: Sequence[str]
    before: bytes
    at_top: bool = False

    @property
    def after(self) -> bytes:
        end = "\r\n" if b"\r\n" in self.before else "\n"
        new = "".join(line + end for line in self.lines).encode()
        old = self.before.removeprefix(codecs.BOM_UTF8)
        mark = self.before.removesuffix(old)
        if self.at_top:
            return mark + new + old
        if old and not old.endswith(b"\n"):
            old += end.encode()
        return mark + old + new

    def write(self) -> None:
        target = self.path.resolve()  # it may be a link into the user's dotfiles
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = target.stat().st_mode if target.exists() else None
        files.write_private(target, self.after)
        if mode is not None or self.path.name != config.FILE_NAME:
            target.chmod(mode or 0o644)


@dataclass(frozen=True)
class Init(HomeRequest[Initialised]):
    """Propose copy, setup and check from a project's own files; on a yes, write and accept them.

    Nothing that is already set is changed.
    """

    project: Pathlike | None = option(
        "a git repository (default: the current one)", "project", positional=True
    )
    _: KW_ONLY
    harness: str | None = option("the agent to start by default (default: the first one installed)", "H")
    yes: bool = option("do not ask first")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Initialised | DryRun:
        context.require_sound()
        context.plugins.call("fm_admit", verb="init")
        project = Project.find(context.home, self.given().get("project"))
        if layout.is_git_dir(project.primary):
            raise ControlError(
                "unsupported",
                f"{project.primary} is a bare repository, whose {NAME} is read from its last commit",
                next_step=f"commit a {NAME}, then fm-fleet accept",
            )
        installed = installed_harnesses(context)
        context.say(f"agents installed: {', '.join(installed) or 'none'}")
        harness, choice = self._choose_harness(context, project, installed)
        file, additions = _project_additions(context, project)
        additions = [each for each in (*additions, choice) if each and each.lines]

        steps = [f"add to {each.path}: {line}" for each in additions for line in each.lines]
        accepting = bool(file.commands) and not file.is_accepted(context.home)
        if accepting:
            steps += [f"accept {line}" for line in file.commands]
        if self.dry_run:
            return DryRun.of("init", str(project.primary), steps)
        if steps and not self.yes:
            _require_consent(context, steps)
        _write(context, additions)
        if accepting:
            context.home.make()
            file.accept(context.home)

        return Initialised(
            result="initialised" if steps else "unchanged",
            task=str(project.primary),
            project=str(project.primary),
            steps=steps,
            path=str(file.path),
            harnesses=installed,
            harness=harness,
            commands=file.commands,
            written=[str(each.path) for each in additions],
        )

    def _choose_harness(
        self, context: Context, project: Project, installed: Sequence[str]
    ) -> tuple[str | None, _Addition | None]:
        """Return the default harness, and the setting that makes it so if one is needed."""
        own = config.project_settings(context.home, context.config, project.primary)
        path = context.home.config / config.FILE_NAME
        if configured := own.get("harness") or configured_harness(context):
            if self.harness not in (None, configured):
                raise Refusal(
                    "already_set",
                    f"the harness is already set to {configured}",
                    next_step=f"change it in {path}",
                )
            return configured, None
        if self.harness and context.harnesses.named(self.harness).name not in installed:
            raise ControlError("harness_missing", f"{self.harness} is not installed", next_step="install it")
        if not (name := self.harness or next(iter(installed), None)):
            return None, None
        # At the top, since a key below a table would belong to that table.
        return name, _Addition(path, [_setting("harness", name)], _bytes_of(path), at_top=True)


def _project_additions(context: Context, project: Project) -> tuple[ProjectFile, list[_Addition]]:
    """Return the project's file as it will be, and what has to be written in the repository."""
    path, exclude = project.primary / NAME, project.common / "info/exclude"
    if not path.resolve().is_relative_to(project.primary):
        raise files.BadFile(path, "it is a link that leads out of the project")
    before, file = _bytes_of(path), ProjectFile.read(project.primary)
    own = config.project_settings(context.home, context.config, project.primary)
    proposal = toolchains.propose(project.primary, already_set={*file.settings, *own})
    settings = _Addition(path, [_setting(*each) for each in proposal.settings.items()], before)
    text = decode(settings.after) if settings.lines else file.text
    # Unlike .gitignore, this file holds for every worktree at once, with no commit.
    ignored = _Addition(exclude, proposal.unignored, _bytes_of(exclude))
    return ProjectFile(path, text, config.parse(text, path)), [ignored, settings]


def _setting(key: str, value: str | list[str]) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"  # JSON's strings and lists are TOML's too


def _bytes_of(path: Path) -> bytes:
    return files.read_bytes(path, follow_link=True) if os.path.exists(path) else b""


def _require_consent(context: Context, steps: Sequence[str]) -> None:
    agreed = context.caller.agrees(steps, "Do this?")
    if agreed is None:
        raise Refusal(
            "confirmation_needed",
            "there is no terminal on which to ask about these changes",
            details=steps,
            next_step="run the same command with --yes",
        )
    if not agreed:
        raise ControlError(
            "declined",
            "the changes were not confirmed",
            next_step=f"write {NAME} yourself, then fm-fleet accept",
        )


def _write(context: Context, additions: Sequence[_Addition]) -> None:
    for addition in additions:
        if _bytes_of(addition.path) != addition.before:
            raise Refusal("file_changed", f"{addition.path} was changed meanwhile", next_step="fm-fleet init")
    for addition in additions:
        if addition.path.is_relative_to(context.home.config):
            context.home.make()
        addition.write()
        context.changed(Effect.FILE_WRITTEN, addition.path)
