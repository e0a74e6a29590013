import os
import shutil
import signal

import pytest

from controlplane.testing import Sandbox
from lab.containment import Uncontained, namespace_prefix
from lab.doubles.chat import install_chat
from lab.doubles.github import GitHub
from lab.runtimes.tmux import RealTmux

# A run in the background or under nohup ignores these, and so would every command that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session")
def need():
    """`need("tmux")` gives a program's path. If it is missing the test is skipped, or fails in CI."""

    def find(program):
        path = shutil.which(program)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
        return path

    return find


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def tmux(sandbox, need):
    need("tmux")
    return RealTmux(sandbox)


@pytest.fixture
def github(sandbox, need):
    """The double of GitHub, which is all that the sandbox's real `gh` can reach."""
    with GitHub(sandbox, need("gh")) as github:
        yield github


@pytest.fixture
def namespaces():
    try:
        namespace_prefix()
    except Uncontained as reason:
        pytest.skip(f"no pid namespace: {reason}")


@pytest.fixture
def chat(sandbox, need):
    """`chat("a1")` spawns the double of a chat agent, which has turns, a draft and questions."""
    need("tmux")
    install_chat(sandbox)

    def spawn(task="a1", *options):
        sandbox.ok("fm-spawn", task, "--harness=chat", *options, cwd=sandbox.project)
        return sandbox.agent(task)

    return spawn
