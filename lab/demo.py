"""`fm-lab demo`: a day and a short night, with the real commands on private servers, each step checked."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence

import psutil

from controlplane.sdk import Home, wait_for
from controlplane.testing import Sandbox
from lab.doubles.chat import install_chat, messages
from lab.night.double import play_on_the_double
from lab.night.script import SHORT
from lab.runtimes.zellij import RealZellij
from lab.story import Story

TASKS = {"docs": "tmux", "login": "zellij"}


def play(story: Story) -> None:
    sandbox = story.sandbox
    zellij = RealZellij(sandbox)
    install_chat(sandbox)

    story.chapter("Start two agents, each in a git worktree and a pane of its own.")
    for task, backend in TASKS.items():
        story.command("fm-spawn", task, "--backend", backend, "--harness", "chat", "--prompt", "Read it.")
    bystander, first = map(sandbox.agent, TASKS)
    story.check("one agent works in each worktree", bystander.alive and first.alive)

    story.chapter(
        "Strip the binding from login's record, as if an old release had written it. Rename its tab."
    )
    record, worktree = sandbox.record("login"), sandbox.worktree("login")
    sandbox.make_legacy("login")
    zellij.relabel(record, "notes")
    stored = sandbox.stored()
    refusal = story.command("fm-control", "login", "relaunch", status=1).stderr
    story.check("nothing proves whose pane it is, so it refused", "lacks an exact task binding" in refusal)
    story.check("no file changed", sandbox.stored() == stored)
    story.check("the agent got no key and no signal", first.untouched)

    story.chapter("Give the tab its name back. Now zellij itself proves whose pane it is.")
    zellij.relabel(record, Home.at(sandbox.home).scoped_label("login"))
    story.command("fm-control", "login", "relaunch", "--note", "Carry on.")
    second = sandbox.agent("login")
    story.check("the record is bound again", sandbox.record("login").get("endpoint_task_id") == "login")
    story.check("a new agent has replaced the old one", second.pid != first.pid and not first.alive)
    story.check("it was given the note", "Carry on." in second.start["argv"][-1])

    story.chapter("Send it a message. The stand-in asks a question when it is told to; read it, and say yes.")
    story.command("fm-control", "login", "wait")
    story.command("fm-control", "login", "send", "ask", "--wait")
    story.check("the message arrived once, whole", messages(second) == ["ask"])
    story.check("its question is shown", "Allow" in story.command("fm-control", "login", "answer").stdout)
    story.command("fm-control", "login", "answer", "yes")
    story.check("that was yes for this once", [each["key"] for each in second.events("answer")] == ["1"])

    story.chapter("Have it write a file, wait for the end of its turn, and review the work.")
    story.command("fm-control", "login", "wait")
    story.command("fm-control", "login", "send", "!echo 'fixed = True' > fix.py")
    story.command("fm-control", "login", "wait")
    diff = story.command("fm-control", "login", "diff").stdout
    story.check("the diff has the new file, though git does not track it yet", "+fixed = True" in diff)

    story.chapter("Try to tear the task down before its work has landed.")
    refusal = story.command("fm-teardown", "login", status=1).stderr
    story.check(
        "it refused, and the file is still there", "REFUSED" in refusal and (worktree / "fix.py").exists()
    )

    story.chapter("Land the work. Now teardown completes.")
    story.command("fm-control", "login", "land", "--commit", "--message", "Fix the login")
    story.check("the work is on main", sandbox.git(sandbox.project, "show", "main:fix.py") == "fixed = True")
    story.command("fm-teardown", "login")
    story.check(
        "its agent, its worktree and its record are gone",
        not (second.alive or worktree.exists() or record.path.exists()),
    )

    story.chapter("Tear down the other task, whose agent has been running all along.")
    story.check("none of this reached the agent on tmux", bystander.untouched)
    story.command("fm-teardown", "docs")
    story.check(
        "its agent is gone, and no task is left", not bystander.alive and not Home.at(sandbox.home).tasks()
    )


def _processes_of(sandbox: Sandbox) -> list[psutil.Process]:
    """Those that name the sandbox in their arguments or work in it."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if any(
            str(sandbox.root) in word
            for word in (process.info["cwd"] or "", *(process.info["cmdline"] or ()))
        )
    ]


def main(argv: Sequence[str]) -> int:
    if missing := [program for program in ("git", *TASKS.values()) if not shutil.which(program)]:
        print(f"error: the demo needs {' and '.join(missing)}", file=sys.stderr)
        return 1
    try:
        with Sandbox() as sandbox:
            print(
                "The commands, tmux and zellij are real. The agents are stand-ins that log what reaches them."
            )
            print(f"Everything happens on private servers under {sandbox.root}, shown as … below.")
            story = Story(sandbox)
            play(story)
            play_on_the_double(story, SHORT)
            story.chapter("Stop the servers and clean up.")
        story.check("nothing is left running", wait_for(lambda: not _processes_of(sandbox), 10))
        story.check("its folder is gone", not sandbox.root.exists())
    except AssertionError as error:
        print(f"\nThe demo FAILED: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"\nAll {story.checks} checks passed.")
    return 0
