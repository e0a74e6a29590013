"""A no-mistakes run that waits for this task's agent would hold its pipeline slot for ever."""

from __future__ import annotations

import re
from pathlib import Path

from controlplane import programs
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.store.config import seconds
from controlplane.worktrees import branches
from controlplane.worktrees.git import Git, plain_environment
from controlplane.worktrees.site import Site

_ENDED = ("cancelled", "failed", "passed", "checks-passed")


def abort(call: Call) -> None:
    site = Site(call)
    branch = branches.branch_at(site.git_dir) if site.present and site.git_dir else None
    if not branch:
        return
    asked = _axi(site.worktree, "status")
    run = {} if asked.status else fields(asked.text)  # it fails in a repository that does not use it
    if not run.get("id") or run.get("branch") != branch or not _is_parked(run):
        return
    git = Git(site.worktree)
    if (
        not (head := git.commit(run.get("head", "")))
        or git.attempt("merge-base", "--is-ancestor", "HEAD", head).status
    ):
        return
    subject = f"no-mistakes run for {call.task}"
    call.say(f"teardown: {subject} is parked at a gate; aborting before the worker is removed")
    _axi(site.worktree, "abort", "--run", run["id"])
    asked = _axi(site.worktree, "status", "--run", run["id"])
    after, said = fields(asked.text), (asked.stdout + asked.stderr).decode(errors="replace").strip()
    forgotten = asked.status and said == f'error: "run \\"{run["id"]}\\" not found"'
    if not forgotten and (asked.status or after.get("id") != run["id"] or after.get("outcome") not in _ENDED):
        raise Refusal(
            "parked_run",
            f"{subject} is still parked after axi abort; confirm it stopped (no-mistakes axi status) "
            "or abort it manually (no-mistakes axi abort --run <id>) before retrying teardown.",
            next_step=f"no-mistakes axi abort --run {run['id']}, then run this command again",
        )
    call.changed(f"aborted the parked no-mistakes run {run['id']}")


def fields(text: str) -> dict[str, str]:
    """Indented `key: value` lines. The first of a repeated key counts."""
    pairs = re.findall(r"(?m)^[ \t]*(\w+):(.*)$", text)
    return {key: value.strip().strip('"') for key, value in reversed(pairs)}


def _is_parked(run: dict[str, str]) -> bool:
    waiting = (
        run.get("status") in ("awaiting_approval", "fix_review") or "awaiting_agent" in run or "gate" in run
    )
    return waiting and not run.get("outcome")


def _axi(worktree: Path, *arguments: str) -> programs.Finished:
    wait = seconds("FM_TEARDOWN_NM_TIMEOUT", 10)
    try:
        done = programs.run(
            ["no-mistakes", "axi", *arguments], timeout=wait, env=plain_environment(), cwd=worktree
        )
        if done.status >= 0:
            return done
        cause = f"it died of signal {-done.status}"
    except ControlError as error:
        cause = error.message
    raise Refusal(
        "gate_failed",
        f"no-mistakes could not say whether a run is parked: {cause}; preserving task state.",
        next_step="repair that, then run this command again",
    )
