"""The manual agrees with the program, and with itself."""

import re
import shlex
import tomllib

import pytest

from controlplane.cli.reading import read
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.declared import declare
from controlplane.store.config import _SHAPE, PROJECT_FILE_SHAPE, check_shape
from lab import reference
from lab.setup import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
HOW_TO = sorted((CHECKOUT / "docs/how-to").glob("*.md"))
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


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert not set(PAGES[1:]) - linked


def test_the_commands_of_the_how_to_pages_are_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [shlex.split(line, comments=True) for each in blocks(HOW_TO, "sh") for line in each.splitlines()]
    ours = [words[: [*words, "|"].index("|")] for words in lines if words and words[0] in COMMANDS]
    assert len(ours) > 30
    for command, *arguments in ours:
        if "--brief" in arguments:
            (tmp_path / arguments[arguments.index("--brief") + 1]).write_text("Work.")
        read(command, arguments)  # which only parses


def test_the_settings_of_the_how_to_pages_are_sound():
    for block in blocks([*HOW_TO, CHECKOUT / "docs/reference/files.md"], "toml"):
        if "project" not in (settings := tomllib.loads(block)):  # else it is a plugin's pyproject.toml
            check_shape(settings, PROJECT_FILE_SHAPE if "setup" in settings else _SHAPE, "the manual")
            known = {harness.name: harness for harness in BUILT_IN}
            declare(known, settings.get("harnesses", {}), "the manual", lambda fault: pytest.fail(str(fault)))
