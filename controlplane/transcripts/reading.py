"""What has been read of one transcript, and carrying on from there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from controlplane.harnesses.history import UNREADABLE
from controlplane.transcripts.formats import format_of
from controlplane.transcripts.lines import Entry, UnfinishedLine
from controlplane.transcripts.values import Receipt, Statement, Tokens, Transcript


@dataclass
class Reading:
    position: int = 0
    landmark: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    #: By key. Those from before the task are kept too, so that a copy of one is known for what it is.
    receipts: dict[str, Receipt] = field(default_factory=dict)
    #: The program's last totals from before the task and since, dated no earlier than a receipt in them.
    opening_totals: list[Receipt] = field(default_factory=list)
    latest_totals: list[Receipt] = field(default_factory=list)
    #: What those totals hold beyond the receipts, priced.
    unlisted: list[Receipt] = field(default_factory=list)
    has_new_receipts: bool = False
    skipped_a_line: bool = False
    stopped_short: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Reading:
        def receipts(name: str) -> list[Receipt]:
            return [
                Receipt(key, at, model, Tokens(*tokens), *rest)
                for key, at, model, tokens, *rest in stored[name]
            ]

        reading = cls(**stored)
        reading.receipts = {each.key: each for each in receipts("receipts")}
        reading.opening_totals, reading.latest_totals = receipts("opening_totals"), receipts("latest_totals")
        reading.unlisted = receipts("unlisted")
        return reading

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "receipts": list(self.receipts.values())}

    def carry_on(self, transcript: Transcript, since: float) -> int:
        """Read what is new, and return the position where that began. Raises `OSError`."""
        form = format_of(transcript.history)
        if form.landmark(transcript, self.position) != self.landmark:
            # It was rewritten. What was spent stays spent, and the keys keep it from counting twice.
            self.position, self.notes = 0, {}
        start, self.stopped_short = self.position, False
        try:
            for entry, position in form.forwards(transcript, start):
                self.position = position
                if entry is None or not self._take(entry, transcript, since):
                    self.skipped_a_line = True
        except UnfinishedLine:
            self.stopped_short = True
        self.landmark = form.landmark(transcript, self.position)
        return start

    def _take(self, entry: Entry, transcript: Transcript, since: float) -> bool:
        """Note the tokens in an entry, and return whether it was understood."""
        form = format_of(transcript.history)
        try:
            spent = form.spending(entry, self.notes)
        except UNREADABLE:
            return False
        if spent is None:
            return entry.get("type") in form.counted or not _has_tokens(entry)
        if isinstance(spent, Statement):
            at = max(transcript.started, spent.at, *(each.at for each in self.receipts.values()))
            totals = [Receipt("", at, model, tokens) for model, tokens in spent.models.items()]
            if at < since:
                self.opening_totals = totals
            else:
                self.latest_totals = totals
            return True
        if not all(isinstance(each, str) for each in (spent.key, spent.model, spent.provider)):
            return False
        # A response may be written several times as it streams in.
        known = self.receipts.get(spent.key)
        if spent.tokens.total > (known.tokens.total if known else 0):
            self.receipts[spent.key], self.has_new_receipts = spent, True
        return True


def _has_tokens(entry: Entry) -> bool:
    """Whether an entry of a new kind seems to report tokens. Most new kinds do not, and are harmless."""
    tables = (entry, *(entry.get(name) for name in ("message", "payload", "data")))
    names = ("usage", "usageMetadata", "tokens")
    return any(
        isinstance(table, dict) and isinstance(table.get(name), dict) for table in tables for name in names
    )
