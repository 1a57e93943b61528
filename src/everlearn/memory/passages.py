"""Cutting text: into chunks to search, and into clauses to erase."""

import re
from collections.abc import Iterable
from itertools import pairwise

from everlearn.memory.english.words import split_sentences, split_words

Span = tuple[int, int]

LONGEST_WHOLE = 1_000
"""In characters: about the 256 word pieces that the default encoder reads."""

_LONGEST_CHUNK = 600
_BREAKS = tuple(map(re.compile, (r"\n\s*\n", r"[.!?]\s+|[\n\u3002\uff01\uff1f]", r"\s+")))
_JOINT = re.compile(
    r"(?:,?\s+(?:and|but|so|though|although|while|because|plus|&)|,|\s[-\u2013\u2014])\s+"
    r"(?=(?i:(?:also |now |then )?(?:i|i'?m|my|we|our|he|she|it|they|his|her|their|am|is|are|was"
    r"|have|has)\b)|(?:[Tt]he [\w'\u2019 ]{1,30}|[A-Z][\w'\u2019]+) (?:is|are|was|has|\w+s) \w)"
    r"|,?\s+but\s+|,?\s+and\s+(?=[a-z]+ (?:a|an|the|at|as|in|to|for|on|with|my)\b)"
)
_LOOSE_START = re.compile(r"^(?:,?\s*(?:and|but|so|though|although|while|because|plus|&)\s|\W)*\s*")


def chunks(text: str) -> list[str]:
    """Pieces that join to give the text, cut at paragraphs, sentences or spaces if it has any."""
    if len(text) <= LONGEST_WHOLE:
        return [text]
    pieces, start = [], 0
    while len(text) - start > _LONGEST_CHUNK:
        low, high = start + _LONGEST_CHUNK // 4, start + _LONGEST_CHUNK
        ends = ([each.end() for each in kind.finditer(text, low, high)] for kind in _BREAKS)
        stop = next(filter(None, ends), [high])[-1]
        pieces.append(text[start:stop])
        start = stop
    return [*pieces, text[start:]]


def sentences(text: str) -> list[Span]:
    """Where each sentence starts and stops."""
    return [(each[0].start, each[-1].stop) for each in split_sentences(split_words(text))]


def clauses(text: str) -> list[Span]:
    """Sentences, split where a new statement begins. A clause starts with its "and" or comma."""
    found: list[Span] = []
    for start, stop in sentences(text):
        # One word before a joint, such as "Honestly", is no statement.
        second = text.find(" ", start, stop) + 1 or stop
        joints = [each.start() for each in _JOINT.finditer(text, second, stop)]
        found += pairwise(dict.fromkeys([start, *joints, stop]))
    return found


def bare(clause: str) -> str:
    """A clause without the words that joined it to the one before."""
    if _JOINT.match(clause):
        return _LOOSE_START.sub("", clause, count=1).strip()
    return clause.strip()


def without(text: str, spans: Iterable[Span]) -> str:
    """What is left of a text once some of its clauses are gone."""
    for start, stop in sorted(set(spans), reverse=True):
        before, gone, after = text[:start], text[start:stop], text[stop:]
        if _JOINT.match(text, start) and before.strip():
            # The sentence keeps its closing mark.
            text = before + gone[len(gone.rstrip(".!?;\n")) :] + after
        elif _JOINT.match(after):
            text = before + _LOOSE_START.sub("", after, count=1)
        else:
            text = before + after.lstrip(" ")
    return text if any(map(str.isalnum, text)) else ""
