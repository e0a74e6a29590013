"""Telling the rerun of a command that was cut short from a new command with the same words.

While a command runs it holds an empty file, `state/.attempt-<its words>-<id>`, which it removes once it has
reported. Whoever finds such a file unheld is its rerun, and takes its id. Journals note that id.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from pathlib import Path

from controlplane.store.home import Home
from controlplane.store.journal import Journal


class Attempt:
    """One run of the command that `words`, any JSON value, describe. `id` is None if no file can be made."""

    def __init__(self, home: Home, words: object) -> None:
        self.id: str | None = None
        self._held: tuple[Path, int] | None = None
        prefix = f".attempt-{hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]}-"
        self.is_rerun = any(self._take(path) for path in home.state.glob(f"{prefix}*"))
        if not self.is_rerun:
            self._take(home.state / f"{prefix}{os.urandom(6).hex()}", os.O_CREAT)
        #: Whether the same words, given again, go on with this attempt. The command sets it as it ends.
        self.is_unfinished = self.is_rerun

    def had_begun(self, journal: Journal | None) -> bool:
        """Whether this is a rerun, and its command was at work on that task before it was cut short."""
        return self.is_rerun and journal is not None and journal.state["attempt"] == self.id

    def close(self) -> None:
        if self._held:
            path, descriptor = self._held
            if not self.is_unfinished:
                with contextlib.suppress(OSError):
                    path.unlink()
            os.close(descriptor)
            self._held = None

    def _take(self, path: Path, flags: int = 0) -> bool:
        try:
            descriptor = os.open(path, flags | os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        except OSError:
            return False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:  # or its holder has just ended
                self.id, self._held = path.name.rpartition("-")[2], (path, descriptor)
                return True
        os.close(descriptor)
        return False
