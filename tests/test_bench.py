import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab.bench import main, report
from lab.bench.scenarios import SCENARIOS
from lab.bench.timing import OURS, RELEASE, Failed, Sample, Timings
from lab.bench.tools import Product

COMMANDS = Path(sys.executable).parent
TINY = ["--ours", str(COMMANDS), "--release", str(COMMANDS), "--rounds=1", "--scale=0.002"]


def rows_of(printed):
    """The cells of the table's rows, without its heads."""
    return [line[2:-2].split(" | ") for line in printed.splitlines() if line.startswith("| ")][2:]


@pytest.mark.real_commands
@pytest.mark.slow
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != "firstmate"])
def test_one_small_round_judges_every_target(scenario, need, capsys):
    need("tmux")
    # Not `need`, which would fail in CI: this peer is optional there too.
    if scenario == "workmux" and not shutil.which("workmux"):
        pytest.skip("workmux is not installed")
    assert main([scenario, *TINY, *(["--workmux=workmux"] if scenario == "workmux" else [])]) == 0
    results = [result for *_, target, result in rows_of(capsys.readouterr().out) if target]
    assert results
    assert set(results) <= {"met", "**missed**"}


def test_targets_are_judged_on_medians():
    timings = Timings()
    for who, times in {OURS: (0.1, 0.2, 9), RELEASE: (0.4,)}.items():
        timings.rows["exit"][who] = [Sample(seconds, 0, 0, "") for seconds in times]
    rows = [
        report.compared(timings, "exit", *beside) for beside in ((RELEASE, 0.5), (RELEASE, 0.4), ("git", 1))
    ]
    assert rows_of("\n".join(report.table(rows))) == [
        ["exit", "200 ms", "release, 400 ms", "0.50", "at most 0.5", "met"],
        ["exit", "200 ms", "release, 400 ms", "0.50", "at most 0.4", "**missed**"],
        ["exit", "200 ms", "", "", "at most 1", "not compared"],
    ]


def test_a_command_that_only_claims_success_is_not_timed(need):
    need("tmux")
    with Product(OURS, COMMANDS) as tool:
        tool.spawn("t")
        tool.sandbox.install_program("fm-control", "#!/bin/sh\necho stopped t harness=claude\n")
        with pytest.raises(Failed, match="left the agent running"):
            tool.do("exit", "t")


def test_firstmate_is_not_run_beside_other_processes(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fm-control.sh").touch()
    call = "import sys; from lab.bench import main; sys.exit(main(sys.argv[1:]))"
    argv = [sys.executable, "-c", call, "--firstmate", tmp_path]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        done = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs a pid namespace of its own" in done.stderr


def test_what_is_not_workmux_is_refused_by_name(need, tmp_path, capsys):
    need("tmux")
    with pytest.raises(SystemExit, match="2"):
        main(["--workmux", str(tmp_path / "missing")])
    assert f"{tmp_path / 'missing'} is not a program" in capsys.readouterr().err
    assert main(["workmux", *TINY, "--workmux", need("true")]) == 1
    assert f"{need('true')} is not workmux" in capsys.readouterr().err
