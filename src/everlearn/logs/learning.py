"""Learning logs that are known to be good."""

import logging
import sys
from collections.abc import Iterable, Iterator

from everlearn.core.reading import Progress
from everlearn.core.sources import Fingerprint, Ledger, Source
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.logs.knowledge import Knowledge, Origin
from everlearn.logs.reading.records import whole_records
from everlearn.logs.traffic.logs import LEARNED


def learn(
    knowledge: Knowledge,
    logs: Iterable[tuple[str, Iterable[bytes]]],
    max_size: int,
    patience: float,
) -> None:
    """Take whole logs, each a name and its blocks, as normal. A group may span several."""
    now = 0.0
    for name, blocks in logs:
        for records, line in whole_records(blocks, knowledge.field):
            if len(records):
                origin = Origin(LEARNED + name, name, line, in_order=False)
                now = max(now, knowledge.take(records, origin, True, patience).times[-1])
                knowledge.judge.tidy(max_size)
    if knowledge.groups:
        knowledge.close_groups(now, patience, at_end=True)
        knowledge.groups.forget_open()


def unlearned(
    logs: Iterable[Documents],
    bad: BadRecords | None,
    ledger: Ledger,
    again: bool,
    progress: Progress | None,
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each log, less the start of it that the ledger knows. It is entered once it has been read."""
    for log in logs:
        name, fingerprint, known = log.source.name, Fingerprint(), 0
        if not again and log.source.size is not None:
            tolerant = BadRecords(limit=sys.maxsize, quiet=True)
            known, size = ledger.already_learned(name, log.blocks(tolerant))
            if known == size > 0:
                logging.getLogger(__name__).info("Skipped %s: it was learned before", name)
                continue
        yield name, fingerprint.passing(log.blocks(bad, progress), known)
        if fingerprint.size:
            ledger.add(Source(name, fingerprint.size, fingerprint.digest))
