"""Seeded property tests of the parsers, the matcher and the quoting."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from controlplane.agents import brief
from controlplane.agents.launcher import Launcher
from controlplane.context import Context
from controlplane.endpoints.validate import Verdict, validate
from controlplane.errors import ControlError, RuntimeUnknown
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.matcher import Matcher
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import Record
from fm_backend_tmux import _pane

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)
keys = st.from_regex(r"[a-z_]{1,8}", fullmatch=True)
values = st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0")).map(str.strip)
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
PATH = Path("a1.meta")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@quick
@given(
    st.lists(st.tuples(keys, values)), st.dictionaries(keys, values), st.sampled_from(["\n", "\r\n", " \n\n"])
)
def test_a_rewrite_keeps_other_lines_and_puts_new_keys_before_pr(pairs, changes, ending):
    changes.pop("pr", None)
    pairs = [*pairs, ("pr", "7"), ("pr_head", "abc")]
    after = Record(PATH, "".join(f"{key}={value}{ending}" for key, value in pairs)).changed(changes)
    assert dict(after) == {**dict(pairs), **changes}
    order = [line.partition("=")[0] for line in after.text.split("\n")[:-1]]
    assert [key for key in order if key not in changes] == [key for key, _ in pairs if key not in changes]
    assert not set(order[order.index("pr") :]) & set(changes)


@quick
@given(texts, st.sampled_from("\n\r\0"))
def test_a_value_can_never_add_a_line(text, breaker):
    with pytest.raises(ControlError):
        Record(PATH).changed({"model": f"{text}{breaker}window=x"})


rival_lines = st.sampled_from(["window=s:fm-b2\n", "endpoint_task_id=b2\n", "worktree=/other\n"])


@quick
@given(st.binary() | (texts | rival_lines).map(str.encode), st.integers(0, 80))
@example(b"", 0)
@example(b"window=s:fm-b2\n", 0)
def test_any_bytes_in_a_record_give_a_verdict_or_a_clear_error(folder, noise, at):
    good = b"window=s:fm-a1\nendpoint_task_id=a1\nworktree=/w\nproject=/p\ntmux_pane_id=%1\nfm_tag=x\n"
    path = folder / "a1.meta"
    path.write_bytes(good[:at] + noise + good[at:])
    try:
        record = Record.read(path)
    except ControlError as error:
        refusal = error
    else:
        checked = validate(Context(Home.at(folder)), "a1", record)
        refusal = checked.refusal
        assert (checked.verdict is Verdict.VALID) == (refusal is None)
    if refusal:
        assert noise, "the clean record was refused"
        assert "a1" in refusal.message
    else:
        assert record["window"].endswith(":fm-a1")
        assert record.get("endpoint_task_id", "a1") == "a1"
        assert [len(record.line_numbers(key)) for key in ("window", "worktree", "project")] == [1, 1, 1]


json_values = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner) | st.dictionaries(keys, inner)
)
journal_keys = st.sampled_from(["version", "instance", "checksum", "entries"])


@quick
@given(st.binary() | st.dictionaries(journal_keys, json_values).map(lambda value: json.dumps(value).encode()))
def test_a_journal_that_we_did_not_write_grants_nothing(folder, data):
    (folder / "journal").write_bytes(data)
    with contextlib.suppress(ControlError):  # a later format
        assert Journal(folder / "journal", None).damage


@quick
@given(st.text(st.characters(exclude_characters="\n\t")))  # tmux escapes both in a name
def test_any_row_from_tmux_is_a_pane_or_unknown(noise):
    assert _pane(f"%1\t@2\t33\t0\tfleet\t{noise}").label == noise
    with pytest.raises(RuntimeUnknown):
        _pane(f"x{noise}")


@quick
@given(texts, texts)
def test_a_note_is_added_once(text, note):
    once = brief.with_note(text, note)
    assert once.startswith(text)
    assert brief.with_note(once, note) == once


def harness_of(argv, exe, cwd="/nowhere"):
    match = Matcher(BUILT_IN).match(SimpleNamespace(argv=argv, exe=exe, cwd=cwd))
    return match.harness.name if match and not match.is_daemon else None


@pytest.mark.parametrize(
    ("command", "exe", "expected"),
    [
        ("claude fix it", "/lib/claude-code/bin/claude.exe", "claude"),
        ("2.1.0", "/u/.local/share/claude/versions/2.1.0", "claude"),
        ("node --max-old-space-size=9 /bin/codex go", "/bin/node", "codex"),
        ("node -r hook.js /n/@openai/codex/bin/codex.js", "/bin/node", "codex"),
        ("python3 -SE ./claude", "/bin/python3.11", "claude"),
        ("bash -o errexit /bin/codex", "/bin/bash", "codex"),
        ("codex app-server --managed-daemon", "/n/bin/codex", None),
        ("grep codex", "/bin/grep", None),
        ("vim claude", "/bin/vim", None),
        ("bash -c claude", "/bin/bash", None),
        ("bash -lc codex", "/bin/bash", None),
        ("python3 -m claude", "/bin/python3", None),
        ("python3 codex.py", "/bin/python3", None),
        ("node server.js claude", "/bin/node", None),
        ("node /src/codex/build.js", "/bin/node", None),
        ("/opt/claude/tool", "/opt/claude/tool", None),
        ("claudette", "/bin/claudette", None),
    ],
)
def test_the_matcher(command, exe, expected):
    assert harness_of(command.split(), exe) == expected


def test_a_relative_script_is_found_from_that_process_s_directory(tmp_path):
    (tmp_path / "codex").touch()
    (tmp_path / "tool").symlink_to("codex")
    (tmp_path / "claude").mkdir()
    assert harness_of(["node", "./tool"], "/bin/node", str(tmp_path)) == "codex"
    assert harness_of(["node", "./tool"], "/bin/node", "/") is None
    assert harness_of(["node", "claude"], "/bin/node", str(tmp_path)) is None


@quick
@given(st.lists(texts | st.sampled_from(["claude", "/bin/codex", "app-server"])))
def test_arguments_never_make_or_unmake_an_agent(arguments):
    assert harness_of(["less", *arguments], "/bin/less") is None
    assert harness_of(["node", "/srv/app.js", *arguments], "/bin/node") is None
    assert harness_of(["node", "/bin/claude", *arguments], "/bin/node") == "claude"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "dash"])
@settings(quick, max_examples=25)
@given(words=st.lists(texts, max_size=3), name=texts.map(lambda text: "d" + text.replace("/", "")[:20]))
def test_any_text_reaches_the_program_through_a_real_shell(need, folder, shell, words, name):
    directory = folder / name
    directory.mkdir(exist_ok=True)
    launcher = Launcher(directory / "launch", "s1")
    show = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ['VALUE'], *sys.argv[1:]]))"
    launcher.write(launcher.script(str(directory), {"VALUE": name}, [sys.executable, "-SIc", show, *words]))
    line = launcher.line.decode("ascii").rstrip("\r")
    assert line.isprintable()
    env = {"HOME": str(folder), "PATH": os.defpath, "LANG": "C.UTF-8"}
    run = [need(shell), "-c", line]
    assert json.loads(subprocess.check_output(run, env=env)) == [str(directory), name, *words]
    assert subprocess.run(run, env=env, capture_output=True).stdout == b""  # it runs once
