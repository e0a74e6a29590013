"""A stand-in for a coding agent: a raw-mode input box that logs every byte and signal that it gets.

It is installed as a script under an agent's name. Beside it, `agents/<pid>.log` gets one JSON event per
line, and `behaviour.json` may set:

    die          exit with this status at once
    delay        seconds before it takes the terminal
    tools        shell commands to start, each in a session of its own
    on_term      a shell command to run on SIGTERM
    ignore_term  stay alive on SIGTERM
    leave_raw    exit without restoring the terminal
    screen       text to show
    help         what `--help` prints

It has no imports from the package, so that it starts fast.
"""

import json
import os
import signal
import sys
import termios
import time
import tty

FOLDER = os.path.dirname(os.path.realpath(sys.argv[0]))


def log(event: str, **facts: object) -> None:
    with open(f"{FOLDER}/agents/{os.getpid()}.log", "a") as file:
        file.write(json.dumps({"event": event, **facts}) + "\n")


def start_tool(command: str) -> int:
    import subprocess  # conda's Python has no `setsid` in `posix_spawn`

    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["sh", "-c", command],
        executable="/bin/sh",
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ).pid


def run_input_box() -> None:
    box = b""
    while data := os.read(0, 4096):
        log("input", hex=data.hex())
        box += data.replace(b"\x1b", b"")
        os.write(1, data.replace(b"\x1b", b"<esc>").replace(b"\r", b"\r\n> "))
        while b"\r" in box:
            line, _, box = box.partition(b"\r")
            log("submit", text=line.decode(errors="replace"))
            if line in (b"/exit", b"/quit"):
                return
            if line.startswith(b"!"):
                log("tool", pid=start_tool(os.fsdecode(line[1:])))


def main() -> int:
    with open(f"{FOLDER}/behaviour.json") as file:
        behaviour = json.load(file)
    if sys.argv[1:] in (["--help"], ["--version"]):
        print(behaviour.get("help", "a stand-in agent"))
        return 0
    log("start", argv=sys.argv, cwd=os.getcwd(), environment=dict(os.environ), time=time.time())
    if "die" in behaviour:
        print("stand-in: dying as asked")
        return int(behaviour["die"])

    def on_term(number: int, _frame: object) -> None:
        log("signal", number=number)
        if command := behaviour.get("on_term"):
            os.system(command)
        if not behaviour.get("ignore_term"):
            sys.exit(128 + number)

    signal.signal(signal.SIGTERM, on_term)
    time.sleep(behaviour.get("delay", 0))
    for command in behaviour.get("tools", ()):
        log("tool", pid=start_tool(command))
    if not os.isatty(0):
        log("ready")
        while True:
            signal.pause()
    cooked = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        os.write(1, f"stand-in agent ready\r\n{behaviour.get('screen', '')}\r\n> ".encode())
        log("ready")
        run_input_box()
    finally:
        if not behaviour.get("leave_raw"):
            termios.tcsetattr(0, termios.TCSANOW, cooked)
    return 0


if __name__ == "__main__":
    sys.exit(main())
