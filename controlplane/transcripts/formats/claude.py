"""claude writes a line for each block of a response, and repeats the response's tokens on each."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby, islice

from controlplane.harnesses.history import OPENING_LINES, seconds
from controlplane.transcripts import lines
from controlplane.transcripts.formats.base import Format, Notes, counts, failure, text_of
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.values import Head, Receipt, Statement, Tokens, Transcript, Turn

_NO_MODEL = "<synthetic>"
_NOT_FOR_THE_MODEL = ("<command-name>", "<local-command-", "<bash-input>", "<bash-stdout>")
_USAGE = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_TOTALS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


class Claude(Format):
    counted = ("assistant", "cost-state")

    def heads(self, path: str, worktree: str) -> list[Head]:
        for entry, _ in islice(lines.forwards(path, 0), OPENING_LINES):
            if entry and entry.get("type") == "user":
                head = Head(entry["sessionId"], entry["cwd"], seconds(entry["timestamp"]))
                scripted = entry.get("entrypoint", "").startswith("sdk")
                return [head._replace(subagent=bool(entry.get("isSidechain")), scripted=scripted)]
        return []

    def subagent_folder(self, transcript: Transcript) -> str:
        return f"{transcript.path.removesuffix('.jsonl')}/subagents"

    def backwards(self, transcript: Transcript, stop: int) -> Iterator[Entry]:
        """Gives each response as one entry, with its earlier lines under `before`."""
        entries = (
            each
            for each in super().backwards(transcript, stop)
            if each.get("type") in ("user", "assistant", "system") and not each.get("isSidechain")
        )
        for _, group in groupby(entries, _response_of):
            last, *before = group
            yield {**last, "before": before[::-1]}

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        at = seconds(entry["timestamp"])
        if entry["type"] == "system":
            if entry.get("subtype") == "turn_duration":
                later["closed"] = True
            return None
        message = entry["message"]
        if entry["type"] == "user":
            text = text_of(message["content"])
            if entry.get("isMeta") or entry.get("isCompactSummary") or text.startswith(_NOT_FOR_THE_MODEL):
                return None
            later.clear()
            if text.startswith("[Request interrupted by user"):
                return Turn("interrupted", at)
            return _under_way(at, message["content"])
        blocks = [block for each in (*entry["before"], entry) for block in each["message"]["content"]]
        if entry.get("isApiErrorMessage"):
            limited = entry.get("error") == "rate_limit" or entry.get("apiErrorStatus") == 429
            return failure(at, text_of(blocks), limited=limited, details=json.dumps(entry))
        if message.get("model") == _NO_MODEL:
            return None
        if entry.get("isAbortedMidStream"):
            return Turn("interrupted", at)
        ended = later.pop("closed", False) or message.get("stop_reason") in ("end_turn", "stop_sequence")
        return Turn("ended", at, text_of(blocks)) if ended else _under_way(at, blocks)

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | Statement | None:
        if entry["type"] == "cost-state":
            totals: dict[str, Tokens] = {}
            for name, table in entry["modelUsage"].items():
                # A suffix such as [1m] names a size of context, and is not on the responses.
                model = name.partition("[")[0]
                totals[model] = totals.get(model, Tokens()).plus(Tokens(*counts(table, *_TOTALS)))
            return Statement(totals)
        if entry["type"] != "assistant" or (message := entry["message"])["model"] == _NO_MODEL:
            return None
        usage = message["usage"]
        for_an_hour = int((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
        tokens = Tokens(*counts(usage, *_USAGE))
        return Receipt(message["id"], seconds(entry["timestamp"]), message["model"], tokens, "", for_an_hour)


def _under_way(at: float, content: str | list[Entry]) -> Turn:
    """Until a turn has called a tool, Escape may only put the prompt back in the box, and write nothing."""
    kinds = () if isinstance(content, str) else [block.get("type") for block in content]
    return Turn("under_way", at, would_show_a_stop="tool_use" in kinds or "tool_result" in kinds)


def _response_of(entry: Entry) -> object:
    message = entry.get("message")
    return message.get("id") if entry["type"] == "assistant" and isinstance(message, dict) else object()


FORMAT = Claude()
