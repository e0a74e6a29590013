import sys

import pytest

SHELLS = {
    "bash": (["--norc"], 'eval "$(fm-fleet completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -u -D; eval "$(fm-fleet completion zsh)"'),
    "fish": (["--no-config"], "fm-fleet completion fish | source"),
}
#: What is typed before Tab, and the line that must result.
LINES = {
    "fm-control par": "fm-control parser",
    "fm-control parser rel": "fm-control parser relaunch",
    "fm-control parser exit --f": "fm-control parser exit --force",
    "fm-control parser relaunch --effort xh": "fm-control parser relaunch --effort xhigh",
    "fm-control parser relaunch --effort=xh": "fm-control parser relaunch --effort=xhigh",
    "fm-control parser relaunch --note-file not": "fm-control parser relaunch --note-file notes.md",
    "fm-fleet doc": "fm-fleet doctor",
    "fm-fleet exit lexer ": "fm-fleet exit lexer parser",
    "fm-spawn new --backend zel": "fm-spawn new --backend zellij",
    "fm-teardown lex": "fm-teardown lexer",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_verbs_options_and_live_tasks(sandbox, tmux, need, idle_record, shell):
    flags, setup = SHELLS[shell]
    for task in ("parser", "lexer"):
        idle_record(task)
    (sandbox.root / "notes.md").touch()
    done = sandbox.root / "lines"
    done.touch()
    pane = tmux.open_window("typing", "shell", sandbox.root, need(shell), *flags)
    tmux.type(pane, f"{setup}; echo re''ady\r")
    sandbox.eventually(lambda: "ready" in tmux.screen(pane))

    for count, typed in enumerate(LINES, start=1):
        # Ctrl+A, to put `echo` before the completed line.
        keys = f"{typed}\t\x01echo >> {done} \r"
        tmux.type(pane, keys.replace("\x01", "\x1b[H") if shell == "fish" else keys)
        sandbox.eventually(lambda count=count: done.read_text().count("\n") == count)

    assert done.read_text().splitlines() == list(LINES.values())


@pytest.mark.parametrize(
    "words", [["__complete", "fm-control", ""], ["__complete", "fm-fleet", "exit", ""], ["--help"]]
)
def test_help_and_task_ids_import_nothing_heavy(sandbox, idle_record, words):
    idle_record("status-page")
    start = "from controlplane.cli.fleet import main; main()"
    result = sandbox.ok(sys.executable, "-X", "importtime", "-c", start, *words)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "status" in result.stdout
    assert "argparse" in imported
    assert not imported & {"pluggy", "psutil", "libtmux", "filelock", "importlib.metadata", "subprocess"}


def test_completion_is_silent_when_it_cannot_help(sandbox, configure):
    configure("not toml")
    for words in ([], ["fm-fleet", "nonsense", ""], ["fm-fleet", "--host", ""], ["other", ""]):
        assert sandbox.ok("fm-fleet", "__complete", *words)[1:] == ("", "")
