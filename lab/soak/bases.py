"""The project's bases, here and on its remote, and the invariants on every move that a command gives them.

git's reflogs say who moved a branch, since each command has a committer's name of its own.
"""

from __future__ import annotations

import re
import shlex

from controlplane.testing import Sandbox
from lab.soak.growing import GrowingFile
from lab.soak.invariants import Breach

#: The first is checked out in the project, and the second nowhere.
BASES = ("main", "side")
#: Every task and the user may change this file, so that they conflict.
SHARED = "shared"
#: One file with this prefix passes the check, and two fail it.
CLASH = "clash"

# It notes the tree of the very files that it has passed, and writes nothing to the repository.
_CHECK = """#!/bin/sh
set -- {clash}.*
[ $# -lt 2 ] || {{ echo "these clash: $*"; exit 1; }}
export GIT_INDEX_FILE={scratch}/index.$$.$FM_CHECK_RUN GIT_OBJECT_DIRECTORY={scratch}
git update-index --add --info-only -- * && git write-tree --missing-ok >> {passed}
"""
_MOVE = re.compile(r"([0-9a-f]{40}) ([0-9a-f]{40}) ([\w ]+) <[^<]*$")


class Bases:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, project = sandbox, sandbox.project
        self.origin = sandbox.root / "origin.git"
        self._results = GrowingFile(sandbox.root / "passed")
        (scratch := sandbox.root / "checked").mkdir()
        places = {"scratch": shlex.quote(str(scratch)), "passed": shlex.quote(str(self._results.path))}
        self.check_command = sandbox.install_program("check", _CHECK.format(clash=CLASH, **places))
        with (sandbox.root / "user/.gitconfig").open("a") as file:
            file.write("[core]\nlogAllRefUpdates = true\n[maintenance]\nauto = false\n[gc]\nauto = 0\n")
            file.write("[receive]\nautogc = false\n")
        script = f"""echo start >{SHARED}; git add .; git commit -qm Share; git branch {BASES[1]}
            git init -q --bare --template= -b main "$0"; git remote add origin "$0"
            git push -qu origin --all"""
        sandbox.ok("sh", "-ec", script, self.origin, cwd=project)
        self._logs = {
            (place, base): GrowingFile(git_dir / "logs/refs/heads" / base)
            for place, git_dir in (("here", project / ".git"), ("on the remote", self.origin))
            for base in BASES
        }
        self._passed: set[str] = set()
        #: Every commit that a base here has pointed to, and what each command has moved, at the last check.
        self.tips: set[str] = set()
        self.moved_by: dict[str, str] = {}

    def check(self) -> None:
        for (place, base), log in self._logs.items():
            for move in filter(None, map(_MOVE.search, log.new_lines())):
                old, new, mover = move.groups()
                if place == "here":
                    self.tips.add(new)
                if mover.startswith("command") and old != new:
                    self.moved_by[mover] = f"{base} {place}"
                    self._judge(f"{mover} moved {base} {place} from {old} to {new}", old, new)

    def require_landed(self, task: str, commit: str) -> None:
        self.check()
        if commit not in self.tips:
            raise Breach("landings", task, f"{commit} is said to have landed, and no base has been there")

    def _judge(self, move: str, old: str, new: str) -> None:
        project = self._sandbox.project
        if self._sandbox.run("git", "-C", project, "merge-base", "--is-ancestor", old, new).status:
            raise Breach("landings", None, f"{move}, which drops commits")
        self._passed.update(self._results.new_lines())
        if (tree := self._sandbox.git(project, "rev-parse", f"{new}^{{tree}}")) not in self._passed:
            raise Breach("checked", None, f"{move}, whose tree {tree} has never passed the check")
