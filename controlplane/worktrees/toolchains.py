"""Reading from a project's own files how it is installed and tested. Nothing of the project is run."""

from __future__ import annotations

import json
import re
import shlex
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.store import files
from controlplane.worktrees.git import Git

_LOCAL_SETTINGS = re.compile(r"(.*/)?(\.env(\.[\w.-]+)?|\.dev\.vars|config/master\.key)")
# An agent has no business with these, and a backup is of no use to it.
_NOT_FOR_AGENTS = re.compile(
    r"(?i)(?<![a-z])(prod|production|prd|staging|stage|stg)(?![a-z])|\.(live|bak|backup|old|keys)\b"
)
_NODE_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_NODE_PROGRAM = {"npm": "npx --no", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bun run"}
# npm's placeholder, and scripts that never end or that rewrite files.
_NO_CHECK = re.compile(r"no test specified|--(watch|watchAll|fix|write)(?![\w=-])")
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "dev-requirements.txt")


class Toolchain(NamedTuple):
    setup: Sequence[str] = ()
    check: Sequence[str] = ()
    #: What those commands write in a worktree, as gitignore patterns.
    output: Sequence[str] = ()


class Proposal(NamedTuple):
    #: Keys of `.fm.toml`, and their values.
    settings: dict[str, str | list[str]]
    #: Output of those commands that git does not ignore yet, and that would count as the task's work.
    unignored: list[str]


class _Sources(NamedTuple):
    """A checkout's tracked files. Only those count, since a new worktree has no others."""

    root: Path
    tracked: Collection[str]

    def has(self, name: str) -> bool:
        return name in self.tracked and (self.root / name).is_file()

    def text(self, name: str) -> str:
        return files.read_text(self.root / name, follow_link=True) if self.has(name) else ""

    def table(self, name: str) -> dict[str, Any]:
        parse = json.loads if name.endswith(".json") else tomllib.loads
        try:
            return _table(parse(self.text(name))) if self.has(name) else {}
        except (ValueError, RecursionError) as error:
            raise files.BadFile(self.root / name, str(error)) from None


def propose(project: Path, already_set: Collection[str] = ()) -> Proposal:
    """Return `copy`, `setup` and `check` for a checkout, where it shows them and they are not set."""
    git = Git(project)
    sources = _Sources(project, set(git.fields("ls-files", "-z")))
    found = [detect(sources) for detect in (_node, _python, _cargo, _go, _bundler)]
    make = _make(sources)
    values: dict[str, str | list[str]] = {
        "copy": _local_settings(git),
        "setup": " && ".join(make.setup or [step for each in found for step in each.setup]),
        "check": " && ".join(make.check or [step for each in found for step in each.check]),
    }
    settings = {key: value for key, value in values.items() if value and key not in already_set}
    runs_something = settings.keys() & {"setup", "check"}
    output = [pattern for each in found for pattern in each.output] if runs_something else []
    return Proposal(settings, [pattern for pattern in output if not _is_ignored(git, pattern)])


def _is_ignored(git: Git, pattern: str) -> bool:
    example = pattern.removeprefix("/").replace("*", "any")
    return git.attempt("check-ignore", "-q", "--no-index", "--", example).status == 0


def _local_settings(git: Git) -> list[str]:
    ignored = git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    wanted = (path for path in ignored if path.isprintable() and _LOCAL_SETTINGS.fullmatch(path))
    return [path for path in wanted if not _NOT_FOR_AGENTS.search(path)]


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _node(sources: _Sources) -> Toolchain:
    if not sources.has("package.json"):
        return Toolchain()
    package = sources.table("package.json")
    locked = [manager for name, manager in _NODE_LOCKS.items() if sources.has(name)]
    declared, _, version = str(package.get("packageManager", "")).partition("@")
    manager = declared if declared in _NODE_PROGRAM else next(iter(locked), "npm")
    modern_yarn = manager == "yarn" and (sources.has(".yarnrc.yml") or version[:2] not in ("", "1."))

    output = ["node_modules/"]
    if modern_yarn:
        output += ["/.pnp.cjs", "/.pnp.loader.mjs", "/.yarn/install-state.gz", "/.yarn/unplugged/"]
    if manager not in locked:
        setup = [f"{manager} install"]
        output.append("/" + next(name for name, owner in _NODE_LOCKS.items() if owner == manager))
    elif manager == "npm":
        setup = ["npm ci"]
    else:
        setup = [f"{manager} install {'--immutable' if modern_yarn else '--frozen-lockfile'}"]

    # husky's hooks run only in a checkout where it has been installed, which `prepare` usually sees to.
    scripts = {name: str(script) for name, script in _table(package.get("scripts")).items()}
    on_install = scripts.get("postinstall", "") + ("" if modern_yarn else scripts.get("prepare", ""))
    if (husky := _table(package.get("devDependencies")).get("husky")) and "husky" not in on_install:
        if re.match(r"\D*[5-8]\b", str(husky)):
            setup.append(f"{_NODE_PROGRAM[manager]} husky install")
        elif not re.match(r"\D*[0-4]\b", str(husky)):  # those install themselves
            setup.append(f"{_NODE_PROGRAM[manager]} husky")

    checks = [name for name in ("lint", "typecheck", "test") if name in scripts]
    # With CI set, a test runner neither watches for changes nor writes new snapshots.
    check = [f"CI=true {manager} run {name}" for name in checks if not _NO_CHECK.search(scripts[name])]
    return Toolchain(setup, check, output)


