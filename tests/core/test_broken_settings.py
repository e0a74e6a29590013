"""A broken setting never keeps a person from looking or stopping, and never lets anything start or go."""

import pytest

from tests.core.helpers import is_running

BROKEN = {
    "colour = true": "unknown key 'colour'",
    "caches = 3": "'caches' must be a list",
    "version = 2": "this release reads 1",
    "backend = [": "controlplane.toml",
    "[plugins.tmux]\nsesion = 'x'": "unknown key 'plugins.tmux.sesion'",
    "[harnesses.claude]\nready = '('": "not a valid pattern",
}


def configure(sandbox, text):
    (sandbox.home / "config").mkdir(exist_ok=True)
    (sandbox.home / "config/controlplane.toml").write_text(text)


@pytest.mark.parametrize(("text", "cause"), BROKEN.items())
def test_looking_and_stopping_warn_and_the_rest_refuses(sandbox, tmux, text, cause):
    agent = sandbox.spawn("a1")
    configure(sandbox, text)
    stored = sandbox.stored()
    for command in (
        "fm-control a1 relaunch",
        "fm-teardown a1 --force",
        "fm-control a1 land",
        "fm-control a1 send hello",
        "fm-spawn b1 app --harness=claude",
        "fm-fleet recover",
    )[: -1 if "plugins" in text else None]:
        result = sandbox.run(*command.split())
        assert (result.status, cause in result.stderr, sandbox.stored()) == (1, True, stored)
    assert cause in sandbox.run("fm-fleet", "doctor").stdout
    assert sandbox.ok("fm-fleet", "--json").json["tasks"][0]["agent"] == "alive"
    for verb in ("status", "attach", "peek", "interrupt", "exit"):
        assert cause in sandbox.ok("fm-control", "a1", verb).stderr
    assert not agent.alive


@pytest.mark.parametrize("text", ["shared_program = ['sleep']", "shared_programs = ['sleep'"])
def test_a_daemon_that_a_broken_setting_may_name_is_spared(sandbox, tmux, text):
    sandbox.behave(tools=["exec sleep 300"])
    agent = sandbox.spawn("a1")
    configure(sandbox, text)
    assert "was left running" in sandbox.ok("fm-control", "a1", "exit").stderr
    assert (agent.alive, is_running(agent.events("tool")[0]["pid"])) == (False, True)


def test_a_host_whose_home_is_in_doubt_is_not_asked(sandbox):
    sandbox.install_program("ssh", f"#!/bin/sh\ntouch {sandbox.root}/asked\n")
    configure(sandbox, "[hosts.build]\nhom = '~/fleet'")
    assert "unknown key" in sandbox.run("fm-control", "a1", "exit", "--host", "build").stderr
    assert not (sandbox.root / "asked").exists()
