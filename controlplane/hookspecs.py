"""The whole plugin contract. Plugins import these names from `controlplane.sdk`.

A *backend* is a module in the entry-point group `fm_controlplane.backends`, under the backend's name. It
implements `fm_backend` and is imported only when a task uses it. Any other plugin is a module in
`fm_controlplane.plugins`; every command imports those, so they should import little themselves.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, final

import pluggy

from controlplane.errors import Unproven
from controlplane.harnesses.harness import Activity

if TYPE_CHECKING:
    from controlplane.effects import Effect
    from controlplane.results import Done
    from controlplane.store.home import Home
    from controlplane.store.record import Record

CONTRACT = 1
hookspec = pluggy.HookspecMarker("fm_controlplane")
hookimpl = pluggy.HookimplMarker("fm_controlplane")


# Backends. They know terminals, and nothing of agents, git or locks.


class Capability(enum.Enum):
    """What a backend can do beyond looking. A verb that needs more refuses before it changes anything."""

    CREATE = "create"
    SEND = "send"
    READ = "read"
    CLOSE = "close"
    ATTACH = "attach"
    WORKTREE = "worktree"
    PASTE = "paste"
    HISTORY = "history"


_METHODS = {
    **{each: (each.value,) for each in Capability},
    Capability.ATTACH: ("attach_command",),
    Capability.WORKTREE: ("find_worktree", "create_worktree", "remove_worktree"),
}


class Address(NamedTuple):
    """Where a record says that its endpoint is. Ids that the record lacks are None."""

    server: str  #: The backend's own name for one running runtime. Equal names share a snapshot.
    target: str  #: What success lines print after `endpoint=`.
    pane: str | None = None
    container: str | None = None
    scope: str | None = None


class Pane(NamedTuple):
    """One terminal in a snapshot. With neither `pid` nor `tty` its processes are unknown."""

    id: str
    container: str  #: The id of the tab, window or workspace that carries the label.
    label: str
    scope: str | None = None  #: What holds the container, where records name that too.
    pid: int | None = None  #: The process that the runtime started on this terminal.
    tty: str | None = None
    dead: bool = False  #: Known to have no process, such as a pane held open after its command ended.
    activity: Activity | None = None


class Snapshot(NamedTuple):
    """Every pane of one server. A pane that is in several scopes stands once for each."""

    panes: Sequence[Pane] = ()
    running: bool = True  #: False only if the server's socket is missing or refuses connections.
    container_ids: bool = True  #: False if `Pane.container` tells containers apart in this snapshot only.


class OwnedWorktree(NamedTuple):
    """A git worktree that the runtime made and manages, and the record keys that name it."""

    path: Path
    fields: Mapping[str, str]


class Backend:
    """A terminal runtime. An instance serves one command, which may call it from several threads for
    different servers.

    Every call to the runtime ends within `timeout` seconds. One that hangs, fails, or gets a short or odd
    reply raises `RuntimeUnknown`. Only `start` and `create` may start a server, and no method moves a
    person's focus. The core confirms each effect by taking another snapshot.
    """

    name: ClassVar[str]  #: The value of `backend=`, and the name of the entry point.
    contract: ClassVar[int]  #: The `CONTRACT` that it was written for, as a literal number.
    title: ClassVar[str] = ""  #: Its name in refusals, if that differs.
    #: What it can do follows from the methods that it has. This only narrows that.
    capabilities: ClassVar[frozenset[Capability]] = frozenset(Capability)
    #: True if a record's ids do not name the task, so that a record with no binding needs the proof.
    opaque_ids: ClassVar[bool] = True
    #: True if new labels should name the home too. The bare `fm-<id>` is then the second choice.
    scoped_labels: ClassVar[bool] = False
    #: True if `start` brings old panes back. Teardown then starts a stopped server, to close its own.
    restores_panes: ClassVar[bool] = False
    #: The record keys, besides `window`, that name one endpoint. Abandoning the endpoint drops them.
    endpoint_keys: ClassVar[tuple[str, ...]] = ()
    #: Control bytes that `send` cannot deliver.
    unsendable: ClassVar[bytes] = b""
    #: If the caller seems to be inside several runtimes, the highest is taken for the innermost.
    nesting: ClassVar[int] = 0
    #: The keys of its `[plugins.<name>]` table, and their types. Any other key is reported as a typo.
    setting_types: ClassVar[Mapping[str, type]] = {}

    @final
    @classmethod
    def can(cls, capability: Capability) -> bool:
        """Whether it has the methods that a capability calls for, and `capabilities` allows it."""
        has_them = all(getattr(cls, name) is not getattr(Backend, name) for name in _METHODS[capability])
        return has_them and capability in cls.capabilities

    def __init__(self, home: Home, settings: Mapping[str, Any], timeout: float) -> None:
        """Make no runtime call here. `settings` is the `[plugins.<name>]` table of the configuration."""
        self.home = home
        self.settings = settings
        self.timeout = timeout

    def runtime_version(self) -> str | None:
        """The version of the installed runtime, or None if it is not there."""
        raise NotImplementedError

    def surrounds_caller(self) -> bool:
        """Whether this command runs inside the runtime, going by its environment."""
        return False

    def validate(self, task: str, record: Record) -> Address:
        """Check the backend's own keys with no runtime call, or raise `Malformed`.

        The core has checked `window`, `worktree`, `project`, `backend` and the binding.
        """
        raise NotImplementedError

    def server_for(self, record: Record) -> str:
        """The server for a new endpoint: the one that `record` still names, else the caller's. Offline."""
        raise NotImplementedError

    def snapshot(self, server: str) -> Snapshot:
        """List every pane. Never return part of the list."""
        raise NotImplementedError

    def prove(self, address: Address, labels: Sequence[str], snapshot: Snapshot) -> Pane:
        """The live label proof: return the recorded pane, or raise `Unproven` with the link that failed.

        `labels` are the accepted ones, best first. This default suits most backends.
        """
        if not snapshot.running:
            raise Unproven("its server is not running")
        listed = [pane for pane in snapshot.panes if pane.id == address.pane]
        if not listed:
            raise Unproven(f"pane {address.pane} does not exist")
        scoped = [pane for pane in listed if address.scope in (None, pane.scope)]
        if not scoped:
            raise Unproven(f"pane {address.pane} is in {listed[0].scope}, not in {address.scope}")
        if len({pane.container for pane in scoped}) > 1:
            raise Unproven(f"more than one pane has the id {address.pane}")
        pane = scoped[0]
        if snapshot.container_ids and address.container not in (None, pane.container):
            raise Unproven(f"pane {pane.id} is in {pane.container}, not in the recorded {address.container}")
        if pane.label not in labels:
            raise Unproven(f"pane {pane.id} is under the label '{pane.label}', not '{labels[0]}'")
        if not label_is_unique(pane, labels, snapshot):
            raise Unproven(f"the task's label is also on another container than that of pane {pane.id}")
        return pane

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        """The binder: the record keys, `window` among them, that `validate` turns back into this pane."""
        raise NotImplementedError

    def start(self, server: str, record: Record) -> None:
        """`CREATE`: start a stopped server, and return once it has restored whatever it restores.

        A runtime that restores nothing may leave the start to `create`.
        """

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        """`CREATE`: open the user's shell in `directory`, alone in a new container labelled `label`.

        `record` tells where the task's last endpoint was, if it had one. The pane that is returned has
        a `pid` or a `tty`. Raise `Unproven` if the new pane cannot be told from somebody else's.
        """
        raise NotImplementedError

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        """`SEND`: deliver UTF-8 text and control bytes, unchanged, to this pane and no other."""
        raise NotImplementedError

    def check_input(self, server: str, pane: Pane) -> None:
        """`SEND`: raise `RuntimeUnknown` if `send` is bound to fail. Called before an agent is stopped."""

    def paste(self, server: str, pane: Pane, text: str) -> None:
        """`PASTE`: deliver `text` to this pane and no other, as one bracketed paste, and press no key.

        It is not empty, may pass 100 kB, and has no control character but tab and line feed. A line feed may
        arrive as a carriage return, and the brackets may be missing if the program has not asked for them.
        The text may still be on its way when this returns, and part of it may have arrived when this raises.
        `check_input` holds for a paste too.
        """
        raise NotImplementedError

    def read(self, server: str, pane: Pane) -> str:
        """`READ`: the text on the pane's screen."""
        raise NotImplementedError

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        """`HISTORY`: the last `lines` lines of scrollback and screen, or as many as the runtime gives.

        Blank lines at the end are left out. With `colour` the text keeps its colour escapes, if the runtime
        has them; it never has any other. The pane does not scroll.
        """
        raise NotImplementedError

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        """`READ`: many screens by pane id, for status, all within one `timeout`.

        Leave out any that cannot be had quickly and unnoticed. Without them status knows less of activity.
        """
        return {}

    def close(self, server: str, pane: Pane) -> None:
        """`CLOSE`: close this pane, and its container only if that holds nothing else."""
        raise NotImplementedError

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        """`ATTACH`: the command that takes a person to this pane. It is not run here."""
        raise NotImplementedError

    def find_worktree(self, server: str, label: str, record: Record) -> OwnedWorktree | None:
        """`WORKTREE`: the worktree whose id `record` holds; with no id there, the one named `label` in
        its project. None only if the runtime answered in full without it."""
        raise NotImplementedError

    def create_worktree(self, server: str, label: str, base: str, record: Record) -> OwnedWorktree:
        """`WORKTREE`: make a worktree of the record's project, named `label`, at commit `base`.

        Any `ControlError` but `RuntimeUnknown` means that none was made.
        """
        raise NotImplementedError

    def remove_worktree(self, server: str, record: Record) -> None:
        """`WORKTREE`: remove the recorded worktree. Its work has been rescued and its panes are closed."""
        raise NotImplementedError

    def release(self) -> None:
        """The command is ending: let go of any client or connection."""


