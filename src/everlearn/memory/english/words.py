"""Text as words, each with a form for matching and a meaning that its synonyms share."""

import functools
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import regex
import snowballstemmer

from everlearn.memory.english.lexicon import (
    ABBREVIATIONS,
    GRAMMAR,
    LIGHT,
    NEGATIONS,
    SYNONYMS,
    TITLES,
)

# Scripts written without spaces give a word for each character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[\w--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"(?<=\w|\w[.)!])['\u2019](?:s|re|m|ve|d|ll)\b|n['\u2019]t\b"
    rf"|{_LETTER}{{1,9}}(?=n['\u2019]t\b)|{_LETTER}+|\S|\n",
    regex.IGNORECASE | regex.V1,
)
_LATIN_ACCENT = regex.compile(r"(?<=[a-z])\p{Mn}+")
_SPELLINGS = {"ca": "can", "wo": "will"}  # What is left of "can't" and "won't".
_UNMARKED = regex.compile(
    r"\b(?:(do|does|did|is|was|are|were|has|have)(nt)|(what|where|who)(s))\b", regex.IGNORECASE
)
_ENDS = frozenset(".!?\n;\u3002\uff01\uff1f")
_stemmer, _stemming = snowballstemmer.stemmer("english"), threading.Lock()


class Word(NamedTuple):
    """A word or a mark, and where it stands in its text."""

    text: str
    form: str
    """In lower case, and without the accents of Latin letters."""
    start: int
    stop: int

    @property
    def is_mark(self) -> bool:
        """Whether it is punctuation."""
        return not self.form[-1:].isalnum() and not self.form[:1].isalnum()

    @property
    def is_capital(self) -> bool:
        """Whether it has a capital letter anywhere."""
        return self.text != self.text.lower()


def with_apostrophes(text: str) -> str:
    """Mend "doesnt" and "whats", so that a hasty negation is still one."""
    return _UNMARKED.sub(lambda found: f"{found[1]}n't" if found[1] else f"{found[3]}'s", text)


def split_words(text: str) -> list[Word]:
    """Words, the endings "'s" and "n't", punctuation marks and line ends."""
    found = [Word(each[0], fold(each[0]), *each.span()) for each in _WORD.finditer(text)]
    for at, word in enumerate(found[:-1]):
        if word.form in _SPELLINGS and found[at + 1].form == "n't":
            found[at] = word._replace(form=_SPELLINGS[word.form])
    return found


def fold(word: str) -> str:
    """A word in lower case, without the accents of Latin letters."""
    if word.isascii():
        return word.lower()
    plain = unicodedata.normalize("NFKD", word.replace("\u2019", "'")).casefold()
    return _LATIN_ACCENT.sub("", plain)


def forms(text: str) -> tuple[str, ...]:
    """What must agree for two texts to be the same name or answer."""
    return forms_of(split_words(text))


def forms_of(words: Iterable[Word]) -> tuple[str, ...]:
    """As `forms`, for words that are already split."""
    return tuple(word.form for word in words if not word.is_mark or word.form in "+#")


def holds(whole: Sequence[str], part: Sequence[str]) -> bool:
    """Whether `part` is a run of `whole`."""
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(whole)} "


def mentions(text: str, wanted: Sequence[str], is_name: bool) -> bool:
    """Whether a text has these forms in a row. Where it has capitals, a lone name needs its own."""
    if is_name and len(wanted) == 1 and wanted[0].islower() and not text.islower():
        return any(word.form == wanted[0] and word.is_capital for word in split_words(text))
    return holds(forms(text), wanted)


def split_sentences(words: Sequence[Word]) -> list[list[Word]]:
    """Each with its closing marks. The stop in "3.5", "Dr. Lee" or "J. Lee" closes nothing."""
    sentences: list[list[Word]] = [[]]
    for at, word in enumerate(words):
        if sentences[-1] or word.form != "\n":
            sentences[-1].append(word)
        following = words[at + 1] if at + 1 < len(words) else None
        if word.form not in _ENDS or not following or not sentences[-1]:
            continue
        joined = following.start == word.stop and word.form in ".!?;"
        before = words[at - 1]
        initial = len(before.text) == 1 and before.is_capital and before.text not in "XI"
        shortened = before.form in (TITLES if following.is_capital else TITLES | ABBREVIATIONS)
        if not joined and not (word.form == "." and (initial or shortened)):
            sentences.append([])
    return [sentence for sentence in sentences if sentence]


@functools.lru_cache(maxsize=1 << 16)
def stem(form: str) -> str:
    """Snowball's English stem."""
    with _stemming:  # The stemmer keeps its word in itself.
        return _stemmer.stemWord(form) if len(form) < 40 else form


_MEANINGS = {stem(word): stem(line[0]) for line in SYNONYMS for word in line if "_" not in word}
_TERMS = {
    tuple(word.split("_")): stem(line[0]) for line in SYNONYMS for word in line if "_" in word
}
_UNSEARCHED = GRAMMAR | {"n't"}
_EMPTY = GRAMMAR | LIGHT | NEGATIONS


def meaning(form: str) -> str:
    """The stem that a word's synonyms share."""
    return _MEANINGS.get(root := stem(form), root)


def meanings(words: Sequence[Word]) -> list[str]:
    """For each word its meaning, or "" if it says nothing of a relation or ends a longer term."""
    plain = [word.form for word in words]
    found = [
        ""
        if word.is_mark or word.form in _EMPTY or stem(word.form) in LIGHT
        else meaning(word.form)
        for word in words
    ]
    for at in range(len(words) - 1):
        for gap in (1, 2) if plain[at + 1] == "-" and at + 2 < len(words) else (1,):
            if term := _TERMS.get((plain[at], plain[at + gap])):
                found[at], found[at + gap] = term, ""
    return found


def terms(text: str) -> set[str]:
    """The meanings by which a text is searched."""
    return set(chain.from_iterable(map(_terms, text.split())))


@functools.lru_cache(maxsize=1 << 16)
def _terms(piece: str) -> tuple[str, ...]:
    said = map(fold, _WORD.findall(piece))
    return tuple(meaning(form) for form in said if form[:1].isalnum() and form not in _UNSEARCHED)