def _python(sources: _Sources) -> Toolchain:
    pyproject = sources.table("pyproject.toml")
    requirements = [name for name in _REQUIREMENTS if sources.has(name)]
    extras = _table(_table(pyproject.get("project")).get("optional-dependencies"))
    extra = next((name for name, needs in extras.items() if "pytest" in str(needs)), None)
    groups = _table(pyproject.get("dependency-groups"))
    group = next((name for name, needs in groups.items() if "pytest" in str(needs)), None)

    output = ["__pycache__/", "*.egg-info/", "/.venv/"]
    if sources.has("uv.lock"):
        options = ["--locked"]
        if group and group != "dev":
            options += ["--group", group]
        elif extra and not group:
            options += ["--extra", extra]
        setup, runner = [f"uv sync {shlex.join(options)}"], f"uv run {shlex.join(options)} "
        installed = sources.text("pyproject.toml")
    elif sources.has("poetry.lock") or "poetry" in _table(pyproject.get("tool")):
        setup = [shlex.join(["poetry", "install", *(["--extras", extra] if extra else [])])]
        runner, installed = "poetry run ", sources.text("pyproject.toml")
        if not sources.has("poetry.lock"):
            output.append("/poetry.lock")
    else:
        wanted = [word for name in requirements for word in ("-r", name)]
        installed = "".join(map(sources.text, requirements))
        if "project" in pyproject or sources.has("setup.py"):
            wanted += ["-e", f".[{extra}]" if extra else "."]
            installed += str(extras.get(extra or "", ""))
        if not wanted:
            return Toolchain()
        setup = ["python3 -m venv .venv", f".venv/bin/pip install {shlex.join(wanted)}"]
        runner = ".venv/bin/python -m "
    return Toolchain(setup, [f"{runner}pytest"] if "pytest" in installed else [], output)


def _cargo(sources: _Sources) -> Toolchain:
    if not sources.has("Cargo.toml"):
        return Toolchain()
    test = "cargo test --workspace" if "workspace" in sources.table("Cargo.toml") else "cargo test"
    if sources.has("Cargo.lock"):
        return Toolchain(["cargo fetch --locked"], [f"{test} --locked"], ["/target/"])
    return Toolchain(["cargo fetch"], [test], ["/target/", "/Cargo.lock"])


def _go(sources: _Sources) -> Toolchain:
    return Toolchain(["go mod download"], ["go test ./..."]) if sources.has("go.mod") else Toolchain()


def _bundler(sources: _Sources) -> Toolchain:
    if not sources.has("Gemfile"):
        return Toolchain()
    check = []
    if sources.has(".rspec"):
        check = ["bundle exec rspec"]
    elif sources.has("bin/rails"):
        check = ["bin/rails test"]
    elif "TestTask" in sources.text("Rakefile"):
        check = ["bundle exec rake test"]
    return Toolchain(["bundle install"], check, [] if sources.has("Gemfile.lock") else ["/Gemfile.lock"])


def _make(sources: _Sources) -> Toolchain:
    """Return the commands that the project's Makefile offers, which outrank any guess.

    `install` is never one, since it writes outside the worktree.
    """
    text = next(filter(None, map(sources.text, ("GNUmakefile", "makefile", "Makefile"))), "")
    rules = re.findall(r"^(\w[\w .-]*):(?!:?=)", text, re.MULTILINE)
    targets = {target for rule in rules for target in rule.split()}
    setup = [f"make {name}" for name in ("setup", "bootstrap", "deps") if name in targets]
    check = [f"make {name}" for name in ("check", "test") if name in targets]
    # Some projects' `check` only lints, and others' is `test` by another name. One make runs each rule once.
    return Toolchain(setup[:1], ["make check test"] if len(check) == 2 else check)
