"""The dashboard's one screen, and its keys."""

from __future__ import annotations

import contextlib
import gc
import subprocess
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from controlplane.cli.wording.failures import explained
from controlplane.cli.wording.states import money, state_word
from controlplane.dashboard import actions
from controlplane.dashboard.dialog import Closed, Dialog
from controlplane.dashboard.facts import facts
from controlplane.dashboard.feed import Feed, Subject, View
from controlplane.dashboard.listing import STATE_STYLES, Listing, Task
from controlplane.dashboard.preview import Preview
from controlplane.dashboard.text import plain
from controlplane.errors import ControlError
from controlplane.survey.attention import by_urgency

#: The keys, their action, and the help's two columns.
_KEYS = (
    ("down,j", "move(1)", "↓ j", "the next task"),
    ("up,k", "move(-1)", "↑ k", "the one before"),
    ("home,g", "move(-99999)", "home g", "the most urgent"),
    ("end,G", "move(99999)", "", ""),
    ("enter", "attach", "enter", "attach; detach to come back (inside tmux: the prefix, then l or L)"),
    ("v", "swap", "v", "its screen in place of its last reply, or the other way round"),
    ("d", "diff", "d", "its diff, or back again; page up and page down scroll"),
    ("f", "facts", "f", "its title, its cost, and every file in which it will conflict"),
    ("pagedown,space", "page(1)", "", ""),
    ("pageup", "page(-1)", "", ""),
    ("s", "send", "s", "send a message"),
    ("a", "answer", "a", "answer its question, or pick a choice by its number"),
    ("m", "seen", "m", "mark it as seen"),
    ("i", "confirm('interrupt')", "i", "interrupt its turn"),
    ("r", "confirm('relaunch', 'resume')", "r", "relaunch its agent"),
    ("c", "check", "c", "run the project's check on it"),
    ("l", "confirm('land')", "l", "land its work"),
    ("h", "confirm('land', 'hand_back')", "h", "land it, or else hand the conflict or failure to its agent"),
    ("L", "land_ready", "L", "land every listed task that is idle and has work"),
    ("x", "confirm('teardown')", "x", "tear it down"),
    ("n", "spawn", "n", "start a new task"),
    ("p", "project", "p", "each project's tasks in turn, then all"),
    ("question_mark", "help", "", ""),
    ("q,ctrl+c", "leave", "q", "quit; the agents go on"),
)
_LEGEND = (
    "TO LAND counts commits, and * is uncommitted work. ✗ is what a task will conflict with.",
    "An old check ran on other files. COST is an estimate, and with + it may be higher.",
)
_HINTS = (
    *("? help", "q quit", "enter attach", "d diff", "s send", "a answer", "c check", "l land", "n new"),
    *("v screen/reply", "L land ready", "x teardown", "r relaunch", "i interrupt", "p project"),
)
_SIDE_BY_SIDE = 170
#: In these states the last reply says more than the screen.
_TURN_IS_OVER = ("finished", "idle", "asleep", "stopped")
_MOST_PROBLEMS = 3


