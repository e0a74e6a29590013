"""Plugins, as an outsider installs them, and the boundary between the core and the backends."""

import ast
import re
import textwrap
from importlib.util import resolve_name

import pytest

from controlplane import sdk
from controlplane.hookspecs import Hooks
from controlplane.plugins import BACKENDS, PLUGINS
from lab.setup import CHECKOUT, EXAMPLE

MANUAL = CHECKOUT / "docs/how-to/add-a-backend.md"
VARIANT = """
from controlplane.sdk import *
from fm_backend_tmux import TmuxBackend

class Variant(TmuxBackend):
    name = "{name}"
    {change}

@hookimpl
def fm_backend():
    return Variant
"""


@pytest.fixture
def install(sandbox):
    """Lay a one-module distribution out as pip would."""
    site = sandbox.root / "site"
    sandbox.env["PYTHONPATH"] = str(site)

    def install(group, name, source):
        info = site / f"their_{name}-2.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: their-{name}\nVersion: 2.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = their_{name}\n")
        (site / f"their_{name}.py").write_text(textwrap.dedent(source))

    return install


def listed(sandbox):
    return {each["name"]: each for each in sandbox.ok("fm-fleet", "plugins", "--json").json["plugins"]}


def refused(sandbox, *argv):
    """The complaint of a command that failed and changed nothing."""
    stored = sandbox.stored()
    result = sandbox.run(*argv, cwd=sandbox.project)
    assert (result.status, sandbox.stored()) == (1, stored), result
    return result.stderr


def refused_spawn(sandbox, backend):
    complaint = refused(sandbox, "fm-spawn", "b2", "--backend", backend, "--harness=claude", "--prompt=Go.")
    assert not sandbox.git(sandbox.project, "branch", "--list", "fm/b2")
    return complaint


def configure(sandbox, text):
    (sandbox.home / "config").mkdir(exist_ok=True)
    (sandbox.home / "config/controlplane.toml").write_text(text)


@pytest.mark.slow
def test_only_the_backend_in_use_is_imported(sandbox, tmux):
    for argv in (
        ["fm-spawn", "a1", "--backend=tmux", "--harness=claude", "--prompt=Go."],
        ["fm-control", "a1", "relaunch"],
        ["fm-fleet", "status"],
        ["fm-teardown", "a1"],
    ):
        trace = sandbox.ok(*argv, cwd=sandbox.project, env={"PYTHONVERBOSE": "1"}).stderr
        assert set(re.findall(r"^import '(fm_backend_\w+)", trace, re.MULTILINE)) == {"fm_backend_tmux"}


def test_an_outsiders_backend_is_listed_with_what_it_can_do(sandbox, tmux, install):
    install(BACKENDS, "mine", VARIANT.format(name="mine", change="capabilities = {Capability.READ}"))
    row = listed(sandbox)["mine"]
    assert (row["package"], row["version"], row["capabilities"]) == ("their-mine", "2.0", ["read"])
    assert row["runtime"] == tmux.tmux("-V").removeprefix("tmux ")


@pytest.mark.parametrize(
    "source",
    [
        "import not_installed",
        "def (",
        "raise SystemExit(0)",
        "from controlplane.sdk import hookimpl\n@hookimpl\ndef fm_misspelt(): pass",
        "from controlplane.sdk import hookimpl\n@hookimpl\ndef fm_check(no_such_argument): pass",
    ],
)
def test_a_broken_plugin_is_named_and_disables_no_other(sandbox, tmux, install, source):
    install(BACKENDS, "ruin", source)
    assert "plugin 'ruin' is broken" in refused_spawn(sandbox, "ruin")
    agent = sandbox.spawn("a1", "--backend=tmux")
    install(PLUGINS, "addled", source)
    witness = "from controlplane.sdk import hookimpl\n@hookimpl\ndef fm_check(call): call.warn('seen')"
    install(PLUGINS, "witness", witness)
    broken = {name: row["error"] for name, row in listed(sandbox).items() if row["error"]}
    assert sorted(broken) == ["addled", "ruin"]
    for command in ("fm-spawn b1", "fm-control a1 relaunch", "fm-teardown a1 --force", "fm-fleet recover"):
        complaint = refused(sandbox, *command.split())
        assert "plugin 'addled' is broken" in complaint
        assert "disabled_plugins" in complaint

    warnings = sandbox.ok("fm-control", "a1", "exit", "--json").json["warnings"]
    assert (warnings, agent.alive) == ([broken["addled"], "seen"], False)
    configure(sandbox, 'disabled_plugins = ["addled"]')
    sandbox.ok("fm-teardown", "a1")