def label_is_unique(pane: Pane, labels: Sequence[str], snapshot: Snapshot) -> bool:
    """Whether no other container has this pane's label, or a better one of `labels`."""
    as_good = labels[: labels.index(pane.label) + 1]
    return all(other.container == pane.container for other in snapshot.panes if other.label in as_good)


# Everything else: gates, launch wiring and cleanup.


class Runnable(Protocol):
    def run(self, context: Any, task: str) -> Done: ...


class Call(Protocol):
    """One verb on one task, with the task's control lock held. A dry run holds no lock."""

    verb: str
    task: str
    dry_run: bool
    #: The other options that were given, such as `harness`, `model`, `effort` and `legacy_record`.
    options: Mapping[str, Any]

    @property
    def force(self) -> bool: ...

    @property
    def record(self) -> Record: ...

    @property
    def has_changed_anything(self) -> bool: ...

    @property
    def home(self) -> Home: ...

    @property
    def config(self) -> Mapping[str, Any]:
        """The home's `config/controlplane.toml`."""

    def say(self, message: str) -> None:
        """Print a line of progress on standard error."""

    def warn(self, message: str) -> None:
        """Print a warning on standard error."""

    def changed(self, what: str | Effect, *subjects: object) -> None:
        """Note an effect, such as `removed the branch`, so that a later failure reports it."""

    def remember(self, key: str, value: object) -> None:
        """Journal a JSON value until the task is gone, or forget it with None. Prefix keys with your name."""

    def recall(self, key: str) -> Any:
        """What `remember` stored for this task, in this run or an earlier one; else None."""

    def hold_lock(self, path: Path, busy_message: str, *, wait: float = 0) -> None:
        """Take a lock of firstmate's kind until the verb ends. Holding it already is fine."""

    def holds_lock(self, path: Path) -> bool:
        """Whether this command holds that lock."""

    def run_in(self, home: Home, request: Runnable, task: str) -> Done:
        """Run a verb on a task of another home, as a part of this command. It is for the built-in plugins."""

    def agent_runs(self) -> bool:
        """Whether an agent of this task, or any other agent in its worktree, is alive now."""

    def strangers(self, directory: Path) -> Sequence[str]:
        """Describe each process now working in `directory` that is neither the task's, nor on its pane,
        nor the caller or one of its ancestors."""


