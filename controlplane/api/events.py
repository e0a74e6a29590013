"""`fm-fleet events`: the fleet's history, and each change as it comes."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from controlplane import programs
from controlplane.api.follower import Follower
from controlplane.api.ssh import Host
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.events import Event
from controlplane.results import (
    SCHEMA,
    Result,
    name_of,
)
from controlplane.store.config import seconds
from controlplane.survey.past import WATCH, whole_history
from controlplane.text import parse_duration, printable
from controlplane.verbs.log import Happening
from controlplane.verbs.request import HomeRequest, option

Entry = Mapping[str, Any]
_NOTIFY_ON_A_MAC = (
    "on run words\ndisplay notification (item 2 of words) with title (item 1 of words)\nend run"
)


class Happenings(Result):
    events: Sequence[Happening]
    complete: bool = True  #: False if a host was lost.

    @property
    def exit_code(self) -> int:
        return int(not self.complete)


@dataclass(frozen=True, kw_only=True)
class Events(HomeRequest[Happenings]):
    """What has happened to the fleet, oldest first: each verb's result, and each new state that was seen."""

    streams = True
    since: float | str | None = option(
        "only those of the last AGE, such as 12h", "AGE", convert=parse_duration
    )
    follow: bool = option("go on, with each change as it comes", short="-f")
    notify: bool = option("follow, and say on the desktop or the terminal when an agent needs you")
    exec: str | None = option(
        "run this for each event, or with --follow for each new one; see FM_EVENT_*", "COMMAND"
    )

    @property
    def _follows(self) -> bool:
        return self.follow or self.notify

    def run(self, context: Context) -> Happenings:
        context.home.require()
        if not self._follows:
            return self._tell(context, iter([whole_history(context.home)]))
        follower = Follower(context)
        batches = (
            ({**entry, "live": turn > 0} for entry in batch) for turn, batch in enumerate(follower.batches())
        )
        return self._tell(context, batches, follower.ring)

    def across(self, context: Context, hosts: Sequence[str]) -> Happenings:
        known = context.trusted_setting("hosts", {})
        words = ["events", "--json"]
        if self._follows:
            words.append("--follow")
        with contextlib.closing(
            _from_hosts(context, [Host(each, known) for each in hosts], words)
        ) as batches:
            outcome = self._tell(context, batches)
        return outcome.but(complete=not context.warnings)

    def _tell(
        self,
        context: Context,
        batches: Iterator[Iterable[Entry]],
        ring: Callable[[str], None] = lambda _: None,
    ) -> Happenings:
        from concurrent.futures import ThreadPoolExecutor

        told: list[Entry] = []
        start = 0 if self.since is None else time.time() - float(self.since)
        # Commands run one at a time and in order, while a slow one holds up no event and no notice.
        commands, notices = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        try:
            for batch in batches:
                for entry in (each for each in batch if each["event"] != "effect" and each["at"] >= start):
                    context.listener(Event("history", line_for(entry), entry))
                    if not (self._follows or context.caller.prints_streams):
                        told.append(entry)
                    if self.exec and (entry.get("live") or not self._follows):
                        commands.submit(_run, context, self.exec, entry)
                    if self.notify and entry.get("live") and _needs_you(entry):
                        ring(entry["task"])
                        notices.submit(notify, context, _name(entry), entry["message"])
                context.listener(Event("waiting", ""))  # a listener ends this by raising
            commands.shutdown()
        finally:
            for pool in (commands, notices):
                pool.shutdown(wait=False, cancel_futures=True)
        return Happenings(events=[Happening.from_json(each) for each in told])


def line_for(entry: Entry) -> str:
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry["at"]))
    reason = f": {entry['message']}" if entry["event"] == "failed" else ""
    died = entry["verb"] == WATCH and entry["event"] == "stopped"
    verb_failed = reason and entry["verb"] != WATCH
    what = f"{entry['verb']} failed" if verb_failed else "died" if died else entry["event"]
    return f"{at}  {_name(entry)}  {'torn down' if what == 'complete' else what}{reason}"


def _name(entry: Entry) -> str:
    return name_of(entry["task"], entry.get("host"))


def _needs_you(entry: Entry) -> bool:
    return bool(entry["verb"] == WATCH and entry["event"] != "working")


def _run(context: Context, command: str, entry: Entry) -> None:
    variables = {f"FM_EVENT_{key.upper()}": printable(str(value)) for key, value in entry.items()}
    try:
        done = programs.run(
            ["sh", "-c", command],
            timeout=seconds("FM_CONTROL_EXEC_WAIT", 60),
            env={**context.caller.environment, "FM_HOME": str(context.home.path), **variables},
            stdin=f"{json.dumps({'schema': SCHEMA, **entry})}\n".encode(),
        )
        for line in (done.stdout + done.stderr).decode(errors="replace").splitlines():
            context.say(line)
        trouble = done.status and f"exit status {done.status}"
    except ControlError as error:
        trouble = error.message
    if trouble:
        context.say(f"warning: the command failed for {_name(entry)} {entry['event']}: {trouble}")


def notify(context: Context, title: str, text: str) -> None:
    argv = ["osascript", "-e", _NOTIFY_ON_A_MAC] if sys.platform == "darwin" else ["notify-send"]
    # Over ssh the desktop is not the one in front of the person.
    if "SSH_CONNECTION" not in os.environ:
        with contextlib.suppress(ControlError):
            if not programs.run([*argv, "--", printable(title), printable(text)], timeout=5).status:
                return
    context.listener(Event("alert", f"{title}: {text}"))


def _from_hosts(
    context: Context, hosts: Sequence[Host], words: Sequence[str]
) -> Generator[list[Entry], None, None]:
    """Until every host's command has ended. One that fails is a warning."""
    arrived: queue.SimpleQueue[Entry | tuple[Host, str]] = queue.SimpleQueue()

    def listen(host: Host, program: subprocess.Popen[bytes]) -> None:
        said = b""
        for line in program.stdout or ():
            with contextlib.suppress(ValueError, LookupError):
                entry = json.loads(line[line.index(b'{"schema":') :])
                if entry.pop("schema") == SCHEMA and entry.keys() >= {
                    "task",
                    "event",
                    "at",
                    "verb",
                    "message",
                }:
                    arrived.put({**entry, "host": host.name})
                continue
            said = line if not said.startswith(b"error") else said
        failed = program.wait() or "--follow" in words
        arrived.put((host, (said.decode(errors="replace").strip() or "it has ended") if failed else ""))

    with contextlib.ExitStack() as stack:
        for host in hosts:
            pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            program = subprocess.Popen(host.command("fm-fleet", words), start_new_session=True, **pipes)
            stack.callback(program.terminate)
            threading.Thread(target=listen, args=(host, program), daemon=True).start()
        left = len(hosts)
        while left:
            try:
                item = arrived.get(timeout=0.5)
            except queue.Empty:
                yield []
                continue
            if not isinstance(item, tuple):
                yield [item]
                continue
            left -= 1
            if item[1]:
                context.warn(f"no more events come from {item[0].name}: {item[1]}")
