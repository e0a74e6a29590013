"""The changelog's first promise: a program that follows a release's manual keeps working."""

import asyncio
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from controlplane.cli.reading import read
from controlplane.testing import Sandbox
from lab import reference
from lab.runtimes.tmux import RealTmux
from lab.setup import CHECKOUT
from tests.released.helpers import FIRST, SECOND, both, install_released_chat, old, only_second

pytestmark = [pytest.mark.slow, pytest.mark.real_commands]


def blocks(released, language, pages="**/*.md"):
    """The examples in the release's manual."""
    texts = (page.read_text() for page in sorted((released / "docs").glob(pages)))
    return [each for text in texts for each in re.findall(rf"(?s)```{language}\n(.*?)```", text)]


SCRIPT = """
fm-spawn a --harness claude --prompt Work --dry-run
fm-spawn a --harness claude --prompt Work
fm-spawn a --harness claude
fm-control a interrupt
fm-control a relaunch --note Again --effort high
fm-control --force a exit
fm-control a exit
fm-control a rebind
fm-control a attach
fm-control a exit --note x
fm-control a nonsense
fm-control b exit
fm-fleet doctor
fm-fleet relaunch --all
fm-fleet recover
fm-fleet teardown a
fm-fleet exit a
fm-teardown a --dry-run
fm-teardown a
fm-teardown a
fm-teardown
fm-fleet rescued
"""
#: The verbs that the second release added. `!` is a shell command in the project.
DAILY_SCRIPT = """
! echo 'check = "test ! -e bad"' >.fm.toml
fm-spawn a --harness chat --prompt Work
fm-control a wait
fm-control a send ask --wait
fm-control a answer
fm-control a answer yes
fm-fleet wait --all
fm-control a answer yes
fm-control a send '!echo 1 >one' --wait
fm-control a path
fm-control a diff --name-only
fm-control a status --unlanded
fm-fleet status --unlanded
fm-control a peek
fm-control a land --commit
fm-fleet accept
fm-control a land
fm-teardown a
fm-control a land --commit --squash --message One
fm-control a land --squash
! git commit -q --allow-empty -m Theirs
fm-control a update
fm-control a sleep
fm-fleet send --all --message '!touch bad'
fm-control a wait --for idle
fm-control a land --commit
fm-fleet next --dry-run
fm-teardown a --force
fm-control a log
fm-fleet rescued
fm-fleet restore a
fm-fleet rescued --prune a
fm-fleet plugins
"""
#: What these print is for people. Scripts were told to read their JSON.
FOR_PEOPLE = re.compile(r" (status|peek|log|plugins|next)\b|rescued$")
VARYING = re.compile(r"\w{8}(-\w{4}){3}-\w{12}|\b[0-9a-f]{7,}\b|pid \d+")


def transcript(script, command_line, *more):
    with Sandbox() as sandbox:
        RealTmux(sandbox)
        if script == DAILY_SCRIPT:
            install_released_chat(sandbox)
        for line in script.strip().splitlines():
            if line.startswith("!"):
                sandbox.ok("sh", "-c", line[1:], cwd=sandbox.project)
                continue
            done = sandbox.run(*command_line(*shlex.split(line), *more), cwd=sandbox.project)
            text = done.stdout.replace(str(sandbox.root), "")
            # A correction: without -E, attaching hands the caller's variables on to later tasks.
            text = text.replace("attach-session -E", "attach-session")
            yield line, done.status, done.json if more else VARYING.sub("", text)


scripts = pytest.mark.parametrize(
    ("released", "script"),
    [(FIRST, SCRIPT), (SECOND, SCRIPT), (SECOND, DAILY_SCRIPT)],
    ids=["first", "second", "daily"],
    indirect=["released"],
)


def paths(value, above=""):
    """Every key of some JSON."""
    items = (
        value.items()
        if isinstance(value, dict)
        else [("", each) for each in value]
        if isinstance(value, list)
        else ()
    )
    return {above}.union(*(paths(item, f"{above}/{key}") for key, item in items))


@scripts
def test_a_script_sees_the_same_lines_and_statuses(released, script, need):
    def seen(command_line):
        return [
            (line, status, None if FOR_PEOPLE.search(line) else text)
            for line, status, text in transcript(script, command_line)
        ]

    need("tmux")
    for today, before in zip(seen(lambda *argv: argv), seen(lambda *argv: old(released, *argv)), strict=True):
        assert today == before


