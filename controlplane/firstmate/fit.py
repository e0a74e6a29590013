"""What a firstmate checkout does that our commands would not. It has no version, so its scripts are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane.api.table import ON_A_TASK
from controlplane.firstmate import checkout
from controlplane.firstmate.shim_files import COMMANDS

if TYPE_CHECKING:
    from controlplane.context import Context

# Each `fm-<name>.sh` that we call, do the work of, or leave out on purpose.
_ACCOUNTED_FOR = """
    backend backlog-transition-lib busy-event busy-lib classify-lib control control-lib decision-hold
    fleet-sync gate-refuse-lib guard harness lease-lib lock-lib merge-local nm-run-lib on pr-lib pr-poll
    procevent procevent-remote-reply public-followup public-followup-lib remote-job-reap-orphans
    remote-secondmate-control secondmate-parent-lib secondmate-registry-lib spawn tasks-axi-lib teardown
    timeout-lib wake-lib
"""


def gaps(context: Context, root: Path) -> Iterator[str]:
    """One line for each thing that the users of the checkout at `root` would lose."""

    def code(name: str) -> str:
        return re.sub(r"(?m)^\s*#.*$", "", checkout.text_of(root / "bin" / name))

    def accepted_by(function: str) -> list[str]:
        case = re.search(rf"(?ms)^{function}\(\)(.*?)^}}", code("fm-control-lib.sh"))
        return "|".join(re.findall(r"([\w|-]+)\) *return 0", case[1] if case else "")).split("|")

    if not (root / "bin/fm-control.sh").exists():
        yield "it is older than bin/fm-control.sh, so its scripts do not take the locks that ours do"
    known = {f"fm-{name}.sh" for name in _ACCOUNTED_FOR.split()}
    for name in COMMANDS:
        used = set(re.findall(r"/(fm-[\w-]+\.\w+)", code(name))) - known
        if skipped := sorted(each for each in used if (root / "bin" / each).exists()):
            yield f"bin/{name} has steps that would be skipped: {', '.join(skipped)}"
    backends = re.search(r'(?m)^FM_BACKEND_KNOWN="([\w -]*)"', code("fm-backend.sh"))
    for kind, theirs, we_have in (
        ("verb", accepted_by("fm_control_verb_allowed"), ON_A_TASK.__contains__),
        ("backend", backends[1].split() if backends else [], context.plugins.backend_names.__contains__),
        ("harness", accepted_by("fm_control_harness_supported"), context.harnesses.family),
    ):
        yield from (f"its {kind} {name} is unknown here" for name in theirs if name and not we_have(name))
