"""`fm-fleet status --watch`."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Sequence

from controlplane.cli import terminal
from controlplane.cli.wording.table import clipped
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.results import Report, Result
from controlplane.text import printable

_EVERY = 2


def watch(context: Context, look: Callable[[], Result], word: Callable[[Result], Sequence[str]]) -> Result:
    """Show `look` again and again, until Ctrl+C or the reader leaves."""
    gc.enable()
    try:
        while True:
            seen = look()
            # The reasons are the last lines, which a small window cuts off.
            doubt = " (incomplete)" if isinstance(seen, Report) and not seen.complete else ""
            shown = [f"fm-fleet status at {time.strftime('%X')}{doubt}; Ctrl+C ends it", *word(seen)]
            context.release()
            if not _show(shown):
                break
            time.sleep(_EVERY)
    except KeyboardInterrupt:
        pass
    except ControlError as error:
        if error.exit_code != 130:  # Ctrl+C while a host is being asked
            raise
    return Result()


def _show(shown: list[str]) -> bool:
    size = terminal.size_of(sys.stdout)
    if size is None or not terminal.is_screen(sys.stdout):
        return terminal.write_lines(sys.stdout, [*shown, ""])
    room = max(size.lines - 1, 3)
    if len(shown) > room:
        shown = [*shown[: room - 1], f"and {len(shown) - room + 1} more lines"]
    width = size.columns - 1
    return terminal.redraw(
        [line if isinstance(line, terminal.Painted) else clipped(printable(line), width) for line in shown]
    )
