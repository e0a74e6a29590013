"""docs/tutorial.md, played on a terminal as it is printed, with the chat double as `claude`."""

import contextlib
import os
import re
import subprocess
import termios
from pathlib import Path

from lab.doubles.chat import HARNESS, HOOKS, TRANSCRIPT, install_chat
from lab.setup import CHECKOUT

PAGE = CHECKOUT / "docs/tutorial.md"
#: What the double does for each of the page's prompts. The German is slower, as in the page's report.
SCRIPT = {
    "Explain hello.py.": ["say It prints Hi."],
    "Make it print Hello.": ["ask", "!echo 'print(\"Hello\")' >hello.py"],
    "Add french.py": ["!echo 'print(\"Bonjour\")' >french.py"],
    "Add german.py": [
        "!until git cat-file -e main:french.py; do sleep 0.1; done; echo 'print(\"Hallo\")' >german.py"
    ],
    "Write a README": ["!ls *.py >README"],
}
#: What differs from run to run: colours, commits, times, sizes, and so the widths of columns.
VARYING = {
    r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[=>]": "",
    r"\b[0-9a-f]{7,40}\b": "COMMIT",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "DATE",
    r"\b\d+[sm]\b": "TIME",
    r"\b\d+(\.\d)?[BKM]\b": "SIZE",
    r"\$\d+\.\d+": "COST",
    r" +": " ",
}


def steps():
    """Each command of the page's `console` blocks, and the output under it, where `...` skips lines."""
    blocks = re.findall(r"```console\n(.*?)```", PAGE.read_text(), re.DOTALL)
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]


def files_to_save():
    return dict(re.findall(r"Save this [^`]*`(.+?)`:\n\n```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL))


def essence(text):
    for pattern, constant in VARYING.items():
        text = re.sub(pattern, constant, text)
    # A line of progress is replaced by whatever follows its carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2].strip() for line in text.split("\n"))
    return [line for line in lines if line]


def type_in(command, directory, env):
    """Its exit status, all that it printed, and the directory that it leaves the shell in."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    note, shown = f"{env['TMPDIR']}/directory", b""
    argv = ["bash", "-c", f"trap 'pwd >{note}' EXIT\n{command}"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(argv, cwd=directory, env=env, start_new_session=True, **streams) as shell:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while data := terminal.read(4096):
                shown += data
    with open(note) as file:
        return shell.returncode, shown.decode(), Path(file.read().rstrip("\n"))


def test_the_tutorial_runs_as_printed(sandbox, need):
    need("tmux")
    need("make")
    user = sandbox.root / "user"
    install_chat(sandbox)
    (sandbox.bin / "chat").replace(sandbox.bin / "claude")
    config = user / ".local/state/fm-controlplane/config/controlplane.toml"
    config.parent.mkdir(parents=True)
    harness = HARNESS + HOOKS + TRANSCRIPT
    config.write_text(harness.replace("harnesses.chat", "harnesses.claude").replace('"chat"', '"claude"'))
    sandbox.behave(trust=True, script=SCRIPT)
    env = {name: value for name, value in sandbox.env.items() if name != "FM_HOME"} | {"GIT_PAGER": "cat"}

    directory = user
    assert len(steps()) > 15
    for command, printed in steps():
        for name, text in files_to_save().items():
            if name in command.split():
                (directory / name).write_text(text)
        status, shown, directory = type_in(command, directory, env)
        shown = "".join(f"{line}\n" for line in essence(shown.replace(str(user), "/home/me")))
        wanted = ("(.*\n)+" if line == "..." else f"{re.escape(line)}\n" for line in essence(printed))
        assert re.fullmatch("".join(wanted), shown), f"$ {command}\n{shown}"
        assert status == (1 if "REFUSED" in printed else 0), command
    assert not [agent for agent in sandbox.agents() if agent.alive]
