"""The screen and keyboard of a proven agent: giving it text, and answering its questions."""

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from controlplane import next_steps
from controlplane.agents import guard, reporting
from controlplane.agents.settling import Idleness
from controlplane.agents.traffic import disown_input
from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses.harness import ANSWER_KEYS, CLICK, Harness, shows
from controlplane.hookspecs import Capability, Pane
from controlplane.processes.table import Process, children_of
from controlplane.processes.terminal import Terminal
from controlplane.store.journal import Typing
from controlplane.waiting import wait_for

_PRESSES = 3
_ARROWS = ("up", "down")
_REACTION_TIME = 1
_REPAINT = 0.3
_PASTE, _PASTED = "\x1b[200~", "\x1b[201~"
# Escape sequences, and every control character but tab and line feed.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# After these, Enter would accept a completion or begin a new line. A space closes them.
_OPEN_ENDED = re.compile(r"(?:(?<!\S)[@$#/]\S*|\\)\Z")
_QUIT = re.compile(r"\s*/(quit|exit)\s*")


class DialogShown(Exception):
    """The agent shows a dialog, which any key might answer. The argument names the dialog."""


def plain(text: str) -> str:
    """`text` with nothing in it that a terminal program would take for a key."""
    return _CONTROLS.sub("", re.sub(r"\r\n?", "\n", text)).strip("\n")


def whole_screen(harness: Harness, read: Callable[[], str], patience: float = _REACTION_TIME) -> str:
    """Read the screen until it shows an empty box or a question, and return it.

    A half-painted screen may hide a draft, or make an old message look like one. If `patience` runs out,
    return the last screen that showed a draft, or else the last one read.
    """
    screen, drafted = "", None

    def is_plain() -> bool:
        nonlocal screen, drafted
        screen = read()
        drafted = screen if shows(harness.draft, screen) else drafted
        return harness.has_empty_box(screen) or harness.activity(screen) == "blocked"

    if wait_for(is_plain, patience if harness.ready else 0, longest_pause=0.2):
        return screen
    return drafted or screen


