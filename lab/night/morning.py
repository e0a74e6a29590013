"""What must be true after the night. Git and the mock's log are the witnesses."""

from __future__ import annotations

import itertools
import time
from typing import Any

from lab.night.model import QUESTION, ScriptedModel
from lab.night.script import held_back
from lab.story import Story

Line = dict[str, Any]


def check(story: Story, model: ScriptedModel, start: str, began: float) -> None:
    """`start` is the base's commit of the evening, and `began` its time."""
    story.command("fm-fleet", "report", f"--since={time.time() - began:.0f}s")
    report = story.sandbox.ok("fm-fleet", "report", f"--since={time.time() - began}", "--json").json
    _check_tasks(story, model, report)
    _check_base(story, model, report, start)
    _check_prompts(story, model, report)
    _check_tokens(story, model, report)
    _check_nothing_is_done_again(story, model)


def _names(lines: list[Line]) -> list[str]:
    return sorted(line["task"] for line in lines)


def _check_tasks(story: Story, model: ScriptedModel, report: Line) -> None:
    tasks = [part.task for part in model.parts.values()]
    asking, behind = {task.name for task in tasks if task.trouble == "asks"}, held_back(tasks)
    landing = model.parts.keys() - asking - behind
    wanted = {"landed": landing, "needs_you": asking, "waiting": behind, "running": (), "dropped": ()}
    story.check_same(
        f"{len(landing)} have landed: all but the one that asks, and what waits for it",
        {group: _names(report[group]) for group in wanted},
        {group: sorted(names) for group, names in wanted.items()},
    )
    (line,) = report["needs_you"]
    story.check(
        "the report gives its question",
        "question" in line["reason"] and QUESTION in f"{line['reason']} {line['said']}",
        line,
    )
    heard = {name for name, part in model.parts.items() if part.turns}
    story.check_same("the model has heard from no task that waits", heard, landing | asking)
    worktrees = story.sandbox.git(story.sandbox.project, "worktree", "list").splitlines()
    story.check("only the one that asks still has a worktree", len(worktrees) == 2, worktrees)


def _check_base(story: Story, model: ScriptedModel, report: Line, start: str) -> None:
    sandbox, project = story.sandbox, story.sandbox.project
    pointed_to = sandbox.git(project, "log", "--walk-reflogs", "--format=%H", "main").split()[::-1]
    commits = pointed_to[pointed_to.index(start) + 1 :]
    story.check_same(
        "the base has moved once for each landing, to the report's commit",
        [line["commit"] for line in report["landed"]],
        commits,
    )
    sandbox.git(project, "clone", "-q", ".", copy := sandbox.root / "copy")
    red, lines = [], []
    for before, commit in itertools.pairwise([start, *commits]):
        sandbox.git(copy, "checkout", "-q", commit)
        has_half_a_part = any(path.read_text() != "whole\n" for path in copy.glob("parts/*"))
        if has_half_a_part or sandbox.run("sh", "check.sh", cwd=copy).status:
            red.append(commit)
        counts = [row.split() for row in sandbox.git(copy, "diff", "--numstat", before, commit).splitlines()]
        lines.append([sum(int(row[side]) for row in counts) for side in (0, 1)])
    story.check(f"at each of those {len(commits)} it passes its check, with no half-done work", not red, red)
    story.check_same(
        "the report's lines are git's", [[line["added"], line["removed"]] for line in report["landed"]], lines
    )
    story.check_same(
        "its checkout has the work of those tasks, and of no other",
        (sorted(path.name for path in project.glob("parts/*")), sandbox.git(project, "status", "--short")),
        (_names(report["landed"]), ""),
    )


def _check_prompts(story: Story, model: ScriptedModel, report: Line) -> None:
    parts = model.parts
    pairs = {frozenset((name, part.task.beside or name)) for name, part in parts.items() if part.task.mend}
    story.check_same(
        "of two tasks that clash, one had its work handed back, once",
        [sum(parts[name].hand_backs for name in pair) for pair in pairs],
        [1] * len(pairs),
    )
    story.check_same(
        "each task's attempts are one more than the hand-backs that the model saw",
        {line["task"]: line["attempts"] for line in report["landed"]},
        {name: 1 + parts[name].hand_backs for name in _names(report["landed"])},
    )
    afresh = [
        name
        for name, part in parts.items()
        if any(last.reply == "tool" and not turn.answers for last, turn in itertools.pairwise(part.turns))
    ]
    story.check("no task was begun twice, or lost its conversation", not afresh, afresh)
    needless = [said for part in parts.values() for said in part.needless]
    needless += [turn.said for turn in model.turns if not model.part_of(turn)]
    needless += [
        turn.said for part in parts.values() if part.task.trouble == "asks" for turn in part.turns[2:]
    ]
    story.check(
        "no agent was prompted without cause, and nothing answered the question", not needless, needless
    )
    for part in parts.values():
        for refused, turn in itertools.pairwise(part.turns):
            if refused.reply == "limit":
                early_by = refused.resets_at - (turn.ended_at or 0)
                story.check(f"{part.task.name} went on only after its limit's reset", early_by <= 0, early_by)


def _check_tokens(story: Story, model: ScriptedModel, report: Line) -> None:
    """codex does not record the call that makes a conversation's title, nor does a claude that is killed."""
    lines = [*report["landed"], *report["needs_you"], *report["waiting"]]
    wrong = {}
    for line in lines:
        served = sum(each.usage.total for each in model.served_to(line["task"]))
        titles = [each.usage.total for each in model.served_to(line["task"], asides=True)]
        right = {
            served + sum(some) for n in range(len(titles) + 1) for some in itertools.combinations(titles, n)
        }
        if (line["tokens"] or 0) not in right:
            wrong[line["task"]] = f"{line['tokens']} reported; {served} served, and for titles {titles}"
    story.check("each task's tokens are those that the model served it", not wrong, wrong)
    total = report["totals"]["tokens"]
    story.check_same(
        f"they add up to the total, {total:,}", sum(line["tokens"] or 0 for line in lines), total
    )
    if unrecorded := sum(each.usage.total for each in model.served) - total:
        story.tell(f"({unrecorded:,} more went on conversations' titles, which the agents did not record)")


def _check_nothing_is_done_again(story: Story, model: ScriptedModel) -> None:
    sandbox = story.sandbox
    before = len(model.turns), sandbox.git(sandbox.project, "rev-parse", "main")
    queued = sandbox.ok("fm-fleet", "queue", "../plan.toml", "--json", cwd=sandbox.project).json["tasks"]
    ran = sandbox.run("fm-fleet", "run")
    story.check_same(
        "to queue the plan and run it again does nothing",
        (
            [each["task"] for each in queued if not each["already"]],
            ran.status,
            (len(model.turns), sandbox.git(sandbox.project, "rev-parse", "main")),
        ),
        ([], 1, before),
    )
