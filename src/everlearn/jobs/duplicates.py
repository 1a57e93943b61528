"""Finding the files that learning in turn would skip, which no one worker could tell."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from everlearn.core.sources import Fingerprint, Ledger, Source
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.jobs.shards import Engine, Shard, key_of, name_of

_HEAD_BYTES = 256
"""Two files of one name that agree this far are taken for versions of one file."""


class _Survey(NamedTuple):
    """What a worker finds out about one file's text."""

    size: int
    digest: str
    head: str
    """The first bytes, one character for each."""
    has_grown: bool
    """Whether it starts with a source that the model has learned."""


def sort_out(
    groups: list[list[Documents]],
    learned: Sequence[Source],
    engine: Engine,
    folder: Path,
    bad: BadRecords,
) -> tuple[list[Documents], list[Documents]]:
    """The inputs that are new, and those that may repeat or continue a source or an earlier input.

    Each group is read by one worker.
    """
    shards = []
    for group in groups:
        names = set(map(_file_name, group))
        namesakes = [source for source in learned if os.path.basename(source.name) in names]
        key, work = key_of("survey", group, namesakes), partial(_survey, group, namesakes)
        shards.append(Shard(f"fingerprints of {name_of(group)}", key, work, []))
    surveys = map(_Survey._make, chain.from_iterable(engine.run(shards, folder, bad)))
    digests, heads = {source.digest for source in learned}, dict[str, set[str]]()
    places = {os.path.realpath(source.name) for source in learned}
    new, continuations = [], []
    for documents, survey in zip(chain.from_iterable(groups), surveys, strict=True):
        if not survey.size or survey.digest in digests:
            continuations.append(documents)
            continue
        earlier = heads.setdefault(_file_name(documents), set())
        starts = (survey.head[: length + 1] for length in range(len(survey.head)))
        # A link can lead to a file that was learned under another name.
        is_known_file = os.path.realpath(documents.source.location) in places
        if survey.has_grown or is_known_file or (earlier and not earlier.isdisjoint(starts)):
            continuations.append(documents)
        else:
            new.append(documents)
        digests.add(survey.digest)
        earlier.add(survey.head)
    return new, continuations


def _file_name(documents: Documents) -> str:
    return os.path.basename(documents.source.name)


def _survey(group: list[Documents], learned: list[Source], bad: BadRecords) -> list[_Survey]:
    ledger = Ledger()
    ledger.max_bytes = sys.maxsize
    for source in learned:
        ledger.add(source)
    # Bad records are counted when a file is learned, and a duplicate's never are.
    return [_surveyed(documents, ledger, replace(bad, file=None)) for documents in group]


def _surveyed(documents: Documents, ledger: Ledger, bad: BadRecords) -> _Survey:
    fingerprint, head = Fingerprint(), bytearray()

    def blocks() -> Iterator[bytes]:
        for block in documents.blocks(bad):
            fingerprint.add(block)
            head.extend(block[: _HEAD_BYTES - len(head)])
            yield block

    known, size = ledger.already_learned(documents.source.name, blocks())
    return _Survey(size, fingerprint.digest, head.decode("latin-1"), known > 0)
