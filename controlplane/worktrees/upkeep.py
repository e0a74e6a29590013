"""What becomes of rescues over time: set-aside folders expire, and the first format is brought up to date."""

from __future__ import annotations

import contextlib
from typing import Any

from controlplane.errors import ControlError
from controlplane.store.home import Home
from controlplane.worktrees import dirty, layout, rescue, snapshot, tree
from controlplane.worktrees.git import Git, line_joined, sole_writer
from controlplane.worktrees.rescue import Rescue


def tidy(home: Home) -> None:
    """Go through the home's rescues. One that cannot be dealt with now stays whole until the next time."""
    convert(home)
    for each in rescue.all_rescues(home):
        with contextlib.suppress(OSError, ControlError):
            manifest = each.read()
            if manifest.get("set_aside") and manifest["expires"] <= rescue.stamp():
                _expire(each, manifest)


def convert(home: Home) -> None:
    """Bring the home's rescues of the first format up to date."""
    for each in rescue.all_rescues(home):
        with contextlib.suppress(OSError, ControlError):
            manifest = each.read()
            if manifest["version"] == 1 or manifest.get("withdrawn"):
                _withdraw_uncommitted(each)


def _expire(kept: Rescue, manifest: dict[str, Any]) -> None:
    if kept.restoring.exists():
        return
    if manifest["only_set_aside"]:
        rescue.prune([kept], dry_run=False)
        return
    if kept.aside.exists():
        tree.delete(kept.aside)
    kept.write(manifest | {"set_aside": [], "expires": None})


def _withdraw_uncommitted(kept: Rescue) -> None:
    """Move a format 1 rescue's uncommitted files from refs, which a mirror push publishes, to a pack."""
    project = rescue.project_of(kept.read())
    if (common := layout.repository(project)) is None:
        return
    git = Git(project)
    with sole_writer(project):
        manifest = kept.read()
        if manifest["version"] == 1:
            if not manifest["complete"] or rescue.standing_refs(git, manifest) != manifest["refs"]:
                return
            stashes = dirty.autostashes(kept.state, manifest.get("own_refs", {}))
            withdrawn = {
                name: tip
                for name, tip in manifest["refs"].items()
                if name.endswith(("/staged", "/files", "/conflicts"))
                or tip in stashes
                or name.rpartition("/")[2].startswith(rescue.UNNAMED)
            }
            refs = {name: tip for name, tip in manifest["refs"].items() if name not in withdrawn}
            packed = {name.rpartition("/")[2]: tip for name, tip in withdrawn.items()}
            if packed:
                snapshot.keep_commits(common, packed, kept.folder, refs.values())
            manifest |= {"version": rescue.VERSION, "refs": refs, "packed": packed, "withdrawn": withdrawn}
            kept.write(manifest)  # first, so that the refs are never missed while it still needs them
        standing = rescue.standing_refs(git, {"refs": manifest.pop("withdrawn", {})})
        deletions = line_joined(f"delete {name} {tip}" for name, tip in standing.items())
        git.run("update-ref", "--stdin", stdin=deletions)
        kept.write(manifest)
