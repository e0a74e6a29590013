"""The manual agrees with the program, and with itself."""

import re
import shlex
import shutil
import sys
import tomllib

import pytest

from controlplane.cli.reading import read
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.declared import declare
from controlplane.store.config import _SHAPE, PROJECT_FILE_SHAPE, Limits, check_shape
from controlplane.verbs.queue import plan_file
from lab import reference
from lab.setup import CHECKOUT

README, ARCHITECTURE = CHECKOUT / "README.md", CHECKOUT / "docs/architecture.md"
PAGES = [README, CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
HOW_TO = [README, *sorted((CHECKOUT / "docs/how-to").glob("*.md"))]
COMMANDS = ("fm-control", "fm-fleet", "fm-spawn", "fm-teardown")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def blocks(pages, language):
    return [each for page in pages for each in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def test_the_generated_pages_are_up_to_date():
    committed = {page.name: text for page in PAGES if (text := page.read_text()).startswith(reference.MARK)}
    assert committed == reference.pages(), "run bin/fm-lab reference"


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(CHECKOUT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_every_page_is_linked_from_the_readme():
    linked = {target for page in (README, CHECKOUT / "docs/backends.md") for target, _ in links(page)}
    assert not set(PAGES) - {README} - linked


def test_the_commands_of_the_how_to_pages_are_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [shlex.split(line, comments=True) for each in blocks(HOW_TO, "sh") for line in each.splitlines()]
    ours = [words[: [*words, "|"].index("|")] for words in lines if words and words[0] in COMMANDS]
    assert len(ours) > 30
    for command, *arguments in ours:
        if "--brief" in arguments:
            (tmp_path / arguments[arguments.index("--brief") + 1]).write_text("Work.")
        read(command, arguments)  # which only parses


def test_the_settings_of_the_how_to_pages_are_sound(tmp_path):
    for block in blocks([*HOW_TO, CHECKOUT / "docs/reference/files.md"], "toml"):
        if "tasks" in (settings := tomllib.loads(block)):
            for brief in (tmp_path / each["brief"] for each in settings["tasks"].values() if "brief" in each):
                brief.parent.mkdir(exist_ok=True)
                brief.write_text("Work.")
            (tmp_path / "plan.toml").write_text(block)
            assert plan_file.read(tmp_path / "plan.toml").keys() == settings["tasks"].keys()
        elif "project" not in settings:  # else it is a plugin's pyproject.toml
            check_shape(settings, PROJECT_FILE_SHAPE if "setup" in settings else _SHAPE, "the manual")
            known = {harness.name: harness for harness in BUILT_IN}
            declare(known, settings.get("harnesses", {}), "the manual", lambda fault: pytest.fail(str(fault)))


def test_every_time_limit_is_listed():
    source = "".join(path.read_text() for path in (CHECKOUT / "controlplane").rglob("*.py"))
    read_by_name = set(re.findall(r'"(FM_CONTROL_\w+)"', source))
    limits = read_by_name | {f"FM_CONTROL_{name.upper()}" for name in Limits._fields}
    listed = re.findall(r"(?m)^\| `(FM_CONTROL_\w+)`", (CHECKOUT / "docs/reference/files.md").read_text())
    assert set(listed) == limits


def test_the_floors_are_those_that_are_checked():
    contracts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (floors,) = blocks([ARCHITECTURE], "text")
    assert [line.partition("  ")[0] for line in floors.splitlines()] == contracts[0]["layers"]


@pytest.mark.real_commands
def test_a_new_verb_is_one_module_and_one_row(sandbox, tmux):
    module, row = blocks([ARCHITECTURE], "python")
    package = shutil.copytree(CHECKOUT / "controlplane", sandbox.root / "copy/controlplane")
    (package / "verbs/branch.py").write_text(module)
    table = package / "api/table.py"
    table.write_text(table.read_text().replace("_ROWS = (\n", f"_ROWS = (\n{row},"))
    sandbox.spawn("lexer")
    sandbox.env["PYTHONPATH"] = str(package.parent)

    assert sandbox.ok("fm-control", "lexer", "branch", "--base").stdout == "branch lexer name=main\n"
    (each,) = sandbox.ok("fm-fleet", "branch", "--all", "--json").json["results"]
    assert each["data"]["name"] == "fm/lexer"
    assert "lands in instead" in sandbox.ok("fm-control", "lexer", "branch", "--help").stdout
    program = """
from controlplane import Fleet
from controlplane.mcp.tools import offered
tool = offered(allow_changes=False)["branch"]
print(Fleet().branch("lexer").name, tool.call(Fleet(), {"task": "lexer"}).name)
"""
    assert sandbox.ok(sys.executable, "-c", program).stdout == "fm/lexer fm/lexer\n"
