"""When a usage limit ends, as agents and their providers word it."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timedelta

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_EPOCH = r"(?i)(?:resets?_?at\W{1,6}|limit reached\|)(\d{10})\b"
_AMOUNT = r"(\d+(?:\.\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![a-z])"
_DELAY = rf"(?i)(?:(?:again|retry|resets?) (?:in|after)|wait) ~?((?:{_AMOUNT}(?:,? (?:and )?)?)+)"
_CLOCK = (
    r"(?i)(?:resets|again)(?: at| on)? "
    rf"(?:(?P<month>{'|'.join(_MONTHS)})\w* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?"
)


def reset_time(text: str, said_at: float) -> float | None:
    """The time that an error's text names, in seconds since the epoch."""
    if found := re.search(_EPOCH, text):
        return float(found[1])
    if found := re.search(_DELAY, text):
        amounts = re.findall(_AMOUNT, found[1].lower())
        return said_at + sum(float(number) * _UNITS[unit[0]] for number, unit in amounts)
    if found := re.search(_CLOCK, text):
        with contextlib.suppress(ValueError, LookupError, OSError):  # no such date or zone
            return _next_time(found, said_at)
    return None


def _next_time(clock: re.Match[str], said_at: float) -> float:
    from zoneinfo import ZoneInfo

    now = datetime.fromtimestamp(said_at, ZoneInfo(clock["zone"]) if clock["zone"] else None)
    now = now.replace(second=0, microsecond=0)
    hour = int(clock["hour"]) % 12 + (12 if clock["half"].lower() == "p" else 0)
    then = now.replace(hour=hour, minute=int(clock["minute"] or 0))
    if not clock["month"]:
        return (then if then >= now else then + timedelta(days=1)).timestamp()
    month, day = _MONTHS.index(clock["month"].lower()) + 1, int(clock["day"])
    year = now.year + 1 if month < now.month else now.year
    return then.replace(year=int(clock["year"] or year), month=month, day=day).timestamp()
