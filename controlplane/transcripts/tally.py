"""Adding up what has been read, so that each response counts once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from controlplane.transcripts.prices import cost_of
from controlplane.transcripts.reading import Reading
from controlplane.transcripts.values import Receipt, Tokens, Transcript, Usage, plain


def tally(readings: Mapping[Transcript, Reading], since: float) -> Usage:
    """The usage from `since` on. The prices that this looks up are noted in the readings."""
    if any(each.has_new_receipts for each in readings.values()):
        _price(readings.values(), since)
    once: dict[tuple[str, str], Receipt] = {}
    unlisted: list[Receipt] = []
    for transcript, reading in sorted(readings.items(), key=lambda each: each[0].subagent):
        # A copy of another conversation may have inherited its totals too.
        is_copy = any((transcript.history, key) in once for key in reading.receipts)
        for key, receipt in reading.receipts.items():
            known = once.setdefault((transcript.history, key), receipt)
            if receipt.tokens.total > known.tokens.total:
                once[transcript.history, key] = receipt
        if reading.latest_totals and not is_copy:
            family = (each for other, each in readings.items() if other.id == transcript.id)
            _note_unlisted(reading, {key: each for one in family for key, each in one.receipts.items()})
            unlisted += reading.unlisted
    counted = [each for each in (*once.values(), *unlisted) if each.at >= since]
    models = sorted({each.model for each in counted})
    by_model = {plain(model): _sum([each for each in counted if each.model == model]) for model in models}
    total = _sum(counted)
    has_gaps = any(each.skipped_a_line or each.stopped_short for each in readings.values())
    return total._replace(partial=total.partial or has_gaps, by_model=by_model)


def _price(readings: Iterable[Reading], since: float) -> None:
    """Price the new receipts. A model that had no price is tried again, since the list may have grown."""
    unknown: set[tuple[str, str]] = set()
    for reading in readings:
        reading.has_new_receipts = False
        for key, receipt in reading.receipts.items():
            if (
                receipt.at >= since
                and receipt.cost is None
                and (receipt.provider, receipt.model) not in unknown
            ):
                if (cost := cost_of(receipt)) is None:
                    unknown.add((receipt.provider, receipt.model))
                reading.receipts[key] = receipt._replace(cost=cost)


def _sum(receipts: list[Receipt]) -> Usage:
    costs = [each.cost for each in receipts if each.cost is not None]
    cost = math.fsum(costs) if costs or not receipts else None
    return Usage(_tokens(receipts), cost, len(costs) < len(receipts), {})


def _tokens(receipts: Iterable[Receipt]) -> Tokens:
    return Tokens(*map(sum, zip(*(each.tokens for each in receipts), strict=True)))


def _note_unlisted(reading: Reading, family: Mapping[str, Receipt]) -> None:
    """Note the tokens that only the totals show, such as those spent on a title or a compaction.

    `family` has the receipts of the conversation and of its subagents.
    """
    before = {each.model: each.tokens for each in _beyond_receipts(reading.opening_totals, reading, family)}
    priced = {each._replace(cost=None): each for each in reading.unlisted}
    reading.unlisted = []
    for each in _beyond_receipts(reading.latest_totals, reading, family):
        extra = each._replace(tokens=each.tokens.beyond(before.get(each.model, Tokens())))
        if extra.tokens.total:
            reading.unlisted.append(priced.get(extra) or extra._replace(cost=cost_of(extra)))


def _beyond_receipts(totals: list[Receipt], reading: Reading, family: Mapping[str, Receipt]) -> list[Receipt]:
    if not totals:
        return []
    # A subagent may have worked on after the conversation's last response, but not into its next launch.
    resumed = min((each.at for each in reading.receipts.values() if each.at > totals[0].at), default=math.inf)
    listed = [each for each in family.values() if each.at < resumed]
    # Where the totals name a model differently, its receipts would count twice.
    if not {each.model for each in listed} <= {each.model for each in totals}:
        return []
    return [
        total._replace(
            tokens=total.tokens.beyond(_tokens(each for each in listed if each.model == total.model))
        )
        for total in totals
    ]