class Console:
    def __init__(self, txn: Transaction, harness: Harness, pane: Pane, agent: Process) -> None:
        self.txn, self.harness, self.pane, self.agent = txn, harness, pane, agent
        self._terminal = Terminal(agent.tty)

    def screen(self) -> str:
        screen = self.txn.view.screen(self.pane) or ""
        self._require_listening()
        return screen

    # Text.

    def require_deliverable(self, text: str) -> None:
        backend = self.txn.backend
        at_once = backend.can(Capability.PASTE) and self._is_safe_at_once(text)
        if not at_once and "\n" in text and b"\x1b" in backend.unsendable:
            raise ControlError(
                "unsupported",
                f"{backend.name} cannot give this agent several lines that no shell could come to run",
                next_step=f"send one line, or first fm-control {self.txn.task_id} relaunch --resume",
            )

    def deliver(self, pending: Typing, note: Callable[[Typing], None], *, first: bool = False) -> None:
        """Put `pending`'s text in the box and submit it, or go on from the last step that `note` was given.

        `first` waits for the box of an agent that is starting. A dialog raises `DialogShown`.
        """
        with self._own_keys(quits=bool(_QUIT.fullmatch(pending["text"]))):
            self._deliver(pending, note, first=first)

    def _deliver(self, pending: Typing, note: Callable[[Typing], None], *, first: bool) -> None:
        if pending.get("entered"):
            # A killed command was about to press Enter, or had. One more does nothing to an empty box.
            if self.harness.activity(screen := self._unblocked()) != "blocked" and self._holds_text(
                screen, None
            ):
                self._submit()
            return
        if pending.get("by_line"):
            raise self._undelivered("may have got a part of it from a command that was killed")
        if "before" not in pending or not self._holds_text(self._unblocked(), pending["before"]):
            if first:
                self.await_start()
            pending = {**pending, "before": _digest(self._unblocked())}
            text = plain(pending["text"])
            self._paste(f"{text} " if _OPEN_ENDED.search(text) else text, pending, note)
        elif not self._settles(lambda _: True):
            raise self._undelivered("did not read it")
        note({**pending, "entered": True})
        reporting.signal(self.txn, "prompted", is_command=pending["text"].lstrip().startswith("/"))
        self._submit()

    def end_paste(self) -> None:
        """End a paste that was left open, by sending an empty one.

        An open paste hides its text and swallows keys; with none open this does nothing.
        """
        with self._own_keys():
            if not self._press(f"{_PASTE}{_PASTED}".encode(), self.txn.context.limits.settle_wait):
                raise self._undelivered("stopped reading")

    def await_start(self) -> str:
        """Wait until the agent is ready for text, and return its screen.

        Some programs paint their box early, and throw away what comes while they are still loading.
        """
        limits = self.txn.context.limits
        if not self._settles(self.harness.is_ready, limits.launch_wait):
            raise self._undelivered("showed no input box")
        wait_for(partial(Idleness(self.agent).lasted, _REACTION_TIME), limits.settle_wait * 6)
        return self._unblocked()

    def _paste(self, text: str, pending: Typing, note: Callable[[Typing], None]) -> None:
        txn = self.txn
        self.require_deliverable(text)
        at_once = self._is_safe_at_once(text)
        note({**pending, "by_line": not at_once})
        with (
            guard.draining(txn, self.agent)
            if guard.stands_behind(txn, self.agent)
            else contextlib.nullcontext()
        ):
            self._require_listening()
            txn.changed(Effect.TYPING_BEGUN)
            if at_once and txn.backend.can(Capability.PASTE):
                txn.backend.paste(txn.view.server, self.pane, text)
            elif "\n" not in text:
                self._press(text.expandtabs(4).encode())
            else:
                # A piece has its line break first, not last, so a shell that gets one runs nothing.
                keys = f"{_PASTE}{text.expandtabs(4)}{_PASTED}".replace("\n", "\r")
                for piece in [keys] if at_once else re.split("(?=\r)", keys):
                    if not self._press(piece.encode(), txn.context.limits.settle_wait):
                        raise self._undelivered("stopped reading")
                note(pending)
            if not self._settles(lambda screen: self._holds_text(screen, pending["before"])):
                raise self._undelivered("did not show it in its box")

    def _is_safe_at_once(self, text: str) -> bool:
        """Return whether one paste is safe: no shell would run the rest of `text` if the agent ended."""
        return (
            "\n" not in text
            or self.agent.session == self.agent.pid
            or guard.stands_behind(self.txn, self.agent)
        )

    def _holds_text(self, screen: str, before: int | None) -> bool:
        return shows(self.harness.draft, screen) if self.harness.draft else _digest(screen) != before

    def _submit(self) -> None:
        # A program that is still busy with the text may swallow an Enter.
        for attempt in range(1, _PRESSES + 1):
            before = self._unblocked()
            if self.harness.activity(before) == "blocked":
                raise self._undelivered("asks a question that Enter would answer")
            self.txn.backend.send(self.txn.view.server, self.pane, b"\r")
            patience = self.txn.context.limits.settle_wait * attempt / _PRESSES
            if wait_for(partial(self._has_left_the_box, before), patience):
                return
        raise self._undelivered("did not react to Enter")

    def _has_left_the_box(self, before: str) -> bool:
        screen = self.txn.view.screen(self.pane)
        if self.agent.again() is None:
            message = (
                f"{self.harness.name} ended as Enter was pressed, and may or may not have taken the text"
            )
            raise ControlError("prompt_undelivered", message)
        if screen is None or screen == before:
            return False
        if self.harness.draft and not self.harness.has_empty_box(screen):
            screen = whole_screen(self.harness, lambda: self.txn.view.screen(self.pane) or before, _REPAINT)
        return self.harness.activity(screen) == "blocked" or not shows(self.harness.draft, screen)

    def _settles(self, wanted: Callable[[str], bool], timeout: float | None = None) -> bool:
        """Wait for the `wanted` screen.

        Return whether it came, and the agent then read all its input and, unless it is working, went idle.
        """
        limits = self.txn.context.limits
        timeout = min(limits.settle_wait * 6, limits.launch_wait) if timeout is None else timeout
        if not wait_for(lambda: wanted(self._unblocked()), timeout, longest_pause=limits.poll * 4):
            return False
        idleness, quiet_since = Idleness(self.agent), time.monotonic()

        def has_read_it_all() -> bool:
            nonlocal quiet_since
            self._require_listening()
            if self._terminal.unread_bytes:
                quiet_since = time.monotonic()
            quiet = time.monotonic() - quiet_since
            return (idleness.lasted(0.1) and quiet > 0.05) or quiet > _REACTION_TIME

        return wait_for(has_read_it_all, timeout) and wait_for(
            lambda: wanted(self._unblocked()), limits.settle_wait
        )

    def _unblocked(self) -> str:
        if dialog := self.harness.dialog_on(screen := self.screen()):
            raise DialogShown(dialog)
        return screen

    # Questions.

    def keys_for(self, answer: str, screen: str | None = None) -> Sequence[str]:
        if keys := self.harness.keys_for(answer, screen or self.screen()):
            return keys
        raise ControlError(
            "no_such_answer",
            f"it is not known which keys say {answer} to this question of {self.harness.name}",
            next_step=f"read it with fm-control {self.txn.task_id} answer, and give --keys",
        )

    def say(self, answer: str) -> tuple[Sequence[str], bool]:
        """Answer yes or no. Return the keys that it took, and whether the question has gone."""
        harness, keys = self.harness, self.keys_for(answer, screen := self.screen())
        if keys[0].isdecimal():
            keys = self.keys_for(answer, screen := self._free_the_digits(screen))
        knows_the_mark = any(list(each.get(answer, ())) == ["enter"] for each in harness.answers)

        def is_marked(now: str) -> bool:
            return list(harness.keys_for(answer, now)) == ["enter"] or not knows_the_mark

        return keys, self.answer(keys, screen, is_marked)

    def answer(
        self,
        keys: Sequence[str],
        asked: str | None = None,
        is_marked: Callable[[str], bool] = lambda _: True,
    ) -> bool:
        """Press each key while a question shows. Return whether it has gone; raise if nothing changed.

        `asked` is the screen that the keys were chosen for. After an arrow, Enter needs `is_marked`.
        """
        asked = asked or self.screen()
        # Some choices of a dialog end the agent, and the user has then quit it.
        with self._own_keys(quits=(at_a_dialog := bool(self.harness.dialog_on(asked)))):
            has_gone = self._answer(keys, asked, is_marked)
        if at_a_dialog and self.agent.again():
            disown_input(self.agent)
        return has_gone

    def _answer(self, keys: Sequence[str], asked: str, is_marked: Callable[[str], bool]) -> bool:
        screen = asked
        for at, name in enumerate(keys):
            if self.harness.activity(screen) != "blocked":
                message = f"the question had gone after {at} of the keys, so the rest were not pressed"
                raise ControlError(
                    "no_question", message, next_step=next_steps.control(self.txn.task_id, "peek")
                )
            if name in _ARROWS and at < len(keys) - 1:
                screen = self._move_selection(name, screen)
                continue
            if name == "enter" and at and keys[at - 1] in _ARROWS and not is_marked(screen):
                raise self._unconfirmed(f"{self.harness.name} marks another choice, so nothing was chosen")
            self._press(self._click(screen) if name == CLICK else ANSWER_KEYS.get(name) or name.encode())
            self.txn.changed(Effect.KEY_PRESSED)
            screen = self._next_screen(
                screen, self.txn.context.limits.settle_wait if at == len(keys) - 1 else _REACTION_TIME
            )
        if screen == asked:
            raise self._unconfirmed(f"{self.harness.name} did not react to {' '.join(keys)}")
        return self.harness.activity(screen) != "blocked"

    def _click(self, screen: str) -> bytes:
        """What a terminal reports when the left button goes down and up on the answer."""
        offset, columns = self.harness.click_on(screen), _columns(self.agent)
        if offset is None or not columns:
            raise self._unconfirmed(f"it is not known where {self.harness.name} shows that answer")
        row, column = cell_at(screen, offset, columns)
        return f"\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m".encode()

    def _unconfirmed(self, message: str) -> ControlError:
        attach = next_steps.control(self.txn.task_id, "attach")
        return ControlError("answer_unconfirmed", message, next_step=attach)

    def keys_to_choose(self, number: int) -> Sequence[str]:
        menu = self.harness.menu_on(self.screen())
        if menu and number <= min(len(menu.choices), 9):
            return [str(number)]
        if menu and menu.selected and number <= len(menu.choices):  # its first digit would pick another
            steps = number - menu.selected
            return [*["down" if steps > 0 else "up"] * abs(steps), "enter"]
        raise ControlError(
            "no_such_answer",
            f"this question of {self.harness.name} has no choice {number}",
            next_step=f"read it with fm-control {self.txn.task_id} answer",
        )

    def choose(self, number: int) -> tuple[Sequence[str], bool]:
        """Pick a choice of the menu. Return the keys that it took, and whether the question has gone."""
        if (keys := self.keys_to_choose(number)) != [key := str(number)]:

            def is_marked(screen: str) -> bool:
                return (menu := self.harness.menu_on(screen)) is not None and menu.selected == number

            return keys, self.answer(keys, is_marked=is_marked)
        before = self._free_the_digits(self.screen())
        asked = self.harness.menu_on(before)
        if self.answer([key], before):
            return [key], True
        # In some menus a number only moves the mark. A next question would differ in more than that.
        after = self.screen()
        moved = asked and self.harness.menu_on(after) == asked._replace(selected=number)
        if moved and _words(after) == _words(before):
            return [key, "enter"], self.answer(["enter"])
        return [key], False

    def _free_the_digits(self, screen: str) -> str:
        """Bring a mark that a person has moved back to the first choice, and return the screen.

        On some choices a digit is typed into the choice's own text, such as the rule of an "always".
        """
        menu = self.harness.menu_on(screen)
        while menu and menu.selected and menu.selected > 1:
            with self._own_keys():
                earlier, screen = menu, self._move_selection("up", screen)
            menu = self.harness.menu_on(screen)
            is_the_same = menu and (menu.heading, len(menu.choices)) == (
                earlier.heading,
                len(earlier.choices),
            )
            if not (menu and is_the_same and menu.selected and menu.selected < (earlier.selected or 0)):
                raise self._unconfirmed(f"the mark of {self.harness.name} is astray, so nothing was chosen")
        return screen

    def _move_selection(self, arrow: str, before: str) -> str:
        """Press an arrow until the selection stays moved, and return the new screen.

        A dialog that has just come up may undo the move, and the next key would then choose something else.
        """
        for _ in range(_PRESSES):
            self._press(ANSWER_KEYS[arrow])
            self.txn.changed(Effect.KEY_PRESSED)
            self._next_screen(before, self.txn.context.limits.settle_wait)
            if not wait_for(lambda: self.screen() == before, _REACTION_TIME / 2):
                return self.screen()
        message = f"{arrow} did not move the selection of {self.harness.name}, so nothing was chosen"
        raise self._unconfirmed(message)

    def _next_screen(self, before: str, timeout: float) -> str:
        """The screen once it has changed and come to rest. An answer may well end the agent."""

        def now() -> str:
            return (self.txn.view.screen(self.pane) or before) if self.agent.again() else ""

        if wait_for(lambda: now() != before, timeout):
            wait_for(Idleness(self.agent).lasted, _REACTION_TIME)
        return now()

    # Keys.

    def _own_keys(self, *, quits: bool = False) -> contextlib.AbstractContextManager[None]:
        """Keys with which the user `quits` the agent through us count as the user's."""
        return contextlib.nullcontext() if quits else reporting.own_keys(self.txn, self.agent)

    def _press(self, keys: bytes, timeout: float = _REACTION_TIME) -> bool:
        """Send keys, and return whether the agent was seen to read them."""
        readers = [self.agent]
        for reader in readers:
            readers += [child for child in children_of(reader) if child.group == reader.group]
        self._require_listening()
        before = sum(reader.wakeups for reader in readers)
        self.txn.backend.send(self.txn.view.server, self.pane, keys)
        return wait_for(
            lambda: (
                not self.agent.again()
                or (sum(each.wakeups for each in readers) != before and not self._terminal.unread_bytes)
            ),
            timeout,
        )

    def _require_listening(self) -> None:
        now = self.agent.again()
        if now is None or not now.in_foreground or now.suspended:
            raise self._undelivered("ended or left the foreground")

    def _undelivered(self, cause: str) -> ControlError:
        return ControlError("prompt_undelivered", f"{self.harness.name} did not get the text: it {cause}")


def cell_at(screen: str, offset: int, columns: int) -> tuple[int, int]:
    """The row and column, from 1, of a character of the screen. A runtime may have joined wrapped rows."""
    import unicodedata

    def width(character: str) -> int:
        if unicodedata.category(character) in ("Mn", "Me", "Cf"):
            return 0
        return 2 if unicodedata.east_asian_width(character) in "WF" else 1

    *above, before = (sum(map(width, line)) for line in screen[:offset].split("\n"))
    rows = sum(max(-(-each // columns), 1) for each in above)
    return rows + before // columns + 1, before % columns + 1


def _columns(agent: Process) -> int | None:
    with contextlib.suppress(OSError):
        descriptor = os.open(agent.tty or "", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            return os.get_terminal_size(descriptor).columns
        finally:
            os.close(descriptor)
    return None


def _words(screen: str) -> list[str]:
    return re.findall(r"\w+", screen)


def _digest(screen: str) -> int:
    return zlib.crc32(screen.encode(errors="replace"))
