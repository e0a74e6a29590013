import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab.bench import main, report, workmux
from lab.bench.timing import Failed, Sample, Timings
from lab.bench.tools import Ours


@pytest.mark.real_commands
@pytest.mark.slow
def test_one_round_fills_in_every_row(need, capsys):
    need("tmux")
    crowd = ["--crowd", "3"] if sys.platform == "linux" else []
    assert main(["--rounds", "1", "--fleet", "1", "--large-repo", "20", *crowd]) == 0
    printed = capsys.readouterr().out
    judged = ["interrupt", "exit", "exit when already stopped", "relaunch", "fm-teardown", "--help"]
    for row in (*judged, "send", "path", "completing a task id"):
        assert re.search(
            rf"^\| {row} +\| \d+ +\| [a-z ]+, \d+ ms .* at most [\d.]+: (met|missed)", printed, re.MULTILINE
        )
    for line in (
        "status of 25 records",
        "relaunch --all of 1 tasks",
        "Peak memory",
        "wait sees",
        "fm-spawn of 20 files",
        "fm-teardown of 20 files",
    ):
        assert line in printed
    assert printed.count("at most one pass each") == (5 if crowd else 0)


def test_targets_are_judged_on_medians():
    timings = Timings()
    for who, times in {"ours": (0.1, 0.2, 9), "import floor": (0.1,), "firstmate": (3,)}.items():
        timings.rows["exit"][who] = [Sample(seconds, 90_000_000, "") for seconds in times]
    cells = [cell.strip() for cell in report.table(timings)[-1].strip("|").split("|")]
    assert cells == [
        "exit",
        "200",
        "import floor, 100 ms",
        "2.00",
        "at most 1: missed",
        "3000",
        "15.00",
        "at least 10: met",
        "90",
    ]
    assert report.memory(timings).endswith("missed.")


def test_a_command_that_only_claims_success_is_not_timed(need):
    need("tmux")
    with Ours() as tool:
        tool.spawn("t")
        tool.sandbox.install_program("fm-control", "#!/bin/sh\necho stopped t harness=claude\n")
        with pytest.raises(Failed, match="left the agent running"):
            tool.do("exit", "t")


def test_firstmate_is_not_run_beside_other_processes(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fm-control.sh").touch()
    call = "import sys; from lab.bench import main; sys.exit(main(sys.argv[1:]))"
    argv = [sys.executable, "-c", call, "--peer", tmp_path]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        done = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs a pid namespace of its own" in done.stderr


def test_what_is_not_workmux_is_refused_by_name(need, tmp_path, capsys):
    need("tmux")
    with pytest.raises(SystemExit, match="2"):
        main(["--workmux", str(tmp_path / "missing")])
    assert f"{tmp_path / 'missing'} is not a program" in capsys.readouterr().err
    assert main(["--workmux", need("true")]) == 1
    assert f"{need('true')} is not workmux" in capsys.readouterr().err


# Not `need`, which would fail in CI: this peer is optional there too.
@pytest.mark.skipif(not shutil.which("workmux"), reason="workmux is not installed")
@pytest.mark.real_commands
@pytest.mark.slow
def test_one_round_beside_workmux_fills_in_every_row(need):
    need("tmux")
    printed = "\n".join(workmux.compare(Path(need("workmux")).absolute(), 1))
    for row in ("spawn", "status of 10 tasks", "send of one line", "send of two lines", "removal"):
        assert re.search(rf"^\| {row} +\| \d+ +\| \d+ +\| [\d.]+ +\|$", printed, re.MULTILINE)