def lost(before, today):
    """The steps whose outcome differs, or whose JSON lacks a key. Each is `(step, status, JSON)`."""

    def outcome(status, data):
        return status, data.get("result"), data.get("error", {}).get("code")

    return [
        (step, outcome(status, was), outcome(status_now, now), paths(was) - paths(now))
        for (step, status, was), (_, status_now, now) in zip(before, today, strict=True)
        if outcome(status, was) != outcome(status_now, now) or paths(was) - paths(now)
    ]


@scripts
def test_no_json_key_or_error_code_has_gone(released, script, need):
    need("tmux")
    before = list(transcript(script, lambda *argv: old(released, *argv), "--json"))
    assert lost(before, list(transcript(script, lambda *argv: argv, "--json"))) == []


TOOL_CALLS = [
    ("spawn", {"task": "a", "harness": "chat", "prompt": "Work"}),
    ("wait", {"task": "a"}),
    ("send", {"task": "a", "message": "!touch one", "wait": True}),
    ("status", {}),
    *((tool, {"task": "a"}) for tool in ("status", "peek", "diff", "path", "interrupt", "teardown")),
    ("land", {"task": "a", "commit": True}),
    *(
        (tool, {"task": "a"})
        for tool in ("update", "sleep", "relaunch", "exit", "teardown", "log", "restore")
    ),
    *((tool, {}) for tool in ("doctor", "rescued", "plugins", "recover")),
]


