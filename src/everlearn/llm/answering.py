"""When a fact may be the whole reply in a chat. In doubt it may not, and the model reads it."""

import re

from everlearn.llm.facts.book import Fact
from everlearn.llm.stores import Stores
from everlearn.memory import Heard, Recalled
from everlearn.memory.english.claims import Claim, claim_of, known_relations
from everlearn.memory.english.cues import adds, only_asks, repairs, revises
from everlearn.memory.english.lexicon import DISTINGUISHING, GRAMMAR, HEDGES, RELATIONS
from everlearn.memory.english.phrases import without_politeness
from everlearn.memory.english.subjects import phrase_about, subject_key
from everlearn.memory.english.words import (
    forms,
    holds,
    meaning,
    split_sentences,
    split_words,
    terms,
)
from everlearn.memory.erasing import claims_in
from everlearn.memory.filters import EVERYTHING
from everlearn.memory.messages import text_of
from everlearn.memory.passages import clauses

_PERSONA = re.compile(
    r"(?i)\s*you(?: are|'re) (?:\w+, )?an? (?:(?:helpful|friendly|AI),? )*assistant\.?\s*"
)
_NOT_A_LOOKUP = HEDGES | {"will", "'ll", "shall", "must", "and", "or", "then", "also", "why"}
_KIND = re.compile(r"\b(?:what|which) (\w+) (?:do|does|did|is|are|was|were|am|has|have)\b")
_DISTINGUISHING = frozenset(map(meaning, DISTINGUISHING))
_SHOWN, _RELATED = 3, 0.3
"""How many later turns go into the prompt, and the cosine from which a turn may concern a fact."""


def sets_no_format(heard: Heard) -> bool:
    """Whether there is no system prompt, or one that only calls the model an assistant."""
    prompts = (text_of(x) for x in heard.messages if x["role"] in ("system", "developer"))
    is_last = heard.messages[-1]["role"] == "user"
    return is_last and all(not text.strip() or _PERSONA.fullmatch(text) for text in prompts)


def asks_just_that(cue: str, fact: Fact) -> bool:
    """Whether a turn is one plain request for a fact whose gate it opens."""
    if forms(cue) == forms(fact.prompt):
        return True
    requests = [without_politeness(each)[0] for each in split_sentences(split_words(cue))]
    requests = [
        each for each in requests if any(x.form not in GRAMMAR and not x.is_mark for x in each)
    ]
    if len(requests) != 1:
        return False
    said = [word.form for word in requests[0] if word.form not in forms(fact.prompt)]
    if not _NOT_A_LOOKUP.isdisjoint(said) or {",", ":", ";"} & set(said[:-2]):
        return False
    kind = _KIND.search(" ".join(word.form for word in requests[0]))
    return not kind or _is_of_kind(kind[1], cue, fact)


def _is_of_kind(noun: str, cue: str, fact: Fact) -> bool:
    """Whether "What language ...?" asks for the fact's own answer. "What country ...?" need not."""
    if terms(noun) <= terms(fact.prompt):
        return True
    phrase, claim = phrase_about(subject_key(fact.subject), cue), claim_of(fact)
    if not phrase or not claim:
        return False
    own = [relation for relation in RELATIONS if relation.name == claim.topic]
    return any(relation in own for relation in known_relations(phrase))


def turns_bearing_on(stores: Stores, fact: Fact, heard: Heard, cue: str) -> list[Recalled]:
    """What the user has said since a fact was written that may change it, the latest first."""
    later = EVERYTHING.also("time > ? AND role = 'user' AND NOT outdated", fact.time)
    with stores.database.transaction(fact.user):
        following = stores.episodes.select(fact.user, later, "time", 2)
    own, found = [heard.episode or 0], dict[int, Recalled]()
    if not (following := [each for each in following if each.id not in own]):
        return []
    queries = [fact.text, cue]
    if repairs(following[0].text):
        queries.append(following[0].text)
    for query in queries:
        for matter in stores.keeper.recall(fact.user, query, 10, later, without=own):
            found |= {each.id: each for each in matter if _bears(each, fact)}
    return sorted(found.values(), key=lambda each: -each.similarity)[:_SHOWN]


def _bears(turn: Recalled, fact: Fact) -> bool:
    claim, words = claim_of(fact), terms(fact.text) - terms(fact.subject)
    if only_asks(turn.text) or forms(turn.text) == forms(fact.prompt) or claim is None:
        return False
    if turn.similarity < _RELATED and words.isdisjoint(terms(turn.text)):
        return False
    for start, stop in clauses(turn.text):
        clause = turn.text[start:stop]
        stated = claims_in(clause)
        if only_asks(clause) or any(map(claim.repeats, stated)):
            continue
        # A plain statement on another subject or topic leaves the fact alone.
        is_apart = bool(stated) and all(_is_apart(other, claim) for other in stated)
        if not is_apart or ((revises(clause) or adds(clause)) and _concerns(clause, stated, fact)):
            return True
    return False


def _is_apart(other: Claim, claim: Claim) -> bool:
    differs = bool(claim.content - other.content and other.content - claim.content)
    differs |= not _DISTINGUISHING.isdisjoint(other.content ^ claim.content)
    return other.subject != claim.subject or (differs and other.topic != claim.topic)


def _concerns(clause: str, stated: list[Claim], fact: Fact) -> bool:
    claim = claim_of(fact)
    is_same = claim and any(
        each.subject == claim.subject and _DISTINGUISHING.isdisjoint(each.content - claim.content)
        for each in stated
    )
    return bool(is_same) or adds(clause) or holds(forms(clause), forms(fact.answer))
