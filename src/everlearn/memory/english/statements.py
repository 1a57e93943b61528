"""Splitting a plain sentence into a subject, a prompt and an answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from everlearn.memory.english import lexicon
from everlearn.memory.english.lexicon import ARTICLES, ASKING, AUXILIARIES, GRAMMAR, PREPOSITIONS
from everlearn.memory.english.subjects import guess_subject
from everlearn.memory.english.words import Word, split_words, stem

_VERBS = frozenset(map(stem, lexicon.VERBS))
_ADDITIVE = frozenset(map(stem, lexicon.ADDITIVE))
_COPULAS = frozenset("is are was were am 'm 's 're".split())
_ADVERBS = lexicon.FILLERS | lexicon.NEGATIONS
_TRAILING = frozenset("now too anymore again though today please actually nowadays btw".split())
_LONGEST_SUBJECT = 14


@dataclass(frozen=True)
class Statement:
    """ "Orla Finch works as a" is the prompt, and "glassblower" the answer."""

    subject: str
    prompt: str
    answer: str

    @property
    def text(self) -> str:
        """The prompt and the answer together."""
        return f"{self.prompt} {self.answer}"


def parse_statement(sentence: str) -> Statement | None:
    """Read one clause of the form subject, verb, answer. Anything else gives None."""
    words = _trimmed(split_words(sentence))
    verb = _find_verb(words) if len(words) > 2 else None
    if verb is None or not _is_subject(words[:verb]):
        return None

    def between(start: int, stop: int) -> str:
        return sentence[words[start].start : words[stop - 1].stop]

    complement = [word.form for word in words[verb + 1 :]]
    if words[verb].form == "is" and complement[:1] == ["my"] and words[0].form != "my":
        # "Biscuit is my dog's name" answers the same question as "My dog's name is Biscuit".
        return Statement("I", f"My{between(verb + 1, len(words))[2:]} is", between(0, verb))
    start = _answer_start(words, verb)
    if start >= len(words) or all(word.form in GRAMMAR or word.is_mark for word in words[start:]):
        return None
    if words[-1].text in PREPOSITIONS | AUXILIARIES | {"a", "an", "the"}:
        return None  # It is unfinished.
    subject = guess_subject(between(0, verb))
    if subject is None:
        return None
    prompt = sentence[words[0].start : words[start].start].rstrip()
    return Statement(subject, prompt, between(start, len(words)))


def _trimmed(words: list[Word]) -> list[Word]:
    """Without the closing marks, or an afterthought such as "now" or ", not Paris"."""
    plain = [word.form for word in words]
    for at in range(len(plain) - 1):
        if plain[at] == "," and plain[at + 1] in ("not", "so", "you", "as", "remember", "by"):
            words = words[:at]
    while words and (words[-1].form in ".!,;\n" or words[-1].text in _TRAILING):
        words = words[:-1]
    return words


def _find_verb(words: Sequence[Word]) -> int | None:
    for at, word in enumerate(words[:_LONGEST_SUBJECT]):
        if at == 0 or word.is_capital or word.form == "'s":
            continue
        before = words[at - 1]
        if word.form in AUXILIARIES:
            return at
        if word.form in GRAMMAR or word.is_mark or before.form in ARTICLES | {"my", "'s", "our"}:
            continue
        if words[0].form == "i":
            return at
        is_noun = at + 1 < len(words) and words[at + 1].form in AUXILIARIES | {"of"} - {"'s"}
        known, inflected = stem(word.form) in _VERBS, word.form.endswith(("s", "ed"))
        after_name = before.is_capital or before.form.isdigit() or before.form in _ADVERBS
        plural = known and before.form.endswith("s")
        finite = (inflected and (known or after_name)) or plural or word.form in lexicon.IRREGULAR
        if finite and (not is_noun or word.form.endswith("ed")):
            return at
    return None


def _is_subject(words: Sequence[Word]) -> bool:
    """A pronoun's referent is unknown, and an order or a question has no subject in front."""
    first, *rest = [word.form for word in words]
    if not (ASKING | {"you", "it"}).isdisjoint(word.text for word in words):
        return False
    is_order = first in lexicon.ORDERS or (first in lexicon.VERBS and "".join(rest[:1]) in GRAMMAR)
    return first in ("i", "my", "the", "our") or (first not in GRAMMAR and not is_order)


def _answer_start(words: Sequence[Word], verb: int) -> int:
    plain = ["" if word.is_capital else word.form for word in words] + [""]
    for naming in ("named", "called"):
        if naming in plain[verb:] and plain[plain.index(naming, verb) + 1] not in ("after", "for"):
            return plain.index(naming, verb) + 1
    at = verb
    while plain[at] in AUXILIARIES | _ADVERBS and _continues_verb(plain, at + 1):
        at += 1
    main, at = plain[at], at + 1
    # Take in what says which relation it is: "is allergic to", "keeps the ladder in".
    lead = at + (plain[at] in ARTICLES | {"my", "his", "her", "their"})
    stop = next(
        (i for i in range(lead, len(words)) if plain[i] in PREPOSITIONS or not plain[i]), lead
    )
    if lead < stop <= lead + 3 and all(map(str.isalpha, plain[lead:stop])):
        is_adjective = lead == at and stop == lead + 1
        if main in _COPULAS | {"has", "have"}:
            joins = plain[stop] in ("of", "to") or (is_adjective and plain[stop] in PREPOSITIONS)
        else:
            joins = stem(main) not in _ADDITIVE and plain[stop] in (
                "in",
                "at",
                "on",
                "with",
                "from",
            )
        at = stop if joins and plain[at] not in PREPOSITIONS else at
    while plain[at] in PREPOSITIONS | {"after"}:
        at += 1
    return at + (plain[at] in ("a", "an", "the"))


def _continues_verb(plain: Sequence[str], at: int) -> bool:
    """Whether a word after an auxiliary belongs to the verb, as "born" does in "was born in"."""
    form = plain[at]
    if form in AUXILIARIES | _ADVERBS:
        return True
    participle = form.endswith(("ed", "ing")) or form in lexicon.IRREGULAR
    after_do = not {"do", "does", "did", "will", "can"}.isdisjoint(plain[max(at - 3, 0) : at])
    is_last = at + 2 >= len(plain)
    return (
        bool(form)
        and not is_last
        and (participle or after_do or (plain[at - 1] in _ADVERBS and stem(form) in _VERBS))
    )
