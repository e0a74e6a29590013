"""A double of the Orca app and its terminal daemon, on real ptys and real git worktrees.

As in Orca: a call with no terminal acts on the active one, lists stop at 200 rows, a taken name gets a
number, a new worktree comes with a terminal that the reply does not name, programs overwrite titles, a screen
lacks the agent's draft, `worktree rm` deletes the branch, and terminals outlive the app under new handles.
Quirks: `cap` (most rows in a list), `state` (of the runtime), `blind` (the sweep finds nothing), `lingering`
(closed rows stay listed), `old` (no `--screen`), `unwritable` (input is refused), `phone` (so it is, but no
row says so), `default_tabs` (terminals that follow a new worktree), `git_fails` (no worktree is found),
`slow` (seconds, by method).
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lab.doubles.orca_cli import socket_path
from lab.doubles.server import Fault, Json, Server, end_session
from lab.doubles.terminal import Terminal

_TAB_DELAY = 0.4


def _new_id() -> str:
    return str(uuid.uuid4())


def _without_draft(screen: str) -> Json:
    """Only the prompt stays of an agent's box, and no blank line does."""
    box = re.search(r"^❯ (.+(?:\n  .+)*)", screen, re.MULTILINE)  # noqa: RUF001
    lines = (screen.replace(box[0], box[0][0]) if box else screen).split("\n")
    return {"tail": list(filter(None, lines)), **({"draft": box[1].replace("\n  ", "\n")} if box else {})}


def _git(directory: str, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, text=True)
    if check and done.returncode:
        raise Fault("runtime_error", done.stderr)
    return done.stdout.strip()


@dataclass(eq=False)
class Tab:
    worktree: str
    terminal: Terminal
    handle: str
    tab_id: str
    leaf_id: str
    pty_id: str = field(default_factory=_new_id)


