"""gemini appends a message again whenever it changes, and has lines that take messages back."""

from __future__ import annotations

import os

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
from controlplane.transcripts.values import Head, Receipt, Transcript, Turn


class Gemini(Format):
    counted = ("gemini",)

    def heads(self, path: str, worktree: str) -> list[Head]:
        if not (entry := first_entry(path)):
            return []
        subagent = entry.get("kind") == "subagent"
        return [Head(entry["sessionId"], entry["projectHash"], seconds(entry["startTime"]), subagent)]

    def subagent_folder(self, transcript: Transcript) -> str:
        return os.path.join(os.path.dirname(transcript.path), os.path.basename(transcript.id))

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        if "rewound_to" in later:
            if entry.get("id") == later["rewound_to"]:
                del later["rewound_to"]
            return None
        if "$rewindTo" in entry:
            later["rewound_to"] = entry["$rewindTo"]
        if "id" not in entry or entry["id"] in later.setdefault("seen", set()):
            return None
        later["seen"].add(entry["id"])
        kind, at, text = entry["type"], seconds(entry["timestamp"]), text_of(entry["content"], "")
        if kind == "gemini":
            return Turn("under_way", at) if entry.get("toolCalls") else Turn("ended", at, text)
        if kind == "user" and not text.startswith("<session_context>"):
            return Turn("under_way", at)
        if kind == "info" and text == "Request cancelled.":
            return Turn("interrupted", at)
        # A mistyped command is an error too, but no turn's.
        return failure(at, text) if kind == "error" and text.startswith("[API Error") else None

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | None:
        if entry.get("type") != "gemini" or not entry.get("tokens"):
            return None
        prompt, cached, output, thoughts, tool = counts(
            entry["tokens"], "input", "cached", "output", "thoughts", "tool"
        )
        tokens = with_cache_apart(prompt + tool, cached, 0, output + thoughts)
        return Receipt(entry["id"], seconds(entry["timestamp"]), entry["model"], tokens)


FORMAT = Gemini()
