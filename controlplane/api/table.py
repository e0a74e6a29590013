"""The table of verbs. The four commands, completion, `Fleet`, MCP and the reference are views of it."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Literal, NamedTuple


class Verb(NamedTuple):
    name: str
    #: Its request, as `<module>:<class>` in `verbs` or `api`. Only a verb that is used costs its imports.
    place: str
    summary: str
    #: A verb on a task is `fm-control <task> <verb>`, and `fm-fleet <verb> <task>...` for several.
    scope: Literal["task", "home"] = "task"
    #: What it does as an MCP tool, if it is one: `adds` stops and removes nothing, and `changes` may.
    mcp: Literal["looks", "adds", "changes"] | None = None
    #: The field of its result that MCP gives in pages.
    paged: str | None = None
    #: The request that `fm-fleet` builds for a verb on a task.
    many: str = "api.bulk:Bulk"
    #: Whether it has a command of its own too, `fm-<verb> <task>`.
    own_command: bool = False

    @property
    def request(self) -> type[Any]:
        return _load(self.place)

    @property
    def fleet_request(self) -> type[Any]:
        return _load(self.many if self.scope == "task" else self.place)


_ROWS = (
    Verb(
        "status",
        "verbs.status:Status",
        "say what is true now (the default)",
        mcp="looks",
        paged="tasks",
        many="verbs.status:Overview",
    ),
    Verb(
        "spawn",
        "verbs.spawn:Spawn",
        "start an agent in a new worktree and pane",
        mcp="adds",
        many="api.bulk:SpawnMany",
        own_command=True,
    ),
    Verb("send", "verbs.send:Send", "give the agent a message", mcp="adds"),
    Verb("answer", "verbs.answer:Answer", "print the agent's question, or answer it"),
    Verb(
        "wait",
        "verbs.wait:Wait",
        "wait until the agent needs you",
        mcp="looks",
        many="api.waiting:WaitForMany",
    ),
    Verb(
        "peek",
        "verbs.peek:Peek",
        "print its screen, or the one saved when it stopped",
        mcp="looks",
        paged="screen",
    ),
    Verb("reply", "verbs.reply:Reply", "print the agent's last message, whole", mcp="looks", paged="reply"),
    Verb("attach", "verbs.attach:Attach", "go to the task's pane"),
    Verb("diff", "verbs.diff:Diff", "show all of its work", mcp="looks", paged="diff"),
    Verb("check", "verbs.check:Check", "run the project's check on its work as it stands", mcp="adds"),
    Verb("update", "verbs.update:Update", "bring its base's new commits into it", mcp="adds"),
    Verb(
        "land",
        "verbs.land:Land",
        "bring its work into its base, or open a pull request",
        mcp="changes",
        many="api.landing:LandMany",
    ),
    Verb("interrupt", "verbs.interrupt:Interrupt", "end the agent's turn and keep the agent", mcp="changes"),
    Verb("sleep", "verbs.sleep:Sleep", "stop an idle agent until it is sent a message", mcp="changes"),
    Verb("exit", "verbs.exit:Exit", "stop the agent; keep its pane and its work", mcp="changes"),
    Verb("relaunch", "verbs.relaunch:Relaunch", "replace the agent in the same worktree", mcp="changes"),
    Verb(
        "teardown",
        "verbs.teardown:Teardown",
        "remove the task, once its work has landed",
        mcp="changes",
        many="api.bulk:TearDownMany",
        own_command=True,
    ),
    Verb("rebind", "verbs.rebind:Rebind", "bind a legacy record, or follow a folder that has moved"),
    Verb("path", "verbs.path:Path", "print the folder of its worktree", mcp="looks"),
    Verb("log", "verbs.log:Log", "print its history, which outlives a teardown", mcp="looks", paged="events"),
    Verb("init", "verbs.init:Init", "set a project up from its own files", "home"),
    Verb("accept", "verbs.accept:Accept", "let the commands in a project's .fm.toml run", "home"),
    Verb("queue", "verbs.queue:Queue", "queue the tasks of a plan, all or none", "home"),
    Verb("run", "api.runner:Run", "work through the queue, and land what is marked", "home"),
    Verb(
        "report",
        "verbs.report:MorningReport",
        "say what needs you, what has landed, and what it cost",
        "home",
        mcp="looks",
    ),
    Verb(
        "conflicts",
        "verbs.conflicts:Conflicts",
        "forecast which tasks will conflict",
        "home",
        mcp="looks",
        paged="conflicts",
    ),
    Verb("next", "api.next:Next", "go to the first task that needs you", "home"),
    Verb("events", "api.events:Events", "print the fleet's history, follow it, or be notified", "home"),
    Verb(
        "doctor",
        "verbs.doctor:Doctor",
        "find what is wrong, and say how to put it right",
        "home",
        mcp="looks",
        paged="findings",
    ),
    Verb(
        "recover",
        "api.recover:Recover",
        "after a reboot, bring back the tasks that were running",
        "home",
        mcp="adds",
    ),
    Verb(
        "rescued",
        "verbs.rescues:Rescued",
        "list the work that teardowns have rescued",
        "home",
        mcp="looks",
        paged="rescues",
    ),
    Verb("restore", "verbs.rescues:Restore", "bring rescued work back into a worktree", "home", mcp="adds"),
    Verb("plugins", "verbs.plugins:Plugins", "list the installed backends and plugins", "home", mcp="looks"),
)
VERBS = {verb.name: verb for verb in _ROWS}
ON_A_TASK = {name: verb for name, verb in VERBS.items() if verb.scope == "task"}


def _load(place: str) -> type[Any]:
    module, _, name = place.partition(":")
    # Anything higher would be an import that the check of the floors cannot see.
    assert module.startswith(("verbs.", "api."))
    found: type[Any] = getattr(import_module(f"controlplane.{module}"), name)
    return found
