"""Each gate applies where its own files say so, and refuses whenever it cannot answer."""

import os
import shutil

import pytest

from controlplane.firstmate.scouts import open_decisions

TEARDOWN = ("fm-teardown", "t")


def test_a_gate_agent_cannot_drive_the_fleet(sandbox, supervisor):
    agent = supervisor.task("t")
    for command in (TEARDOWN, ("fm-control", "t", "exit"), ("fm-spawn", "u")):
        supervisor.refuses(
            agent, *command, saying="(NO_MISTAKES_GATE set)", status=3, env={"NO_MISTAKES_GATE": ""}
        )
    repository, review = sandbox.root / ".no-mistakes/repos/app.git", sandbox.root / "review"
    sandbox.git(sandbox.root, "clone", "-q", "--bare", sandbox.project, repository)
    sandbox.git(repository, "worktree", "add", "-q", review)
    (review / "below").mkdir()
    refused = sandbox.run(*TEARDOWN, "--force", cwd=review / "below")
    assert (refused.status, "from inside a no-mistakes gate worktree" in refused.stderr) == (3, True)
    sandbox.ok("fm-control", "t", "exit", cwd=review, env={"FM_GATE_REFUSE_BYPASS": "1"})


def test_a_scout_needs_its_report_and_its_decisions_settled(sandbox, supervisor):
    agent = supervisor.task("t", "--scout")
    supervisor.refuses(agent, *TEARDOWN, saying="REFUSED: scout task t has no report at")
    supervisor.write("data/t/report.md")
    supervisor.write("state/t.status", "needs-decision [key=db]: which one?\n")
    supervisor.refuses(agent, *TEARDOWN, saying="bin/fm-decision-hold.sh is missing")
    for body, saying in [
        ("exit 1", "has not passed the unresolved-decision completion gate."),
        ("kill -9 $$", "has not passed"),
        ("sleep 100", "did not answer within"),
    ]:
        supervisor.script("fm-decision-hold.sh", body)
        wait = "0.3" if "sleep" in body else "60"
        supervisor.refuses(agent, *TEARDOWN, saying=saying, env={"FM_CONTROL_SCRIPT_WAIT": wait})
    supervisor.script("fm-decision-hold.sh", '[ "$*" = "verify t" ] && [ -f "$FM_STATE_OVERRIDE/t.meta" ]')
    sandbox.ok(*TEARDOWN)


@pytest.mark.parametrize(
    ("log", "keys"),
    [
        ("working: on it\n", []),
        ("blocked: no access\nworking: on something else\n", ["default"]),
        ("needs-decision [key=a]: x\nneeds-decision: [key=b] y\nresolved [key=a]: z\n", ["b"]),
        ("needs-decision [key=a]: x\ncaptain-held [key=a]: kept\n", []),
        ("needs-decision: x\ndone: report written\n\n", []),
    ],
)
def test_open_decisions_are_read_from_the_status_log(log, keys):
    assert open_decisions(log) == keys


def test_an_owed_public_reply_refuses_until_forced(sandbox, supervisor):
    agent = supervisor.task("t")
    supervisor.write(".env", "export FMX_PAIRING_TOKEN='dummy'\r\n")
    promise = supervisor.write("state/public-followup/registry/one", "work_id=t.2\nwork_home=main\n")
    sandbox.ok(*TEARDOWN, "--dry-run")
    promise.write_text("work_id=t\nwork_home=main\n")
    sandbox.ok(*TEARDOWN, "--dry-run", env={"FMX_PAIRING_TOKEN": ""})
    supervisor.refuses(agent, *TEARDOWN, saying="bin/fm-public-followup.sh is missing")
    supervisor.script("fm-public-followup.sh", 'echo "asked $*"; exit 3')
    refused = supervisor.refuses(agent, *TEARDOWN, saying="REFUSED: task t still owes a public reply")
    assert "asked guard-work main t" in refused.stderr
    sandbox.ok(*TEARDOWN, "--force")


def test_a_secondmates_task_asks_its_confirmed_parent_about_replies(sandbox, supervisor):
    agent, parent = supervisor.task("t"), sandbox.root / "parent"
    supervisor.write(".fm-secondmate-home", "ops\n")
    supervisor.write(
        ".fm-secondmate-parent", f"schema=fm-secondmate-parent.v1\nroute=local\nparent_home={parent}\n"
    )
    supervisor.refuses(agent, *TEARDOWN, saying="cannot resolve the primary home for marked secondmate ops")
    supervisor.write(parent / "state/ops.meta", f"kind=secondmate\nhome={sandbox.home}\n")
    entry = f"- ops - x (home: {sandbox.home}; scope: y; projects: app; added 2026-01-01)\n"
    supervisor.write(parent / "data/secondmates.md", entry)
    sandbox.ok(*TEARDOWN, "--dry-run")
    supervisor.write(parent / ".env", "FMX_PAIRING_TOKEN=dummy\n")
    supervisor.write(parent / "state/public-followup/registry/one", "work_id=t\nwork_home=secondmate:ops\n")
    supervisor.refuses(agent, *TEARDOWN, saying="still owes a public reply")


