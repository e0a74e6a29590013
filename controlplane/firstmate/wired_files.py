"""Which files are the supervisor's wiring. A name alone proves nothing: the user may have the same one."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.firstmate import checkout
from controlplane.store import files
from controlplane.store.home import Home

CLAUDE = ".claude/settings.local.json"
OPENCODE = ".opencode/plugins/fm-busy-state.js"
POINTERS = {"grok": ".fm-grok-turnend", "kimi": ".fm-kimi-turnend"}
#: What follows `<id>.` in the names of the wiring under `state/`.
STATE_SUFFIXES = (
    "claude-settings.json",
    "cursor-session",
    "muse-session",
    "muse-session-current",
    "pi-ext.ts",
    "gemini-settings.json",
    "omp-ext.ts",
    "devin-config.json",
    "cortex-plugin",
    *(f"{harness}-turnend-token" for harness in POINTERS),
)
_NAMES = (CLAUDE, OPENCODE, ".opencode/plugins/fm-turn-end.js", *POINTERS.values())
_REPORTS = re.compile(r"fm-busy-event\.sh|\.turn-ended")


def in_worktree(worktree: str) -> list[str]:
    """The untracked files that hold wiring and nothing else."""
    root = Path(os.path.realpath(worktree))
    found = [name for name in _NAMES if _is_wiring(root, name)]
    tracked = _tracked(root, found)
    return [name for name in found if name not in tracked]


def is_free(worktree: str, name: str) -> bool:
    """Whether writing this file would overwrite nothing of the user's or the project's."""
    root = Path(os.path.realpath(worktree))
    path = root / name
    above = (root / folder for folder in Path(name).parents)
    if any(folder.is_symlink() or folder.is_file() for folder in above):
        return False
    return (not os.path.lexists(path) or _is_wiring(root, name)) and not _tracked(root, [name])


def claude_runs_hooks(worktree: str) -> bool:
    """Return False if claude's settings turn every hook off. The nearest file with that setting decides."""
    import json

    user = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    for path in (Path(worktree, CLAUDE), Path(worktree, ".claude/settings.json"), user / "settings.json"):
        with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError, RecursionError):
            return json.loads(checkout.text_of(path))["disableAllHooks"] is not True
    return True


def token_folder(harness: str) -> Path:
    """Where a harness's one global hook looks tokens up."""
    if harness == "grok":
        return Path(os.environ.get("GROK_HOME") or Path.home() / ".grok", "hooks/fm-turn-end.d").absolute()
    return Path.home() / ".kimi-code/fm-turn-end.d"


def registered_tokens(home: Home, task: str) -> list[Path]:
    found = []
    for harness in POINTERS:
        path = home.state / f"{task}.{harness}-turnend-token"
        token = checkout.first_line(path) if path.is_file() else ""
        if re.fullmatch(r"[A-Za-z0-9._-]+", token) and (entry := token_folder(harness) / token).is_file():
            named = Path(checkout.first_line(entry))
            # A copied token file must not silence the task that it came from.
            if named.suffix != ".turn-ended" or named.stem == task:
                found.append(entry)
    return found


def _is_wiring(root: Path, name: str) -> bool:
    try:
        text = files.read_text(root / name)
    except (OSError, ControlError):
        return False
    if os.path.realpath(root / name) != str(root / name):
        return False
    if name in POINTERS.values():
        return len(text.split()) <= 1
    return _has_only_our_hooks(text) if name == CLAUDE else _REPORTS.search(text) is not None


def _has_only_our_hooks(text: str) -> bool:
    import json

    try:
        settings = json.loads(text)
        groups = [group for event in settings.get("hooks", {}).values() for group in event]
        commands = [hook["command"] for group in groups for hook in group["hooks"]]
        return settings.keys() == {"hooks"} and bool(commands) and all(map(_REPORTS.search, commands))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _tracked(root: Path, names: list[str]) -> list[str]:
    if not names or not os.path.lexists(root / ".git"):
        return []
    from controlplane.worktrees.git import Git

    listing = Git(root).attempt("ls-files", "-z", "--", *names)
    return names if listing.status else listing.text.split("\0")[:-1]