def test_a_duplicate_backend_name_names_both_packages(sandbox, install):
    install(BACKENDS, "tmux", VARIANT.format(name="tmux", change=""))
    assert "duplicate backend name, claimed by fm-controlplane and their-tmux" in refused_spawn(
        sandbox, "tmux"
    )
    assert listed(sandbox)["zellij"]["error"] is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("contract = 2", "it needs contract version 2, and this release has 1"),
        ("name = 'other'", "its class has another name than its entry point"),
    ],
)
def test_a_backend_that_breaks_the_contract_is_a_clear_error(sandbox, install, change, cause):
    install(BACKENDS, "mine", VARIANT.format(name="mine", change=change))
    assert f"plugin 'mine' is broken: {cause}" in refused_spawn(sandbox, "mine")


@pytest.mark.parametrize(
    ("lacking", "verbs"),
    [
        ("CREATE", []),
        ("SEND", [("fm-control", "a1", "interrupt"), ("fm-control", "a1", "relaunch")]),
        ("CLOSE", [("fm-teardown", "a1", "--force")]),
    ],
)
def test_a_backend_that_lacks_a_capability_refuses_up_front(sandbox, tmux, install, lacking, verbs):
    agent = sandbox.spawn("a1")
    sandbox.edit_record("a1", backend="mine")
    change = f"capabilities = TmuxBackend.capabilities - {{Capability.{lacking}}}"
    install(BACKENDS, "mine", VARIANT.format(name="mine", change=change))
    for complaint in (refused_spawn(sandbox, "mine"), *(refused(sandbox, *verb) for verb in verbs)):
        assert re.search(f"can {lacking.lower()}, and mine cannot|mine cannot deliver", complaint)
    assert agent.untouched
    sandbox.ok("fm-control", "a1", "exit")
    assert not agent.alive


@pytest.mark.parametrize("crash", ["1 / 0", "raise SystemExit(0)", "open('/nowhere')"])
def test_a_crashing_gate_refuses_all_but_a_stop_until_it_is_disabled(sandbox, tmux, install, crash):
    agent = sandbox.spawn("a1")
    install(PLUGINS, "gate", f"from controlplane.sdk import hookimpl\n@hookimpl\ndef fm_check(call): {crash}")
    assert "plugin 'gate'" in refused(sandbox, "fm-teardown", "a1", "--force")
    assert agent.untouched
    assert "warning: plugin 'gate'" in sandbox.ok("fm-control", "a1", "exit").stderr
    assert not agent.alive
    configure(sandbox, 'disabled_plugins = ["gate"]')
    sandbox.ok("fm-teardown", "a1")


def test_the_manuals_gate_works_as_printed(sandbox, tmux, install):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    install(PLUGINS, "keep", next(block for block in blocks if "def fm_check" in block))
    agent = sandbox.spawn("a1")
    configure(sandbox, '[plugins.keep]\ntasks = ["a1"]')
    assert "REFUSED: task a1 is on the keep list" in refused(sandbox, "fm-teardown", "a1", "--force")
    assert agent.untouched
    configure(sandbox, "")
    sandbox.ok("fm-teardown", "a1")


def test_the_manual_names_every_hook_and_backend_method():
    names = [name for kind in (Hooks, sdk.Backend) for name, value in vars(kind).items() if callable(value)]
    page = (CHECKOUT / "docs/reference/plugin-api.md").read_text()
    assert not [name for name in names if name[0] != "_" and f"`{name}(" not in page]


def imports(root, pattern):
    """Each file under `root` with each dotted name that it imports."""
    found = []
    for path in root.glob(pattern):
        package = ".".join(path.relative_to(root).parent.parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found += [(path, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                found += [(path, f"{module}.{alias.name}") for alias in node.names]
    assert found
    return found


@pytest.mark.quick
def test_the_core_imports_no_backend_and_nothing_of_the_lab():
    forbidden = re.compile(r"(fm_backend_\w+|backends|lab|libtmux)\b")
    assert not [each for each in imports(CHECKOUT, "controlplane/**/*.py") if forbidden.match(each[1])]


def test_backends_import_only_the_sdk():
    public = {"controlplane.sdk", *(f"controlplane.sdk.{name}" for name in sdk.__all__)}
    for path, name in (*imports(CHECKOUT / "backends", "**/*.py"), *imports(EXAMPLE, "*.py")):
        top = name.partition(".")[0]
        if top in ("controlplane", "lab") or top.startswith("fm_backend_"):
            assert name in public or top in path.parts[-2:], f"{path} imports {name}"
