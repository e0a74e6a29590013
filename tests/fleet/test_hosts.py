"""Against a real sshd on loopback, with throwaway keys and a private client configuration."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig

import psutil
import pytest

from controlplane.api.ssh import Host, quote
from controlplane.store.record import Record

HOSTILE = '- it\'s "$(touch pwned)" `touch pwned` \\ ; !! *\nsecond line é'


class Sshd:
    def __init__(self, sandbox, need):
        self.folder = folder = sandbox.root / "ssh"
        folder.mkdir()
        for name in ("host", "client"):
            sandbox.ok(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        self.port = self._free_port()
        # The login gets the sandbox's environment, so it reads nothing of the account's own.
        variables = [f"{name}={value}" for name, value in sandbox.env.items() if name != "FM_HOME"]
        login = sandbox.install_program(
            "login-shell",
            f'#!/bin/sh\ncd {sandbox.env["HOME"]}\necho "Welcome"\n'
            f'exec env -i {shlex.join(variables)} sh -c "$SSH_ORIGINAL_COMMAND"\n',
        )
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {folder}/client.pub\nAuthenticationMethods publickey\nPermitUserRC no\n"
            f"SetEnv HOME={sandbox.env['HOME']}\nForceCommand {login}\n"
        )
        (folder / "known_hosts").write_text(f"lab {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            "Host dead\nProxyCommand false\nHost two\nRemoteCommand tmux attach\n"
            f"Host *\nHostName 127.0.0.1\nPort {self.port}\n"
            f"User {getpass.getuser()}\nHostKeyAlias lab\nIdentityFile {folder}/client\nIdentitiesOnly yes\n"
            f"IdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
        )
        sandbox.install_program("ssh", f'#!/bin/sh\nexec {need("ssh")} -F {folder}/config "$@"\n')
        command = [shutil.which("sshd", path="/usr/sbin") or need("sshd"), "-D", "-E", folder / "log"]
        if sys.platform == "linux" and os.geteuid() == 0 and not os.path.isdir("/run/sshd"):
            # As root, sshd needs that folder; it gets one that only it can see.
            private_run = 'mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd && exec "$@"'
            command = [need("unshare"), "--mount", "sh", "-c", private_run, "sh", *command]
        self.process = subprocess.Popen([*command, "-f", folder / "sshd_config"], env=sandbox.env)
        sandbox.eventually(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())

    @staticmethod
    def _free_port():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    def drop_connections(self):
        for process in psutil.Process(self.process.pid).children(recursive=True):
            if process.name().startswith("sshd"):
                process.kill()


@pytest.fixture
def sshd(sandbox, need, configure):
    server = Sshd(sandbox, need)
    scripts = sysconfig.get_path("scripts")
    for name in ("it's one", "two"):
        (sandbox.root / "user" / name / "state").mkdir(parents=True)
    configure(
        f"[hosts.one]\nhome = \"~/it's one\"\ncommand = '{scripts}/fm-fleet'\n"
        f"[hosts.two]\nhome = '{sandbox.root}/user/two'\n"
        "[hosts.bare]\ncommand = '/nowhere'\n"
    )
    yield server
    server.process.kill()
    server.process.wait()


def spawn(sandbox, host, task, *options):
    sandbox.ok("fm-spawn", task, sandbox.project, "--host", host, "--harness", "claude", *options)
    return sandbox.agents()[-1]


@pytest.mark.slow
def test_a_tasks_whole_life_on_another_host_keeps_arguments_as_data(sandbox, tmux, sshd):
    (sandbox.root / "brief").write_text(HOSTILE, encoding="utf-8-sig")
    first = spawn(sandbox, "one", "a", "--brief", "brief")
    assert first.start["argv"][-1].lstrip() == HOSTILE
    record = Record.read(sandbox.root / "user/it's one/state/a.meta")
    assert not list((sandbox.home / "state").iterdir())

    model = HOSTILE.splitlines()[0][2:]
    sandbox.ok("fm-control", "a", "relaunch", "--host", "one", "--note", HOSTILE, "--model", model)
    argv = sandbox.agents()[-1].start["argv"]
    assert argv[-1].endswith(HOSTILE)
    assert model in argv
    assert not list(sandbox.root.rglob("pwned"))

    status = sandbox.ok("fm-control", "a", "status", "--host", "one", "--json").json
    assert (status["host"], status["agent"]) == ("one", "alive")
    refused = sandbox.run("fm-control", "b", "exit", "--host", "one", "--json")
    assert (refused.status, refused.json["error"]["code"]) == (1, "no_task")
    assert "teardown a complete" in sandbox.ok("fm-teardown", "a", "--host", "one").stdout
    assert not record.path.exists()


@pytest.mark.slow
def test_hosts_are_merged_and_a_lost_one_is_unknown_not_empty(sandbox, tmux, sshd):
    spawn(sandbox, "one", "a")
    spawn(sandbox, "two", "b")
    sandbox.spawn("c")
    hosts = ["--host", "one", "--host", "two", "--host", "."]
    lines = sandbox.ok("fm-fleet", *hosts).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [["HOST", "TASK"], ["one", "a"], ["two", "b"], [".", "c"]]
    assert sandbox.ok("fm-fleet", *hosts, "doctor").stdout == "no findings\n"

    result = sandbox.run("fm-fleet", "--json", "--host", "one", "--host", "dead", "--host", "bare")

    assert (result.status, result.json["complete"]) == (1, False)
    assert [row["task"] for row in result.json["tasks"]] == ["a"]
    assert [(each["host"], each["code"]) for each in result.json["diagnostics"]] == [
        ("dead", "outcome_unknown"),
        ("bare", "host_command_missing"),
    ]
    assert "one: tmux" in sandbox.ok("fm-fleet", "plugins", "--host", "one").stdout


@pytest.mark.slow
def test_a_connection_lost_in_mid_verb_claims_nothing(sandbox, tmux, sshd, console):
    sandbox.behave(ignore_term=True)
    agent = spawn(sandbox, "one", "a")
    exiting = console("fm-control", "a", "exit", "--host", "one")
    sandbox.eventually(lambda: agent.events("signal"))
    sshd.drop_connections()
    assert exiting.wait() == 1
    assert "outcome unknown on one" in exiting.output
    assert "Nothing was changed" not in exiting.output


@pytest.mark.slow
def test_a_teardown_over_hosts_asks_here_and_removes_only_what_it_showed(sandbox, tmux, sshd, console):
    for task in "ab":
        spawn(sandbox, "two", task)
    assert "two: stopped a " in sandbox.ok("fm-fleet", "exit", "a", "--host", "two").stdout
    asking = console("fm-fleet", "teardown", "--all", "--host", "one", "--host", "two")
    asking.expect("Tear down 1 task? [y/N]")
    sandbox.ok("fm-control", "b", "exit", "--host", "two")
    asking.type("y\r")
    assert asking.wait() == 0
    assert [path.stem for path in sandbox.root.glob("user/two/state/*.meta")] == ["b"]


def test_a_hosts_name_cannot_be_an_option_of_ssh(sandbox):
    sandbox.install_program("ssh", f"#!/bin/sh\ntouch {sandbox.root}/called\n")
    assert sandbox.run("fm-fleet", "--host=-oProxyCommand=true").status == 2
    assert not (sandbox.root / "called").exists()


@pytest.mark.parametrize(
    "reply", ["", "{}", '{"schema": 2, "ok": true}', '{"schema": 1, "ok": true, "tasks": 5}']
)
def test_an_answer_that_is_not_ours_is_no_success(sandbox, reply):
    sandbox.install_program("ssh", f"#!/bin/sh\nprintf %s '{reply}'\n")
    result = sandbox.run("fm-fleet", "--host", "one")
    assert result.status == 1
    assert "outcome unknown on one" in result.stdout


@pytest.mark.parametrize(
    ("shell", "profile"),
    [("bash", ".bash_profile"), ("zsh", ".zprofile"), ("fish", ".config/fish/config.fish")],
)
def test_a_host_gets_the_path_of_its_login_profile_and_nothing_else(sandbox, need, shell, profile):
    (brew := sandbox.root / "brew").mkdir()
    sandbox.install_program("poured", '#!/bin/sh\necho "$PWD $(cat)"\n').rename(brew / "poured")
    (path := sandbox.root / "user" / profile).parent.mkdir(parents=True, exist_ok=True)
    lines = f'export PATH="{brew}:$PATH"; printf Welcome; cd /'
    path.write_text(f"if status is-login; {lines}; end" if shell == "fish" else lines)
    line = Host("mac", {}).command("poured", [])[-1]
    said = sandbox.ok("sh", "-c", 'echo note | "$SHELL" -c "$0"', line, env={"SHELL": need(shell)})
    assert said.stdout == f"{sandbox.root} note\n"


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_quoting_survives_each_login_shell(sandbox, need, shell):
    words = [HOSTILE, "", "\\\\'", "=ls", "~", "a\\", "{a,b}", "%self", "--model=x"]
    line = " ".join(map(quote, ["printf", "%s\\0", *words]))
    assert sandbox.ok(need(shell), "-c", line).stdout.split("\0")[:-1] == words


@pytest.mark.slow
def test_attach_and_a_fix_that_attaches_reach_a_pane_on_another_host(sandbox, tmux, sshd, console):
    agent = spawn(sandbox, "one", "a")
    console("fm-control", "a", "attach", "--host", "one").expect("stand-in agent ready")
    assert agent.alive

    (sandbox.root / "user/it's one/state/a.meta").unlink()
    findings = sandbox.run("fm-fleet", "doctor", "--host", "one", "--json").json["findings"]
    (fix,) = [each["fix"] for each in findings if each["code"] == "orphan_endpoint"]
    console("sh", "-c", fix).expect("stand-in agent ready")
