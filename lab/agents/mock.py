"""A model server on loopback that answers, streams, calls a tool or fails, and logs all that it does."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import select
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal, NamedTuple
from unicodedata import normalize

from lab.agents.dialects import Call, Event, Response, Usage, dialect_of, newly_said, shell_tool

ANSWER = "The mock has answered."
_STREAM_PAUSE = 0.3
_POINTER = re.compile(r"Read the brief at (/\S+) and follow it exactly")
# grok offers its tools also when it asks for a summary of the turn.
_ASIDE = re.compile(r"in the agent's reply</system-reminder>\Z")

#: How long after a refusal the usage limit is said to end.
LIMIT_SECONDS = 3600

#: `silence` lasts until the agent hangs up.
Reply = Literal["answer", "stream", "tool", "error", "limit", "silence"]


class Served(NamedTuple):
    """A response that was sent to its end."""

    model: str
    usage: Usage
    aside: bool  #: Whether it was a title or a summary, and no part of the conversation.
    turn: Turn


@dataclass(eq=False)
class Turn:
    """One request of an agent's conversation, which holds the whole history, and how it is met."""

    path: str
    body: str = field(repr=False)
    answers: int  #: How many of the model's it holds.
    said: str = field(repr=False)  #: What it holds after the last of them.
    open: bool = True
    endless: bool = False
    reply: Reply = "answer"
    answer: str = ANSWER
    command: str = ""
    tool: tuple[str | None, Event] | None = None
    resets_at: int = 0
    ended_at: float | None = None


class MockModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, tool_command: str, *, has_tools: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tool_command, self.has_tools = tool_command, has_tools
        #: How turns are met. A tool is called once; after that they are answered.
        self.reply: Reply = "answer"
        self.answer = ANSWER
        self.pause = 0.0  #: Seconds before each response of the conversation.
        #: The name and arguments of the tool to call, in place of `tool_command`. No name is the shell.
        self.tool: tuple[str | None, Event] | None = None
        self.turns: list[Turn] = []
        self.served: list[Served] = []
        self.numbers = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def meet(self, turn: Turn) -> None:
        """Say in `turn` how it is met. Its response waits until this returns."""
        turn.reply, self.reply = self.reply, "answer" if self.reply == "tool" else self.reply
        self.turns.append(turn)
        time.sleep(self.pause)
        turn.answer, turn.command, turn.tool = self.answer, self.tool_command, self.tool
        turn.resets_at = int(time.time()) + LIMIT_SECONDS

    @property
    def streaming(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.open]

    @property
    def told(self) -> str:
        """All that the model has been told. A request that only adds to an unanswered one counts for that."""
        parts = [turn.said for turn in self.turns[:1]]
        for last, turn in itertools.pairwise(self.turns):
            adds = turn.answers == last.answers and turn.said != last.said
            parts.append(turn.said.removeprefix(last.said) if adds else turn.said)
        return "\n".join(parts)

    @staticmethod
    def open_brief(pointer: re.Match[str]) -> str:
        """A model that is pointed at its brief reads it."""
        return json.dumps(Path(pointer[1]).read_text())[1:-1]

    def times_told(self, text: str) -> int:
        return normalize("NFC", self.told).count(normalize("NFC", text))  # claude composes accents

    def turn_with(self, text: str) -> Turn | None:
        """The first turn that held this text."""
        return next((turn for turn in self.turns if json.dumps(text)[1:-1] in turn.body), None)


class _Handler(BaseHTTPRequestHandler):
    server: MockModel

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if (dialect := dialect_of(self.path)) is None:
            self.send_error(404)
            return
        mock = self.server
        request = json.loads(_POINTER.sub(mock.open_brief, body.decode()) if mock.has_tools else body)
        turn = Turn(self.path, json.dumps(request), *newly_said(request))
        # A request without tools only asks for a title or a summary.
        aside = bool((mock.has_tools and not request.get("tools")) or _ASIDE.search(turn.said))
        if not aside:
            mock.meet(turn)
        turn.endless = turn.reply == "stream"
        with contextlib.suppress(OSError):
            if turn.reply == "silence":
                select.select([self.connection], [], [])
            elif turn.reply in ("error", "limit"):
                self._refuse(turn)
            else:
                response = self._response(request, turn)
                self._stream(dialect(response))
                mock.served.append(Served(response.model, response.usage, aside, turn))
        turn.open, turn.ended_at = False, time.time()

    def _response(self, request: Event, turn: Turn) -> Response:
        mock, call = self.server, None
        number = next(mock.numbers)
        if turn.reply == "tool":
            name, arguments = turn.tool or (None, None)
            call = Call(f"call_{number}", name or shell_tool(request), turn.command, arguments)
        # Google's API names the model in the path.
        model = request.get("model") or self.path.rpartition("/")[2].partition(":")[0]
        pieces = self._thoughts(turn) if turn.endless else [turn.answer]
        # No two responses have the same counts, so a total shows one that is lost or counted twice.
        usage = Usage(input=1000 + number, cached=200 + number, output=30 + number)
        return Response(f"response_{number}", model, pieces, call, usage)

    def _stream(self, events: Iterator[Event]) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if "/chat/" in self.path:
            self.wfile.write(b"data: [DONE]\n\n")

    def _refuse(self, turn: Turn) -> None:
        """A server error, or a usage limit as each provider words it. Both ask not to be retried."""
        status, headers = 500, {"content-type": "application/json", "x-should-retry": "false"}
        error: Event = {"type": "api_error", "message": "The mock has broken down."}
        if turn.reply == "limit":
            status, resets_at = 429, turn.resets_at
            kind = "usage_limit_reached" if self.path.endswith("/responses") else "rate_limit_error"
            error = {"type": kind, "message": "The usage limit has been reached", "resets_at": resets_at}
            if "/chat/" in self.path:
                headers["retry-after"] = str(LIMIT_SECONDS)
            headers |= {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
                "anthropic-ratelimit-unified-reset": str(resets_at),
            }
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _thoughts(self, turn: Turn) -> Iterator[str]:
        # No two pieces are alike, or an agent would see a loop and end the turn itself.
        for number in itertools.takewhile(lambda _: turn.endless, itertools.count()):
            yield f"Thought {number}.\n"
            if select.select([self.connection], [], [], _STREAM_PAUSE)[0]:
                raise ConnectionResetError

    def log_message(self, format: str, *args: object) -> None:
        pass
