"""Pull requests, through `gh`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store.config import seconds
from controlplane.worktrees import layout
from controlplane.worktrees.git import Git, plain_environment


def gh(directory: Path, *arguments: str, stdin: bytes = b"") -> programs.Finished:
    environment = {**plain_environment(), "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
    if layout.is_git_dir(directory):
        environment["GIT_DIR"] = str(directory)  # its git may be set to use a bare repository only by name
    limit = seconds("FM_CONTROL_REMOTE_WAIT", 20)
    done = programs.run(["gh", *arguments], timeout=limit, env=environment, cwd=directory, stdin=stdin)
    if done.status and (lack := re.match(r"(Unknown JSON field|unknown flag): \S+", done.complaint)):
        raise programs.ProgramError(
            "program_too_old",
            f"gh is too old ({lack[0]}): pull requests need gh 2.18 or later",
            next_step="put a newer gh first on PATH",
        )
    return done


def view(directory: Path, which: str, *fields: str) -> dict[str, Any]:
    """Those fields of the pull request with this number, URL or branch."""
    done = gh(directory, "pr", "view", which, "--json", ",".join(fields))
    try:
        found = json.loads(done.text)
        return {name: found[name] for name in fields}
    except (ValueError, LookupError, TypeError):
        message = f"gh cannot show pull request {which}: {done.complaint}"
        raise ControlError("gh_failed", message, next_step="gh auth status") from None


class Merged(NamedTuple):
    """The head of a merged pull request, and where to fetch it from."""

    head: str
    remote: str | None
    source: str


def merged_pull_request(
    git: Git, recorded: str | None, branch: str | None, on_problem: Callable[[str], None]
) -> Merged | None:
    """The `recorded` pull request, or else the branch's, if it is merged."""
    target = recorded or branch
    if not target or target.startswith("-") or not (git.remotes or recorded):
        return None
    query = ("--json", "state,headRefOid", "-q", '.state + "\\t" + .headRefOid')
    try:
        done = gh(git.directory, "pr", "view", target, *query)
    except programs.ProgramError as error:
        if error.code != "program_missing":
            on_problem(error.message)
        return None
    if done.status and recorded:
        on_problem(f"gh cannot show pull request {target}: {done.complaint}")
    merged = re.fullmatch(r"merged\t([0-9a-f]{40,64})", done.text.strip().lower())
    if done.status or not merged:
        return None
    number = re.search(r"(?:^#?|/pull/)(\d+)", recorded or "")
    return Merged(
        merged[1], next(iter(git.remotes), None), f"refs/pull/{number[1]}/head" if number else merged[1]
    )
