"""Running git so that only the named directory decides which repository it sees."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.programs import Finished
from controlplane.store import locks
from controlplane.worktrees import layout

LOCAL_WAIT = 600
_LINES_SHOWN = 20
_OUTPUT_LIMIT = 1 << 30
#: An older `rev-parse` takes `--end-of-options` for a name, and so finds no commit.
OLDEST = (2, 30)
#: The first with `merge-tree --write-tree`.
TRIAL_MERGES = (2, 38)
#: The first whose hooks can be settings, which `core.hooksPath` does not turn off.
_CONFIGURED_HOOKS = (2, 54)
_versions: dict[str, str] = {}  # by PATH
# Any other GIT_* variable may point git at another repository, or change what it prints.
_HARMLESS = (
    "GIT_ALLOW_PROTOCOL",
    "GIT_ASKPASS",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_LFS_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
)
_FIXED = {
    "GIT_GRAFT_FILE": "/dev/null/none",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
_ANY_REPOSITORY = {"safe.bareRepository": "all"}  # the user named it, so it was not come upon by chance
_SETTINGS = {
    **_ANY_REPOSITORY,
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "log.showSignature": "false",
}
# The frequent ones. They start faster for not being noted, and do no harm if they outlive us.
_ONLY_READING = {
    *("cat-file", "diff-files", "diff-index", "diff-tree", "for-each-ref", "log", "ls-files"),
    *("ls-tree", "merge-base", "rev-list", "rev-parse", "status"),
}
_LIST_SETTINGS = ("config", "-z", "--list")
#: Questions about objects by their full ids. The answer cannot change, and a landing asks many twice.
_ABOUT_OBJECTS = r"(rev-parse|merge-base --is-ancestor|diff-tree( -\S+)+)( [0-9a-f]{40,64}(\^\{tree\})?)+"


class GitError(ControlError):
    """A git command failed."""


def failure(what: str, done: Finished) -> ControlError:
    """With what git and its hooks have said."""
    said = (done.stdout + done.stderr).decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:]
    return ControlError("git_failed", f"{what}: exit status {done.status}", details=said)


def plain_environment() -> dict[str, str]:
    """The caller's environment, less whatever would steer git away from the directory that it runs in."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_HARMLESS)
    }


def too_old_for(purpose: str, needed: tuple[int, int]) -> str | None:
    """A sentence that says so, if the git on PATH is older than `needed`."""
    path = os.environ.get("PATH", "")
    if (said := _versions.get(path)) is None:
        asked = programs.run(
            ["git", "version"], timeout=60, env=plain_environment(), cwd="/", only_reads=True
        )
        said = _versions[path] = asked.text
    found = re.match(r"git version ((\d+)\.(\d+)\S*)", said)
    if not found or (int(found[2]), int(found[3])) >= needed:
        return None
    if needed == OLDEST:
        _versions.pop(path, None)  # a caller that stays is to see the upgrade
    return f"git {found[1]} is too old {purpose}: that needs git {needed[0]}.{needed[1]} or later"


def sole_writer(checkout: Path) -> AbstractContextManager[None]:
    """Take turns with every other command, of any home, at the refs, settings and worktrees of a repository.

    git's own locks fail at once, and its list of worktrees has none.
    """
    common = layout.repository(checkout) or layout.common_dir(checkout)
    return locks.folder_held(common, f"another command is still writing to {common}", wait=LOCAL_WAIT)


