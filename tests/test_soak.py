import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lab.soak.invariants import Breach, check_records

CALL = "import sys; from lab.soak import main; sys.exit(main(sys.argv[1:]))"
RECORD = b"window=firstmate:fm-t\nworktree=/w\nproject=/p\nharness=claude\n"


def soak(options):
    # In a process of its own, since it forks and patches the product.
    argv = [sys.executable, "-c", CALL, *shlex.split(options)]
    return subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.slow
def test_a_seeded_run_breaks_no_invariant(need):
    need("tmux")
    need("zellij")
    done = soak("--seed 1 --operations 120 --tasks 3 --workers 6")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"1\d\d operations with seed 1: no invariant was broken", done.stdout)
    for evidence in (
        r"^relaunch .* ok \d",
        r" killed \d",
        r"^\(rerun\) .* ok \d",
        r"^operations .*zellij \d",
    ):
        assert re.search(evidence, done.stdout, re.MULTILINE), done.stdout


@pytest.mark.slow
def test_a_verb_that_dies_at_each_journalled_step_in_turn_still_finishes(need):
    need("tmux")
    done = soak("--seed 2 --operations 6 --backend tmux --tasks 1 --workers 1 --only exit --every-step")
    assert done.returncode == 0, done.stdout + done.stderr
    steps = re.search(r"journalled step: exit (\d+),.* spawn (\d+), teardown --force (\d+)", done.stdout)
    assert steps, done.stdout
    assert min(map(int, steps.groups())) >= 3


@pytest.mark.parametrize(
    ("sabotage", "invariants"),
    [
        ("ownership --only 'reuse label' --only 'strip binding' --only interrupt --only exit", "decoy"),
        ("lock --only race", "agents|records|rerun|work"),  # whichever the first bad race breaks
        ("rescue", "work"),
        ("box --only send", "messages|rerun"),  # a glued message may also show as one that cannot be sent
        ("swap --only land --only 'work: commit'", "landings"),
        ("check --only land --only 'work: commit'", "checked"),
        ("checkout --only land --only 'work: commit'", "checkout"),
        ("effects --only relaunch --only exit --workers 2 --tasks 6", "unchanged"),
        ("turn --only send --only sleep", "turns"),
        ("order --only night", "night"),
        ("history --only exit --round 8", "history"),
    ],
)
@pytest.mark.slow
def test_the_soak_catches_a_missing_safeguard(need, sabotage, invariants):
    need("tmux")
    done = soak(f"--seed 1 --operations 1000 --backend tmux --tasks 3 --workers 4 --sabotage {sabotage}")
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(rf"^BROKEN \(({invariants})\) with seed 1: ", done.stdout, re.MULTILINE), done.stdout
    assert "the last steps:" in done.stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.meta", b""),
        ("t.meta", RECORD[:-3]),
        ("t.meta", RECORD + b"window=firstmate:fm-t\n"),
        ("t.meta", RECORD + b"endpoint_task_id=other\n"),
        ("t.journal", b'{"version": 1, "entr'),
    ],
)
def test_a_torn_or_muddled_record_is_a_breach(tmp_path, name, content):
    (tmp_path / "t.meta").write_bytes(RECORD)
    check_records(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Breach):
        check_records(tmp_path)
