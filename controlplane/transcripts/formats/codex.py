"""codex marks each turn's start and end. A fork or a subagent begins with a replay of its parent."""

from __future__ import annotations

import json
from collections.abc import Iterator

from controlplane.harnesses.history import seconds
from controlplane.transcripts.formats.base import (
    Format,
    Notes,
    counts,
    failure,
    first_entry,
    with_cache_apart,
    with_previous,
)
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.values import Head, Receipt, Tokens, Transcript, Turn

_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
# A replay is written at once, under new times.
_REPLAY_SECONDS = 1


class Codex(Format):
    counted = ("token_usage_record",)

    def heads(self, path: str, worktree: str) -> list[Head]:
        if not (entry := first_entry(path)):
            return []
        meta = entry["payload"]
        head = Head(meta["id"], meta["cwd"], seconds(meta["timestamp"]), scripted=meta["source"] == "exec")
        if isinstance(meta["source"], str):
            return [head]
        return [head._replace(subagent=True, parent=meta.get("parent_thread_id"))]

    def backwards(self, transcript: Transcript, stop: int) -> Iterator[Entry]:
        # The time of a limit's reset comes just before its error.
        return with_previous(super().backwards(transcript, stop))

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        payload, at = entry["payload"], seconds(entry["timestamp"])
        kind = payload.get("type")
        if kind == "turn_aborted":
            return Turn("interrupted", at)
        if kind in ("task_started", "function_call", "custom_tool_call", "reasoning"):
            return Turn("under_way", at)
        if kind != "task_complete":
            return None
        if not (error := payload.get("error")):
            return Turn("ended", at, payload.get("last_agent_message") or "")
        cause = json.dumps(error.get("codex_error_info"))
        limited = any(sign in cause for sign in ("usage_limit", "rate_limit", "429"))
        turn = failure(at, error["message"], limited=limited)
        return turn._replace(resets_at=_reset_in(entry["previous"]) or turn.resets_at) if limited else turn

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | None:
        kind, payload, at = entry["type"], entry.get("payload") or {}, seconds(entry["timestamp"])
        if kind == "session_meta" and "id" not in earlier:
            earlier.update(id=payload["id"], provider=payload.get("model_provider") or "")
            earlier["replayed_until"] = at + _REPLAY_SECONDS if payload.get("forked_from_id") else 0
        elif kind == "turn_context":
            earlier["model"] = payload["model"]
        elif kind == "token_usage_record" and payload["thread_id"] == earlier["id"]:
            earlier["itemised"] = True
            key = f"{earlier['id']}:{payload['response_id']}:{payload['thread_token_usage']['total_tokens']}"
            tokens = with_cache_apart(*counts(payload["usage"], *_USAGE))
            return Receipt(key, at, payload.get("model") or earlier["model"], tokens, earlier["provider"])
        elif payload.get("type") == "token_count" and payload.get("info") and "itemised" not in earlier:
            return _growth(payload["info"], at, earlier)
        return None


def _growth(info: Entry, at: float, earlier: Notes) -> Receipt | None:
    """Return a receipt for the rise in the running totals, which are all that older versions report."""
    total = with_cache_apart(*counts(info["total_token_usage"], *_USAGE))
    before, earlier["total"] = earlier.get("total"), list(total)
    if at < earlier["replayed_until"]:
        return None
    if before is None or total.total < sum(before):  # the total was inherited, or has begun again
        tokens = with_cache_apart(*counts(info["last_token_usage"], *_USAGE))
    else:
        tokens = total.beyond(Tokens(*before))
    key = f"{earlier['id']}:{at}:{total.total}"
    return Receipt(key, at, earlier.get("model", ""), tokens, earlier["provider"])


def _reset_in(entry: Entry | None) -> float | None:
    """When the last of the windows that are used up ends."""
    limits = ((entry or {}).get("payload") or {}).get("rate_limits") or {}
    windows = filter(None, (limits.get("primary"), limits.get("secondary")))
    full = (each for each in windows if each.get("used_percent", 0) >= 100 and each.get("resets_at"))
    return max((float(each["resets_at"]) for each in full), default=None)


FORMAT = Codex()
