"""Bad input gets one clear error, and changes nothing."""

import codecs
import os

import pytest

from tests.core.helpers import patched, status


@pytest.mark.parametrize(
    ("command", "exit_status", "cause"),
    [
        ("fm-control", 2, "a task and a verb are needed"),
        ("fm-control a1 exti", 2, "did you mean 'exit'"),
        ("fm-control a1 resume", 2, "not deterministic across the verified adapters"),
        ("fm-control a1 exit --frce", 1, "unexpected argument '--frce'"),
        ("fm-control a1 exit now", 1, "unexpected argument 'now'"),
        ("fm-control a1 exit --note x", 1, "apply to 'relaunch' only"),
        ("fm-control a1 relaunch --model", 1, "--model requires a value"),
        ("fm-control a1 relaunch --model=", 1, "--model requires a non-empty value"),
        ("fm-control a1 relaunch --effort huge", 1, "--effort must be one of low, medium, high, xhigh, max"),
        ("fm-control a1 relaunch --note-file /dev/zero", 1, "not a regular file"),
        ("fm-control s:fm-a1 exit", 1, "exact task id only"),
        ("fm-control ../a1 exit", 1, "is not a valid task id"),
        ("fm-control a1 exit", 1, "no task 'a1'"),
        ("fm-teardown", 2, "invalid teardown request"),
        ("fm-teardown .a1", 2, "invalid teardown request"),
        ("fm-teardown a1 --dry", 2, "unexpected argument '--dry'"),
        ("fm-teardown a1", 1, "no meta for task a1"),
        ("fm-spawn a/b", 2, "is not a valid task id"),
        ("fm-spawn a1 --prompt x --brief y", 2, "not allowed with"),
        ("fm-spawn a1 app --backend tmx", 1, "did you mean 'tmux'"),
        ("fm-spawn a1 app", 1, "several harnesses are installed"),
    ],
)
def test_misuse(sandbox, command, exit_status, cause):
    result = sandbox.run(*command.split(), "--json")
    assert (result.status, result.json["schema"], result.json["ok"]) == (exit_status, 1, False)
    assert {"code", "stage", "message"} <= set(result.json["error"])
    assert cause in result.stderr
    assert "Nothing was changed.\n" in result.stderr
    assert sandbox.stored() == {}


@pytest.mark.parametrize("command", ["fm-spawn", "fm-control", "fm-teardown", "fm-fleet"])
def test_help_and_version(sandbox, command):
    assert f"usage: {command}" in sandbox.ok(command, "--help").stdout
    version = sandbox.ok(command, "--version", "--json").json["version"]
    assert sandbox.ok(command, "--version").stdout == f"{command} {version}\n"


def replace_with(make):
    def damage(path, _):
        path.unlink()
        make(path)

    return damage


def append(line):
    return lambda path, text: path.write_bytes(text + line)


DAMAGE = {
    "not valid UTF-8": lambda path, _: path.write_bytes(bytes(range(250, 0, -1))),
    "holds a NUL byte": append(b"\0\0\0"),
    "is not key=value": append(b"workt"),
    "ambiguous window endpoint": append(b"window=other:fm-a1\n"),
    "ambiguous worktree identity": append(b"worktree=/\n"),
    "ambiguous endpoint task binding": append(b"endpoint_task_id=a1\n"),
    "unknown backend identity": append(b"backend=telnet\n"),
    "has format 2": append(b"fm_format=2\n"),
    "remotely placed secondmate on far": append(b"remote_host=far\n"),
    "larger than the limit": append(b"x=" + b"y" * 2**20),
    "not a regular file": replace_with(os.mkfifo),
    "symbolic link": replace_with(lambda path: path.symlink_to("/etc/passwd")),
    "missing, empty, or ambiguous window": lambda path, _: path.write_text(""),
}


