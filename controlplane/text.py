"""Text that came from outside: decoding it, and showing it without giving it the terminal."""

from __future__ import annotations

from collections.abc import Iterable


def decode(data: bytes) -> str:
    """Return UTF-8 text with LF line ends. Raise ValueError, naming the line, for anything else."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL byte; save the file as UTF-8")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def printable(text: str) -> str:
    """Spell out control characters, line breaks included, as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice of which `word` may be a slip."""
    import difflib

    return next(iter(difflib.get_close_matches(word, list(choices), n=1)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause that offers the nearest choice, or nothing."""
    return f"; did you mean '{meant}'?" if (meant := nearest(word, choices)) else ""


def duration(seconds: int) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def size(count: int) -> str:
    if count < 2**20:
        return f"{-(-count // 1024)}K"
    return f"{count / 2**30:.1f}G" if count >= 2**30 else f"{count >> 20}M"


def parse_duration(text: str) -> float:
    """Seconds, from such as `90`, `45s`, `30m`, `1.5h` or `7d`."""
    unit = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}.get(text[-1:])
    if not 0 <= (seconds := float(text[:-1] if unit else text) * (unit or 1)) < 1e9:
        raise ValueError(text)
    return seconds
