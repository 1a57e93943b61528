"""What a user's turn asserts, and what it asks to have remembered."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from everlearn.memory.english.lexicon import HEDGES, REPORTING
from everlearn.memory.english.statements import Statement, parse_statement
from everlearn.memory.english.words import split_sentences, split_words, with_apostrophes

READ_CHARACTERS = 2_000
"""Past this, a turn is a pasted document."""

_QUOTED = re.compile(
    r'```.*?(?:```|\Z)|^[ \t]*>[^\n]*|"[^"]*"|\u201c[^\u201d]*\u201d'
    r"|\u00ab[^\u00bb]*\u00bb|`[^`\n]*`"
    r"|(?<!\w)['\u2018](?:[^'\u2019\n]|(?<=\w)['\u2019](?=\w))*['\u2019](?!\w)|<(\w+)>.*?</\1>",
    re.DOTALL | re.MULTILINE,
)
_CUT = "\ufffc"
_OPENING = re.compile(
    r"(?:(?:actually|no|nope|yes|well|oh|ok|okay|so|and|but|also|hi|hey|hello|sorry|anyway|again"
    r"|btw|fyi|now|correction|update|by the way|as i said|like i said|i told you|once more|please"
    r"|just so you know|for the record|these days)\b[\s,:!-]*)*",
    re.IGNORECASE,
)
_WOULD_YOU = r"(?:(?:can|could|will|would) you (?:please )?|i (?:want|need) you to )?"
_REMEMBER = re.compile(
    _WOULD_YOU + r"(?:remember|memori[sz]e|keep in mind|(?:do not|don['\u2019]t|never) forget)"
    r"(?: this| that)?[,:]?\s+",
    re.IGNORECASE,
)
_FORGET = re.compile(_WOULD_YOU + r"forget\b", re.IGNORECASE)
_CLAUSES = re.compile(r",?\s+(?:and|but)\s+(?:now\s+)?(?=(?:I|[Mm]y)\b)|,\s+(?=I\b)")
_INTRODUCES = re.compile(r":(?:\s|$)")


@dataclass(frozen=True)
class Turn:
    """The statements that a turn makes in the user's own voice."""

    asserted: list[Statement] = field(default_factory=list)
    demanded: list[Statement] = field(default_factory=list)
    """Those of them that came after "remember that"."""


def read_turn(text: str) -> Turn:
    """Questions, hypotheticals, reports of others' words and quoted text assert nothing."""
    turn = Turn()
    for sentence in _own_sentences(with_apostrophes(text[:READ_CHARACTERS])):
        if _FORGET.match(sentence):
            continue
        demand = _REMEMBER.match(sentence)
        said = sentence[demand.end() :] if demand else sentence
        if demand and demand[0].lower().startswith(("can", "could", "will", "would")):
            said = said.rstrip("?")
        if not _is_sincere(said):
            continue
        for statement in filter(None, map(parse_statement, _CLAUSES.split(said))):
            turn.asserted.append(statement)
            if demand:
                turn.demanded.append(statement)
    return turn


def unparsed_sentences(text: str) -> list[str]:
    """What a turn asserts in the user's own voice, in sentences that yield no statement."""
    return [
        sentence
        for sentence in _own_sentences(with_apostrophes(text[:READ_CHARACTERS]))
        if _is_sincere(sentence)
        and not _FORGET.match(sentence)
        and not read_turn(sentence).asserted
    ]


def _own_sentences(text: str) -> Iterator[str]:
    # A short quotation is a title or a name, which may be an answer.
    text = _QUOTED.sub(lambda found: found[0] if _is_title(found[0]) else _CUT, text)
    for words in split_sentences(split_words(text)):
        sentence = text[words[0].start : words[-1].stop].strip()
        sentence = _OPENING.sub("", sentence, count=1)
        request = _REMEMBER.match(sentence)
        supposes = re.match(
            r"(?i)(let['\u2019]s |let us )?(suppose|imagine|pretend|assume)\b", sentence
        )
        if supposes or _INTRODUCES.search(sentence, request.end() if request else 0):
            return  # What follows "Translate this:" or "Imagine ..." is not the user's own claim.
        if _CUT not in sentence:
            yield sentence


def _is_title(quoted: str) -> bool:
    inside = quoted[1:-1]
    is_short = len(inside.split()) <= 5 and not re.search(r"[.!?\n`]\s|^[ \t]*>", quoted)
    return is_short and not parse_statement(inside)


def _is_sincere(sentence: str) -> bool:
    words = split_words(sentence)
    for at, word in enumerate(words):
        # In capitals, May and Hope are names.
        if word.form == "?" or (word.form in HEDGES and (at == 0 or not word.is_capital)):
            return False
        if word.form in REPORTING and not word.is_capital:
            rest = re.sub(r"^(?:me |us )?(?:that )?", "", sentence[word.stop :].strip())
            if parse_statement(rest) or not rest.strip(".!"):
                return False
    return "according to" not in sentence.lower()