def test_a_damaged_record_refuses(sandbox, tmux):
    agent = sandbox.spawn("a1")
    path = sandbox.record("a1").path
    good = path.read_bytes()
    for cause, damage in DAMAGE.items():
        damage(path, good)
        stored = sandbox.stored()
        result = sandbox.run("fm-control", "a1", "relaunch")
        assert (result.status, cause in result.stderr) == (1, True), result.stderr
        assert sandbox.run("fm-teardown", "a1", "--force").status == 1
        assert sandbox.stored() == stored
        path.unlink()
        path.write_bytes(good)
    assert agent.untouched


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "latin-1"])
def test_a_file_in_another_encoding_is_refused_with_the_remedy(sandbox, encoding):
    (sandbox.root / "brief").write_text("Two linés\n", encoding)
    result = sandbox.run("fm-spawn", "a1", "app", "--harness=claude", "--brief", "brief")
    assert (result.status, sandbox.stored()) == (1, {})
    assert "line 1" in result.stderr
    assert "save the file as UTF-8" in result.stderr


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(sandbox, tmux, form):
    save = SAVED_AS[form]
    (sandbox.root / "brief").write_bytes(save("Two\nlinés\n"))
    (sandbox.root / "note").write_bytes(save("A\nnoté\n"))
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_bytes(save('version = 1\nharness = "codex"\n'))
    sandbox.ok("fm-spawn", "a1", "app", "--brief", "brief")
    assert sandbox.agent("a1").start["argv"][-1] == "Two\nlinés"
    record = sandbox.record("a1")
    record.path.write_bytes(save(record.text))
    for _ in range(2):
        sandbox.ok("fm-control", "a1", "relaunch", "--note-file", "note")
        brief = sandbox.home / "data/a1/brief.md"
        brief.write_bytes(save(sandbox.agent("a1").start["argv"][-1] + "\n"))
    prompt = sandbox.agent("a1").start["argv"][-1]
    assert (prompt.startswith("Two\nlinés\n"), prompt.count("\nA\nnoté")) == (True, 1)
    assert sandbox.record("a1")["harness"] == "codex"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bakend = 'tmux'", "unknown key 'bakend'; did you mean 'backend'?"),
        ("caches = 'target'", "'caches' must be a list"),
        ("[projects.app]\nstup = 'x'", "unknown key 'projects.app.stup'"),
        ("version = '1'", "'version' must be a whole number"),
        ("version = 2", "this release reads 1"),
        ("harness = claude", "line 1"),
    ],
)
def test_a_typo_in_the_configuration_is_named(sandbox, text, cause):
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_text(text)
    told = sandbox.run("fm-spawn", "a1", "app").stderr
    assert "controlplane.toml: " in told
    assert cause in told


@pytest.mark.parametrize("journal", [b"\xff\x00", b"[]", b'{"version": 1}', b"[" * 100_000])
def test_a_damaged_journal_blocks_nothing(sandbox, tmux, journal):
    sandbox.spawn("a1")
    (sandbox.home / "state/a1.journal").write_bytes(journal)
    assert status(sandbox)["agent"] == "alive"
    assert "ignoring" in sandbox.ok("fm-control", "a1", "relaunch").stderr


def test_nothing_is_written_through_a_planted_link(sandbox, tmux):
    sandbox.spawn("a1")
    victim, folder = sandbox.root / "victim", sandbox.root / "folder"
    victim.write_text("mine")
    folder.mkdir()
    (sandbox.home / "state/a1.journal").unlink()
    for name in (
        "state/a1.journal",
        "state/.a1.meta.new",
        "data/a1/last-screen.txt",
        "data/a1/.brief.md.new",
    ):
        (sandbox.home / name).symlink_to(victim)
    (sandbox.home / "state/a1.launch").symlink_to(folder)
    sandbox.ok("fm-control", "a1", "relaunch", "--note", "Hello.")
    (sandbox.home / "state/.control-a1.flock").symlink_to(victim)
    assert sandbox.run("fm-control", "a1", "exit").status == 1
    assert (victim.read_text(), list(folder.iterdir())) == ("mine", [])


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_disk_that_takes_no_writes(sandbox, tmux, fault):
    state = sandbox.home / "state"
    if sandbox.run("mount", "-t", "tmpfs", "-o", "size=64k", "none", state).status:
        pytest.skip("this user cannot mount a small file system")
    try:
        agent = sandbox.spawn("a1")
        if fault == "full":
            sandbox.run("dd", "if=/dev/zero", f"of={state}/filler", "bs=1k")
        else:
            sandbox.ok("mount", "-o", "remount,ro", state)
        stored = sandbox.stored()
        commands = ["fm-control a1 relaunch", "fm-spawn b1 app"]
        if fault == "read-only":
            commands += ["fm-control a1 exit", "fm-teardown a1"]
        for command in commands:
            result = sandbox.run(*command.split())
            assert result.status == 1
            assert ("No space left" if fault == "full" else "Read-only file system") in result.stderr
        assert sandbox.stored() == stored
        assert status(sandbox)["agent"] == "alive"
        assert agent.untouched
    finally:
        sandbox.ok("umount", state)


def test_a_disk_that_fills_as_the_journal_is_written(sandbox, tmux):
    agent = sandbox.spawn("a1")
    prelude = """
        import os
        def full(descriptor):
            raise OSError(28, "No space left on device")
        os.fsync = full
    """
    stored = sandbox.stored()
    result = sandbox.run(*patched(prelude, "fm-control", "a1", "relaunch", "--note", "Hello."))
    assert result.stderr.startswith(f"error: {sandbox.home}/state/a1.journal: No space left on device\n")
    assert sandbox.stored() == stored
    assert agent.untouched
