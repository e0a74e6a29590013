"""`fm-spawn <task> [<project>]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from controlplane.cli.parsing import Parser, check_task_id, given_text, require_text, split_dashed_task
from controlplane.cli.running import run_command
from controlplane.errors import USAGE

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

_OPTIONS = (
    "project",
    "prompt",
    "base",
    "worktree",
    "backend",
    "harness",
    "model",
    "effort",
    "scout",
    "unattended",
)


def build_parser() -> Parser:
    parser = Parser(
        "fm-spawn",
        usage="fm-spawn <task> [<project>] [options]",
        description="Start an agent on a new branch, in its own git worktree and terminal pane.",
    )
    parser.add_argument("task", nargs="?", help="a new task id")
    parser.add_argument("project", nargs="?", help="a git repository (default: the current one)")
    parser.add_dry_run()
    instructions = parser.add_mutually_exclusive_group()
    instructions.add_argument("--prompt", metavar="TEXT", help="the agent's instructions")
    instructions.add_argument("--brief", metavar="FILE", help="the same, from a file (- for stdin)")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--base", metavar="REF", help="where the branch starts (default: the default branch)")
    start.add_argument("--worktree", metavar="PATH", help="adopt this linked worktree instead of making one")
    parser.add_argument(
        "--backend", metavar="B", help="the runtime (default: the one this runs in, else tmux)"
    )
    parser.add_launch_options()
    parser.add_argument("--scout", action="store_true", help="the task yields a report, not commits")
    parser.add_argument("--unattended", action="store_true", help="turn the agent's permission prompts off")
    parser.add_host()
    return parser


def interpret(argv: Sequence[str]) -> Callable[[Context], Outcome]:
    parser = build_parser()
    dashed, argv = split_dashed_task(argv)
    arguments = parser.parse(["_", *argv] if dashed else argv)
    if (task := dashed or arguments.task) is None:
        parser.error("a task id is needed: fm-spawn <task> [<project>]")
    check_task_id(parser, task, USAGE)
    require_text(parser, "--prompt", arguments.prompt)
    host = parser.one_host(arguments)

    def work(context: Context) -> Outcome:
        from controlplane.agents.brief import BRIEF_LIMIT
        from controlplane.verbs import perform

        options = {name: getattr(arguments, name) for name in _OPTIONS}
        if arguments.brief:
            options["prompt"] = given_text(arguments.brief, "--brief", BRIEF_LIMIT)
        if host is not None:
            from controlplane.fleet import relay

            words = [
                *filter(None, [arguments.project]),
                *parser.spell(arguments, without=["prompt", "brief"]),
            ]
            text = ("--brief", options["prompt"])
            return relay.run(context, host, "fm-spawn", task, words, as_json="json" in arguments, text=text)
        return perform(context, "spawn", task, dry_run=arguments.dry_run, **options)

    return work


def main() -> None:
    run_command("fm-spawn", interpret)
