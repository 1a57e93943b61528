"""How much a new message matters: from its level, its words of failure, and how odd it is."""

import re

from everlearn.logs.reading import lexicon as lex
from everlearn.logs.reading import words

LEAST = 1.0
"""No new message scores less, and a normal one scores zero."""
PAGE = 5.0
"""The score from which a new message pages. It is fixed, so no log can push it out of reach."""
GRAVE = 7.5
"""The least score of an INFO line with a grave word."""
URGENT = 9.0
"""The score from which it pages even in a storm of other pages."""

# Set by rule and not fitted. An error or a grave word pages alone. A warning needs a word of
# failure, and a line with no level needs that and half of its words new. INFO needs a grave word.
_OF_LEVEL = {
    lex.DEBUG: -1.0,
    lex.INFO: 0.0,
    lex.NO_LEVEL: 1.5,
    lex.WARNING: 2.25,
    lex.ERROR: 4.0,
    lex.FATAL: 8.0,
}
_OF_ANY, _OF_FAILURE, _OF_GRAVE, _OF_ODDNESS = 1.0, 1.5, 5.0, 2.0
_SHOUTED_VERDICT = re.compile(rb"\b(?:FAIL|FAILED|FAILURE|ERROR)\b")
"""Test runners and build tools have this in place of a level."""
_REQUEST = re.compile(rb'\b(?:GET|POST|PUT|DELETE|PATCH|HEAD|OPTIONS) +"?/')
"""An access log is routine: one failed request is a notice, and it takes many to page."""
_GRAVE_PHRASE = re.compile(
    rb"out ?of ?(?:memory|(?:disk )?space)|no(?:t enough)? (?:disk )?(?:space|memory)"
    rb"|(?:disk|device|file ?system) (?:is )?full|read-only file ?system|too many open files"
    rb"|i/o error|kernel bug|data loss|giving up|^killed\b",
    re.IGNORECASE,
)


def score(level: int, flags: int, text: bytes, oddness: float) -> float:
    """`oddness` is the share of the words that the most similar normal message lacks."""
    if level == lex.NO_LEVEL and _REQUEST.search(text):
        level = lex.INFO
    points = _OF_ANY + _OF_LEVEL[level] + _OF_ODDNESS * oddness
    if flags & words.GRAVE or _GRAVE_PHRASE.search(text):
        return points + _OF_GRAVE + _OF_FAILURE
    if level == lex.NO_LEVEL and _SHOUTED_VERDICT.search(text):
        points = max(points, PAGE - _OF_FAILURE)
    return points + _OF_FAILURE if flags & words.FAILURE else points
