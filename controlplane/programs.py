"""Running another program with a limit on its time and on its output."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import IO, NamedTuple

from controlplane.errors import ControlError
from controlplane.waiting import wait_for

REPLY_LIMIT = 16 * 1024 * 1024
_ledger: ContextVar[Path | None] = ContextVar("ledger", default=None)


class ProgramError(ControlError):
    """A program could not be started (`program_missing`), or passed a limit (`program_timeout`, `_flood`)."""


class Finished(NamedTuple):
    """What a program left behind."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        """Standard output. Bytes that are not UTF-8 survive, as they do in file names."""
        return self.stdout.decode("utf-8", "surrogateescape")

    @property
    def complaint(self) -> str:
        """What it said went wrong, on one line."""
        said = (self.stderr.strip() or self.stdout.strip()).decode("utf-8", "replace")
        return " ".join(said.split())[:500] or f"exit status {self.status}"


@contextlib.contextmanager
def noted_in(ledger: Path) -> Iterator[None]:
    """Inside the block, `ledger` holds the pid of a program for as long as `run` is waiting for it.

    It is left behind if we are killed or interrupted, and so the next command can wait for that program.
    """
    token = _ledger.set(ledger)
    try:
        yield
    finally:
        _ledger.reset(token)


def run(
    argv: Sequence[str | os.PathLike[str]],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stdin: bytes = b"",
    limit: int = REPLY_LIMIT,
    only_reads: bool = False,
) -> Finished:
    """Run `argv` to its end, whatever its exit status, or raise `ProgramError`.

    It gets a process session of its own: it cannot prompt on the user's terminal, and neither Ctrl+C nor
    our death stops it halfway through a write.
    """
    name, ledger = os.path.basename(argv[0]), None if only_reads else _ledger.get()
    pipes = (subprocess.PIPE if stdin else subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE)
    child = _start(argv, env, cwd, pipes, ledger)
    try:
        return _collect(child, name, stdin, timeout, limit)
    except ProgramError:
        _end(child)
        raise
    finally:
        if child.returncode is not None:
            _forget(ledger)
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe:
                pipe.close()


def run_logged(
    argv: Sequence[str | os.PathLike[str]],
    log: IO[bytes],
    *,
    timeout: float,
    env: Mapping[str, str],
    cwd: str | os.PathLike[str],
    stdin: int | None = subprocess.DEVNULL,
    meanwhile: Callable[[], None] = lambda: None,
) -> int:
    """Run `argv` with all its output in `log`, and return its exit status.

    A file, unlike a pipe, does not break when we are killed. On a timeout or Ctrl+C the program is ended
    before this raises. With `stdin=None` it shares our terminal, so that it can ask for a passphrase.
    """
    ledger = None if stdin is None else _ledger.get()
    child = _start(argv, env, cwd, (stdin, log.fileno(), log.fileno()), ledger)

    def has_ended() -> bool:
        ended = child.poll() is not None
        meanwhile()
        return ended

    try:
        if not wait_for(has_ended, timeout):
            name = os.path.basename(argv[0])
            raise ProgramError("program_timeout", f"{name} did not end within {timeout:g} s")
        return child.returncode
    finally:
        _end(child)
        _forget(ledger)


def _start(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    streams: tuple[int | None, int, int],
    ledger: Path | None,
) -> subprocess.Popen[bytes]:
    def note_own_pid() -> None:
        # Done by the child, so that no kill can fall between its start and the note.
        with contextlib.suppress(OSError):
            os.symlink(str(os.getpid()), ledger or "")

    stdin, stdout, stderr = streams
    try:
        return subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=stdin is not None,
            preexec_fn=note_own_pid if ledger else None,
        )
    except (OSError, ValueError) as error:
        _forget(ledger)
        raise ProgramError("program_missing", f"cannot run {os.path.basename(argv[0])}: {error}") from None


def _forget(ledger: Path | None) -> None:
    if ledger:
        with contextlib.suppress(OSError):
            ledger.unlink()


def _collect(child: subprocess.Popen[bytes], name: str, stdin: bytes, timeout: float, limit: int) -> Finished:
    deadline = time.monotonic() + timeout
    late = ProgramError("program_timeout", f"{name} did not answer within {timeout:g} s")
    output, errors, unsent = bytearray(), bytearray(), memoryview(stdin)
    with selectors.DefaultSelector() as selector:
        for pipe, sink in ((child.stdout, output), (child.stderr, errors), (child.stdin, None)):
            if pipe:
                os.set_blocking(pipe.fileno(), False)
                selector.register(pipe, selectors.EVENT_WRITE if sink is None else selectors.EVENT_READ, sink)
        while selector.get_map():
            exited = child.poll() is not None
            ready = selector.select(0 if exited else 0.05)
            if exited and not ready:
                break  # a daemon that it started still holds the pipes
            if time.monotonic() > deadline:
                raise late
            for key, _ in ready:
                if key.data is None:
                    unsent = _feed(key.fd, unsent)
                    if not unsent and child.stdin:
                        selector.unregister(key.fileobj)
                        child.stdin.close()
                elif chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            if len(output) + len(errors) > limit:
                raise ProgramError("program_flood", f"{name} printed more than {limit} bytes")
    try:
        return Finished(child.wait(max(deadline - time.monotonic(), 0.05)), bytes(output), bytes(errors))
    except subprocess.TimeoutExpired:
        raise late from None


def _feed(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent) :]
    except BrokenPipeError:
        return unsent[:0]


def _end(child: subprocess.Popen[bytes]) -> None:
    # Its group is the session that we gave it, if any. SIGTERM first, so that git removes its lock files.
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                signal_it = os.killpg if os.getsid(child.pid) == child.pid else os.kill
                signal_it(child.pid, number)
                child.wait(0.5)
