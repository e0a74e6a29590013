"""Where each agent program keeps its conversations, found as the program itself finds the place."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files

#: Every variable that moves a store.
VARIABLES = (
    *("HOME", "XDG_DATA_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME"),
    *("GROK_HOME", "OPENCODE_DB", "PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"),
    *("QWEN_HOME", "QWEN_RUNTIME_DIR"),
)
_LONGEST_CLAUDE_FOLDER = 200


class Search(NamedTuple):
    """Conversations in `worktree` are wanted. Those last written before `since` may be left out."""

    worktree: str
    since: float
    variable: Callable[[str], str | None]  # of the agent's environment

    def path(self, text: str) -> Path:
        """A path as the agent reads it: `~` is its home, and a relative one begins at the worktree."""
        if text == "~" or text.startswith("~/"):
            return Path(self.variable("HOME") or Path.home(), text[2:])
        return Path(self.worktree, text)

    def folder(self, name: str, default: str) -> Path:
        """The folder that a variable names, or else `default` in the user's home."""
        return self.path(self.variable(name) or f"~/{default}")


class Store(NamedTuple):
    root: Path
    #: A glob for its files below `root`. `{project}` stands for a folder that belongs to one worktree.
    layout: str
    #: A glob for the name of that folder, for the worktree that is searched.
    project: str = "*"
    #: Whether its innermost folders each belong to one day or conversation, and then get no new files.
    dated: bool = False
    #: The files that were consulted to find it.
    settings: Sequence[Path] = ()

    @property
    def everywhere(self) -> str:
        return self.layout.replace("{project}", "*")

    @property
    def in_worktree(self) -> str:
        return self.layout.replace("{project}", self.project)


def project_hash(worktree: str) -> str:
    """How gemini names a folder."""
    import hashlib

    return hashlib.sha256(os.fsencode(worktree)).hexdigest()


def _dashed(worktree: str) -> str:
    # JavaScript counts a character beyond U+FFFF as two.
    return re.sub(r"[^A-Za-z0-9]", lambda found: "--" if found[0] > "\uffff" else "-", worktree)


def _setting(paths: list[Path], *keys: str) -> str | None:
    """The text under these nested keys, in the first of the JSON files that has it."""
    for path in paths:
        with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
            value: Any = json.loads(files.read_text(path, follow_link=True))
            for key in keys:
                value = value[key]
            if value and isinstance(value, str):
                return value
    return None


def _claude(search: Search) -> Store:
    project = _dashed(search.worktree)
    if len(project) > _LONGEST_CLAUDE_FOLDER:
        project = f"{project[:_LONGEST_CLAUDE_FOLDER]}*"
    return Store(search.folder("CLAUDE_CONFIG_DIR", ".claude"), "projects/{project}/*.jsonl", project)


def _codex(search: Search) -> Store:
    return Store(search.folder("CODEX_HOME", ".codex"), "sessions/*/*/*/rollout-*.jsonl", dated=True)


def _copilot(search: Search) -> Store:
    return Store(search.folder("COPILOT_HOME", ".copilot"), "session-state/*/events.jsonl", dated=True)


def _gemini(search: Search) -> Store:
    root = search.folder("GEMINI_CLI_HOME", "") / ".gemini"
    settings = [root / "projects.json"]
    project = _setting(settings, "projects", search.worktree) or project_hash(search.worktree)
    return Store(root, "tmp/{project}/chats/session-*.jsonl", glob.escape(project), settings=settings)


def _grok(search: Search) -> Store:
    from urllib.parse import quote

    project = quote(os.fsencode(search.worktree), safe="")
    return Store(search.folder("GROK_HOME", ".grok") / "sessions" / project, "*/events.jsonl")


def _opencode(search: Search) -> Store:
    root = search.folder("XDG_DATA_HOME", ".local/share") / "opencode"
    if named := search.variable("OPENCODE_DB"):
        return Store((root / named).parent, glob.escape((root / named).name))
    return Store(root, "opencode*.db")


def _pi(search: Search) -> Store:
    root = search.folder("PI_CODING_AGENT_DIR", ".pi/agent")
    settings = [search.path(".pi/settings.json"), root / "settings.json"]
    if moved := search.variable("PI_CODING_AGENT_SESSION_DIR") or _setting(settings, "sessionDir"):
        return Store(search.path(moved), "*.jsonl", settings=settings)
    project = re.sub(r"[/\\:]", "-", search.worktree.removeprefix("/"))
    return Store(root, "sessions/{project}/*.jsonl", glob.escape(f"--{project}--"), settings=settings)


def _qwen(search: Search) -> Store:
    root = search.folder("QWEN_HOME", ".qwen")
    settings = [search.path(".qwen/settings.json"), root / "settings.json"]
    if moved := search.variable("QWEN_RUNTIME_DIR") or _setting(settings, "advanced", "runtimeOutputDir"):
        root = search.path(moved)
    return Store(root, "projects/{project}/chats/*.jsonl", _dashed(search.worktree), settings=settings)


STORES: dict[str, Callable[[Search], Store]] = {
    "claude": _claude,
    "codex": _codex,
    "copilot": _copilot,
    "gemini": _gemini,
    "grok": _grok,
    "opencode": _opencode,
    "pi": _pi,
    "qwen": _qwen,
}