def nul_joined(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def line_joined(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\n" for item in items)


class Git:
    """git in one directory. It never looks upwards for a repository, prompts, or runs a hook."""

    def __init__(
        self, directory: Path, env: Mapping[str, str] | None = None, settings: Mapping[str, str] = _SETTINGS
    ) -> None:
        self.directory = directory
        self._env = {"GIT_CEILING_DIRECTORIES": str(directory.parent), **(env or {})}
        self._settings = settings
        self._may_prompt = False
        self._lasting_answers: dict[tuple[str | Path, ...], Finished] = {}

    @classmethod
    def inside(cls, git_dir: Path) -> Git:
        """For a git directory whose files may be gone. Only for commands that read no work tree."""
        return cls(git_dir, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(git_dir)})

    @classmethod
    def with_hooks(cls, directory: Path) -> Git:
        """For a checkout, which a project may rely on its hooks to complete."""
        return cls(directory, settings=_ANY_REPOSITORY)

    @classmethod
    def committing(cls, directory: Path, project: Path | None = None) -> Git:
        """For commits and pushes in a task's worktree. At a terminal, `perform` may ask for a passphrase."""
        git = cls.with_hooks(directory)
        if hooks := _hooks_of_another_checkout(git, project):
            git = git.using({"core.hooksPath": str(hooks)})
        git._may_prompt = os.isatty(0) and os.isatty(2)
        return git

    def using(self, settings: Mapping[str, str] | None = None, **env: str) -> Git:
        git = Git(self.directory, {**self._env, **env}, {**self._settings, **(settings or {})})
        git._may_prompt = self._may_prompt
        return git

    def at(self, directory: Path) -> Git:
        return Git(directory, self._env, self._settings)

    @contextmanager
    def with_scratch_objects(self, common: Path) -> Iterator[Git]:
        """What it writes or fetches goes to a temporary folder, and not into the repository."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="fm-objects-") as scratch:
            os.mkdir(f"{scratch}/info")
            Path(scratch, "info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
            yield self.using(GIT_OBJECT_DIRECTORY=scratch)

    def argv(self, *arguments: str | Path) -> list[str]:
        settings = dict(self._settings)
        if self._has_hooks_to_turn_off(str(arguments[0])):
            settings |= {f"hook.{name}.enabled": "false" for name in self.named("hook", "event")}
        options = [word for pair in settings.items() for word in ("-c", "=".join(pair))]
        return ["git", "-C", str(self.directory), *options, *map(str, arguments)]

    def _has_hooks_to_turn_off(self, command: str) -> bool:
        runs_none = self._settings.get("core.hooksPath") == os.devnull
        may_run_some = command not in _ONLY_READING and command != "config"
        return runs_none and may_run_some and not too_old_for("", _CONFIGURED_HOOKS)

    @property
    def environment(self) -> dict[str, str]:
        return {**_FIXED, **self._env}

    def attempt(self, *arguments: str | Path, stdin: bytes = b"", timeout: float = LOCAL_WAIT) -> Finished:
        if cause := too_old_for("to work on a task's worktree", OLDEST):
            raise ControlError("program_too_old", cause, next_step="put a newer git first on PATH")
        done = self._lasting_answers.get(arguments) or programs.run(
            self.argv(*arguments),
            timeout=timeout,
            env={**plain_environment(), **self.environment},
            cwd="/",
            stdin=stdin,
            limit=_OUTPUT_LIMIT,
            only_reads=arguments[0] in _ONLY_READING or arguments == _LIST_SETTINGS,
        )
        if not (done.status or stdin) and re.fullmatch(_ABOUT_OBJECTS, " ".join(map(str, arguments))):
            self._lasting_answers[arguments] = done
        return done

    def run(self, *arguments: str | Path, stdin: bytes = b"") -> Finished:
        done = self.attempt(*arguments, stdin=stdin)
        if done.status:
            raise GitError("git_failed", f"git {arguments[0]} failed in {self.directory}: {done.complaint}")
        return done

    def perform(self, *arguments: str | Path) -> Finished:
        """As `attempt`, for a command that changes files or runs hooks. It outlives a kill of ours.

        All of its output is in the result's `stdout`.
        """
        import subprocess
        import tempfile

        prompts = {"GIT_TERMINAL_PROMPT": "1"} if self._may_prompt else {}
        with tempfile.TemporaryFile() as log:
            status = programs.run_logged(
                self.argv(*arguments),
                log,
                timeout=LOCAL_WAIT,
                env={**plain_environment(), **self.environment, **prompts},
                cwd="/",
                stdin=None if self._may_prompt else subprocess.DEVNULL,
            )
            log.seek(0)
            return Finished(status, log.read(), b"")

    def write(self, *arguments: str | Path, stdin: bytes = b"") -> Finished:
        """As `run`, for a change to what all the worktrees share."""
        with sole_writer(self.directory):
            return self.run(*arguments, stdin=stdin)

    def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin).stdout).removesuffix("\n")

    def lines(self, *arguments: str | Path, stdin: bytes = b"") -> list[str]:
        return [line for line in self.text(*arguments, stdin=stdin).split("\n") if line]

    def fields(self, *arguments: str | Path, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.run(*arguments, stdin=stdin).stdout).split("\0")[:-1]

    def commit(self, name: str) -> str | None:
        """The commit that `name` stands for, if there is one."""
        done = self.attempt("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return None if done.status or done.text.startswith("^") else done.text.strip()

    @cached_property
    def config(self) -> dict[str, str]:
        entries = (entry.partition("\n") for entry in self.fields(*_LIST_SETTINGS))
        return {key: value for key, _, value in entries}

    def is_set(self, key: str) -> bool:
        """Whether a boolean setting is true, in any of git's spellings."""
        return key.lower() in self.config and self.attempt("config", "--type=bool", key).text == "true\n"

    def named(self, section: str, *keys: str) -> list[str]:
        """Each `name` for which one of `<section>.<name>.<key>` is set."""
        parts = (key.removeprefix(f"{section}.") for key in self.config if key.startswith(f"{section}."))
        pairs = (part.rpartition(".") for part in parts)
        return list(dict.fromkeys(name for name, _, key in pairs if name and key in keys))

    @property
    def remotes(self) -> list[str]:
        """`origin` comes first."""
        return sorted(self.named("remote", "url"), key=lambda name: name != "origin")


def _hooks_of_another_checkout(git: Git, project: Path | None) -> Path | None:
    """A relative `core.hooksPath` often names ignored files, as husky's does, which a new worktree lacks."""
    relative = git.config.get("core.hookspath", "")
    common = layout.repository(git.directory)
    if not relative or relative.startswith(("/", "~")) or common is None:
        return None
    for checkout in (git.directory, project or common.parent, *layout.registrations(common)):
        hooks = layout.physical(checkout / relative)
        if any(each.is_file() and os.access(each, os.X_OK) for each in hooks.glob("*")):
            return None if checkout == git.directory else hooks
    return None
