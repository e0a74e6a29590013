"""What a task's agents have said and spent, over all its launches. The agent need not be running.

`variable` reads the environment of the task's live agent, if it has one. `conversations` are ids that are
known to be the task's, as from its hooks, with the one that it is in now last.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from controlplane.harnesses.catalog import Catalog
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.transcripts.ledger import paths_of, read_summary
from controlplane.transcripts.subject import Subject, Variable
from controlplane.transcripts.values import Reply, Usage


class Summary(NamedTuple):
    #: None if no transcript of the task has been found.
    usage: Usage | None = None
    #: The first line of the last reply.
    headline: Reply | None = None


def summary_of(
    home: Home,
    record: Record,
    catalog: Catalog,
    *,
    variable: Variable | None = None,
    conversations: Sequence[str] = (),
    save: bool = True,
) -> Summary:
    """The task's figures as of now. With `save`, its ledger is brought up to date where that is possible."""
    if not (subject := Subject.of(home, record, catalog, variable, conversations)):
        return Summary()
    ledger = read_summary(subject.ledger_path)
    if (
        not ledger
        or ledger.asked_for != subject.asked_for
        or subject.sources_missing_from(ledger)
        or not ledger.is_fresh()
    ):
        from controlplane.transcripts.updating import update

        ledger = update(subject, save=save)
    return Summary(ledger.total, ledger.headline)


def replies_of(
    home: Home,
    record: Record,
    catalog: Catalog,
    *,
    last: int = 1,
    variable: Variable | None = None,
    conversations: Sequence[str] = (),
) -> list[Reply]:
    """The last replies of the task's agents, whole, oldest first. This writes nothing."""
    from controlplane.transcripts.turns import replies_backwards
    from controlplane.transcripts.updating import spoken_in, with_new_transcripts

    if not (subject := Subject.of(home, record, catalog, variable, conversations)):
        return []
    ledger = with_new_transcripts(subject, read_summary(subject.ledger_path) or subject.new_ledger())
    # A fork repeats its parent's replies.
    found: dict[tuple[float, str], Reply] = {}
    for tracked, since, until in spoken_in(subject, ledger):
        said = (each for each in replies_backwards(tracked.transcript) if each.at < until)
        said = (each for each in islice(said, last) if each.at >= since)
        found |= {(each.at, each.text): each for each in said}
    return [found[key] for key in sorted(found)[-last:]]


def kept_usage(home: Home, task: str) -> dict[float, Usage]:
    """The last saved usage of each task that has had this id, by when it began, oldest first.

    Only the ledgers are read, so this works after a teardown.
    """
    ledgers = filter(None, map(read_summary, paths_of(home, task)))
    return {each.since: each.total for each in sorted(ledgers, key=lambda each: each.since) if each.total}
