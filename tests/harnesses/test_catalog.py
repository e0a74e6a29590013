import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from controlplane.errors import ControlError
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.catalog import Catalog
from controlplane.harnesses.declared import declare
from controlplane.harnesses.harness import Harness

CATALOG = Catalog(BUILT_IN)
MODULES = "/usr/lib/node_modules"


def declared(**tables):
    known = {harness.name: harness for harness in BUILT_IN}
    faults = []
    declare(known, tables, "the-file", faults.append)
    if faults:
        raise faults[0]
    return known


@pytest.mark.parametrize("harness", BUILT_IN, ids=lambda harness: harness.name)
def test_a_built_in_harness_passes_the_checks_that_a_users_must(harness):
    table = harness._asdict()
    del table["name"]
    assert declared(copy=table)["copy"].programs == list(harness.programs)


def test_the_manual_has_every_harness_and_every_key():
    manual = (Path(__file__).parents[2] / "docs/reference/harnesses.md").read_text()
    names = {*(harness.name for harness in BUILT_IN), *Harness._fields} - {"name"}
    assert names <= set(re.findall(r"`([\w-]+)`", manual))


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        ([f"{MODULES}/opencode-ai/bin/opencode.exe"], "opencode"),
        (["node", "--max-old-space-size=9", f"{MODULES}/@google/gemini-cli/bundle/gemini.js"], "gemini"),
        (["node", f"{MODULES}/@mariozechner/pi-coding-agent/dist/cli.js"], "pi"),
        (["pi    "], "pi"),
        (["/Applications/Pi.app/Contents/MacOS/Pi"], "pi-signed"),
        (["/u/.local/share/cursor-agent/versions/1/node", "index.js"], "cursor"),
        (["/u/.local/bin/muse-bin-0.1"], "muse"),
        (["/u/.kimi-code/bin/kimi"], "kimi"),
        (["kimi-code", "", ""], "kimi"),
        (["node", f"{MODULES}/@earendil-works/pi-coding-agent/dist/bundle/cli.js"], "pi"),
        (["node", "--expose-gc", f"{MODULES}/@qwen-code/qwen-code/cli.js"], "qwen"),
        ([f"{MODULES}/@github/copilot-linux-x64/copilot"], "copilot"),
        (["python3", "/u/.local/bin/aider"], "aider"),
        (["/u/.grok/bin/grok-1.0.41"], "grok"),
        (["grok"], "grok"),
        (["pip"], None),
        (["ngrok"], None),
        (["cursor"], None),
        (["/u/.local/share/cursor-agent/versions/1/rg"], None),
        (["node", "server.js", "gemini"], None),
    ],
)
def test_each_program_is_recognised_and_its_namesakes_are_not(argv, name):
    match = CATALOG.matcher.match(SimpleNamespace(argv=argv, exe=None, cwd="/"))
    assert (match and match.harness.name) == name


@pytest.mark.parametrize(
    ("recorded", "name"), [("grok-2", "grok"), ("pi-signed", "pi-signed"), ("pip", None), ("pi-2", None)]
)
def test_a_recorded_name_belongs_to_its_family_only(recorded, name):
    family = CATALOG.family(recorded)
    assert (family and family.name) == name


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"progams": ["x"]}, "unknown key 'harnesses.pi.progams'; did you mean 'programs'?"),
        ({"programs": "x"}, "'harnesses.pi.programs' must be a list"),
        ({"programs": []}, "'harnesses.pi.programs' must name a program"),
        ({"programs": ["bash"]}, "'harnesses.pi.programs' would take every 'bash' for an agent"),
        ({"packages": ["*"]}, "'harnesses.pi.packages' would take every 'sh' for an agent"),
        ({"programs": ["bin/x"]}, "'harnesses.pi.programs[0]' must be"),
        ({"working": "("}, "'harnesses.pi.working' is not a valid pattern"),
        ({"blocked": ["a", "[b"]}, "'harnesses.pi.blocked[1]' is not a valid pattern"),
        ({"dialogs": {"trust": "a|"}}, "'harnesses.pi.dialogs.trust' would match an empty screen"),
        ({"model": ["--model", "{modle}"]}, "'harnesses.pi.model' must hold {model}"),
        ({"arguments": ["{worktre}"]}, "'harnesses.pi.arguments' has {worktre}"),
        ({"interrupt": ["esc"]}, "'harnesses.pi.interrupt' has 'esc'"),
        ({"interrupt_gap": float("nan")}, "'harnesses.pi.interrupt_gap' must be from"),
        ({"efforts": ["hihg"]}, "'harnesses.pi.efforts' has 'hihg'"),
        ({"environment": {"A B": "c"}}, "'harnesses.pi.environment.A B' cannot be"),
        ({"prompt": [], "ready": ""}, "'harnesses.pi.ready' must say"),
        ({"resume": ["--continue"]}, "'harnesses.pi.resume' must hold {conversation}"),
        ({"history": ""}, "'harnesses.pi.resume' needs new_conversation or history"),
        ({"history": "py"}, "'harnesses.pi.history' must be one of"),
        ({"like": "cluade"}, "'harnesses.pi.like' names no harness; did you mean 'claude'?"),
    ],
)
def test_a_mistake_is_named_by_file_and_key(table, complaint):
    with pytest.raises(ControlError, match=f"^the-file: {re.escape(complaint)}"):
        declared(pi=table)


def test_a_misspelt_override_is_not_taken_for_a_new_harness():
    with pytest.raises(ControlError, match="did you mean 'claude'"):
        declared(cluade={"arguments": ["-x"]})


def test_a_mistake_in_the_home_stops_a_spawn_before_it_changes_anything(sandbox, configure, spawn):
    path = configure("[harnesses.claude]\nworkin = 'x'\n")
    result = spawn("claude")
    assert result.status == 1
    assert f"{path}: unknown key 'harnesses.claude.workin'" in result.stderr
    assert not sandbox.agents()


def test_a_plugin_adds_a_harness_and_the_home_overrides_one_key_of_it(sandbox, configure, spawn):
    site = sandbox.root / "site"
    (site / "extra-1.dist-info").mkdir(parents=True)
    (site / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (site / "extra-1.dist-info/entry_points.txt").write_text("[fm_controlplane.plugins]\nextra = extra\n")
    (site / "extra.py").write_text(
        "from controlplane.sdk import hookimpl\n@hookimpl\ndef fm_harnesses():\n"
        "    return {'robot': {'programs': ('robot',), 'arguments': ['-p'], 'prompt': ['-t', '{prompt}']}}\n"
    )
    sandbox.env["PYTHONPATH"] = str(site)
    configure("[harnesses.robot]\narguments = ['--from-home']\n")
    assert spawn("robot").status == 0
    agent = sandbox.agent("t")
    assert agent.start["argv"][1:] == ["--from-home", "-t", "Work on t."]

    sandbox.make_legacy("t", bound=True)
    assert sandbox.ok("fm-control", "t", "exit").stdout.startswith("stopped t harness=robot")
    assert not agent.alive

    (site / "extra.py").write_text((site / "extra.py").read_text().replace("'arguments'", "'argument'"))
    assert (
        "plugin 'extra': unknown key 'harnesses.robot.argument'"
        in sandbox.run("fm-control", "t", "exit").stderr
    )
