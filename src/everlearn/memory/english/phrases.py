"""What a prompt asks about a subject, with the subject itself replaced by X."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from everlearn.memory.english import lexicon
from everlearn.memory.english.lexicon import (
    ASKING,
    AUXILIARIES,
    DISTINGUISHING,
    GRAMMAR,
    PREPOSITIONS,
)
from everlearn.memory.english.words import Word, meanings, split_sentences, split_words

Kind = Literal["time", "place", "amount", "person", "reason", "setting", ""]
"""What an answer is. After "in" comes a setting, which is a time or a place."""

ME = ("i",)
"""The subject of a statement in the first person."""

_X = "\ufffc"  # No word of a user's is mistaken for it, since it is not a letter.
_POLITE = re.compile(
    r"(?:(?:q|question|user|quick question) : |(?:hey|hi|hello|so|ok|okay|and|well|now|sorry"
    r"|please|by the way|quick question) (?:, )?|(?:can|could|would|will) you (?:please )?)*"
    r"(?P<request>(?:do you (?:happen to |still )?(?:know|remember|recall)|tell (?:me|us)|give me"
    r"|remind me(?: of)?|i (?:forgot|forget|wonder|(?:want|need|'d like|would like) to know)"
    r"|(?:complete|finish)(?: this| the)?(?: sentence)? :) (?:again )?(?:[,:] )?)?"
)
_MANNER = frozenset(
    "a answer assistant reply respond brief briefly short word words only sentence thank".split()
)
_KINDS: list[tuple[Kind, re.Pattern[str]]] = [
    ("reason", re.compile(r"\bwhy\b")),
    ("time", re.compile(r"^when\b|\bwhen \?|\b(year|date|birthday)\b|\b(what|which) (time|day)\b")),
    ("amount", re.compile(r"\bhow (many|much|old|tall|long|big|heavy|far|fast|high|large)\b")),
    ("place", re.compile(r"^where\b|\bwhere \?|\b(what|which) (city|town|place|country)\b")),
    ("person", re.compile(r"^whom?\b|\bwhom? \?|\bby $")),
    ("setting", re.compile(r"\bin $")),
]
_DATE = re.compile(
    r"\b(\d{3,4}s?|\d\d?(st|nd|rd|th|:\d\d| ?[ap]m)|jan(uary)?|feb(ruary)?|march|april|may|june"
    r"|july|aug(ust)?|sept(ember)?|oct(ober)?|nov(ember)?|dec(ember)?|[a-z]{3,6}day|noon|midnight"
    r"|spring|summer|autumn|winter|morning|evening|night|week|month|tomorrow|dawn|dusk|century)\b",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"\d|\b(one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty"
    r"|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million|billion|half|dozen)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Phrase:
    """What one sentence says or asks about its subject."""

    text: str
    """The one sentence that holds X, without politeness. This is what gets embedded."""
    content: frozenset[str]
    """The meanings of its words, other than those of grammar."""
    owned: frozenset[str]
    """Those that name something of X's: "X's dog", "the dog of X"."""
    names: frozenset[str]
    """Those that are capitalised or hold a digit."""
    attached: frozenset[str]
    """Words that make X part of a longer name, as in "X Jr" or "North X"."""
    asides: frozenset[str]
    """Words that set X beside something else, or make it doubtful: "unlike", "if"."""
    does: frozenset[str]
    """The verb of which X is the subject, if that is plain to see."""
    undergoes: frozenset[str]
    """The verb of which X is the object, in a question such as "Who likes X?"."""
    past: bool
    bygone: bool
    """Whether it has "used to"."""
    spouse: str
    """The word "wife" or "husband", which mean the same until one is put for the other."""
    last: str
    """The meaning of an unfinished sentence's last word, unless that directly follows X."""
    ending: str
    """The small word that tells "made by" from "made in", and "when" from "where"."""
    kind: Kind
    negated: bool
    asks: bool
    """Whether an answer is what should come next."""
    is_question: bool


def find_phrase(words: Sequence[Word], spans: Sequence[tuple[int, int]]) -> Phrase:
    """Read the last sentence in which the subject stands, at `spans` of the words."""
    sentences = split_sentences(_masked(words, spans))
    at = max(at for at, each in enumerate(sentences) if any(word.form == _X for word in each))
    rest = [word for sentence in sentences[at + 1 :] for word in sentence]
    return _read(sentences[at], rest)


