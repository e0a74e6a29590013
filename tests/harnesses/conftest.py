import pytest


@pytest.fixture
def configure(sandbox):
    """Write the home's configuration, and return its path."""

    def write(toml):
        path = sandbox.home / "config/controlplane.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(toml)
        return path

    return write


@pytest.fixture
def spawn(sandbox, tmux):
    """Spawn task `t` with the stand-in under a harness's name, and return the command's result."""

    def run(harness, *options, prompt="Work on t.", env=None):
        program = {"cursor": "cursor-agent"}.get(harness, harness)
        if not (sandbox.bin / program).exists():
            sandbox.install_agent(program)
        arguments = ("--harness", harness, f"--prompt={prompt}", *options)
        return sandbox.run("fm-spawn", "t", *arguments, cwd=sandbox.project, env=env)

    return run


@pytest.fixture
def install_variant(sandbox):
    """Install the stand-in with one piece of its source replaced."""

    def install(name, old, new):
        source = sandbox.install_agent(name).read_text()
        assert source.count(old) == 1
        return sandbox.install_program(name, source.replace(old, new))

    return install
