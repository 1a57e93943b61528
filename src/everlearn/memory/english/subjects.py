"""Who or what a sentence is about: guessing it in a new one, and finding known ones in a prompt."""

from collections import Counter
from collections.abc import Iterator, Sequence

from everlearn.memory.english import lexicon
from everlearn.memory.english.lexicon import GRAMMAR, RELATIONS
from everlearn.memory.english.phrases import ME, Phrase, find_own_phrase, find_phrase
from everlearn.memory.english.words import Word, forms, forms_of, split_sentences, split_words, stem

Key = tuple[str, ...]
Span = tuple[int, int]

_JOINERS = frozenset(
    "of the de del della der den di da du la le van von al el bin y and for & - ' . , : / (".split()
)
_COMMON = frozenset(
    stem(form)
    for source in (
        *(forms(wording) for relation in RELATIONS for wording in relation.wordings),
        *lexicon.SYNONYMS,
        lexicon.LIGHT | lexicon.VERBS | lexicon.COMPARISONS,
    )
    for form in source
) - {"x"}


def subject_key(subject: str) -> Key:
    """The form that the spellings of a subject share."""
    key = forms(subject)
    if len(key) == 1 and key[0] in lexicon.FIRST_PERSON:
        return ME
    return key[1:] if len(key) > 1 and key[0] == "the" else key


def is_common(word: Word) -> bool:
    """Whether a word is one that relations are made of, and so is unlikely to be a name."""
    return word.form in GRAMMAR or stem(word.form) in _COMMON


def guess_subject(prompt: str) -> str | None:
    """The speaker, else the longest name, else the words that no relation is made of."""
    words = split_words(prompt)
    sentences = split_sentences(words)
    names = [run for sentence in sentences for run in _names(sentence)]
    own = next((word for word in words if word.form in ("i", "my")), None)
    if own and own.text == "i" and any(run[0].start < own.start for run in names):
        own = None
    if own and not any(run[0].start <= own.start < run[-1].stop for run in names):
        # In "my sister Anna" it is Anna, and in "my flight to Oslo" the speaker.
        after = [word for word in words if word.start > own.start][1:2]
        names = [run for run in names if own.form == "my" and run[:1] == after]
        if not names:
            return "I"
    runs = names or _runs(words, [not word.is_mark and not is_common(word) for word in words])
    runs = (
        runs or _runs(words, [not word.is_mark and word.form not in GRAMMAR for word in words])[:1]
    )
    if not runs:
        return None
    best = max(runs, key=lambda run: len(forms_of(run)))
    return prompt[best[0].start : best[-1].stop]


def _names(sentence: Sequence[Word]) -> list[Sequence[Word]]:
    marked = [word.is_capital or any(map(str.isdigit, word.form)) for word in sentence]
    first, second = sentence[0], sentence[min(1, len(sentence) - 1)]
    if first.form in GRAMMAR or (
        is_common(first) and not (marked[1:2] == [True] or second.form == "'s")
    ):
        marked[0] = False
    return [
        run
        for run in _runs(sentence, marked)
        if any(word.is_capital and word.form != "i" for word in run)
    ]


def _runs(words: Sequence[Word], marked: list[bool]) -> list[Sequence[Word]]:
    """Runs of marked words, bridging the small words that names hold: "Bank of the West"."""
    spans: list[list[int]] = []
    for at in (at for at, mark in enumerate(marked) if mark):
        between = words[spans[-1][1] : at] if spans else ()
        if spans and len(between) <= 2 and all(word.form in _JOINERS for word in between):
            spans[-1][1] = at + 1
        else:
            spans.append([at, at + 1])
    return [words[start:stop] for start, stop in spans]


class Subjects:
    """A set of subjects, to be found in text in any letter case, as whole words."""

    def __init__(self) -> None:
        self._counts: Counter[Key] = Counter()
        self._lengths: dict[str, set[int]] = {}

    def add(self, key: Key) -> None:
        """Count one more use of a subject."""
        self._counts[key] += 1
        self._lengths.setdefault("".join(key[:1]), set()).add(len(key))

    def __contains__(self, key: Key) -> bool:
        return self._counts[key] > 0

    def remove(self, key: Key) -> None:
        """Count one use fewer."""
        self._counts[key] -= 1

    def phrases(self, text: str) -> Iterator[tuple[Key, Phrase]]:
        """Each subject that the text names, and what it asks about that subject."""
        words = split_words(text)
        for key, spans in self._spans(words).items():
            yield key, find_phrase(words, spans)
        if self._counts[ME] and (phrase := find_own_phrase(words)):
            yield ME, phrase

    def _spans(self, words: Sequence[Word]) -> dict[Key, list[Span]]:
        """Longest first, so that "York" is not found within a known "New York"."""
        places = [at for at, word in enumerate(words) if forms_of([word])]
        plain, found, at = forms_of(words), dict[Key, list[Span]](), 0
        while at < len(plain):
            lengths = sorted(self._lengths.get(plain[at], ()), reverse=True)
            keys = (plain[at : at + length] for length in lengths)
            key = next((key for key in keys if self._counts[key] and key != ME), None)
            if key:
                found.setdefault(key, []).append(
                    _widened(words, places[at], places[at + len(key) - 1] + 1)
                )
            at += len(key) if key else 1
        return found


def _widened(words: Sequence[Word], start: int, stop: int) -> Span:
    """Take in the marks that end a name, as in "Acme Inc. is" or "Mercury (planet)"."""
    inside = [word.form for word in words[start:stop]]
    closing = [word.form for word in words[stop : stop + 2]]
    if closing[:1] == [")"] and "(" in inside:
        return start, stop + 1
    if len(closing) == 2 and closing[0] in ".!" and not words[stop + 1].is_capital:
        return start, stop + (closing[1] != "\n")
    return start, stop


def phrase_about(key: Key, text: str) -> Phrase | None:
    """What a text asks about one subject, if it names it."""
    subjects = Subjects()
    subjects.add(key)
    return next((phrase for _, phrase in subjects.phrases(text)), None)