def find_own_phrase(words: Sequence[Word]) -> Phrase | None:
    """Read the last sentence in which the speaker is more than the one who asks."""
    for sentence in reversed(split_sentences(words)):
        request = without_politeness(sentence)[0]
        starts = {word.start for word in request if word.form in lexicon.FIRST_PERSON}
        if starts:
            return find_phrase(
                words, [(i, i + 1) for i, w in enumerate(words) if w.start in starts]
            )
    return None


def read_wording(wording: str) -> Phrase:
    """Read a wording in which the subject is already X."""
    words = split_words(wording)
    return find_phrase(words, [(at, at + 1) for at, word in enumerate(words) if word.text == "X"])


def worded(wording: str, subject: str) -> str:
    """A wording with the subject in the place of X."""
    if subject != "I":
        return re.sub(r"\bX\b", lambda _: subject, wording)
    for pattern, own in _OWN_FORMS:
        wording = re.sub(pattern, own, wording)
    return wording[0].upper() + wording[1:]


_OWN_FORMS = (
    (r"\bX's", "my"),
    (r"\bX is\b", "I am"),
    (r"\bX has\b", "I have"),
    (r"^X (\w+?)(?:(?<=[hx])e)?(?<!wa)s\b", r"I \1"),
    (r"\bdoes X\b(?! ?')", "do I"),
    (r"\bis X\b", "am I"),
    (r"\b(of|to|for|employs|supervises|call|scares) X\b", r"\1 me"),
    (r"\bX\b", "I"),
)


def answer_kind(answer: str) -> Kind:
    """Whether a text looks like a time, an amount or neither."""
    return "time" if _DATE.search(answer) else "amount" if _NUMBER.search(answer) else ""


def _masked(words: Sequence[Word], spans: Sequence[tuple[int, int]]) -> list[Word]:
    masked, done = list[Word](), 0
    for start, stop in spans:
        masked += words[done:start]
        if masked and masked[-1].form == "the":
            masked.pop()
        elif len(masked) > 1 and masked[-2].form == "my" and masked[-1].form in DISTINGUISHING:
            del masked[-2:]  # "My sister Anna" is Anna.
        masked.append(Word("X", _X, words[start].start, words[stop - 1].stop))
        own = stop - start == 1 and words[start].form in ("my", "mine")
        if own or [word.form for word in words[stop - 1 : stop + 1]][1:] == ["'"]:
            masked.append(Word("'s", "'s", masked[-1].stop, masked[-1].stop))
            if not own:
                stop += 1
        done = stop
    return masked + list(words[done:])


def without_politeness(sentence: Sequence[Word]) -> tuple[Sequence[Word], bool]:
    """A sentence without "hey" or "could you tell me", and whether that made it a request."""
    opening = _POLITE.match("".join(word.form + " " for word in sentence[:24]))
    assert opening  # Every part is optional.
    return sentence[opening[0].count(" ") :], bool(opening["request"])


def _read(sentence: Sequence[Word], rest: Sequence[Word]) -> Phrase:
    request, requested = without_politeness(sentence)
    # After a question may come the start of its answer ("It is in"), or how to answer ("Be brief").
    said = frozenset(meanings(request))
    goes_on = any(
        each not in said and each and word.form not in _MANNER
        for word, each in zip(rest, meanings(rest), strict=True)
    )
    if goes_on and rest[-1].form in GRAMMAR and any(word.form == "?" for word in request):
        request, goes_on = [*request, *rest], False
    words = _plain([word for word in request if word.form not in '\n"\u201c\u201d'])
    plain, meant = [word.form for word in words], meanings(words)
    opening = next((form for form in plain if form not in PREPOSITIONS), "")
    has_asking_word = not ASKING.isdisjoint(plain)
    is_question = requested or opening in ASKING or "?" in plain or plain[-1] in ASKING
    yes_or_no = opening in AUXILIARIES and not has_asking_word and "or" not in plain
    finished = plain[-1] in ".!;" and not is_question
    content = frozenset(meant) - {""}
    x = plain.index(_X)
    shouting = all(word.is_capital for word in words if word.text.isalpha()) and len(words) > 3
    capitals = [word.is_capital and at > 0 and not shouting for at, word in enumerate(words)]
    spaced = " ".join(plain) + " "
    verb = next((at for at in range(x + 1, len(plain)) if plain[at] not in _BEFORE_VERB), x)
    return Phrase(
        text=_joined(words) + ("?" if is_question and "?" not in plain else ""),
        content=content,
        owned=_owned(plain, meant, x),
        names=frozenset(
            each
            for word, each, capital in zip(words, meant, capitals, strict=True)
            if each and (capital or any(map(str.isdigit, word.form)))
        ),
        attached=_attached(words, capitals, x),
        asides=frozenset(
            form
            for form, before in zip(plain, ["", *plain], strict=False)
            if form in _ASIDES and not before.endswith("ed")  # Not "named after".
        ),
        does=frozenset(meant[verb : verb + 1] if x == 0 and plain[-1] != "by" else ()) - {""},
        undergoes=frozenset(meant[1:2] if opening == "who" and x in (2, 3) else ()) - {""},
        past=any(form in _PAST or form.endswith("ed") for form in plain),
        bygone=" used to " in spaced and not re.search(r"\b(is|are|was|were)\b", spaced),
        spouse=next((form for form in plain if form in ("wife", "husband")), ""),
        last="" if is_question or x >= len(words) - 2 else meant[-1],
        ending=_ending(plain, is_question),
        kind=next((kind for kind, pattern in _KINDS if pattern.search(spaced)), ""),
        negated=any(word.form in lexicon.NEGATIONS for word in [*words, *rest]),
        asks=not (yes_or_no or finished or goes_on),
        is_question=is_question,
    )


