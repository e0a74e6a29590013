"""The four streaming model APIs that the agents speak, cut down to text and one shell command."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

ASK = "ask-first"

Event = dict[str, Any]


class Call(NamedTuple):
    id: str
    tool: str
    command: str


#: Takes pieces of text, and a shell command to ask for after them.
Dialect = Callable[[Iterable[str], Call | None], Iterator[Event]]


def dialect_of(path: str) -> Dialect | None:
    endings: dict[str, Dialect] = {
        "/messages": _messages,
        "/responses": _responses,
        "/chat/completions": _chat,
        ":streamGenerateContent": _generate,
    }
    return next((dialect for end, dialect in endings.items() if path.partition("?")[0].endswith(end)), None)


def shell_tool(request: Event) -> str:
    """This agent's name for the tool that runs a command."""
    names = r'"name": "([Bb]ash|exec_command|run_(?:shell|terminal)_\w+)"'
    return found[1] if (found := re.search(names, json.dumps(request.get("tools")))) else "bash"


def newly_said(request: Event) -> tuple[int, str]:
    """How many of the model's answers a request holds, and the text after the last."""
    said: list[str] = []
    answers = 0
    for message in request.get("messages") or request.get("input") or request.get("contents") or ():
        content = message.get("content") or message.get("parts") or ()
        if message.get("role") in ("assistant", "model"):
            answers, said = answers + 1, []
        else:
            said += [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return answers, "\n".join(said)


def _messages(pieces: Iterable[str], call: Call | None) -> Iterator[Event]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
    yield {"type": "content_block_stop", "index": 0}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": call.command})}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    reason = "tool_use" if call else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(pieces: Iterable[str], call: Call | None) -> Iterator[Event]:
    item, text = {"type": "message", "role": "assistant", "id": "m"}, ""
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.added", "item": {**item, "content": []}}
    for piece in pieces:
        text += piece
        yield {"type": "response.output_text.delta", "delta": piece}
    content = [{"type": "output_text", "text": text}]
    yield {"type": "response.output_item.done", "item": {**item, "content": content}}
    if call:
        # Where it has a sandbox, this makes it ask first.
        outside = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
        arguments = json.dumps(
            {"cmd": call.command, "yield_time_ms": 30000, **(outside if ASK in call.command else {})}
        )
        item = {"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": arguments}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def _chat(pieces: Iterable[str], call: Call | None) -> Iterator[Event]:
    def chunk(delta: Event, reason: str | None = None) -> Event:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    for piece in pieces:
        yield chunk({"content": piece})
    if call:
        function = {
            "name": call.tool,
            "arguments": json.dumps({"command": call.command, "description": "Wait"}),
        }
        yield chunk({"tool_calls": [{"index": 0, "id": call.id, "type": "function", "function": function}]})
    yield chunk({}, "tool_calls" if call else "stop")


def _generate(pieces: Iterable[str], call: Call | None) -> Iterator[Event]:
    def chunk(part: Event, **more: str) -> Event:
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}]}

    for piece in pieces:
        yield chunk({"text": piece})
    last = call and {"functionCall": {"name": call.tool, "args": {"command": call.command}}}
    yield chunk(last or {"text": "\n"}, finishReason="STOP")
