"""Random histories of work and landings, against a plain model of what the base's files must be.

`FM_MODEL_COMMANDS` names a folder with another release's commands to try; `FM_MODEL_EXAMPLES` runs longer.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from controlplane.landing.forecast import forecast
from controlplane.store.home import Home
from controlplane.testing import Sandbox
from tests.worktrees.test_land_safety import LAYOUTS, NOT_BOTH

COMMANDS = os.environ.get("FM_MODEL_COMMANDS", "")
NAMES = st.sampled_from("abxy")
WHICH = st.integers(0, 2)
METHODS = st.sampled_from(["--squash", "--merge", "--rebase"])


def three_way(was, ours, theirs):
    """File by file. None if both sides have changed one differently."""
    merged = {}
    for name in {*was, *ours, *theirs}:
        old, one, other = was.get(name), ours.get(name), theirs.get(name)
        if one != other and old not in (one, other):
            return None
        merged[name] = other if one == old else one
    return {name: text for name, text in merged.items() if text}


def passes(files):
    return not {"x", "y"} <= files.keys()


def files_in(folder):
    return {name: (folder / name).read_text() for name in "abxy" if (folder / name).exists()}


@dataclass(eq=False)
class Task:
    name: str
    folder: Path
    files: dict
    joined: dict  # its base's files, when it last saw them
    parent: "Task | None"
    earlier: list = field(default_factory=list)  # its files before each commit since it last landed


class Landings(RuleBasedStateMachine):
    layout = "plain"

    def __init__(self):
        super().__init__()
        self.sandbox = sandbox = Sandbox()
        self.sh(sandbox.root, "git clone -q --bare app origin.git; git clone -q origin.git colleague")
        self.sh(sandbox.root, LAYOUTS.get(self.layout, "git clone -q app checkout"))
        self.project = (sandbox.root / "checkout").resolve()
        self.sh(self.project, f"git remote remove origin; git remote add origin {sandbox.root}/origin.git")
        self.sh(self.project, "git fetch -q origin")
        (sandbox.home / "config").mkdir()
        tables = "".join(
            f"[projects.'{name}']\ncheck = '{NOT_BOTH}'\n" for name in (self.project.name, "top", "repo.git")
        )
        (sandbox.home / "config/controlplane.toml").write_text(tables)
        self.base, self.remote, self.remote_as_joined = {}, {}, {}
        self.tasks, self.count = [], 0
        self.writers = {name: set() for name in "abxy"}  # the checkouts that have changed each file
        self.spawn(0, stacked=False)
        self.spawn(0, stacked=False)

    def teardown(self):
        self.sandbox.__exit__()

    def sh(self, folder, script):
        return self.sandbox.ok("sh", "-ec", script, cwd=folder).stdout

    def fm(self, command, *words):
        return self.sandbox.run(os.path.join(COMMANDS, command), *words, "--json", cwd=self.project).json

    def pick(self, which):
        return self.tasks[which % len(self.tasks)]

    def fresh(self):
        self.count += 1
        return f"n{self.count}"

    def children(self, task):
        return [each for each in self.tasks if each.parent is task]

    def newest_base(self, task):
        return task.parent.files if task.parent else three_way(self.remote_as_joined, self.base, self.remote)

    def joined(self, task):
        start = self.newest_base(task)
        return start, None if start is None else three_way(task.joined, start, task.files)

    def commit(self, folder, old, new):
        for name in old.keys() - new.keys():
            (folder / name).unlink()
        for name, text in new.items():
            (folder / name).write_text(text)
        for name, _ in old.items() ^ new.items():
            self.writers[name].add(folder)
        self.sh(folder, f"git add -A; git commit -qm {self.fresh()}")

    def change(self, task, files):
        if files != task.files:
            self.commit(task.folder, task.files, files)
            task.earlier.append(task.files)
            task.files = files

    @precondition(lambda self: len(self.tasks) < 3)
    @rule(which=WHICH, stacked=st.booleans())
    def spawn(self, which, stacked):
        parent = self.pick(which) if stacked and self.tasks else None
        parent = parent if parent and not parent.parent and parent.files != parent.joined else None
        name = self.fresh()
        on = [f"--base=fm/{parent.name}"] if parent else []
        folder = Path(self.fm("fm-spawn", name, "--harness=claude", "--prompt=Work", *on)["worktree"])
        self.tasks.append(Task(name, folder, files_in(folder), files_in(folder), parent))

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH, name=NAMES)
    def write(self, which, name):
        task = self.pick(which)
        self.change(task, {**task.files, name: self.fresh()})

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH, name=NAMES)
    def delete(self, which, name):
        task = self.pick(which)
        self.change(task, {key: text for key, text in task.files.items() if key != name})

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH)
    def revert(self, which):
        if (task := self.pick(which)).earlier:
            self.change(task, task.earlier[-1])

    @rule(name=st.sampled_from("ab"))
    def colleague_pushes(self, name):
        new, folder = {**self.remote, name: self.fresh()}, self.sandbox.root / "colleague"
        self.sh(folder, "git pull -q")
        self.commit(folder, self.remote, new)
        self.sh(folder, "git push -q")
        self.remote = new

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH)
    def update(self, which):
        task = self.pick(which)
        start, merged = self.joined(task)
        result = self.fm("fm-control", task.name, "update")
        assert result["ok"] == (merged is not None), result
        if result["ok"]:
            task.files, task.joined = merged, start

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH, name=NAMES, method=METHODS)
    def write_and_land(self, which, name, method):
        self.write(which, name)
        self.land(which, method, push=False)

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH, name=NAMES, method=METHODS)
    def land_and_take_back(self, which, name, method):
        self.write_and_land(which, name, method)
        self.delete(which, name)
        self.land(which, method, push=False)

    @precondition(lambda self: len(self.tasks) > 1)
    @rule(which=WHICH, method=METHODS)
    def land_two_that_fail_together(self, which, method):
        self.write(which, "x")
        self.write(which + 1, "y")
        self.land(which, method, push=False)
        self.land(which + 1, method, push=False)

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH, method=METHODS, push=st.booleans())
    def land(self, which, method, push):
        task = self.pick(which)
        push = push and not task.parent and not COMMANDS
        start, merged = self.joined(task)
        forecast = self.forecast(task)
        result = self.fm("fm-control", task.name, "land", method, *["--push"] * push)
        code = result.get("error", {}).get("code")
        if forecast is not None and method != "--rebase":
            assert forecast == (code in ("conflict", "base_diverged")), result
        if merged is None:
            assert code in ("conflict", "base_diverged"), result
        elif code == "earlier_work_in_base" or (
            method == "--rebase" and code in ("conflict", "rebase_loses_work")
        ):
            # The model knows no commits. It only requires that somebody else has changed those files too.
            names = [detail.removeprefix("conflict: ") for detail in result["error"]["details"]]
            assert task.earlier, result
            assert names, result
            assert all(self.writers[name] - {task.folder} for name in names), result
        elif result.get("result") == "already-landed":
            assert merged == start, f"work that the base lacks is called landed: {result}"
            self.children_follow(task, result)
        elif not passes(merged):
            assert code == "check_failed", f"files that fail the check were not refused: {result}"
            task.files, task.joined = merged, start
        else:
            assert result["ok"], result
            task.files, task.joined, task.earlier = merged, merged, []
            if task.parent:
                task.parent.earlier.append(task.parent.files)
                task.parent.files = merged
            else:
                self.base, self.remote = merged, merged if push else self.remote
                self.remote_as_joined = self.remote
            self.children_follow(task, result)

    def forecast(self, task):
        """Whether it is said to conflict with its base."""
        if COMMANDS:
            return None
        self.sh(self.project, "git fetch -q origin")
        return bool(forecast(Home.at(self.sandbox.home), {task.name: ()})[task.name].with_base)

    def children_follow(self, task, result):
        for child in (each for each in self.children(task) if each.name in result.get("children", ())):
            child.parent = None
            start, merged = self.joined(child)
            if merged is not None:
                child.files, child.joined = merged, start
        assert COMMANDS or not self.children(task)

    @precondition(lambda self: self.tasks)
    @rule(which=WHICH)
    def tear_down(self, which):
        if self.children(task := self.pick(which)):
            return
        result = self.fm("fm-teardown", task.name)
        if result["ok"]:
            sides = [task.parent.files] if task.parent else []
            places = [*sides, self.base, self.remote, task.joined]
            assert (
                any(three_way(task.joined, each, task.files) == each for each in places) or not task.earlier
            )
            self.tasks.remove(task)
        else:
            assert task.earlier or task.parent, result

    @invariant()
    def the_base_has_the_right_files_and_passes_its_check(self):
        assert self.sh(self.project, "git status --porcelain") == "", "the checkout is not at its branch"
        assert files_in(self.project) == self.base
        assert passes(files_in(self.project))

    @invariant()
    def the_remote_has_only_what_was_pushed(self):
        listing = self.sh(self.sandbox.root / "origin.git", "git show-ref; git grep ^n main || true")
        only_ref, *found = listing.splitlines()
        assert only_ref.endswith(" refs/heads/main")
        assert found == [f"main:{name}:{text}" for name, text in sorted(self.remote.items())]

    @invariant()
    def each_task_has_its_files(self):
        for task in () if COMMANDS else self.tasks:
            assert files_in(task.folder) == task.files, task.name


@pytest.mark.slow
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("layout", ["plain", *LAYOUTS])
def test_the_base_always_has_the_files_that_the_model_says(layout, need):
    need("tmux")
    machine = seed(f"{layout}{os.environ.get('FM_MODEL_SEED', '')}")(
        type("Landings", (Landings,), {"layout": layout})
    )
    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=int(os.environ.get("FM_MODEL_EXAMPLES", 3)),
            stateful_step_count=10,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