@dataclass(slots=True, kw_only=True)
class Choice:
    """What to launch. It starts from the record; the user's options are applied after the hook."""

    harness: str
    model: str | None
    effort: str | None
    brief: Path
    #: False keeps notes out of the brief's file; the agent still gets them in its prompt.
    notes_in_brief: bool = True


@dataclass(slots=True, kw_only=True)
class Launch:
    """A launch in the making. Plugins may change `prompt` and add to the rest."""

    harness: str
    program: Path
    prompt: str
    arguments: list[str] = field(default_factory=list)  #: Placed before the prompt.
    environment: dict[str, str | None] = field(default_factory=dict)  #: None unsets a variable.
    fields: dict[str, str | None] = field(default_factory=dict)  #: Record keys; None removes one.


class Workspace(Protocol):
    """The files that teardown takes away. Each method may be run again after a crash."""

    @property
    def owned(self) -> bool:
        """False once the directory has passed to another task, or was never teardown's to remove."""

    def check(self) -> None:
        """Raise `Refusal` if removal is unsafe, changing nothing. Called before the stop, and after it."""

    def preview(self) -> Iterable[str]:
        """After `check`: one line for each thing that would be rescued or removed."""

    def preserve(self) -> None:
        """Keep everything that exists only here. The agent has stopped; its pane is still open."""

    def release(self) -> Mapping[str, Any]:
        """Remove the files, now that the pane is closed. The result joins the JSON output; its `left_to`
        names a task that has the directory now, and its `restore` is a command to print."""


