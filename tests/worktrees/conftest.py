import json
import os
import shutil
import stat
from pathlib import Path

import pytest


class Bench:
    """One task, `t1`, in a sandbox, with short ways to change and to inspect its worktree."""

    def __init__(self, sandbox, with_agent=True):
        self.sandbox = sandbox
        self.with_agent = with_agent
        self.project = sandbox.project
        self.origin = sandbox.root / "origin.git"

    def sh(self, script, directory=None):
        return self.sandbox.ok("sh", "-ec", script, cwd=directory or self.worktree).stdout.strip()

    def in_project(self, script):
        return self.sh(script, self.project)

    def track(self, script):
        """Run a script in the project and commit what it leaves."""
        self.in_project(f"{script}\ngit add -A; git commit -qm Prepare")

    def add_origin(self):
        self.in_project(
            f"git clone -q --bare . {self.origin}; git remote add origin {self.origin}\n"
            "git fetch -q; git remote set-head origin main"
        )

    def elsewhere(self, script):
        """Run a script in a fresh clone of the remote, as the forge or a colleague would."""
        clone = self.sandbox.root / "colleague"
        shutil.rmtree(clone, ignore_errors=True)
        self.in_project(f"git clone -q {self.origin} {clone}")
        return self.sh(script, clone)

    def configure(self, text):
        (self.sandbox.home / "config").mkdir(exist_ok=True)
        (self.sandbox.home / "config/controlplane.toml").write_text(text)

    def spawn(self, *options):
        if options or self.with_agent:
            self.agent = self.sandbox.spawn("t1", *options)
        else:
            self._write_task()
        self.worktree = self.sandbox.worktree("t1")

    def _write_task(self):
        """What a spawn leaves once its server has ended. `test_written_task.py` keeps the two alike."""
        home, worktree = self.sandbox.home, self.sandbox.home / "worktrees/t1"
        remotes, base = self.in_project(
            f"git worktree add -q -b fm/t1 {worktree} $(git rev-parse HEAD)\n"
            "echo :$(git remote | head -n1); git rev-parse fm/t1"
        ).split()
        record = {
            "endpoint_task_id": "t1",
            "worktree": worktree,
            "project": self.project,
            "harness": "claude",
            "kind": "ship",
            "mode": "local-only" if remotes == ":" else "direct-PR",
            "fm_branch": "fm/t1",
            "fm_base": base,
            "fm_base_branch": "main",
            "fm_format": "1",
            "fm_unattended": "no",
            "fm_instance": os.urandom(6).hex(),
            "window": "firstmate:fm-t1",
            "tmux_socket": self.sandbox.root / "run/gone",
        }
        (home / "state/t1.meta").write_text("".join(f"{key}={value}\n" for key, value in record.items()))
        (home / "data/t1").mkdir(parents=True, exist_ok=True)
        (home / "data/t1/brief.md").write_text("Work on t1.\n")
        owner = f"version=1\ntask=t1\nhome={home}\nbranch=fm/t1\n"
        (self.project / ".git/worktrees/t1/fm-owner").write_text(owner)
        note = {"version": 1, "head": base, "copied": [], "stamps": {}, "digests": {}}
        (self.project / ".git/worktrees/t1/fm-prepared.json").write_text(json.dumps(note))

    def commit(self, name="work"):
        return self.sh(
            f"echo {name} >{name}; git add {name}; git commit -qm 'Add {name}'; git rev-parse HEAD"
        )

    def teardown(self, *options, **how):
        result = self.sandbox.ok("fm-teardown", "t1", *options, **how)
        assert "--dry-run" in options or not (self.sandbox.home / "state/t1.meta").exists()
        return result

    def refused(self, *options, **how):
        """Require a refusal that changes no file and no ref, and return what it said."""
        before = self.files(self.worktree), self.refs()
        result = self.sandbox.run("fm-teardown", "t1", *options, **how)
        assert result.status == 1, result
        assert (self.files(self.worktree), self.refs()) == before
        assert (self.sandbox.home / "state/t1.meta").exists()
        return result.stderr

    def refs(self, *prefixes):
        return self.sandbox.git(self.project, "for-each-ref", "--format=%(refname) %(objectname)", *prefixes)

    def rescued_commits(self):
        """Those that the refs and the packs of rescues hold, once git has dropped all that it may."""
        self.collect_garbage()
        tips = []
        for folder in self.sandbox.home.glob("data/*/rescues/*"):
            if packed := json.loads((folder / "rescue.json").read_text()).get("packed"):
                self.in_project(f"git index-pack --stdin <{folder}/uncommitted.pack")
                tips += packed.values()
        return self.sandbox.git(self.project, "rev-list", "--glob=refs/fm-rescue/*", *tips).split()

    def collect_garbage(self):
        self.in_project("git reflog expire --expire=now --all; git gc -q --prune=now")

    def restore(self, name="t1", *options):
        return Path(self.sandbox.ok("fm-fleet", "restore", name, "--json", *options).json["worktree"])

    def state(self, directory):
        """All that a restore has to bring back."""
        asked = "git status --porcelain=v2 --branch -uall; git ls-files -v --stage"
        return self.files(directory), self.sh(asked, directory)

    def round_trip(self, *options):
        """Tear down, and require that a restore gives the same worktree, even after git has pruned."""
        before = self.state(self.worktree)
        result = self.teardown(*options)
        assert "fm-fleet restore t1" in result.stderr
        assert not self.worktree.exists()
        self.collect_garbage()
        self.worktree = self.restore("t1", "--to", self.sandbox.root / "back again")
        assert self.state(self.worktree) == before

    def intercept(self, words, script, program="git"):
        """Run a script, once, in place of the call whose arguments hold `words`. `$real` is the program."""
        real = shutil.which(program, path=self.sandbox.env["PATH"])
        self.sandbox.install_program(
            program,
            f'#!/bin/sh\nreal={real}\ncase "$*" in *"{words}"*) rm "$0"\n{script}\n;; esac\n'
            'exec $real "$@"\n',
        )

    @staticmethod
    def files(directory):
        found = {}
        for folder, inner, names in os.walk(directory):
            for path in (Path(folder, name) for name in [*inner, *names]):
                name = str(path.relative_to(directory))
                if path.is_symlink():
                    found[name] = os.readlink(path)
                elif path.is_file() and path.name != ".git" and not name.endswith(".git/index"):
                    found[name] = stat.S_IMODE(path.stat().st_mode), path.read_bytes()
        return found


@pytest.fixture
def bench(request, sandbox, tmux):
    marker = request.node.get_closest_marker("agent")
    return Bench(sandbox, not marker or marker.kwargs["started"])