def test_unsafe_poll_files_refuse_even_when_forced(sandbox, supervisor):
    agent, forced = supervisor.task("t"), (*TEARDOWN, "--force")
    precious, check = supervisor.write("precious"), supervisor.state / "t.check.sh"
    for plant in (check.symlink_to, check.hardlink_to):
        plant(precious)
        supervisor.refuses(
            agent, *forced, saying="REFUSED: unsafe task PR-check artifact; preserving task state."
        )
        check.unlink()
    entry = supervisor.write("state/.pr-check-quarantine/t.check.AbCdEf", mode=0o644)
    entry.parent.chmod(0o755)
    supervisor.refuses(agent, *forced, saying="unsafe PR-check quarantine path")
    entry.parent.chmod(0o700)
    supervisor.refuses(agent, *forced, saying="unsafe task quarantine entry")
    entry.chmod(0o600)
    receipt = supervisor.write("state/t.pr-poll-retirement", "forged", 0o600)
    supervisor.refuses(agent, *forced, saying="bin/fm-pr-lib.sh is missing")
    supervisor.script(
        "fm-pr-lib.sh", 'fm_pr_poll_retirement_state_valid() { grep -q true "$1/$2".pr-poll-ret*; }'
    )
    supervisor.refuses(agent, *forced, saying="invalid PR-poll retirement receipt")
    receipt.write_text("true")
    sandbox.ok(*forced)
    assert os.listdir(supervisor.state) == []


@pytest.mark.parametrize(
    ("branch", "status", "after", "aborted", "passes"),
    [
        ("fm/t", "awaiting_approval", "cancelled", True, True),
        ("fm/t", "fix_review", "", True, False),
        ("fm/t", "running", "", False, True),
        ("fm/other", "awaiting_approval", "", False, True),
    ],
)
def test_only_the_tasks_own_parked_run_is_aborted(
    sandbox, supervisor, branch, status, after, aborted, passes
):
    agent, mark = supervisor.task("t"), sandbox.root / "aborted"
    sandbox.install_program(
        "no-mistakes",
        f'#!/bin/sh\n[ "$*" != "axi abort --run r1" ] || exec touch {mark}\n'
        f"printf 'run:\\n  id: \"r1\"\\n  branch: {branch}\\n  status: {status}\\n'\n"
        f'echo "  head: $(git rev-parse --short HEAD)"; [ ! -e {mark} ] || echo "  outcome: {after}"\n',
    )
    sandbox.ok(*TEARDOWN, "--dry-run")
    assert not mark.exists()
    done = sandbox.run(*TEARDOWN)
    assert (done.status == 0) == passes
    assert ("teardown: no-mistakes run for t is parked at a gate; aborting " in done.stderr) == aborted
    assert ("REFUSED: no-mistakes run for t is still parked after axi abort; " in done.stderr) != passes
    assert mark.exists() == aborted
    assert agent.untouched != passes


def test_a_lease_of_the_other_actor_exits_6(sandbox, supervisor):
    agent, branch = supervisor.task("t"), {"FM_SUPERVISION_ACTOR": "branch"}
    supervisor.write("state/.lease-t", f"branch\t{os.getpid()}\t1\n")
    supervisor.write("state/.lock", f"{os.getpid()}\n")
    for command in (TEARDOWN, ("fm-control", "t", "exit")):
        supervisor.refuses(agent, *command, saying="leased to the branch", status=6)
    supervisor.refuses(agent, *TEARDOWN, "--force", saying="may not force", status=6, env=branch)
    sandbox.ok("fm-control", "t", "interrupt", env=branch)
    supervisor.write("state/.lock", "1\n")
    sandbox.ok("fm-control", "t", "exit")


def test_a_later_firstmate_gets_its_backlog_item_closed(sandbox, supervisor):
    agent = supervisor.task("t", spawn_gen=None)
    supervisor.script("fm-teardown.sh", "# writes state/<id>.backlog-close")
    backlog = supervisor.write(
        "data/backlog.md", "# Backlog\n\n## In flight\n- [ ] t - Work\n## Queued\n## Done\n"
    )
    if not shutil.which("tasks-axi"):
        sandbox.install_program(
            "tasks-axi",
            f'#!/bin/sh\nheld={backlog}.held\ncase $1 in --version) echo 0.2.5;; hold) touch "$held";;\n'
            'unhold) rm "$held";; show) [ ! -e "$held" ] || echo "  held: yes";;\n'
            'done) echo "- [x] $2 $6" >"$4";; esac\n',
        )
    legacy = (*TEARDOWN, "--legacy-record")
    supervisor.refuses(agent, *TEARDOWN, saying="--legacy-record")
    supervisor.refuses(agent, *legacy, saying="needs an endpoint with no agent")
    sandbox.ok("fm-control", "t", "exit")
    sandbox.ok("tasks-axi", "hold", "t", "--reason", "wait", "--file", backlog)
    assert "this one is held" in sandbox.run(*legacy).stderr
    sandbox.ok("tasks-axi", "unhold", "t", "--file", backlog)
    sandbox.ok(*legacy)
    assert "- [x] t " in backlog.read_text()
    assert "local main" in backlog.read_text()
