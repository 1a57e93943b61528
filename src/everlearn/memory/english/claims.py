"""When two statements say the same thing, and when the later one overrides the earlier."""

import functools
from dataclasses import dataclass

from everlearn.memory.english import lexicon
from everlearn.memory.english.lexicon import RELATIONS, Relation
from everlearn.memory.english.phrases import ME, Phrase, answer_kind, read_wording
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.subjects import Key, phrase_about, subject_key
from everlearn.memory.english.turns import read_turn
from everlearn.memory.english.words import forms, holds, meaning, meanings, mentions, split_words

_ADDITIVE = frozenset(map(meaning, lexicon.ADDITIVE))
_ATTRIBUTES = frozenset(map(meaning, lexicon.ATTRIBUTES))
NAMING = frozenset(("name", "named", "called"))
"""Words that only lead up to a name."""
_NAMES, _SHORT = frozenset(relation.name for relation in RELATIONS), 4
_MANY_AT_ONCE = frozenset(
    """likes dislikes language allergy fear illness eats drinks instrument sport genre membership
    school award war border product ingredient cast twin_town teaches fame speciality""".split()
)


@dataclass(frozen=True)
class Claim:
    """A statement in a form that its rewordings share."""

    subject: Key
    topic: str
    """The relation, in a form that its plain rewordings share."""
    answer: Key
    negated: bool
    exclusive: bool
    """Whether the relation has one answer at a time."""
    content: frozenset[str]
    definite: bool
    """Whether it is exclusive beyond doubt, so that passing talk may be judged by it."""
    is_value: bool | None
    """Whether the answer is a name or a number. None if the writer uses no capitals."""

    @property
    def is_attribute(self) -> bool:
        """Whether the relation is one such as a name or a colour."""
        return not _ATTRIBUTES.isdisjoint(self.content)

    @property
    def about(self) -> str:
        """The subject and the topic, as one text."""
        return f"{' '.join(self.subject)}|{self.topic}"

    @property
    def key(self) -> str:
        """Equal for claims with the same subject, topic and answer."""
        return f"{self.about}|{' '.join(self.answer)}"

    def repeats(self, other: "Claim") -> bool:
        """Whether both say the same."""
        return self.key == other.key and self.negated == other.negated

    def overrides(self, earlier: "Claim") -> bool:
        """Whether both cannot hold at once."""
        if self.about != earlier.about:
            return False
        if self.answer == earlier.answer:
            return self.negated != earlier.negated
        return self.exclusive and earlier.exclusive and not self.negated and not earlier.negated

    def clearly_overrides(self, earlier: "Claim") -> bool:
        """The stricter test for passing talk: "I live in fear" leaves "I live in Paris" alone."""
        if self.answer == earlier.answer:
            return self.overrides(earlier)
        refines = holds(self.answer, earlier.answer) or holds(earlier.answer, self.answer)
        alike = len({self.is_value, earlier.is_value} - {None}) < 2 or self.is_attribute
        return self.overrides(earlier) and self.definite and alike and not refines

    def is_quoted_in(self, text: str, by_user: bool) -> bool:
        """Whether a text gives the answer away. A user's other mention of "tea" does not."""
        said = forms(text)
        if not mentions(text, self.answer, bool(self.is_value) and self.topic.endswith("name")):
            return False
        if not by_user or sum(map(str.isdigit, "".join(self.answer))) > _SHORT:
            return True
        stated = [each for each in map(claim_of, read_turn(text).asserted) if each]
        # "Marta is an accountant" says what "Marta works as an accountant" does.
        if any(
            (each.subject, each.answer) == (self.subject, self.answer)
            and (each.topic == self.topic or not each.content)
            for each in stated
        ):
            return True
        shared = not self.content or not self.content.isdisjoint(meanings(split_words(text)))
        if self.subject != ME:
            return holds(said, self.subject) and (shared or not stated)
        return shared and not lexicon.FIRST_PERSON.isdisjoint(said)


