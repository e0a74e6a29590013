"""A decoy process: it writes its pid to the file that it is given, and then every byte and signal it gets."""

import os
import signal
import sys
import tty

# SIGWINCH is left out: a runtime sends it whenever any client comes or goes.
SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGCONT", "SIGTSTP", "SIGUSR1", "SIGUSR2")


def note(line: object) -> None:
    with open(sys.argv[1], "a") as file:
        file.write(f"{line}\n")


def main() -> None:
    for name in SIGNALS:
        signal.signal(getattr(signal, name), lambda number, _: note(signal.Signals(number).name))
    if not os.isatty(0):
        note(os.getpid())
        while True:
            signal.pause()
    tty.setraw(0)
    note(os.getpid())
    while data := os.read(0, 4096):
        note(data)


if __name__ == "__main__":
    main()
