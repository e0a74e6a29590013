"""How to recognise, launch, interrupt and resume one agent program."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from controlplane.harnesses.menus import Menu, last_menu

Activity = Literal["working", "idle", "blocked"]
EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultra")
KEYS = {"escape": b"\x1b", "ctrl-c": b"\x03", "ctrl-u": b"\x15"}
#: Besides these, an answer may press any single character.
ANSWER_KEYS = {"enter": b"\r", "escape": b"\x1b", "up": b"\x1b[A", "down": b"\x1b[B"}
#: Among a harness's `answers`: a click on the text that the group `click` of `when` has matched.
CLICK = "click"
#: What a hook can say: a conversation has been opened; a turn began, asks, goes on, or is over in some way.
SIGNALS = ("opened", "began", "asked", "continued", "ended", "interrupted", "failed", "limited")
#: The name of the one dialog that `--trust` answers.
TRUST = "folder trust"
#: An exit is its user's doing only if keys were pressed within this long before it.
QUIT_SECONDS = 20
#: Input that was no person's is stamped this much too early.
SET_BACK = QUIT_SECONDS + 10
_NOTHING: Mapping[str, str] = MappingProxyType({})


class Harness(NamedTuple):
    """Every field but `name` is also a key of a `[harnesses.<name>]` table."""

    name: str
    #: Names or paths of its executable or script. The first one that is found is launched.
    programs: Sequence[str]
    #: Ends of the resolved path of its executable or script, in whole components; `*` is a wildcard.
    packages: Sequence[str] = ()
    #: First arguments that make it a daemon which several tasks share, and no agent.
    daemon_commands: Sequence[str] = ()
    #: The flag that keeps it away from such a daemon. Without it a turn outlives the process.
    standalone_flag: str = ""
    #: Whether a record's `harness=<name>-2` is this harness too.
    names_by_prefix: bool = True

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = _NOTHING
    #: The variables, such as its key, that it gets from whoever launches it. `*` is a wildcard.
    variables: Sequence[str] = ()
    unattended: Sequence[str] = ()
    unattended_environment: Mapping[str, str] = _NOTHING
    model: Sequence[str] = ()
    effort: Sequence[str] = ()
    efforts: Sequence[str] = EFFORTS
    #: Its own words for those efforts that it calls something else.
    effort_names: Mapping[str, str] = _NOTHING
    #: Empty if it takes no prompt as an argument. The prompt is then typed, once `ready` shows.
    prompt: Sequence[str] = ("{prompt}",)
    #: Whether it sends such an argument from behind its trust dialog. Unless `unattended`, it is then typed.
    attended_types_prompt: bool = False
    #: Whether its model can open a file that it is pointed at. If not, the brief is typed whole.
    opens_files: bool = True
    #: What shows that it is up: "raw" (it took the terminal), "alive", or a pattern on the screen.
    up: str = "raw"
    #: What it writes into the worktree for itself, as lines of a `.gitignore`. git is told to ignore those.
    own_files: Sequence[str] = ()

    #: Arguments that start a conversation under an id of our choosing.
    new_conversation: Sequence[str] = ()
    resume: Sequence[str] = ()
    #: Whether a resumed conversation loses a prompt that is given as an argument.
    resume_types_prompt: bool = False
    #: Whose format its saved conversations have: a key of `history.READERS`.
    history: str = ""

    #: Whose way of taking hooks for one launch it has: a key of `hooks.FORMATS`.
    hook_format: str = ""
    #: The signal that each of its events stands for, where its hooks are commands. `Event:tool` narrows one.
    hooks: Mapping[str, str] = _NOTHING

    interrupt: Sequence[str] = ("escape",)
    interrupt_gap: float = 0.2

    #: A pattern on the screen while it is still starting, so that a dialog may yet come.
    starting: str = ""
    #: A pattern on the screen once its input box takes text.
    ready: str = ""
    #: A pattern on the screen while its box holds text that has not been submitted.
    draft: str = ""
    #: Whether a message that is submitted during a turn is kept, and not lost or left in the box.
    queues: bool = False
    #: Beginnings that make it give a message to a shell, and not to its model.
    shell_signs: Sequence[str] = ("!",)
    #: A pattern on the screen while a turn runs.
    working: str = ""
    #: A pattern on the screen while a job that a turn began runs in the background.
    background: str = ""
    #: A pattern on the screen while a list of completions is open, which takes one Escape for itself.
    popup: str = ""
    #: Patterns of questions that hold up a turn, and that an interrupt may dismiss.
    blocked: Sequence[str] = ()
    #: Patterns, by name, of dialogs that no key may reach unless the user asks for an answer.
    dialogs: Mapping[str, str] = _NOTHING
    #: A pattern on the screen while it runs on in a folder that the user has refused to trust.
    distrusted: str = ""
    #: The keys for `yes`, this once, and for `no`, while the pattern `when` shows. The first fit counts.
    answers: Sequence[Mapping[str, Any]] = ()

    @property
    def interrupt_keys(self) -> list[bytes]:
        return [KEYS[key] for key in self.interrupt]

    def types_prompt(self, *, unattended: bool, resumed: bool) -> bool:
        """Whether a launch's prompt is typed, and not given as an argument."""
        is_unsafe = (resumed and self.resume_types_prompt) or (self.attended_types_prompt and not unattended)
        return is_unsafe or not self.prompt

    def dialog_on(self, screen: str) -> str | None:
        return next((name for name, pattern in self.dialogs.items() if shows(pattern, screen)), None)

    def keys_for(self, answer: str, screen: str) -> Sequence[str]:
        return next((each.get(answer, ()) for each in self.answers if shows(each["when"], screen)), ())

    def click_on(self, screen: str) -> int | None:
        """Where in the screen a `CLICK` goes. A message further up may quote the question."""
        for each in self.answers:
            if found := list(re.finditer(each["when"], screen, re.MULTILINE)):
                return found[-1].start(CLICK) if found[-1].groupdict().get(CLICK) else None
        return None

    def is_ready(self, screen: str) -> bool:
        return shows(self.ready, screen) and not shows(self.starting, screen)

    def has_empty_box(self, screen: str) -> bool:
        return self.is_ready(screen) and not shows(self.draft, screen)

    def is_working(self, screen: str) -> bool:
        return shows(self.working, screen)

    def menu_on(self, screen: str) -> Menu | None:
        """Return the numbered menu that awaits a key, if there is one."""
        if self.is_ready(screen):
            return None  # while the box takes text, a list is only text
        if shows(self.starting, screen.rstrip().rpartition("\n")[2]):
            return None  # the menu above was answered, and stays on the screen while the program restarts
        return last_menu(screen)

    def activity(self, screen: str) -> Activity | None:
        """What the screen shows it doing, or None if that cannot be told."""
        if self.dialog_on(screen) or any(shows(pattern, screen) for pattern in self.blocked):
            return "blocked"
        if self.menu_on(screen):
            return "blocked"
        if self.is_working(screen):
            return "working"
        return "idle" if self.working and self.is_ready(screen) else None


def shows(pattern: str, screen: str) -> bool:
    """Whether a declared pattern is on the screen. `^` and `$` stand for the ends of a line."""
    return bool(pattern and re.search(pattern, screen, re.MULTILINE))


def is_answer_key(name: str) -> bool:
    return name in ANSWER_KEYS or (len(name) == 1 and name.isprintable())
