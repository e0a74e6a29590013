import json

import pytest

from lab.doubles.chat import install_chat


class Night:
    """A project with a check, whose tasks run the double of a chat agent with hooks and a transcript."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.configure()

    def configure(self, settings="", check="! { test -e x && test -e y; }", hooks=True, **commands):
        lines = [f"{name} = '''{text}'''" for name, text in {"check": check, **commands}.items() if text]
        settings = "\n".join(['harness = "chat"', settings, "[projects.app]", *lines])
        install_chat(self.sandbox, settings, hooks=hooks, transcript=hooks)

    def fleet(self, *arguments, **how):
        return self.sandbox.run("fm-fleet", *arguments, cwd=self.sandbox.project, **how)

    def spawn(self, task, prompt, *options):
        return self.sandbox.run("fm-spawn", task, f"--prompt={prompt}", *options, cwd=self.sandbox.project)

    def queue(self, task, prompt, *options):
        done = self.spawn(task, prompt, "--queue", *options)
        assert done.status == 0, done.stderr

    def finish(self, task, prompt, *options):
        """Spawn a task, and wait for the end of its turn."""
        done = self.spawn(task, prompt, *options)
        assert done.status == 0, done.stderr
        self.sandbox.ok("fm-control", task, "wait", "--timeout=60")

    def run(self, *options, **how):
        """The runner's summary, and its exit status."""
        done = self.fleet("run", "--json", *options, **how)
        return {**done.json, "status": done.status}

    def rows(self):
        return {row["task"]: row for row in self.fleet("--json").json["tasks"]}

    def files(self, revision="main"):
        return set(self.sandbox.git(self.sandbox.project, "ls-tree", "-r", "--name-only", revision).split())

    def events(self, kind):
        """The tasks of the history's events of this kind, in their order."""
        lines = map(json.loads, self.fleet("events", "--json").stdout.splitlines())
        return [each["task"] for each in lines if each["event"] == kind]


@pytest.fixture
def night(sandbox, tmux):
    return Night(sandbox)
