"""`fm-fleet mcp`, through the SDK's own client."""

import asyncio
import json
import shutil
import sys
import threading

import pytest
from mcp import Client, StdioServerParameters

from controlplane.mcp import server
from controlplane.mcp.tools import offered
from lab.doubles.chat import install_chat, messages

LOOKING = {
    "status": "task project waiting unlanded",
    "peek": "task lines",
    "diff": "task stat name_only",
    "wait": "task until timeout",
    "log": "task",
    "path": "task",
    "doctor": "",
    "rescued": "",
    "plugins": "",
}
CHANGING = {
    "spawn": "task project prompt base branch pr no_fetch worktree backend harness model effort scout",
    "send": "task message wait timeout",
    "interrupt": "task",
    "sleep": "task",
    "exit": "task",
    "relaunch": "task backend harness model effort note resume",
    "update": "task",
    "land": "task merge squash rebase pr into message commit teardown",
    "teardown": "task",
    "restore": "task to",
    "recover": "project backend harness jobs",
}


def converse(sandbox, talk, *options):
    async def run():
        program = shutil.which("fm-fleet", path=sandbox.env["PATH"])
        start = StdioServerParameters(
            command=program, args=["mcp", *options], env=sandbox.env, cwd=sandbox.project
        )
        async with Client(start) as client:

            async def call(tool, **arguments):
                reply = await client.call_tool(tool, arguments)
                assert json.loads(reply.content[0].text) == reply.structured_content
                assert reply.is_error == ("error" in reply.structured_content)
                return reply.structured_content

            await talk(call, {tool.name: tool for tool in (await client.list_tools()).tools})

    asyncio.run(run())


def test_it_only_looks_unless_changes_are_allowed(sandbox, chat):
    agent = chat("a1", "--prompt=hello")
    sandbox.ok("fm-control", "a1", "wait")
    stored = sandbox.stored()

    async def talk(call, tools):
        assert tools.keys() == LOOKING.keys()
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert [row["state"] for row in (await call("status"))["tasks"]] == ["finished"]
        assert (await call("status", task="a1"))["pid"] == agent.pid
        assert "you: hello" in (await call("peek", task="a1"))["screen"]
        assert (await call("wait", timeout="30s"))["task"] == "a1"
        assert (await call("peek", task="a2"))["error"]["code"] == "no_task"
        for tool, arguments in [
            ("exit", {"task": "a1"}),
            ("attach", {"task": "a1"}),
            ("events", {"exec": "true"}),
            ("doctor", {"fix": True}),
            ("rescued", {"prune_older_than": 0}),
            ("peek", {"task": "a1", "unseen": False}),
            ("peek", {}),
            ("status", {"task": "a1", "waiting": True}),
            ("diff", {"task": "a1", "stat": "no"}),
        ]:
            assert (await call(tool, **arguments))["error"]["code"] == "usage", tool

    converse(sandbox, talk)
    assert agent.untouched
    assert sandbox.stored() == stored


def test_a_supervisor_runs_a_task_and_cannot_lift_a_safeguard(sandbox, tmux):
    install_chat(sandbox, "unattended = true")

    async def talk(call, tools):
        assert tools.keys() == {*LOOKING, *CHANGING}
        for lifted in ({"unattended": True}, {"attended": False}, {"trust": True}, {"env": ["A=b"]}):
            assert (await call("spawn", task="a1", harness="chat", **lifted))["error"]["code"] == "usage"
        assert (await call("spawn", task="a1", harness="chat"))["result"] == "spawned"
        assert sandbox.record("a1")["fm_unattended"] == "no"
        assert (await call("send", task="a1", message="!echo é > new", wait=True))["state"] == "idle"
        assert messages(sandbox.agent("a1")) == ["!echo é > new"]
        assert "+é" in (await call("diff", task="a1"))["diff"]
        assert "force" in (await call("teardown", task="a1", force=True))["error"]["details"][0]
        assert (await call("teardown", task="a1"))["error"]["next"]
        landed = await call("land", task="a1", commit=True, teardown=True)
        assert (landed["result"], landed["teardown"]["result"]) == ("landed", "complete")

    converse(sandbox, talk, "--allow-changes")
    assert (sandbox.project / "new").read_text() == "é\n"


def test_a_verb_s_new_option_is_offered_only_once_someone_has_judged_it():
    found = {name: set(tool.schema["properties"]) for name, tool in offered(allow_changes=True).items()}
    assert found == {
        **{name: set(options.split()) for name, options in LOOKING.items()},
        **{name: {"dry_run", *options.split()} for name, options in CHANGING.items()},
    }


def test_a_cancelled_wait_ends(sandbox, chat, monkeypatch):
    chat("a1", "--prompt=hold")
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    (cancelled := threading.Event()).set()
    reply = server._call(offered(allow_changes=False)["wait"], {"task": "a1", "timeout": 20}, (), cancelled)
    assert reply.structured_content["error"]["code"] == "cancelled"


@pytest.mark.parametrize("words", ["top --help", "mcp --help", "status", "__complete fm-fleet top --"])
def test_no_other_command_imports_textual_or_the_sdk(sandbox, words):
    start = "from controlplane.cli.fleet import main; main()"
    done = sandbox.ok(sys.executable, "-X", "importtime", "-c", start, *words.split())
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "controlplane" in imported
    assert not imported & {"textual", "rich", "mcp", "jsonschema"}