class Hooks:
    """The hooks, in the order of their calls. To refuse, raise `Refusal`; any other exception refuses too."""

    @hookspec
    def fm_backend(self) -> type[Backend] | None:
        """Return the class of the backend that this entry point names."""

    @hookspec
    def fm_harnesses(self) -> Mapping[str, Mapping[str, Any]] | None:
        """Return harnesses by name, each with the keys of a `[harnesses.<name>]` table."""

    @hookspec
    def fm_admit(self, verb: str) -> None:
        """Refuse a caller. Called before a verb that changes anything looks at the home."""

    @hookspec(firstresult=True)
    def fm_delegate(self, call: Call) -> int | None:
        """Have another program do the whole verb, and return its exit status; else return None.

        Called before any lock is taken, with a record that has not been validated.
        """

    @hookspec
    def fm_check(self, call: Call) -> None:
        """A gate: refuse the verb, changing nothing. The record is valid and bound."""

    @hookspec(firstresult=True)
    def fm_provide_worktree(self, call: Call) -> Path | None:
        """On spawn, return a clean linked worktree of the record's project, or None for the default.

        A second call for the same task, after a crash, must return the same one.
        """

    @hookspec
    def fm_choose(self, call: Call, choice: Choice) -> None:
        """On relaunch, adjust the defaults."""

    @hookspec
    def fm_plan_launch(self, call: Call, launch: Launch) -> None:
        """Add to a launch, or refuse it, while the old agent still runs. Write nothing."""

    @hookspec
    def fm_wire_launch(self, call: Call, launch: Launch) -> None:
        """Write the launch's files. The old agent is gone, and `call.record` still describes it.

        Only `launch.fields` may still be changed.
        """

    @hookspec
    def fm_stopped(self, call: Call) -> None:
        """No agent runs now: it was stopped, had stopped already, or failed to launch."""

    @hookspec
    def fm_wired_files(self, call: Call) -> Iterable[str] | None:
        """Return the exact paths, relative to the worktree, of untracked files that are wiring, not work."""

    @hookspec(firstresult=True)
    def fm_pane_variables(self, task: str, record: Record) -> Mapping[str, str] | None:
        """Return variables that a supervisor exported in the task's pane, and that name this task.

        A process that has them all, has left the pane and works in the worktree is the task's.
        """

    @hookspec(firstresult=True)
    def fm_workspace(self, call: Call) -> Workspace | None:
        """Take over the files of a teardown, or return None for an ordinary git worktree."""

    @hookspec
    def fm_begin_teardown(self, call: Call) -> None:
        """Every check has passed, and the agent is about to be stopped."""

    @hookspec
    def fm_returning_slot(self, call: Call, worktree: Path) -> None:
        """The task's pool slot is about to go back to treehouse. Its work is rescued and its pane closed."""

    @hookspec
    def fm_state_files(self, call: Call) -> Iterable[Path] | None:
        """Return what `fm_clean_up` would remove, for a dry run to list."""

    @hookspec
    def fm_clean_up(self, call: Call) -> None:
        """Remove the plugin's state. The pane and worktree are gone, and the record goes next."""

    @hookspec
    def fm_torn_down(self, call: Call) -> Iterable[str] | None:
        """The record is gone. Return lines to print after the success line; a failure only warns."""

    @hookspec(firstresult=True)
    def fm_activity(self, home: Home, task: str, record: Record) -> Activity | None:
        """Say what a live agent is doing, if known. Status calls this with no lock; write nothing."""
