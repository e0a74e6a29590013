"""A model server on loopback that answers, streams for ever or calls a tool, and keeps what it was sent."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import select
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal
from unicodedata import normalize

from lab.agents.dialects import Call, dialect_of, newly_said, shell_tool

ANSWER = "The mock has answered."
_STREAM_PAUSE = 0.3
# grok offers its tools also when it asks for a summary of the turn.
_ASIDE = re.compile(r"in the agent's reply</system-reminder>\Z")

Reply = Literal["answer", "stream", "tool"]


@dataclass(eq=False)
class Turn:
    """One request of an agent's conversation. It holds the whole history."""

    path: str
    body: str
    answers: int  #: How many of the model's it holds.
    said: str  #: What it holds after the last of them.
    open: bool = True
    endless: bool = False


class MockModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, tool_command: str, *, has_tools: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tool_command, self.has_tools = tool_command, has_tools
        #: How turns are met. A tool is called once; after that they are answered.
        self.reply: Reply = "answer"
        self.turns: list[Turn] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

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
        request, mock = json.loads(body), self.server
        turn, reply = Turn(self.path, json.dumps(request), *newly_said(request)), "answer"
        # A request without tools only asks for a title or a summary.
        if (request.get("tools") or not mock.has_tools) and not _ASIDE.search(turn.said):
            reply, mock.reply = mock.reply, "answer" if mock.reply == "tool" else mock.reply
            mock.turns.append(turn)
        turn.endless = reply == "stream"
        pieces = self._thoughts(turn) if turn.endless else [ANSWER]
        call = (
            Call(f"call_{len(mock.turns)}", shell_tool(request), mock.tool_command)
            if reply == "tool"
            else None
        )
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in dialect(pieces, call):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if "/chat/" in self.path:
                self.wfile.write(b"data: [DONE]\n\n")
        turn.open = False

    def _thoughts(self, turn: Turn) -> Iterator[str]:
        # No two pieces are alike, or an agent would see a loop and end the turn itself.
        for number in itertools.takewhile(lambda _: turn.endless, itertools.count()):
            yield f"Thought {number}.\n"
            if select.select([self.connection], [], [], _STREAM_PAUSE)[0]:
                raise ConnectionResetError

    def log_message(self, format: str, *args: object) -> None:
        pass
