"""A double of what macOS tells about processes, on top of Linux's /proc.

`controlplane.processes.darwin` runs unchanged on it, and psutil fails where it does on a Mac:

- The system's own programs have no environment. For psutil, nor has one that has set its title.
- A program named `login` counts as root's. Reading it is denied or raises `SystemError`, and so is a signal.
- A deleted directory has no name: it reads as empty for an even pid, and as an error for an odd one.
- A process's status says that it runs even while it sleeps.
- `ps` cannot be run, as in an agent's sandbox.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from controlplane.processes import darwin, linux, table

if TYPE_CHECKING:
    from controlplane.testing import Sandbox

#: What makes a command use the double.
VARIABLES = {"PYTHONPATH": str(Path(__file__).with_name("darwin_site"))}
_SYSTEM_PROGRAM = re.compile(r"(/usr)?/s?bin/(?!node|python|tmux|fish).*")
_ENTRY_BYTES, _TASK_INFO_BYTES, _LONGEST_ARGUMENTS = 648, 96, 1 << 20
_RUNS, _STOPPED = 2, 4
_TICKS = os.sysconf("SC_CLK_TCK")


def like_macos(sandbox: Sandbox) -> None:
    """From now on the sandbox's commands use the double, and a `login` heads each new pane."""
    shell = sandbox.env["SHELL"]
    script = f'#!/bin/sh\ntrap : INT QUIT\nexport SHELL={shell}\n"$SHELL" -l "$@"\nexit\n'
    sandbox.env.update(VARIABLES, SHELL=str(sandbox.install_program("login", script)))
    with open(Path(sandbox.env["HOME"], ".bashrc"), "a") as start_up:
        start_up.write(f"export PYTHONPATH='{VARIABLES['PYTHONPATH']}'\n")


def install(replace: Callable[[Any, str, Any], object] = setattr) -> None:
    """Put this process on the double."""
    replace(table, "system", darwin)
    replace(darwin, "_libc", Libc)
    replace(darwin, "_PTY", "/dev/pts/{}")
    replace(psutil.Process, "environ", _environ)
    replace(psutil.Process, "cwd", _cwd)
    replace(psutil.Process, "cmdline", _unless_roots(psutil.Process.cmdline, SystemError))
    replace(psutil.Process, "status", _status(psutil.Process.status))
    for method in ("cpu_times", "memory_info", "net_connections", "num_ctx_switches"):
        replace(psutil.Process, method, _unless_roots(getattr(psutil.Process, method), psutil.AccessDenied))
    replace(os, "kill", _kill(os.kill))
    if replace is setattr:  # a hook cannot be taken out again
        sys.addaudithook(_refuse_ps)


class Libc:
    """The two calls, with the layouts of xnu's headers."""

    def sysctl(self, name: Any, _length: int, buffer: Any, size: Any, *_new: object) -> int:
        match list(name):
            case [1, 8]:
                answer, spare = struct.pack("i", _LONGEST_ARGUMENTS), 0
            case [1, 14, 0]:
                pids = map(int, filter(str.isdigit, os.listdir("/proc")))
                answer, spare = b"".join(map(_entry, pids)), 5 * _ENTRY_BYTES
            case [1, 14, 1, pid]:
                answer, spare = _entry(pid), 5 * _ENTRY_BYTES
            case [1, 49, pid] if block := _arguments(pid):
                answer, spare = block, 0
            case _:
                return _fail(errno.EINVAL)
        if buffer is not None:
            if len(answer) > size[0]:
                return _fail(errno.ENOMEM)
            ctypes.memmove(buffer, answer, len(answer))
        size[0] = len(answer) + (spare if buffer is None else 0)
        return 0

    def proc_pidinfo(self, pid: int, flavour: int, _argument: object, buffer: Any, size: int) -> int:
        if (flavour, size) != (4, _TASK_INFO_BYTES) or _is_roots(pid) or not linux.read(pid):
            return 0
        struct.pack_into("i", buffer, 88, linux.has_busy_thread(pid))
        return size


def _fail(number: int) -> int:
    ctypes.set_errno(number)
    return -1


def _entry(pid: int) -> bytes:
    if (stat := linux.read(pid)) is None:
        return b""
    entry, device = bytearray(_ENTRY_BYTES), -1
    with contextlib.suppress(OSError):
        device = os.stat(stat.tty or "").st_rdev
    seconds, ticks = divmod(int(stat.pin.split(":")[1]), _TICKS)
    struct.pack_into("qi", entry, 0, seconds, ticks * 10**6 // _TICKS)
    struct.pack_into("bi", entry, 36, _STOPPED if stat.state == "T" else _RUNS, pid)
    struct.pack_into("I", entry, 232, linux.ignores_hangup(pid))
    struct.pack_into("17s", entry, 243, os.fsencode(stat.name))
    struct.pack_into("iihii", entry, 560, stat.parent, stat.group, 0, device, max(stat.foreground, 0))
    return bytes(entry)


def _arguments(pid: int) -> bytes | None:
    """What KERN_PROCARGS2 gives."""
    try:
        program = os.readlink(f"/proc/{pid}/exe")
        arguments, variables = (Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ"))
    except OSError:
        return None
    if _is_roots(pid) or not arguments:
        return None
    count = struct.pack("i", arguments.rstrip(b"\0").count(b"\0") + 1)
    rest = b"" if _SYSTEM_PROGRAM.fullmatch(program) else variables + b"\0\0ptr_munge=\0"
    return count + os.fsencode(program) + b"\0\0\0" + arguments + rest


def _is_roots(pid: int) -> bool:
    return bool((stat := linux.read(pid)) and stat.name == "login")


def _environ(process: psutil.Process) -> dict[str, str]:
    if _is_roots(process.pid):
        raise SystemError("proc_environ returned a result with an exception set")
    found = None if _has_set_its_title(process.pid) else table.read_process(process.pid)
    return found.environment if found else {}


def _has_set_its_title(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"\0\0")
    return False


def _cwd(process: psutil.Process) -> str:
    if _is_roots(process.pid):
        raise psutil.AccessDenied(process.pid)
    try:
        path = os.readlink(link := f"/proc/{process.pid}/cwd")
        if os.stat(link).st_nlink:
            return path
    except PermissionError:
        raise psutil.AccessDenied(process.pid) from None
    except OSError:
        raise psutil.NoSuchProcess(process.pid) from None
    if process.pid % 2:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return ""


def _unless_roots(method: Callable[..., Any], error: type[Exception]) -> Callable[..., Any]:
    def guarded(process: psutil.Process, *arguments: object) -> Any:
        if _is_roots(process.pid):
            raise error
        return method(process, *arguments)

    return guarded


def _status(real: Callable[[psutil.Process], str]) -> Callable[[psutil.Process], str]:
    return lambda process: real(process).replace(psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING)


def _kill(real: Callable[[int, int], None]) -> Callable[[int, int], None]:
    def kill(pid: int, number: int) -> None:
        if _is_roots(pid):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        real(pid, number)

    return kill


def _refuse_ps(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen" and os.path.basename(arguments[0]) == "ps":
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), "ps")
