"""Our reading of entry points finds what the standard library's does."""

import importlib.metadata
import os.path
import shutil
import sys

import pytest

from controlplane.entry_points import entry_points

GROUPS = ("ours", "console_scripts", "fm_controlplane.backends")
LIST = "[theirs]\nno = os\n\n[ours]\r\n# off = os\r\n  gate =  os : path.join [extra]\r\nplain=os.path\n"


def install(site, folder, text=LIST):
    (site / folder).mkdir(parents=True)
    (site / folder / "METADATA").write_text("Name: a.gate\nVersion: 2\n")
    (site / folder / "entry_points.txt").write_text(text)


def described(entries):
    return sorted((each.group, each.name, each.value, each.dist.name, each.dist.version) for each in entries)


@pytest.mark.parametrize(
    ("place", "folder"),
    [
        ("site", "a_gate-2.dist-info"),
        ("site", "A.Gate.egg-info"),
        ("a_gate-2.egg", "EGG-INFO"),
        ("site.zip", "a_gate-2.dist-info"),
    ],
)
@pytest.mark.parametrize("older", ["[ours]\nshadowed = os\n", ""], ids=["twice", "once"])
def test_a_plugin_is_found_once_however_it_was_installed(tmp_path, monkeypatch, place, folder, older):
    install(tmp_path / "older", "a_gate-1.dist-info", older)
    (tmp_path / "older/bare-1.egg-info").write_text("Name: bare\n")
    install(tmp_path / place.removesuffix(".zip"), folder)
    if place.endswith(".zip"):
        shutil.make_archive(tmp_path / "site", "zip", tmp_path / "site")
    places = [str(tmp_path / each) for each in (place, "missing", "older")]
    monkeypatch.setattr(sys, "path", [*places, *sys.path])

    found = entry_points(GROUPS)

    wanted = [entry for group in GROUPS for entry in importlib.metadata.entry_points(group=group)]
    assert described(found) == described(wanted)
    loaded = {each.name: each.load() for each in found if each.group == "ours"}
    assert loaded == {"gate": os.path.join, "plain": os.path}


@pytest.mark.parametrize("damage", ["[ours] # gate\ngate = os\n", "[ou"])
def test_a_damaged_list_is_not_taken_for_one_without_our_plugin(tmp_path, monkeypatch, damage):
    install(tmp_path, "a_gate-2.dist-info", f"[theirs]\nno = os\n{damage}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((TypeError, ValueError)):
        entry_points(GROUPS)


def test_stopping_an_agent_does_without_the_slow_library(sandbox, tmux):
    sandbox.spawn("a1")
    start = "from controlplane.cli.control import main; main()"
    done = sandbox.ok(sys.executable, "-X", "importtime", "-c", start, "a1", "exit")
    assert " controlplane.plugins\n" in done.stderr
    assert " importlib.metadata\n" not in done.stderr
