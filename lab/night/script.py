"""The night's project and its tasks: what each waits for, what it does, and what befalls it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

#: Each comes when half of the task's work is done. A kill comes while its agent waits for the model.
Trouble = Literal["asks", "limit", "agent killed", "tmux killed", "runner killed"]

CHECK = """\
! grep -rn '^<<<<<<<' colour || exit
for call in calls/*; do
    test -e "functions/$(cat "$call")" || { echo "$call: no function $(cat "$call")"; exit 1; }
done
"""
PROJECT = {
    "check.sh": CHECK,
    "colour": "grey\n",
    "functions/main": "main\n",
    "functions/load": "load\n",
    "calls/start": "main\n",
}
_MERGE_COLOURS = (
    "git add . && git commit -qm 'Paint it'; git merge main; "
    "echo amber and teal >colour && git commit -qam 'Have both colours'"
)
_CALL_THE_NEW_NAME = "echo read >calls/import"


class Task(NamedTuple):
    name: str
    title: str
    agent: Literal[0, 1]  #: Which of the night's two harnesses it has.
    after: Sequence[str] = ()
    change: str = ":"  #: A shell command. Every task also writes its file in `parts/`.
    #: A task that has to start from the same base. The model answers neither until both have begun.
    beside: str | None = None
    mend: str | None = None  #: What it does if its work is handed back.
    trouble: Trouble | None = None

    @property
    def prompt(self) -> str:
        return f"{self.title}\n\nThis is task {self.name} of the night."

    def work(self, how_much: str) -> str:
        """A shell command, which does nothing on a base that lacks the work of the tasks before."""
        earlier = [f"grep -q whole parts/{name}" for name in self.after]
        own = f"mkdir -p parts && echo {how_much} >parts/{self.name}"
        return " && ".join([*earlier, own, self.change if how_much == "whole" else ":"])


_PAIRS = ("amber", "teal", "rename", "import")
WHOLE = (
    Task("amber", "Paint it amber", 0, (), "echo amber >colour", "teal", _MERGE_COLOURS),
    Task("teal", "Paint it teal", 1, (), "echo teal >colour", "amber", _MERGE_COLOURS),
    Task("rename", "Rename load", 0, (), "mv functions/load functions/read", "import", _CALL_THE_NEW_NAME),
    Task("import", "Call load", 1, (), "echo load >calls/import", "rename", _CALL_THE_NEW_NAME),
    Task("logo", "Choose a logo", 0, trouble="asks"),
    Task("icons", "Draw the icons", 1, ["logo"]),
    Task("site", "Build the site", 0, ["icons", "amber"]),
    Task("lexer", "Write the lexer", 1),
    Task("parser", "Write the parser", 0, ["lexer"], trouble="agent killed"),
    Task("types", "Check the types", 1, ["parser"]),
    Task("cache", "Add a cache", 1, _PAIRS, trouble="limit"),
    Task("server", "Write the server", 0, _PAIRS, trouble="tmux killed"),
    Task("client", "Write the client", 1, _PAIRS, trouble="tmux killed"),
    Task("errors", "Word the errors", 0, ["parser"]),
    Task("emitter", "Write the emitter", 1, ["types"]),
    Task("login", "Add a login", 0, ["server", "client"], beside="search"),
    Task("search", "Add a search", 1, ["server", "client"], beside="login", trouble="runner killed"),
    Task("bench", "Time the cache", 1, ["cache", "emitter"]),
    Task("manual", "Write the manual", 0, ["errors", "login"]),
    Task("release", "Cut the release", 0, ["bench", "manual", "search"]),
)
SHORT = tuple(task for task in WHOLE if task.name in ("amber", "teal", "logo", "icons", "lexer", "parser"))


def held_back(tasks: Sequence[Task]) -> set[str]:
    """Those that wait, at any remove, for a task that asks."""
    stuck = {task.name for task in tasks if task.trouble == "asks"}
    behind: set[str] = set()
    for task in tasks:
        if (stuck | behind) & set(task.after):
            behind.add(task.name)
    return behind


def plan(tasks: Sequence[Task], agents: Sequence[Mapping[str, str]]) -> str:
    """The plan's TOML. `agents` are the keys that choose each of the two."""
    tables: dict[str, Mapping[str, object]] = {
        "defaults": {"backend": "tmux", "land": True, "trust": True, "unattended": True}
    }
    for task in tasks:
        tables[f"tasks.{task.name}"] = {"prompt": task.prompt, "after": task.after, **agents[task.agent]}
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value)
        for name, table in tables.items()
    )
