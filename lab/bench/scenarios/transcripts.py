"""Status with long transcripts, beside status with empty ones."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from controlplane.testing import Sandbox
from lab.bench.fleets import add_stopped_tasks
from lab.bench.report import Row, compared, duration
from lab.bench.run import Run
from lab.bench.timing import OURS, Sample, require, timed

_EMPTY = "empty ones"
_TURN_BYTES, _TURN_TOKENS = 20_000, 1100
_SETTLE = 2.5  # a file that is younger may yet change within the same tick of its clock, so it is read again


def transcripts(run: Run) -> list[Row]:
    """Status of 100 tasks with 20 MB of transcript each, beside status with empty ones."""
    timings, count, turns = run.timings(), run.size(100), run.size(1000)
    row = f"status, {count} transcripts of {turns * _TURN_BYTES / 1e6:g} MB"
    with run.product() as full, run.product() as empty:
        for tool, length in ((full, turns), (empty, 0)):
            _write_transcripts(tool.sandbox, add_stopped_tasks(tool, count), length)
        time.sleep(_SETTLE)
        runs = {
            OURS: partial(_status, full.sandbox, count * turns * _TURN_TOKENS),
            _EMPTY: partial(_status, empty.sandbox, 0),
        }
        timings.take("first", runs)
        timings.repeat(row, runs, run.rounds)
    return [
        compared(timings, row, _EMPTY, 1.2),
        Row("the first read of them", duration(timings.median("first"))),
    ]


def _write_transcripts(sandbox: Sandbox, tasks: Sequence[str], turns: int) -> None:
    """In Claude Code's format. The tasks are copies with one conversation id, so links to one file serve."""
    conversation, model = sandbox.record(tasks[0])["fm_conversation"], sandbox.root / "transcript"
    about = {"sessionId": conversation, "timestamp": datetime.now(UTC).isoformat()}
    with model.open("w") as file:
        for turn in range(turns):
            output = {"type": "tool_result", "content": "x" * (_TURN_BYTES - 500)}
            reply = {
                "id": f"reply-{turn}",
                "model": "claude-sonnet-4-5",
                "stop_reason": "end_turn",
                "usage": {"input_tokens": _TURN_TOKENS - 100, "output_tokens": 100},
                "content": [{"type": "text", "text": "Done."}],
            }
            for kind, message in (("user", {"content": [output]}), ("assistant", reply)):
                print(json.dumps({"type": kind, "message": message, "cwd": "/", **about}), file=file)
    for task in tasks:
        name = re.sub("[^A-Za-z0-9]", "-", str(sandbox.worktree(task)))
        folder = Path(sandbox.env["HOME"], ".claude/projects", name)
        folder.mkdir(parents=True)
        os.link(model, folder / f"{conversation}.jsonl")


def _status(sandbox: Sandbox, tokens: int) -> Sample:
    sample = timed(sandbox, "fm-fleet", "status", "--json")
    counted = sum(row["tokens"] or 0 for row in json.loads(sample.stdout)["tasks"])
    require(counted == tokens, f"status counted {counted} tokens of {tokens}")
    return sample
