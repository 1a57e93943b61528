"""Finding the files that learning in turn would skip, which no one worker could tell."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from everlearn.core.errors import EverlearnError
from everlearn.core.sources import Fingerprint, Ledger, Source
from everlearn.io.documents import Documents
from everlearn.io.recognising import already_learned, old_digests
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
    old_digests: list[str]


def sort_out(
    groups: list[list[Documents]],
    learned: Sequence[Source],
    engine: Engine,
    folder: Path,
    bad: BadRecords,
    may_be_old: bool,
) -> tuple[list[Documents], list[Documents]]:
    """The inputs that are new, and those that may repeat or continue a source or an earlier input.

    Each group is read by one worker. `may_be_old` says that version 0.1.0 may have made the model.
    """
    shards = []
    for group in groups:
        names = set(map(_file_name, group))
        namesakes = [source for source in learned if os.path.basename(source.name) in names]
        key = key_of("survey", group, namesakes, may_be_old)
        work = partial(_survey, group, namesakes, may_be_old)
        shards.append(Shard(f"fingerprints of {name_of(group)}", key, work, []))
    surveys = map(_Survey._make, chain.from_iterable(engine.run(shards, folder, bad)))
    digests, heads = {source.digest for source in learned}, dict[str, set[str]]()
    places = {os.path.realpath(source.name) for source in learned}
    known, new, continuations = frozenset(digests), [], []
    for documents, survey in zip(chain.from_iterable(groups), surveys, strict=True):
        if not survey.size or survey.digest in digests or known.intersection(survey.old_digests):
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


def _survey(
    group: list[Documents], learned: list[Source], may_be_old: bool, bad: BadRecords
) -> list[_Survey]:
    ledger = Ledger()
    ledger.max_bytes = sys.maxsize
    for source in learned:
        ledger.add(source)
    # Bad records are counted when a file is learned, and a duplicate's never are.
    survey = _surveyed_as_of_old if may_be_old else _surveyed
    return [survey(documents, ledger, replace(bad, file=None)) for documents in group]


def _surveyed_as_of_old(documents: Documents, ledger: Ledger, bad: BadRecords) -> _Survey:
    try:
        survey = _surveyed(documents, ledger, replace(bad))
    except EverlearnError:
        return _Survey(0, "", "", True, [])  # The model may know it all the same.
    has_grown = bool(ledger.lines) and already_learned(ledger, documents, bad)[0] > 0
    return survey._replace(has_grown=has_grown, old_digests=list(old_digests(documents)))


def _surveyed(documents: Documents, ledger: Ledger, bad: BadRecords) -> _Survey:
    fingerprint, head = Fingerprint(), bytearray()

    def blocks() -> Iterator[bytes]:
        for block in documents.blocks(bad):
            fingerprint.add(block)
            head.extend(block[: _HEAD_BYTES - len(head)])
            yield block

    known, size = ledger.already_learned(documents.source.name, blocks())
    return _Survey(size, fingerprint.digest, head.decode("latin-1"), known > 0, [])