@functools.lru_cache(maxsize=4096)
def claim_of(statement: Statement) -> Claim | None:
    """None if the subject is not in the prompt."""
    subject = subject_key(statement.subject)
    phrase = phrase_about(subject, statement.prompt) if subject else None
    if phrase is None:
        return None
    topic, exclusive = _topic(phrase, statement.answer)
    answer = forms(statement.answer) or (statement.answer,)
    is_value, is_plain = _is_value(statement.answer), topic in _NAMES or bool(phrase.owned)
    is_short = len(answer) <= _SHORT * (1 + is_plain)
    # "I work as a" and "My job is" are plain. "I feel" and "I am thinking about" are not.
    has_object = phrase.ending or topic == "name" or len(phrase.content) > 1 or is_value
    definite = (is_plain and (is_value or is_short)) or bool(
        has_object and is_short and not _is_passing(phrase)
    )
    shape = None if statement.text.islower() and not is_value else is_value
    return Claim(subject, topic, answer, phrase.negated, exclusive, phrase.content, definite, shape)


def _is_passing(phrase: Phrase) -> bool:
    return "ing " in phrase.text + " " or (
        phrase.text.startswith(("X am", "X'm")) and bool(phrase.content)
    )


def _is_value(answer: str) -> bool:
    """Whether an answer starts as a name or a number does."""
    return answer[:1].isupper() or any(map(str.isdigit, answer.partition(" ")[0]))


def known_relations(phrase: Phrase) -> list[Relation]:
    """The relations that have a wording with just these words and this ending."""
    wordings = _catalogue().get(phrase.content, []) if phrase.content else []
    found = (relation for relation, each in wordings if _form(each) == _form(phrase))
    return list(dict.fromkeys(found))


def _topic(phrase: Phrase, answer: str) -> tuple[str, bool]:
    said, ending, label = forms(phrase.text), phrase.ending, " ".join(sorted(phrase.content))
    is_time = answer_kind(answer) == "time"
    is_value = _is_value(answer)
    additive = not _ADDITIVE.isdisjoint(phrase.content - (phrase.owned - {"friend"}))
    is_copula = phrase.content <= phrase.owned and not ending
    if _ATTRIBUTES.isdisjoint(phrase.content):
        says_name = not NAMING.isdisjoint(said) and ending in ("", "who")
        if says_name or (is_copula and phrase.owned and said[-1] == "is" and answer.istitle()):
            return f"{label} name".strip(), not additive and {"have", "has"}.isdisjoint(said)
        if is_copula and not (is_value and phrase.content):
            return f"{label} is", False  # A dog can be both brown and ill.
    found = known_relations(phrase)
    if len(found) > 1:
        found = [each for each in found if (answer_kind(each.answers[0]) == "time") == is_time]
    # One can live in Paris and in a flat.
    if len(found) == 1 and not (ending in ("in", "at") and said[-1] in ("a", "an")):
        return found[0].name, found[0].name not in _MANY_AT_ONCE
    # What happened once can happen again.
    lasting = bool(found) or not phrase.past or is_copula or phrase.is_question
    when = " time" if is_time and ending in ("in", "on", "at", "from") else ""
    return f"{label} {ending}{when}", lasting and (bool(label) or is_value) and not additive


def _form(phrase: Phrase) -> tuple[str, bool, bool]:
    """Tells "X painted" from "X is painted", and "X is living" from "a living"."""
    return phrase.ending, bool(phrase.does), phrase.is_question and not phrase.owned


@functools.cache
def _catalogue() -> dict[frozenset[str], list[tuple[Relation, Phrase]]]:
    table: dict[frozenset[str], list[tuple[Relation, Phrase]]] = {}
    for relation in RELATIONS:
        for phrase in map(read_wording, relation.wordings):
            table.setdefault(phrase.content, []).append((relation, phrase))
    return table
