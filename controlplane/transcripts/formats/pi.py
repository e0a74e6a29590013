"""pi's file is a tree. The conversation is the branch that ends in its last line."""

from __future__ import annotations

from controlplane.harnesses.history import seconds
from controlplane.transcripts.formats.base import Format, Notes, counts, failure, first_entry, text_of
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.values import Head, Receipt, Tokens, Turn


class Pi(Format):
    counted = ("message", "usage", "compaction", "branch_summary")

    def heads(self, path: str, worktree: str) -> list[Head]:
        entry = first_entry(path)
        return [Head(entry["id"], entry["cwd"], seconds(entry["timestamp"]))] if entry else []

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        if entry["id"] != later.get("parent", entry["id"]):
            return None
        later["parent"] = entry["parentId"]
        if entry["type"] == "context_edit":
            later["dropped"] = entry["targetId"]
        if entry["type"] != "message":
            return None
        message, at = entry["message"], seconds(entry["timestamp"])
        if message["role"] != "assistant":
            return Turn("under_way", at) if message["role"] in ("user", "toolResult") else None
        reason = message["stopReason"]
        # It drops an error from the context before it tries again.
        if reason == "toolUse" or (reason == "error" and later.get("dropped") == entry["id"]):
            return Turn("under_way", at)
        if reason == "error":
            return failure(at, message.get("errorMessage") or "")
        return (
            Turn("interrupted", at) if reason == "aborted" else Turn("ended", at, text_of(message["content"]))
        )

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | None:
        if entry["type"] not in self.counted:
            return None
        holder = entry.get("message", entry)
        if holder.get("role") == "assistant":
            earlier.update(model=holder["model"], provider=holder.get("provider", ""))
        elif not holder.get("usage"):
            return None
        # A summary names no model: it is made by the conversation's own.
        source = holder if "model" in holder else earlier
        tokens = Tokens(*counts(holder["usage"], "input", "cacheRead", "cacheWrite", "output"))
        key, at = f"{entry['id']}:{entry['timestamp']}", seconds(entry["timestamp"])
        return Receipt(key, at, source.get("model", ""), tokens, source.get("provider", ""))


FORMAT = Pi()
