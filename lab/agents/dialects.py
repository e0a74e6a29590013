"""The four streaming model APIs that the agents speak, cut down to text, one tool call and token counts."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

ASK = "ask-first"
#: A command that makes that file, and that no agent takes for harmless.
ASKING = f"dd if=README of={ASK}"

Event = dict[str, Any]


class Call(NamedTuple):
    id: str
    tool: str
    command: str
    arguments: Event | None = None  #: For a tool that takes more than a shell command, or something else.


class Usage(NamedTuple):
    """The tokens of one response."""

    input: int  #: Without the cached ones.
    cached: int
    output: int

    @property
    def prompt(self) -> int:
        return self.input + self.cached

    @property
    def total(self) -> int:
        return self.prompt + self.output


class Response(NamedTuple):
    id: str
    model: str
    pieces: Iterable[str]
    call: Call | None  #: A tool to ask for after the text.
    usage: Usage


Dialect = Callable[[Response], Iterator[Event]]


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


def _messages(response: Response) -> Iterator[Event]:
    call, tokens = response.call, response.usage
    usage = {
        "input_tokens": tokens.input,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": tokens.output,
    }
    message = {"id": response.id, "type": "message", "role": "assistant", "model": response.model}
    opening = {**message, "content": [], "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in response.pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
    yield {"type": "content_block_stop", "index": 0}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
        arguments = {"command": call.command} if call.arguments is None else call.arguments
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    reason = "tool_use" if call else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(response: Response) -> Iterator[Event]:
    call, tokens = response.call, response.usage
    item, text = {"type": "message", "role": "assistant", "id": f"msg_{response.id}"}, ""
    yield {"type": "response.created", "response": {"id": response.id}}
    yield {"type": "response.output_item.added", "item": {**item, "content": []}}
    for piece in response.pieces:
        text += piece
        yield {"type": "response.output_text.delta", "delta": piece}
    content = [{"type": "output_text", "text": text}]
    yield {"type": "response.output_item.done", "item": {**item, "content": content}}
    if call:
        # Where it has a sandbox, this makes it ask first.
        outside = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
        shell = {"cmd": call.command, "yield_time_ms": 30000, **(outside if ASK in call.command else {})}
        arguments = json.dumps(shell if call.arguments is None else call.arguments)
        item = {"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": arguments}
        yield {"type": "response.output_item.done", "item": item}
    usage = {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens.total,
    }
    yield {"type": "response.completed", "response": {"id": response.id, "usage": usage}}


def _chat(response: Response) -> Iterator[Event]:
    call, tokens = response.call, response.usage
    head = {"id": response.id, "object": "chat.completion.chunk", "created": 1, "model": response.model}

    def chunk(delta: Event, reason: str | None = None) -> Event:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    for piece in response.pieces:
        yield chunk({"content": piece})
    if call:
        shell = {"command": call.command, "description": "Wait"}
        arguments = json.dumps(shell if call.arguments is None else call.arguments)
        function = {"name": call.tool, "arguments": arguments}
        yield chunk({"tool_calls": [{"index": 0, "id": call.id, "type": "function", "function": function}]})
    usage = {
        "prompt_tokens": tokens.prompt,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total,
    }
    yield {**chunk({}, "tool_calls" if call else "stop"), "usage": usage}


def _generate(response: Response) -> Iterator[Event]:
    call, tokens = response.call, response.usage

    def chunk(part: Event, **more: str) -> Event:
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}]}

    for piece in response.pieces:
        yield chunk({"text": piece})
    last: Event = {"text": "\n"}
    if call:
        arguments = {"command": call.command} if call.arguments is None else call.arguments
        last = {"functionCall": {"name": call.tool, "args": arguments}}
    usage = {
        "promptTokenCount": tokens.prompt,
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.output,
        "totalTokenCount": tokens.total,
    }
    yield {**chunk(last, finishReason="STOP"), "usageMetadata": usage}
