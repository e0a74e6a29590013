"""Run a command, and write its seconds, its CPU seconds and its peak memory to a file.

A process inherits its parent's peak, so this parent is kept smaller than any command.
"""

import os
import sys
import time

if __name__ == "__main__":
    result, *argv = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ), 0)
    seconds = time.perf_counter() - started
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(result, "w") as file:
        file.write(f"{seconds} {usage.ru_utime + usage.ru_stime} {peak}")
    sys.exit(os.waitstatus_to_exitcode(status))
