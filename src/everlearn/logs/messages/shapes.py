"""Comparing two records word by word: are they one message with other names in it, or two?"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from everlearn.logs.reading.records import Records
from everlearn.logs.reading.trie import ANY, Path
from everlearn.logs.reading.words import ENCLOSED, FIXED, KEY, LEVEL, NAME, VALUE, VERB

_SYSLOG_HOST = re.compile(
    rb"(?:<\d+>)?(?:[A-Z][a-z]{2} +\d+ [\d:.]+|[-\d]{10}T\S+(?= \S+ [^\s:]+:( )))\s(?P<host>\S+) "
)
_LOOSE = NAME | VALUE | ENCLOSED


class Shape(NamedTuple):
    """The words of one record, as in `reading.words.WORD`. `gaps` also has the one at the end."""

    codes: Path
    fields: tuple[int, ...]
    flags: tuple[int, ...]
    gaps: tuple[int, ...]

    @classmethod
    def of(cls, records: Records, index: int) -> "Shape":
        """The shape of one record."""
        codes, fields, flags, gaps, starts, _ = zip(*records.words_of(index).tolist(), strict=True)
        flags = flags[:-1]
        if syslog := _SYSLOG_HOST.match(records.text, records.rows[index]["start"]):
            host = syslog.start("host")
            flags = tuple(
                of | NAME if at == host else of for of, at in zip(flags, starts, strict=False)
            )
        return cls(codes[:-1], fields[:-1], flags, gaps)

    def with_wildcards(self, places: list[int]) -> "Shape":
        """With any word allowed in some places."""
        codes = list(self.codes)
        for place in places:
            codes[place] = ANY
        return self._replace(codes=tuple(codes))

    def names(self) -> list[int]:
        """The places of the values whose key says that they are names."""
        return [
            at for at, of in enumerate(self.flags) if of & (NAME | VALUE | FIXED) == NAME | VALUE
        ]


def varying_places(known: Shape, shape: Shape) -> list[int] | None:
    """Where `shape` has other names or values than `known`, or None if it differs in more."""
    places: list[int] = []
    unkeyed = 0
    for was, now in _differences(known, shape):
        before = [NAME if known.codes[at] == ANY else known.flags[at] for at in was]
        after = [shape.flags[at] for at in now]
        if any(flags & FIXED for flags in before + after):
            return None
        if len(was) == len(now) == 1 and known.codes[was[0]] == ANY:
            places += now
            continue
        # One line may have a name with a digit, and so no word, where the other has one without.
        lost = sum(known.gaps[was.start : was.stop + 1]) - sum(shape.gaps[now.start : now.stop + 1])
        plain_before = sum(not flags & _LOOSE for flags in before)
        plain_after = sum(not flags & _LOOSE for flags in after)
        if plain_before > min(max(-lost, 0), 1) or plain_after > min(max(lost, 0), 1):
            return None
        if any(flags & (VERB | KEY) and not flags & _LOOSE for flags in before + after):
            return None
        unkeyed += max(sum(not of & VALUE for of in before), sum(not of & VALUE for of in after))
        places += now
    shared = sum(not of & (VALUE | LEVEL) for at, of in enumerate(shape.flags) if at not in places)
    return places if unkeyed <= shared else None


def substituted_places(known: Shape, shape: Shape) -> frozenset[int] | None:
    """Where two shapes that are otherwise alike have different words, if those could be names."""
    if known.gaps != shape.gaps:
        return None
    places = [at for at, code in enumerate(shape.codes) if code != known.codes[at]]
    if any((known.flags[at] | shape.flags[at]) & (FIXED | VERB | KEY) for at in places):
        return None
    return frozenset(places)


def _differences(known: Shape, shape: Shape) -> Iterator[tuple[range, range]]:
    if len(known.codes) == len(shape.codes):
        places = [at for at, code in enumerate(shape.codes) if code != known.codes[at]]
        # A word that is elsewhere in the other shape has moved, and needs an alignment.
        if not any(shape.codes[at] in known.codes[max(at - 2, 0) : at + 3] for at in places):
            yield from ((range(at, at + 1), range(at, at + 1)) for at in places)
            return
    matcher = SequenceMatcher(None, known.codes, shape.codes, autojunk=False)
    for tag, start, stop, first, last in matcher.get_opcodes():
        if tag != "equal":
            yield range(start, stop), range(first, last)