class Orca(Server):
    unknown_method = "invalid_argument"

    def restore(self, state: Json | None) -> None:
        self.repos: dict[str, str] = state["repos"] if state else {}  # paths by id
        self.worktrees: dict[str, Json] = state["worktrees"] if state else {}
        self.tabs: list[Tab] = []
        self.active: Tab | None = None
        self.run: str | None = _new_id()  # None while the app is quit and only its daemon runs

    def state(self) -> Json:
        return {"repos": self.repos, "worktrees": self.worktrees}

    def terminals(self) -> Iterator[Terminal]:
        return (tab.terminal for tab in self.tabs)

    def answer(self, line: bytes, connection: Json) -> Json:
        request = json.loads(line)
        if not self.run and not request["method"].startswith(("open", "double.")):
            return {"away": True}
        time.sleep(self.quirks.get("slow", {}).get(request["method"], 0))
        try:
            outcome = {"ok": True, "result": self.dispatch(request["method"], request["params"])}
        except Fault as fault:
            outcome = {"ok": False, "error": fault.error}
        return {"id": _new_id(), **outcome, "_meta": {"runtimeId": self.run}}

    def on_status(self) -> Json:
        state = self.quirks.get("state", "ready")
        runtime = {
            "state": state,
            "reachable": state != "starting",
            "runtimeId": self.run,
            "appVersion": "1.4.237",
        }
        return {"app": {"running": True, "pid": os.getpid()}, "runtime": runtime, "graph": {"state": state}}

    def on_open(self) -> Json:
        if not self.run:
            self.run = _new_id()
            for tab in self.tabs:
                tab.handle = f"term_{_new_id()}"
        return self.on_status()

    def on_repo_show(self, repo: str) -> Json:
        for key, path in self.repos.items():
            if repo in (f"id:{key}", f"path:{path}"):
                return {"repo": {"id": key, "path": path, "displayName": os.path.basename(path)}}
        raise Fault("repo_not_found")

    def on_repo_add(self, path: str) -> Json:
        if path not in self.repos.values():
            self.repos[key := _new_id()] = path
            self._register(key, path, "main")
        return self.on_repo_show(f"path:{path}")

    def on_worktree_create(self, repo: str, name: str, base_branch: str, setup: str, no_parent: bool) -> Json:
        owner = self.on_repo_show(repo)["repo"]
        folder = Path.home() / "orca/work spaces" / owner["displayName"]
        wanted, number = name, 1
        while (folder / name).exists() or _git(owner["path"], "branch", "--list", f"me/{name}"):
            name = f"{wanted}-{(number := number + 1)}"
        _git(owner["path"], "worktree", "add", "-b", f"me/{name}", str(folder / name), base_branch)
        worktree = self._register(owner["id"], str(folder / name), name)
        if not (count := self.quirks.get("default_tabs")):
            self.on_terminal_create(f"id:{worktree['id']}")
            return {"worktree": worktree}
        threading.Thread(target=self._open_default_tabs, args=(f"id:{worktree['id']}", count)).start()
        return {"worktree": worktree, "defaultTabs": {"tabs": [{}] * count, "runCommands": False}}

    def on_worktree_show(self, worktree: str) -> Json:
        return {"worktree": self._worktree(worktree)}

    def on_worktree_set(self, worktree: str, display_name: str) -> Json:
        self._worktree(worktree)["displayName"] = display_name
        return self.on_worktree_show(worktree)

    def on_worktree_list(self, repo: str | None = None, limit: str = "200") -> Json:
        if repo:
            self.on_repo_show(repo)
        rows = [row for row in self._scanned().values() if repo in (None, f"id:{row['repoId']}")]
        return self._page("worktrees", rows, limit)

    def on_worktree_rm(self, worktree: str, force: bool = False) -> Json:
        row = self._worktree(worktree)
        project = self.repos[row["repoId"]]
        _git(project, "worktree", "remove", *(["--force"] if force else []), row["path"])
        _git(project, "branch", "-D", row["branch"].removeprefix("refs/heads/"), check=False)
        for tab in [tab for tab in self.tabs if tab.worktree == row["id"]]:
            self._close(tab)
        del self.worktrees[row["id"]]
        return {"removed": True}

    def on_terminal_create(self, worktree: str, title: str | None = None, focus: bool = False) -> Json:
        row = self._worktree(worktree)
        handle, tab_id, leaf_id = f"term_{_new_id()}", _new_id(), _new_id()
        env = {
            "ORCA_TERMINAL_HANDLE": handle,
            "ORCA_PANE_KEY": f"{tab_id}:{leaf_id}",
            "ORCA_WORKTREE_ID": row["id"],
        }
        self.tabs.append(tab := Tab(row["id"], Terminal(row["path"], env), handle, tab_id, leaf_id))
        self.active = tab if focus else self.active
        return {"terminal": {"handle": handle, "worktreeId": row["id"], "title": title}}

    def on_terminal_list(self, limit: str = "200") -> Json:
        rows = [
            {
                "handle": tab.handle,
                "ptyId": tab.pty_id,
                "tabId": tab.tab_id,
                "leafId": tab.leaf_id,
                "worktreeId": tab.worktree,
                "worktreePath": tab.worktree.partition("::")[2],
                "title": "Claude Code",
                "connected": True,
                "writable": not self.quirks.get("unwritable"),
            }
            for tab in self.tabs
        ]
        return self._page("terminals", rows, limit)

    def on_terminal_show(self, terminal: str | None = None) -> Json:
        return {"terminal": self.on_terminal_list()["terminals"][self.tabs.index(self._tab(terminal))]}

    def on_terminal_send(self, terminal: str | None = None, text: str = "", enter: bool = False) -> Json:
        tab = self._tab(terminal)
        if self.quirks.get("phone"):
            return {"send": {"handle": tab.handle, "accepted": False, "bytesWritten": 0}}
        if not text and not enter:
            raise Fault("runtime_error", "invalid_terminal_send")
        if text and enter:
            raise Fault("agent_prompt_blocked")
        if tab.terminal.status is not None:
            raise Fault("terminal_not_writable")
        data = b"" if self.quirks.get("unwritable") else text.encode() or b"\r"
        tab.terminal.write(data)
        return {"send": {"handle": tab.handle, "accepted": bool(data), "bytesWritten": len(data)}}

    def on_terminal_read(self, terminal: str | None = None, screen: bool = False, limit: str = "120") -> Json:
        if screen and self.quirks.get("old"):
            raise Fault("invalid_argument", "Unknown flag --screen")
        tab = self._tab(terminal)
        status = "running" if tab.terminal.status is None else "exited"
        read = {"source": "screen", **_without_draft(tab.terminal.screen())}
        if not screen:
            read = {"source": "stream", "tail": tab.terminal.screen(min(int(limit), 2000)).split("\n")}
        return {"terminal": {"handle": tab.handle, "status": status, "truncated": False, **read}}

    def on_terminal_close(self, terminal: str | None = None) -> Json:
        self._close(tab := self._tab(terminal))
        if verdict := self.quirks.get("stop_verdict"):
            raise Fault(f"terminal_stop_{verdict}")
        return {"close": {"handle": tab.handle, "tabId": tab.tab_id, "ptyKilled": True}}

    def on_diagnostics_memory(self) -> Json:
        def session(tab: Tab) -> Json:
            pid = tab.terminal.pid if tab.terminal.status is None else 0
            return {"sessionId": tab.pty_id, "paneKey": f"{tab.tab_id}:{tab.leaf_id}", "pid": pid}

        return {
            "worktrees": [
                {"worktreeId": key, "sessions": [session(tab) for tab in self.tabs if tab.worktree == key]}
                for key in ({} if self.quirks.get("blind") else self.worktrees)
            ]
        }

    def on_double_quit_app(self) -> Json:
        self.run = None
        return {}

    def on_double_focus(self) -> Json:
        return {"tab": self.active and self.active.tab_id}

    def _register(self, repo: str, path: str, name: str) -> Json:
        row = self.worktrees[f"{repo}::{path}"] = {
            "id": f"{repo}::{path}",
            "repoId": repo,
            "path": path,
            "branch": _git(path, "rev-parse", "--symbolic-full-name", "HEAD"),
            "head": _git(path, "rev-parse", "HEAD"),
            "displayName": name,
            "isMainWorktree": path == self.repos[repo],
        }
        return row

    def _close(self, tab: Tab) -> None:
        end_session(tab.terminal)
        if not self.quirks.get("lingering"):
            self.tabs.remove(tab)

    def _scanned(self) -> dict[str, Json]:
        return {} if self.quirks.get("git_fails") else self.worktrees

    def _open_default_tabs(self, worktree: str, count: int) -> None:
        for _ in range(count):
            time.sleep(_TAB_DELAY)
            with self.lock:
                self.on_terminal_create(worktree)

    def _worktree(self, selector: str) -> Json:
        if not (row := self._scanned().get(selector.removeprefix("id:"))):
            raise Fault("selector_not_found")
        return row

    def _tab(self, handle: str | None) -> Tab:
        for tab in self.tabs:
            if tab.handle == handle or (not handle and tab is self.active):
                return tab
        raise Fault("terminal_handle_stale")

    def _page(self, key: str, rows: list[Json], limit: str) -> Json:
        shown = rows[: min(int(limit), self.quirks.get("cap", len(rows)))]
        return {key: shown, "totalCount": len(rows), "truncated": len(shown) < len(rows)}


def main() -> int:
    path = Path(socket_path())
    return Orca(path, path.with_name("orca-data.json")).serve()
