"""Keeping a result small. Some clients close a server whose message is large, and lose all its tools."""

from __future__ import annotations

import bisect
import json
from typing import Any

#: In bytes of JSON. A message carries it twice, once as a string.
PAGE = 256 * 1024
_LONGEST = 4096


def paged(data: dict[str, Any], field: str, offset: int) -> dict[str, Any]:
    """`data` with as much of one text or list as fits, from `offset` on, and then `next_offset`."""
    if not (whole := data.get(field)):
        return data
    rest = whole[offset : offset + PAGE]
    fitting = bisect.bisect_right(range(1, len(rest) + 1), PAGE, key=lambda count: _size(rest[:count]))
    end = offset + max(fitting, 1)
    page = {**data, field: whole[offset:end]}
    if end < len(whole):
        page |= {"next_offset": end, "total": len(whole)}
    return page


def capped(data: dict[str, Any]) -> dict[str, Any]:
    """A result that is still too large loses the ends of its longest texts and lists, and is marked `cut`."""
    longest = _LONGEST
    while _size(data) > 2 * PAGE and longest:
        data, longest = {**_shortened(data, longest), "cut": True}, longest // 2
    return data


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(each, longest) for name, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each, longest) for each in value[:longest]]
    return value[:longest] if isinstance(value, str) else value


def _size(value: object) -> int:
    return len(json.dumps(value))
