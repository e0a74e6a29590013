"""`fm-fleet mcp`, through the SDK's own client."""

import asyncio
import json
import os
import shutil
import signal
import sys
import threading

import pytest
from mcp import Client, MCPError, StdioServerParameters

from controlplane.mcp import server
from controlplane.mcp.paging import PAGE, capped
from controlplane.mcp.tools import offered
from lab.doubles.chat import install_chat, messages
from tests.core.helpers import patched

LOOKING = {
    "status": "task project waiting unlanded offset",
    "peek": "task lines offset",
    "diff": "task paths stat name_only against offset",
    "wait": "task tasks until each timeout",
    "reply": "task last offset",
    "report": "since",
    "conflicts": "among project timeout offset",
    "log": "task offset",
    "path": "task",
    "doctor": "offset",
    "rescued": "offset",
    "plugins": "",
}
CHANGING = {
    "spawn": "task project prompt base branch pr issue no_fetch worktree resume backend harness model effort "
    "scout queue after land",
    "send": "task message wait timeout",
    "interrupt": "task",
    "sleep": "task",
    "exit": "task",
    "relaunch": "task backend harness model effort note resume",
    "check": "task",
    "update": "task onto hand_back",
    "land": "task merge squash rebase pr into message commit push no_push hand_back teardown",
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
    sandbox.ok("fm-fleet", "status")  # which brings the count of its tokens up to date
    stored = sandbox.stored()

    async def talk(call, tools):
        assert tools.keys() == LOOKING.keys()
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert [row["state"] for row in (await call("status"))["tasks"]] == ["finished"]
        assert (await call("status", task="a1"))["pid"] == agent.pid
        assert "you: hello" in (await call("peek", task="a1"))["screen"]
        assert (await call("wait", timeout="30s"))["task"] == "a1"
        assert (await call("peek", task="a2"))["error"]["code"] == "no_task"
        for tool in ("exit", "attach", "events"):
            with pytest.raises(MCPError, match="is not offered"):
                await call(tool, task="a1")
        for tool, arguments in [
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
        assert [tools[name].annotations.destructive_hint for name in ("send", "teardown")] == [False, True]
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


def test_a_large_diff_comes_in_pages_that_add_up_to_the_whole(sandbox, tmux):
    sandbox.spawn("a1")
    (sandbox.worktree("a1") / "large").write_text('"é"\n' * 50_000)
    whole = sandbox.ok("fm-control", "a1", "diff", "--json").json["diff"]

    async def talk(call, tools):
        pages = [await call("diff", task="a1")]
        while "next_offset" in pages[-1]:
            pages.append(await call("diff", task="a1", offset=pages[-1]["next_offset"]))
        assert max(len(json.dumps(page["diff"])) for page in pages) <= PAGE < len(json.dumps(whole))
        assert "".join(page["diff"] for page in pages) == whole

    converse(sandbox, talk)


def test_any_other_large_result_is_cut_and_says_so():
    result = capped({"error": {"code": "check_failed", "details": ["x" * 10_000] * 5_000}})
    assert len(json.dumps(result)) <= 2 * PAGE
    assert (result["cut"], result["error"]["code"]) == (True, "check_failed")
    assert capped({"ok": True}) == {"ok": True}


def test_a_wait_gives_signs_of_life_and_ends_by_itself(sandbox, chat):
    chat("a1", "--prompt=hold")
    hurried = """
        from controlplane.mcp import server, tools
        server._HEARTBEAT, tools._USUAL_TIMEOUT = 0.1, 1
    """
    program, *words = patched(hurried, "fm-fleet", "mcp")
    signs = []

    async def note(progress, *_):
        signs.append(progress)

    async def run():
        async with Client(StdioServerParameters(command=program, args=words, env=sandbox.env)) as client:
            return await client.call_tool("wait", {"task": "a1"}, progress_callback=note)

    assert asyncio.run(run()).structured_content["error"]["code"] == "timeout"
    assert signs


def test_a_relaunch_is_carried_through_although_the_client_leaves(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    old = sandbox.spawn("a1")
    sandbox.behave()

    async def talk(call, tools):
        relaunch = asyncio.ensure_future(call("relaunch", task="a1"))
        await asyncio.to_thread(sandbox.eventually, lambda: old.events("signal"))
        relaunch.cancel()

    converse(sandbox, talk, "--allow-changes")  # which ends the server
    os.kill(old.pid, signal.SIGKILL)
    sandbox.eventually(lambda: [agent for agent in sandbox.agents()[1:] if agent.alive])
