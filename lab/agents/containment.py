"""Where real agents may run: as an unprivileged user, with an empty environment and only loopback."""

from __future__ import annotations

import fcntl
import os
import pwd
import shutil
import socket
import struct
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from controlplane.sdk import ControlError

_CHECKOUT = Path(__file__).resolve().parents[2]
_TOOLS = ("node", "git", "tmux", "bash")
_ALLOWED_VARIABLES = {"LANG", "PATH", "PYTHONPATH"}
_GET_INTERFACE_FLAGS, _SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8913, 0x8914, 1


def run_contained(arguments: Sequence[str]) -> int:
    """Run Python with these arguments in new network and pid namespaces. Nothing outlives it."""
    unshare, setpriv, shell = map(_tool, ("unshare", "setpriv", "bash"))
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        mapping, user = [], [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    else:
        mapping, user = ["--user", "--map-current-user", "--keep-caps"], []
    powerless = [setpriv, *user, "--inh-caps=-all", "--ambient-caps=-all", "--no-new-privs"]
    folders = [os.path.dirname(_tool(name)) for name in _TOOLS]
    libraries = [_CHECKOUT, _CHECKOUT / "backends", *map(sysconfig.get_path, ("purelib", "platlib"))]
    environment = {
        "LANG": "C.UTF-8",
        "PATH": os.pathsep.join(dict.fromkeys([*folders, "/usr/bin", "/bin"])),
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(map(str, libraries))),
    }
    namespaces = [unshare, *mapping, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if (probe := subprocess.run([*namespaces, shell, "-c", ":"], capture_output=True, text=True)).returncode:
        raise _refusal(f"this system grants no network and pid namespace: {probe.stderr.strip()}")
    python = _usable_python(powerless, environment)
    # The shell is pid 1 there, and reaps what the agents orphan.
    init = [*powerless, shell, "-c", 'env -u PWD -u SHLVL -u _ "$@"; exit $?', "init"]
    command = [*namespaces, sys.executable, "-m", __name__, *init, python, *arguments]
    return subprocess.run(command, env=environment, cwd="/", stdin=subprocess.DEVNULL).returncode


def require_contained() -> None:
    """Check the result, not the way that it was arranged."""
    if 0 in (os.getuid(), os.geteuid()):
        raise _refusal("this process runs as root")
    if others := [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)]:
        raise _refusal(f"the network has more than loopback: {', '.join(others)}")
    if extra := sorted(set(os.environ) - _ALLOWED_VARIABLES):
        raise _refusal(f"the environment is not empty: {', '.join(extra)}")


def _refusal(cause: str) -> ControlError:
    return ControlError("not_contained", f"real agents are not run, because {cause}")


def _tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise _refusal(f"{name} is not installed")


def _usable_python(powerless: Sequence[str], environment: dict[str, str]) -> str:
    """Ours, or else the system's of the same version: ours may lie in a folder that only root may enter."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for python in filter(None, (sys.executable, shutil.which(name, path=os.defpath))):
        check = [*powerless, "env", python, "-c", "import lab.agents, psutil"]
        if not subprocess.run(check, env=environment, cwd="/", capture_output=True, timeout=60).returncode:
            return python
    raise _refusal(f"an unprivileged user cannot run {name} on {_CHECKOUT} and its dependencies")


def _is_up(interface: str) -> bool:
    with socket.socket() as probe:
        reply = fcntl.ioctl(probe, _GET_INTERFACE_FLAGS, struct.pack("16sH22x", interface.encode(), 0))
    return bool(struct.unpack_from("H", reply, 16)[0] & _INTERFACE_UP)


def _raise_loopback() -> None:
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


if __name__ == "__main__":
    _raise_loopback()
    os.execv(sys.argv[1], sys.argv[1:])