_ASIDES = lexicon.COMPARISONS | {"if", "suppose", "imagine", "pretend", "whether"}


def _plain(words: list[Word]) -> list[Word]:
    """Make "X, who lives in" into "X lives in", and "X, made by" into "X is made by"."""
    plain = [word.form for word in words] + ["", "", ""]
    x = plain.index(_X)
    if x > 0:
        return words
    relative = x + 1 + (plain[x + 1] == ",")
    if plain[relative] in ("who", "which", "that", "whose"):
        ending = (
            [words[relative]._replace(text="'s", form="'s")] if plain[relative] == "whose" else []
        )
        return [words[x], *ending, *words[relative + 1 :]]
    if plain[x + 1] == ",":
        return [words[x], words[x + 1]._replace(text="is", form="is"), *words[x + 2 :]]
    return words


def _ending(plain: list[str], is_question: bool) -> str:
    if is_question:
        return next((form for form in plain if form in ASKING - {"what", "which"}), "")
    last = next(form for form in reversed(plain) if form not in lexicon.ARTICLES)
    return last if last in PREPOSITIONS else ""


def _joined(words: Sequence[Word]) -> str:
    return re.sub(r" (?=[,?.!:']|n't)", "", " ".join(word.text for word in words)).replace(
        "\u2019", "'"
    )


def _owned(plain: list[str], meant: list[str], x: int) -> frozenset[str]:
    if plain[x + 1 : x + 2] == ["'s"]:
        stop = x + 2
        while stop < len(plain) and (meant[stop] or plain[stop] in _WITHIN_OWNED):
            stop += 1
        # In "Where does X's sister live", the last word is the verb.
        stop -= stop > x + 3 and not _DO.isdisjoint(plain[:x])
        return frozenset(meant[x + 2 : stop]) - {""}
    # Alone, "the height of X" is the relation itself, and not something that it is said of.
    if x > 1 and plain[x - 1] == "of" and any(meant[x:]):
        return frozenset(meant[x - 2 : x]) - {""}
    return frozenset()


_PAST = frozenset("was were did had took found got went made spent grew wrote".split())
_DO = frozenset(("do", "does", "did"))
_BEFORE_VERB = _DO | lexicon.NEGATIONS | lexicon.FILLERS
_WITHIN_OWNED = lexicon.LIGHT | {"'s", "-"}


def _attached(words: Sequence[Word], capitals: list[bool], x: int) -> frozenset[str]:
    found = set()
    for step in (-1, 1):
        at = x + step
        hyphen = 0 <= at < len(words) and words[at].form in "-+#/&."
        if hyphen and words[min(at, x)].stop == words[max(at, x)].start:
            at += step
            found.add(words[at - step].form if words[at - step].form in "+#" else "")
        else:
            hyphen = False
        if not 0 <= at < len(words) or words[at].is_mark:
            continue
        form = words[at].form
        named = capitals[at] and words[x].text == "X" and form not in GRAMMAR | lexicon.TITLES
        if hyphen or named or (step > 0 and (form in lexicon.NAME_ENDINGS or form.isdigit())):
            found.add(form)
    return frozenset(found - {""})
