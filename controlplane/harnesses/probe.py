"""Whether the installed version of a program has a flag."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path

from controlplane import programs
from controlplane.hookspecs import Call
from controlplane.store import files

_VERSION = 1
_FILE_NAME = ".harness-flags.json"
_HELP_SECONDS = 15


def has_flag(call: Call, program: Path, flag: str) -> bool:
    """Whether its `--help` lists the flag. Raise `ProgramError` if it gives no answer."""
    cache, real = call.home.state / _FILE_NAME, program.resolve()
    about = real.stat()
    key, build = f"{program} {flag}", f"{real} {about.st_ino} {about.st_size} {about.st_ctime_ns}"
    listed = _read(cache)
    # A dry run does not ask, since a program may write its own files even for --help.
    if listed.get(key) == build or call.dry_run:
        return True
    reply = programs.run([program, "--help"], timeout=_HELP_SECONDS, cwd="/")
    if not re.search(rb"(?<![\w-])%b(?![\w-])" % re.escape(os.fsencode(flag)), reply.stdout + reply.stderr):
        if reply.status:
            # What it printed is likely a stack trace, which would read as one of ours.
            failed = f"`{program} --help` failed with status {reply.status}"
            raise programs.ProgramError("program_failed", failed)
        # Not kept: behind an unchanged wrapper, the program may be upgraded at any time.
        return False
    with contextlib.suppress(OSError):
        stored = {"version": _VERSION, "listed": {**listed, key: build}}
        files.write_private(cache, json.dumps(stored), durable=False)
    return True


def _read(cache: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, files.BadFile, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(files.read_text(cache))
        if stored["version"] == _VERSION:
            return dict(stored["listed"])
    return {}
