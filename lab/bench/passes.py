"""Run one of the commands, and mark each of its observations and each listing of /proc in a file."""

import importlib
import os
import sys
from typing import Any

from controlplane.endpoints import observe

OBSERVATION, PASS = "o", "p"


def main() -> None:
    marks = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    real = observe.observe

    def counted(*arguments: Any, **options: Any) -> observe.Observation:
        os.write(marks, OBSERVATION.encode())
        return real(*arguments, **options)

    def audit(event: str, arguments: tuple[object, ...]) -> None:
        if event in ("os.listdir", "os.scandir") and arguments[0] in ("/proc", b"/proc"):
            os.write(marks, PASS.encode())

    observe.observe = counted  # before the verbs import it
    sys.addaudithook(audit)
    sys.argv = sys.argv[2:]
    importlib.import_module(f"controlplane.cli.{sys.argv[0].removeprefix('fm-')}").main()


if __name__ == "__main__":
    main()