def without_nulls(value):
    """As the changelog says, a tool's result no longer has the nulls that `--json` leaves out."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def supervise(program):
    """The schema of each tool of this `fm-fleet`, and what `TOOL_CALLS` give."""

    async def talk(sandbox):
        command = shutil.which(str(program), path=sandbox.env["PATH"])
        start = StdioServerParameters(
            command=command, args=["mcp", "--allow-changes"], env=sandbox.env, cwd=sandbox.project
        )
        async with Client(start) as client:
            schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            replies = [(call, await client.call_tool(*call)) for call in TOOL_CALLS]
            return schemas, [
                (call, reply.is_error, without_nulls(reply.structured_content)) for call, reply in replies
            ]

    with Sandbox() as sandbox:
        RealTmux(sandbox)
        install_released_chat(sandbox)
        return asyncio.run(talk(sandbox))


@only_second
def test_its_mcp_tools_take_and_give_what_they_did(released, need):
    def accepted(schemas):
        """Each argument of each tool, with each type that it may have."""
        return {
            (tool, name, kind)
            for tool, schema in schemas.items()
            for name, about in schema["properties"].items()
            for kind in (about["type"] if isinstance(about["type"], list) else [about["type"]])
        }

    need("tmux")
    (schemas, before), (schemas_now, today) = supervise(released / "venv/bin/fm-fleet"), supervise("fm-fleet")
    assert schemas.keys() == {tool for tool, _ in TOOL_CALLS}
    assert not accepted(schemas) - accepted(schemas_now)
    assert all(set(schemas_now[tool]["required"]) <= set(schemas[tool]["required"]) for tool in schemas)
    assert [tool for (tool, _), is_error, _ in before if is_error] == ["teardown", "restore"]
    assert lost(before, today) == []


@only_second
def test_no_python_name_or_parameter_has_gone(sandbox, released):
    program = Path(__file__).with_name("surface.py")
    before, today = (
        sandbox.ok(python, program).json for python in (released / "venv/bin/python", sys.executable)
    )
    assert set(before["offered"]) < set(today["offered"])
    newly_required = [each for each in today["required"] if each not in before["required"]]
    assert not [each for each in newly_required if each[0] in before["offered"]]


@only_second
def test_no_code_or_variable_of_its_manual_has_gone(released):
    """A rare error is hard to provoke, so this only looks for its name in the source."""

    def words(folder, pattern, shape):
        return {word for path in folder.rglob(pattern) for word in re.findall(shape, path.read_text())}

    def named_in_source(checkout):
        folders = (checkout / "controlplane", checkout / "backends")
        return set().union(*(words(folder, "*.py", r"\w+") for folder in folders))

    promised = words(released / "docs", "*.md", r"`([a-z]+_[a-z_]+|FM_[A-Z_]+)`") & named_in_source(released)
    assert {"lock_busy", "orphan_process", "FM_CONTROL_SETUP_WAIT"} <= promised
    assert not promised - named_in_source(CHECKOUT)


@both
def test_the_commands_of_its_manual_are_understood(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        line.removeprefix("$ ") for each in blocks(released, "(?:sh|console)") for line in each.splitlines()
    ]
    ours = [line for line in lines if re.match(r"fm-(control|fleet|spawn|teardown)\b[^<\[]*$", line)]
    assert len(ours) > 10
    for line in ours:
        command, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
        for flag in {"--brief", "--note-file"} & set(arguments):
            (tmp_path / arguments[arguments.index(flag) + 1]).write_text("Work.")
        read(command, arguments)  # which only parses


@only_second
def test_no_option_key_or_tool_of_its_reference_has_gone(released):
    def promised(page):
        """Each verb with each of its options and JSON keys, the keys of a row, and the MCP tools."""
        verbs, _, rest = page.partition("## A task's row")
        row, _, tools = rest.partition("## MCP tools")
        entries = re.findall(r"(?m)^- `(?:fm-)?(\w+)(.*?)`.*(?:\n  - JSON: (.*))?", verbs)
        return {
            *((verb, word) for verb, *parts in entries for word in re.findall(r"--[\w-]+|`\w+`", str(parts))),
            *(("row", key) for key in re.findall(r"`\w+`", row)),
            *(("mcp", tool) for tool in re.findall(r"`\w+`", tools)),
        }

    before = promised((released / "docs/reference/commands.md").read_text())
    assert len(before) > 200
    assert not before - promised(reference.pages()["commands.md"])


@both
def test_the_settings_of_its_manual_are_sound(sandbox, released):
    examples = [each for each in blocks(released, "toml") if "project" not in tomllib.loads(each)]
    assert len(examples) >= 3
    config = sandbox.home / "config/controlplane.toml"
    config.parent.mkdir()
    for example in examples:
        if "setup" in tomllib.loads(example):
            (sandbox.project / ".fm.toml").write_text(example)
            sandbox.ok("fm-fleet", "accept", sandbox.project)
        else:
            config.write_text(example)
            findings = sandbox.run("fm-fleet", "doctor", "--json").json["findings"]
            assert "bad_config" not in [each["code"] for each in findings], findings


@only_second
def test_the_python_examples_of_its_manual_run(sandbox, tmux, released):
    examples = blocks(released, "python", "how-to/script.md")
    assert len(examples) == 4
    done = sandbox.ok(sys.executable, "-c", "\n".join([f"project = '{sandbox.project}'", *examples]))
    assert (done.stdout, done.stderr) == ("", "")


@both
def test_a_backend_written_for_it_still_works(sandbox, released, need):
    need("screen")
    sandbox.env |= {"PYTHONPATH": str(released / "plugin"), "SCREENDIR": str(sandbox.root / "run")}
    found = sandbox.ok(sys.executable, "-c", "import fm_backend_screen as it; print(it.__file__)").stdout
    assert found.startswith(str(released))
    first = sandbox.spawn("a", "--backend", "screen")
    sandbox.ok("fm-control", "a", "relaunch")
    assert (first.alive, sandbox.agent("a").alive) == (False, True)
    assert "stand-in agent ready" in sandbox.ok("fm-control", "a", "peek").stdout
    sandbox.ok("fm-control", "a", "interrupt")
    sandbox.eventually(lambda: sandbox.agent("a").received == b"\x1b")
    sandbox.ok("fm-teardown", "a")


@both
def test_the_gate_of_its_manual_still_refuses(sandbox, tmux, released):
    (gate,) = [each for each in blocks(released, "python") if "def fm_check" in each]
    info = sandbox.root / "site/keep-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: keep\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fm_controlplane.plugins]\nkeep = keep\n")
    (info.parent / "keep.py").write_text(gate)
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_text('plugins.keep.tasks = ["a"]')
    sandbox.env["PYTHONPATH"] = str(info.parent)
    agent = sandbox.spawn("a")
    assert sandbox.run("fm-teardown", "a", "--force", "--json").json["error"]["code"] == "kept"
    assert agent.untouched
