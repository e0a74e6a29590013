"""`fm-control <task> <verb>`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from controlplane.cli.parsing import Parser, check_task_id, note_text, split_dashed_task
from controlplane.cli.running import run_command

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

#: Each verb, what it does, and the options that it takes.
VERBS = {
    "interrupt": ("end the agent's turn and keep the agent", ("dry_run",)),
    "exit": ("stop the agent; keep its pane and its work", ("dry_run", "force")),
    "relaunch": (
        "replace the agent in the same worktree",
        ("dry_run", "force", "harness", "model", "effort", "note", "resume"),
    ),
    "rebind": ("bind a legacy record once its label is proven", ("dry_run", "abandon")),
    "status": ("say what is true of the task now", ()),
    "attach": ("go to the task's pane", ("dry_run",)),
    "peek": ("print its screen, or the one saved when it stopped", ()),
}
_READ_ONLY = ("status", "attach", "peek")


def build_parser() -> Parser:
    verbs = "\n".join(f"  {verb:<11}{summary}" for verb, (summary, _) in VERBS.items())
    parser = Parser("fm-control", usage="fm-control <task> <verb> [options]", description=f"verbs:\n{verbs}")
    parser.bad_option_status = 1  # as in firstmate
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_dry_run()
    parser.add_argument("--force", action="store_true", help="kill an agent that ignores SIGTERM")
    parser.add_argument("--abandon", action="store_true", help="drop an endpoint that cannot be proven")
    parser.add_launch_options()
    parser.add_note_options()
    parser.add_host()
    return parser


def interpret(argv: Sequence[str]) -> Callable[[Context], Outcome]:
    parser = build_parser()
    dashed, argv = split_dashed_task(argv)
    arguments = parser.parse(argv)
    words = [dashed, *arguments.words] if dashed else arguments.words
    if len(words) < 2:
        raise parser.misuse(
            "a task and a verb are needed: fm-control <task> <verb>", details=_allowed_verbs()
        )
    task, verb = words[:2]
    if verb not in VERBS:
        raise parser.misuse(_not_a_verb(task, verb), details=_allowed_verbs())
    if words[2:]:
        parser.error(f"unexpected argument '{words[2]}'")
    options = _options_for(parser, verb, arguments)
    check_task_id(parser, task, status=1)
    host, as_json = parser.one_host(arguments), "json" in arguments
    if verb == "attach" and as_json:
        options["dry_run"] = True

    def work(context: Context) -> Outcome:
        if host is not None:
            from controlplane.fleet import relay

            if verb == "attach":
                return relay.attach(context, host, task, **options)
            words = [verb, *parser.spell(arguments, without=["note"])]
            text = ("--note-file", options.get("note"))
            return relay.run(context, host, "fm-control", task, words, as_json=as_json, text=text)
        if verb in _READ_ONLY:
            from importlib import import_module

            outcome: Outcome = import_module(f"controlplane.verbs.{verb}").run(context, task, **options)
            return outcome
        from controlplane.verbs import perform

        return perform(context, verb, task, **options)

    return work


def _options_for(parser: Parser, verb: str, arguments: argparse.Namespace) -> dict[str, Any]:
    for name, value in vars(arguments).items():
        takers = [each for each, (_, options) in VERBS.items() if name in options]
        if takers and verb not in takers and value not in (None, False):
            flag = f"--{name.replace('_', '-')}"
            parser.error(f"options such as {flag} apply to {' and '.join(map(repr, takers))} only")
    options = {name: getattr(arguments, name) for name in VERBS[verb][1]}
    if "note" in options:
        options["note"] = note_text(parser, options["note"])
    return options


def _allowed_verbs() -> list[str]:
    return ["allowed verbs:", *(f"  {verb}" for verb in VERBS)]


def _not_a_verb(task: str, verb: str) -> str:
    from controlplane.text import suggestion

    message = f"'{verb}' is not a control verb"
    if verb == "resume":
        return f"{message}: resuming is not deterministic across the verified adapters; use relaunch --resume"
    if task in VERBS:
        return f"{message}; the task comes first: fm-control {verb} {task}"
    return message + suggestion(verb, VERBS)


def main() -> None:
    run_command("fm-control", interpret)
