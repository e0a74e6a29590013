"""Which conversation is a task's own. "The latest one in this folder" may be anybody's, and is never used.

`fm_conversation` holds its id. A program that chooses the id itself is matched later by
`fm_conversation_start`: the harness, the time of the launch, and a digest of its prompt.
"""

from __future__ import annotations

import os
import re
import time
import zlib
from collections.abc import Callable, Mapping

from controlplane.harnesses.harness import Harness
from controlplane.paths import canonical

ID = "fm_conversation"
START = "fm_conversation_start"
_ID_SHAPE = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_START_SHAPE = r"([^:]+):([0-9]{1,16}):([0-9a-f]*)"


class NothingToResume(Exception):
    """The argument says why."""


def new_id() -> str:
    """A random UUID. Importing `uuid` would cost a launch several milliseconds."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def start_of(harness: Harness, prompt: str) -> str:
    return f"{harness.name}:{int(time.time() * 1000)}:{_digest(prompt)}"


def own_conversation(
    record: Mapping[str, str], harness: Harness, variable: Callable[[str], str | None]
) -> str:
    """The id to resume with, or raise `NothingToResume`. `variable` reads the agent's environment."""
    if not harness.resume:
        raise NothingToResume(f"{harness.name} has no way to name the task's own conversation")
    start, recorded = re.fullmatch(_START_SHAPE, record.get(START, "")), record.get(ID)
    if not start:
        raise NothingToResume("no conversation was recorded when its last agent started")
    if start[1] != harness.name:
        raise NothingToResume(f"its last conversation was with {start[1]}")
    since, digest = int(start[2]) / 1000, start[3]
    found = [recorded] if recorded else []
    if harness.history:
        from controlplane.harnesses.history import READERS
        from controlplane.harnesses.stores import Search

        # File times are coarser than the clock.
        stored = READERS[harness.history](Search(canonical(record["worktree"]), since - 2, variable))
        found = [
            each.id
            for each in sorted(stored, key=lambda each: each.started)
            if each.id == recorded
            or (not recorded and digest and each.started >= since and digest in map(_digest, each.opening))
        ]
    if found and re.fullmatch(_ID_SHAPE, str(found[-1])):
        return found[-1]
    if not recorded and not digest:
        raise NothingToResume("it began with no prompt, so its conversation cannot be told from another's")
    raise NothingToResume(f"{harness.name} has saved no conversation of this task")


def _digest(prompt: str) -> str:
    # Programs trim and rewrap what they are given.
    letters = "".join(filter(str.isalnum, prompt)).encode()
    return f"{zlib.crc32(letters):08x}{len(letters):x}" if letters else ""
