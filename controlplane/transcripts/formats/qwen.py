"""qwen logs every call to a model, its subagents' too, among the messages of the main conversation."""

from __future__ import annotations

from collections.abc import Iterator

from controlplane.harnesses.history import seconds
from controlplane.transcripts.formats import claude
from controlplane.transcripts.formats.base import (
    Format,
    Notes,
    counts,
    failure,
    text_of,
    with_cache_apart,
    with_previous,
)
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.values import Head, Receipt, Transcript, Turn

_RESPONSE, _ERROR = "qwen-code.api_response", "qwen-code.api_error"
# In the id of a prompt of the main conversation, and not of a subagent or a side question.
_MAIN = "########"


class Qwen(Format):
    counted = ("assistant",)

    def heads(self, path: str, worktree: str) -> list[Head]:
        return claude.FORMAT.heads(path, worktree)

    def backwards(self, transcript: Transcript, stop: int) -> Iterator[Entry]:
        """Gives the messages, and the main conversation's calls, each with the one before it."""
        return with_previous(filter(_is_of_the_turn, super().backwards(transcript, stop)))

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        at, event = seconds(entry["timestamp"]), _event(entry)
        if event.get("event.name") == _ERROR:
            return failure(at, event["error_message"], limited=event.get("status_code") == 429)
        if entry["type"] != "assistant" or any("functionCall" in part for part in entry["message"]["parts"]):
            # Escape writes a result for a tool that runs, and nothing while the model is awaited.
            return Turn("under_way", at, would_show_a_stop=entry["type"] == "assistant")
        # What it had written when it was stopped is kept, with no call logged for it.
        if not entry.get("usageMetadata") and _event(entry["previous"] or {}).get("event.name") != _RESPONSE:
            return Turn("interrupted", at)
        return Turn("ended", at, text_of(entry["message"]["parts"], ""))

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | None:
        event = _event(entry)
        if event.get("event.name") != _RESPONSE or entry.get("forkedFrom"):
            return None
        prompt, cached, output, total = counts(
            event,
            "input_token_count",
            "cached_content_token_count",
            "output_token_count",
            "total_token_count",
        )
        # Some providers count thoughts in the output, and some only in the total.
        tokens = with_cache_apart(prompt, cached, 0, max(output, total - prompt))
        return Receipt(entry["uuid"], seconds(entry["timestamp"]), event["model"], tokens)


def _event(entry: Entry) -> Entry:
    payload = entry.get("systemPayload")
    event = payload.get("uiEvent") if isinstance(payload, dict) else None
    return event if isinstance(event, dict) else {}


def _is_of_the_turn(entry: Entry) -> bool:
    event = _event(entry)
    if event.get("event.name") in (_RESPONSE, _ERROR):
        return _MAIN in str(event.get("prompt_id"))
    return entry.get("type") in ("user", "assistant", "tool_result") and not entry.get("isSidechain")


FORMAT = Qwen()
