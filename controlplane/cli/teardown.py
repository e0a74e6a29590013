"""`fm-teardown <task>`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from controlplane.cli.parsing import Parser, check_task_id, split_dashed_task
from controlplane.cli.running import run_command
from controlplane.errors import USAGE, ControlError

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome


def build_parser() -> Parser:
    parser = Parser(
        "fm-teardown",
        usage="fm-teardown <task> [options]",
        description="Stop a task's agent, close its pane, and remove its worktree and its record.\n"
        "Work that has not landed refuses; whatever exists only in the worktree is rescued first.",
    )
    parser.add_argument("task", nargs="?", help="the task id")
    parser.add_dry_run()
    parser.add_argument(
        "--force", action="store_true", help="go on although work has not landed; it is rescued"
    )
    parser.add_argument(
        "--legacy-record", action="store_true", help="accept a firstmate record with no spawn_gen"
    )
    parser.add_host()
    return parser


def interpret(argv: Sequence[str]) -> Callable[[Context], Outcome]:
    parser = build_parser()
    dashed, argv = split_dashed_task(argv)
    try:
        arguments = parser.parse(["_", *argv] if dashed else argv)
        if (task := dashed or arguments.task) is None:
            parser.error("a task id is needed: fm-teardown <task>")
        check_task_id(parser, task, USAGE, capped=False)
        host = parser.one_host(arguments)
    except ControlError as error:
        error.message, error.details = "invalid teardown request", [error.message, *error.details]
        raise

    def work(context: Context) -> Outcome:
        if host is not None:
            from controlplane.fleet import relay

            words = parser.spell(arguments)
            return relay.run(context, host, "fm-teardown", task, words, as_json="json" in arguments)
        from controlplane.verbs import perform

        options = {name: getattr(arguments, name) for name in ("dry_run", "force", "legacy_record")}
        return perform(context, "teardown", task, **options)

    return work


def main() -> None:
    run_command("fm-teardown", interpret)