class Board(Screen[None]):
    # With priority, a key's action has ended before the next key is read. So what is typed straight after
    # `s` is a message, and never commands.
    BINDINGS: ClassVar[list[BindingType]] = [Binding(*key[:2], priority=True) for key in _KEYS]
    DEFAULT_CSS = """
    Board > Static { height: auto; padding: 0 1; }
    Board #summary, Board #hints { height: 1; background: $panel; }
    Board #notes { max-height: 6; }
    Board Listing, Board Preview { text-wrap: nowrap; text-overflow: clip; }
    Board Listing { height: auto; max-height: 50%; }
    Board Preview { height: 1fr; border: round $primary; border-title-color: $text; }
    Board.wide Container { layout: horizontal; }
    Board.wide Listing { width: 52%; height: 1fr; max-height: 100%; }
    Board.wide Preview { width: 1fr; }
    """

    class Fed(Message):
        pass

    def __init__(self, feeds: Sequence[Feed]) -> None:
        super().__init__()
        self.listing, self.preview = Listing(), Preview()
        self._feeds, self._unbegun = feeds, list(feeds)
        self._bars = {name: Static(id=name) for name in ("summary", "notes", "hints")}
        self._project: str | None = None
        self._said: Sequence[str] = ()
        self._busy: set[str] = set()
        self._swapped = self._diff = self._told = self._warned = False

    def compose(self) -> ComposeResult:
        summary, *below = self._bars.values()
        yield from (summary, Container(self.listing, self.preview), *below)

    def on_mount(self) -> None:
        def tell() -> None:
            if not self._told:  # or they would pile up while a person is attached
                self._told = True
                self.post_message(self.Fed())

        for feed in self._feeds:
            feed.on_change = tell
        self.set_class(self.app.size.width >= _SIDE_BY_SIDE, "wide")
        self.set_interval(2, self.redraw)
        self.redraw()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _SIDE_BY_SIDE, "wide")
        self.redraw()

    def on_board_fed(self) -> None:
        self._told = False
        self.redraw()

    def on_listing_resized(self) -> None:
        self._ask_for_more()

    def on_listing_moved(self) -> None:
        self._swapped = False
        self._say()

    def redraw(self) -> None:
        tasks = [task for task in self._tasks() if self._project in (None, task.project)]
        self.listing.show(tasks)
        answered = all(feed.rows is not None for feed in self._feeds)
        empty = "No tasks. Press n to start one." if answered else "Looking…"
        otherwise = "The selected task has gone. Choose another." if tasks else empty
        self.preview.show(self.listing.selected, self._view, otherwise=otherwise)
        counts = Counter(task.row.state for task in tasks)
        summary = plain([self._project or "all projects"], "bold")
        for state, count in counts.items():
            summary.append(f"   {count} {state_word(state)}", STATE_STYLES.get(state, "dim"))
        if costs := [task.row.cost for task in tasks if task.row.cost is not None]:
            ran = (task.row for task in tasks if task.row.state != "queued")
            may_be_more = any(row.partial or row.cost is None for row in ran)
            summary.append(f"   {money(sum(costs), may_be_more)} estimated")
        problems = [line for feed in self._feeds for line in feed.problems][:_MOST_PROBLEMS]
        notes = [*(plain([line]) for line in self._said), *(plain([line], "yellow") for line in problems)]
        hints = Text()
        for key, does in (hint.split(" ", 1) for hint in _HINTS):
            if len(hints) + len(key) + len(does) + 3 <= self.app.size.width:
                hints.append(key, "bold yellow").append(f" {does}  ")
        for bar, text in zip(self._bars.values(), (summary, Text("\n").join(notes), hints), strict=True):
            if bar.content != text:
                bar.update(text)
            bar.display = bool(text)
        self.call_after_refresh(self._ask_for_more)

    @property
    def _view(self) -> View:
        if self._diff:
            return "diff"
        row = self.listing.selected and self.listing.selected.row
        has_replied = bool(row and row.state in _TURN_IS_OVER and row.said)
        return "reply" if has_replied != self._swapped else "screen"

    def _ask_for_more(self) -> None:
        task = self.listing.selected
        in_sight = [*([task] if task else []), *self.listing.in_sight]
        for feed in self._feeds:
            is_shown = task and task.feed is feed and task.row.state != "queued"
            subject = Subject(task.id, self._view) if task and is_shown else None
            feed.show(subject, [each.id for each in in_sight if each.feed is feed])
        for feed in [each for each in self._unbegun if each.rows is not None]:
            self._unbegun.remove(feed)
            feed.begin()
        if not gc.isenabled():
            gc.freeze()
            gc.enable()

    def _tasks(self) -> list[Task]:
        tasks = (Task(feed, row) for feed in self._feeds for row in (feed.rows or {}).values())
        return sorted(tasks, key=lambda task: (by_urgency(task.row), task.name))

    def _say(self, *lines: str) -> None:
        self._said = lines
        self.redraw()

    def action_move(self, step: int) -> None:
        self.listing.move(step)

    def action_page(self, step: int) -> None:
        self.preview.turn_page(step)

    def action_swap(self) -> None:
        self._swapped, self._diff = not self._swapped, False
        self._say()

    async def action_facts(self) -> None:
        if task := self.listing.selected:
            await self.app.push_screen(dialog := Dialog(task.name, {}))
            dialog.say([line.plain for line in facts(task)] or ["Nothing more is known of it."])

    def action_diff(self) -> None:
        self._diff = not self._diff
        self._say()

    def action_project(self) -> None:
        later = {task.project for task in self._tasks() if task.project > (self._project or "")}
        self._project, selected = min(later, default=None), self.listing.selected
        if not selected or self._project not in (None, selected.project):
            self.listing.cursor = None
        self._say()

    def action_leave(self) -> None:
        if self._busy and not self._warned:
            self._warned = True
            self._say(f"Still at work on {', '.join(self._busy)}. Press q again to cut that short.")
        else:
            self.app.exit()

    async def action_help(self) -> None:
        await self.app.push_screen(dialog := Dialog("Keys", {}))
        dialog.say([*(f"{keys:<8}{does}" for _, _, keys, does in _KEYS if does), *_LEGEND])

    async def action_confirm(self, verb: str, *turned_on: str) -> None:
        await self._on_selected(verb, lambda dialog, task: actions.confirm(dialog, task, verb, turned_on))

    async def action_check(self) -> None:
        await self._on_selected("check", actions.check)

    async def action_land_ready(self) -> None:
        if (name := "the ready tasks") in self._busy:
            self._say(f"Still at work on {name}.")
            return
        await self.app.push_screen(dialog := Dialog(f"land {name}", {}))
        self._start(name, actions.land_ready(dialog, self.listing.tasks), dialog)

    async def action_send(self) -> None:
        await self._on_selected("send to", actions.send, {"message": ""})

    async def action_answer(self) -> None:
        await self._on_selected("answer", actions.answer)

    async def action_spawn(self) -> None:
        row, host = self.listing.selected and self.listing.selected.row, self._feeds[0].host
        values: dict[str, str | bool] = {
            "task": "",
            "prompt": "",
            "project": (row and row.project) or "",
            "harness": (row and row.harness) or "",
            "model": "",
            "base": "",
            "unattended": False,
        }
        if host:
            values["host"] = (row and row.host) or host
        dialog = Dialog("new task", values)
        await self.app.push_screen(dialog)
        self._start("a new task", actions.spawn(dialog, self._feeds), dialog)

    def action_seen(self) -> None:
        async def look(task: Task) -> list[str]:
            await actions.off_screen(lambda: task.feed.fleet.peek(task.id))
            return []

        if task := self._free_task():
            self._start(task.name, look(task), task=task)

    async def action_attach(self) -> None:
        await self._on_selected("attach to", self._hand_over)

    async def _hand_over(self, dialog: Dialog, task: Task) -> list[str]:
        dialog.say(["Finding its pane…"])
        command = (await actions.off_screen(lambda: task.feed.fleet.attach(task.id))).command
        if dialog.closed:
            return []
        dialog.action_close()
        with tempfile.TemporaryFile("w+", errors="replace") as errors, self.app.suspend():
            try:
                failed = subprocess.call(command, stderr=errors)
            except OSError as error:
                return [f"cannot run {command[0]}: {error.strerror}"]
            errors.seek(0)
            return [f"Attaching to {task.name} failed.", *errors.read().splitlines()[-3:]] if failed else []

    def _free_task(self) -> Task | None:
        task = self.listing.selected
        if task and task.name not in self._busy:
            return task
        self._say(f"Still at work on {task.name}." if task else "No task is selected.")
        return None

    async def _on_selected(
        self,
        verb: str,
        action: Callable[[Dialog, Task], Awaitable[list[str]]],
        fields: Mapping[str, str] | None = None,
    ) -> None:
        if task := self._free_task():
            await self.app.push_screen(dialog := Dialog(f"{verb} {task.name}", fields or {}))
            self._start(task.name, action(dialog, task), dialog, task)

    def _start(
        self, name: str, action: Awaitable[list[str]], dialog: Dialog | None = None, task: Task | None = None
    ) -> None:
        async def run() -> None:
            said: list[str] = []
            try:
                with contextlib.suppress(Closed):
                    said = await action
                if dialog:
                    dialog.action_close()
            except ControlError as error:
                if dialog and not dialog.closed:
                    dialog.say(explained(error))
                else:
                    said = [f"{name}: {explained(error)[0]}", explained(error)[-1]]
            self._busy.discard(name)
            if task:
                task.feed.refresh(task.id)
            self._say(*said)

        self._busy.add(name)
        self._warned = False
        self.run_worker(run())


class Dashboard(App[None]):
    TITLE = "fm-fleet top"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, feeds: Sequence[Feed]) -> None:
        super().__init__()
        self._feeds = feeds

    def get_default_screen(self) -> Board:
        self._board = Board(self._feeds)
        return self._board

    async def action_quit(self) -> None:
        """Textual's own Ctrl+Q, which gets the same warning as q."""
        if isinstance(self.screen, Dialog):
            self.screen.action_close()
        self._board.action_leave()
