"""The four streaming model APIs that the agents speak, cut down to text and one shell command."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

ASK = "ask-first"

Event = dict[str, Any]
#: Takes pieces of text, and a shell command to ask for after them.
Dialect = Callable[[Iterable[str], str | None], Iterator[Event]]


def dialect_of(path: str) -> Dialect | None:
    endings: dict[str, Dialect] = {
        "/messages": _messages,
        "/responses": _responses,
        "/chat/completions": _chat,
        ":streamGenerateContent": _generate,
    }
    return next((dialect for end, dialect in endings.items() if path.partition("?")[0].endswith(end)), None)


def _messages(pieces: Iterable[str], command: str | None) -> Iterator[Event]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
    yield {"type": "content_block_stop", "index": 0}
    if command:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    reason = "tool_use" if command else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(pieces: Iterable[str], command: str | None) -> Iterator[Event]:
    item, text = {"type": "message", "role": "assistant", "id": "m"}, ""
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.added", "item": {**item, "content": []}}
    for piece in pieces:
        text += piece
        yield {"type": "response.output_text.delta", "delta": piece}
    content = [{"type": "output_text", "text": text}]
    yield {"type": "response.output_item.done", "item": {**item, "content": content}}
    if command:
        # Where it has a sandbox, this makes it ask first.
        outside = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
        arguments = json.dumps(
            {"cmd": command, "yield_time_ms": 30000, **(outside if ASK in command else {})}
        )
        call = {"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": arguments}
        yield {"type": "response.output_item.done", "item": call}
    yield {"type": "response.completed", "response": {"id": "r"}}


def _chat(pieces: Iterable[str], command: str | None) -> Iterator[Event]:
    def chunk(delta: Event, reason: str | None = None) -> Event:
        return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    for piece in pieces:
        yield chunk({"content": piece})
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command, "description": "Wait"})}
        yield chunk({"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]})
    yield chunk({}, "tool_calls" if command else "stop")


def _generate(pieces: Iterable[str], command: str | None) -> Iterator[Event]:
    def chunk(part: Event, **more: str) -> Event:
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}]}

    for piece in pieces:
        yield chunk({"text": piece})
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    yield chunk(call if command else {"text": "\n"}, finishReason="STOP")
