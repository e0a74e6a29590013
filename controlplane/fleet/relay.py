"""`--host` on a command for one task: it runs there, and what it says is repeated here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.fleet.ssh import HERE, Host
from controlplane.outcome import Outcome

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.programs import Finished


def run(
    context: Context,
    name: str,
    program: str,
    task: str,
    words: Sequence[str],
    *,
    as_json: bool,
    text: tuple[str, str | None] = ("", None),
) -> Outcome:
    """`text` is an option that takes a file, and the text for it, which travels on standard input."""
    host, (option, content) = Host(name, context.trusted_setting("hosts", {})), text
    words = ["--", task, *words, *([] if content is None else [f"{option}=-"])]
    changes = words[2:3] not in (["status"], ["peek"]) or program != "fm-control"
    if as_json:
        reply = host.ask(program, [*words, "--json"], changes=changes, stdin=content or "")
        status = reply.pop("status")
        return Outcome([], {**reply, "host": name}, status)
    done = host.run(program, words, changes=changes, stdin=content or "")
    repeat_errors(context, name, done)
    return Outcome(done.text.splitlines(), {}, done.status)


def attach(context: Context, name: str, task: str, *, dry_run: bool) -> Outcome:
    from controlplane.verbs.attach import hand_over

    command = Host(name, context.trusted_setting("hosts", {})).command(
        "fm-control", ["--", task, "attach"], terminal=True
    )
    return hand_over(context, task, command, dry_run=dry_run)


def repeat_errors(context: Context, name: str, done: Finished, prefix: str = "") -> None:
    for line in done.stderr.decode("utf-8", "replace").splitlines():
        advice = line.startswith(("Next: ", "attach with: ")) and name != HERE
        context.say(f"{prefix}{line} (on {name})" if advice else f"{prefix}{line}")
