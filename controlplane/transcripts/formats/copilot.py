"""copilot writes its own events and its subagents' to one file."""

from __future__ import annotations

from controlplane.harnesses.history import seconds
from controlplane.transcripts.formats.base import (
    Format,
    Notes,
    counts,
    failure,
    first_entry,
    text_of,
    with_cache_apart,
)
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.values import Head, Receipt, Statement, Tokens, Turn


class Copilot(Format):
    counted = ("session.usage_record", "session.shutdown")

    def heads(self, path: str, worktree: str) -> list[Head]:
        if not (entry := first_entry(path)):
            return []
        data = entry["data"]
        return [Head(data["sessionId"], data["context"]["cwd"], seconds(data["startTime"]))]

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        kind, data, at = entry["type"], entry["data"], seconds(entry["timestamp"])
        if entry.get("agentId") or data.get("parentToolCallId"):
            return None
        if kind == "abort":
            return Turn("interrupted", at)
        if kind == "session.error":
            limited = data.get("errorType") in ("rate_limit", "quota") or data.get("statusCode") == 429
            return failure(at, data["message"], limited=limited)
        if kind == "assistant.message" and not data.get("toolRequests"):
            return Turn("ended", at, text_of(data["content"]))
        if kind in ("user.message", "assistant.turn_start", "assistant.message"):
            # Escape writes an abort, or takes the whole turn out of the file.
            return Turn("under_way", at, would_show_a_stop=True)
        return None

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | Statement | None:
        if entry["type"] == "session.usage_record":
            usage = entry["data"]["usage"]
            key = f"{usage['accounting']['sourceSessionId']}:{usage['accounting']['sequence']}"
            return Receipt(key, seconds(entry["timestamp"]), usage["model"], _tokens(usage))
        # Older versions report nothing else.
        if entry["type"] == "session.shutdown":
            models = entry["data"]["modelMetrics"].items()
            totals = {model: _tokens(metrics["usage"]) for model, metrics in models}
            return Statement(totals, seconds(entry["timestamp"]))
        return None


def _tokens(usage: Entry) -> Tokens:
    return with_cache_apart(
        *counts(usage, "inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
    )


FORMAT = Copilot()
