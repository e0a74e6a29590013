"""A box over the list. It takes every key from the moment that it opens."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from rich.columns import Columns
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from controlplane.dashboard.text import plain
from controlplane.text import printable


class Closed(Exception):
    """The person has left the dialog."""


class Field(Input):
    def on_paste(self, event: events.Paste) -> None:
        """An `Input` would keep the first line alone."""
        event.prevent_default().stop()
        self.replace(printable(" ".join(event.text.split())), *self.selection)


class Switch(Static, can_focus=True):
    """Textual's own `Checkbox` takes Enter for itself, and shows its state by colour alone."""

    class Submitted(Message):
        pass

    def __init__(self, value: bool) -> None:
        super().__init__()
        self._set(value)

    def on_key(self, event: events.Key) -> None:
        if event.key == "space":
            self._set(not self.value)
        elif event.key == "enter":
            self.post_message(self.Submitted())

    def on_click(self) -> None:
        self._set(not self.value)

    def _set(self, value: bool) -> None:
        self.value = value
        self.update(plain(["[x] yes" if value else "[ ] no; space turns it on"]))


class Dialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", priority=True)]
    DEFAULT_CSS = """
    Dialog { align: center middle; }
    Dialog > Vertical { width: 100; max-width: 96%; height: auto; padding: 0 1; border: round $accent; }
    Dialog VerticalScroll { height: auto; max-height: 70vh; }
    Dialog Horizontal { height: 1; }
    Dialog .label { width: 12; color: $text-muted; }
    Dialog Field { width: 1fr; }
    Dialog Switch:focus { text-style: reverse; }
    Dialog Switch { width: auto; }
    Dialog #keys { margin-top: 1; color: $accent; }
    """

    def __init__(self, title: str, fields: Mapping[str, str | bool]) -> None:
        super().__init__()
        self.closed = False
        self._title, self._body, self._hints = title, Static(), Static(id="keys")
        self._fields = {
            name: Switch(value) if isinstance(value, bool) else Field(printable(value), compact=True)
            for name, value in fields.items()
        }
        self._keys: Mapping[str, str] = {}
        self._pressed: asyncio.Future[str] | None = None

    @property
    def values(self) -> dict[str, Any]:
        return {name: field.value for name, field in self._fields.items()}

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = plain([self._title], "bold")
            for name, field in self._fields.items():
                yield Horizontal(Static(name, classes="label"), field)
            yield VerticalScroll(self._body, can_focus=not self._fields)
            yield self._hints

    def on_mount(self) -> None:
        self.set_focus(next(iter(self._fields.values()), self.query_one(VerticalScroll)))

    def say(self, lines: Iterable[str], keys: Mapping[str, str] | None = None) -> None:
        self._keys = {**(keys or {}), "escape": "close"}
        self._body.update(plain(lines))
        hints = (f"{key.replace('escape', 'esc')} {does}" for key, does in self._keys.items() if does)
        self._hints.update(Columns([plain([hint]) for hint in hints], padding=(0, 3)))

    def show_the_end(self) -> None:
        self.call_after_refresh(self.query_one(VerticalScroll).scroll_end, animate=False)

    async def ask(self, lines: Iterable[str], keys: Mapping[str, str] | None = None) -> str:
        """Which of `keys` is pressed. A key that came before the question does not count."""
        if self.closed:
            raise Closed
        self.say(lines, keys)
        self._pressed = asyncio.get_running_loop().create_future()
        if (key := await self._pressed) == "escape":
            raise Closed
        return key

    def on_key(self, event: events.Key) -> None:
        if not self._fields:
            self._press(event.key)

    def on_input_submitted(self) -> None:
        self._press("enter")

    def on_switch_submitted(self) -> None:
        self._press("enter")

    def action_close(self) -> None:
        self._press("escape")
        if not self.closed:
            self.closed = True
            self.dismiss()

    def _press(self, key: str) -> None:
        if key in self._keys and self._pressed and not self._pressed.done():
            self._pressed.set_result(key)
