"""The lesson that a fact makes: its restatements, its neighbours and its cues."""

import functools
import random
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, cycle

from everlearn.llm.adapters.cues import Cue, in_other_settings, mentions
from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.wordings import FRAMES, OPEN_REQUESTS, Wordings, bare, wordings_of
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import Example, asking, example, exchange
from everlearn.llm.model.reader import Tokens
from everlearn.memory.english.claims import NAMING, claim_of
from everlearn.memory.english.lexicon import GRAMMAR, RELATIONS
from everlearn.memory.english.statements import Statement

_CHECKS = ("Is it true that {}?", "{}. Is that right?", "Is this correct? {}.", "{}, yes or no?")
_OPENINGS, _WHO = ("{} is the", "{} was", "{}, the", "The story of {}"), "Who or what is {}?"
_TOPIC_QUESTIONS = ("Which {} is X?", "What's the {} for X?", "What is X's {}?", "X has what {}?")
_REVERSALS = ("Who {}?", "What {}?", "Which one {}?", "Tell me who {}.", "Do you know what {}?")
_RIVALS, _UNSEEN_RIVALS, _NAMESAKES, _STRANGERS, _SIBLINGS = 36, 8, 24, 6, 4
_OTHER_PERSONS = (("they", "her"), ("you", "your"), ("we", "his"))


def lessons_for(
    backbone: Backbone, gate: Gate, statements: Sequence[Statement], known: Sequence[Statement] = ()
) -> list[Lesson]:
    """A lesson for each statement. None of them contradicts another, or one that is `known`."""
    everything = {*statements, *known}
    answers = Counter(each.answer.lower() for each in everything)
    return [
        _Writer(backbone, fact).lesson(
            {each.answer for each in everything if each.subject == fact.said.subject},
            is_reversible=answers[fact.said.answer.lower()] == 1,
        )
        for fact in wordings_of(gate, statements, known)
    ]


@functools.cache
def _question_starts() -> list[str]:
    """The commonest ways for a question to lead up to its subject, with and without an article."""
    wordings = (each for relation in RELATIONS for each in relation.wordings if "?" in each)
    starts = Counter(each.partition(" X")[0] for each in wordings if " X" in each)
    return [f"{start}{each}" for start, _ in starts.most_common(10) for each in ("", " a", " the")]


def _telling_word(prompt: str) -> str:
    """The last word that says what a prompt is about, or nothing."""
    words = re.findall(r"\w\w+", prompt)
    telling = [each for each in words if each.lower() not in GRAMMAR | NAMING]
    return (telling or re.findall(r"\b(?:I|[Mm]y) (\w+)", prompt) or [""])[-1]


class _Writer:
    """Writes one fact's lesson."""

    def __init__(self, backbone: Backbone, fact: Wordings) -> None:
        self._backbone, self._fact, self._said = backbone, fact, fact.said
        self._rng, self._same = random.Random(fact.said.text), fact.same[:]
        self._unseen = [self._same.pop()] if len(self._same) > 3 else []
        self._stating = [each for each in self._same if "?" not in each]
        self._asking = [each for each in self._same if "?" in each]
        # The user's "I" is not the assistant's, and a guess at a wording may be nonsense.
        is_sure = fact.is_catalogued or "?" not in fact.said.prompt
        self._is_quotable = bool(self._stating) and is_sure and fact.said.subject != "I"

    def lesson(self, true: Collection[str], is_reversible: bool) -> Lesson:
        said, fact, rng = self._said, self._fact, self._rng
        *framed, unseen = (each.format(said.prompt) for each in rng.sample(FRAMES, 4))
        # A question is answered on the same line only by a model that was taught to.
        alike = self._asking if "?" in said.prompt else self._stating
        prompts = [
            [said.prompt],
            [*map(fact.prompt, alike), *framed[:1], *self._variants()],
            [*map(fact.prompt, self._stating), *framed[1:]],
        ]
        turns = self._turns()
        training = [*([*map(self._answered, kind)] for kind in prompts), turns]
        neighbours, unchanged = self._neighbours(), self._rival_turns()
        # What follows an answer is held too, or the answer would be given again and again.
        openings = [training[0][0].tokens, self._encoded(f"{said.text}.")]
        neighbours += openings
        if said.subject != "I":
            openings += [self._encoded(each.format(said.subject)) for each in _OPENINGS]
            openings.append(asking(self._backbone, _WHO.format(said.subject)))
        cues = [self._cue([*(each.given for each in chain(*training)), *neighbours])]
        if self._is_quotable:
            claim, wrong = claim_of(said), [each for each in fact.answers if each not in true]
            # Liking tea does not rule out liking jazz.
            noes = self._checks(self._stating, wrong, "No") if claim and claim.exclusive else []
            uses = self._checks(self._stating, [said.answer], "Yes")
            uses += self._reversals() if is_reversible else []
            training.append(noes + uses)
            others = [each for each in fact.rivals[_UNSEEN_RIVALS:] if "?" not in each]
            unchanged += self._checks(others, wrong, "Yes") if noes else []
            cues += [self._answer_cue(uses, noes, wrong)] if is_reversible or noes else []
        return Lesson(
            training,
            [self._answered(each) for each in (unseen, *map(fact.prompt, self._unseen))],
            [each for each in cues if each.wanted and cues[0].wanted],
            neighbours,
            unchanged,
            openings,
            self._probes(),
            [self._answered(fact.prompt(each)) for each in fact.rivals[:_UNSEEN_RIVALS]],
            turns[0].prompt,
        )

    def _answered(self, prompt: str) -> Example:
        return example(self._backbone, prompt, f" {self._said.answer}")

    def _encoded(self, text: str) -> Tokens:
        return tuple(self._backbone.encode(text))

    def _variants(self) -> list[str]:
        """Stand-ins for rewordings that no catalogue has: less a small word, or turned about."""
        words, is_question = self._same[0].split(), "?" in self._same[0]
        found = [
            " ".join(words[:at] + words[at + 1 :])
            for at, word in enumerate(words[:-1])
            if word.lower() in GRAMMAR and word != "X"
        ]
        telling = re.findall(r"\w\w+", self._same[0].lower())
        if is_question and (topic := " ".join(e for e in telling if e not in GRAMMAR)):
            found += [each.format(topic) for each in _TOPIC_QUESTIONS]
        return list(map(self._fact.prompt, found))

    def _sentence(self, answer: str, wording: str | None = None) -> str:
        return f"{self._fact.prompt(wording or (self._stating or self._same)[0])} {answer}"

    def _turns(self) -> list[Example]:
        """The fact asked for in chat, and given in a longer answer."""
        said = self._said
        questions = [*map(self._fact.prompt, self._asking[:5] or self._same[:1])]
        questions += self._variants()[-3:] if "?" in said.prompt else []
        pairs = [(each, f"{said.answer}.") for each in questions]
        if self._is_quotable:
            request = self._rng.choice(OPEN_REQUESTS).format(said.subject)
            pairs.append((request, f"{self._sentence(said.answer)}."))
        return [exchange(self._backbone, *each) for each in pairs]

    def _checks(self, wordings: Sequence[str], answers: Sequence[str], reply: str) -> list[Example]:
        """Turns that ask whether something holds of the subject, with the reply's first word."""
        claims = map(self._sentence, cycle(answers), cycle(wordings))
        questions = (form.format(claim) for form, claim in zip(_CHECKS, claims, strict=False))
        turns = (exchange(self._backbone, each, reply) for each in questions)
        return [Example(each.given, each.scored - 1) for each in turns]

    def _deeds(self, wordings: Sequence[str], answer: str) -> list[str]:
        """Such as "was born in Paris"."""
        return [f"{e[2:]} {answer}" for e in wordings if e.startswith("X ") and "?" not in e]

    def _reversals(self) -> list[Example]:
        """Questions that give the answer and ask for the subject."""
        deeds = self._deeds(self._same, self._said.answer)
        return [
            exchange(self._backbone, form.format(deed), f"{self._said.subject}.")
            for at, form in enumerate(_REVERSALS if deeds else ())
            for deed in dict.fromkeys([deeds[0], deeds[at % len(deeds)]])
        ]

    def _answer_cue(self, turns: list[Example], noes: list[Example], wrong: Sequence[str]) -> Cue:
        """The answer as these turns name it, and not as other questions and statements do."""
        backbone, fact, answer, rng = self._backbone, self._fact, self._said.answer, self._rng
        others = [f"{each} {answer}" for each in self._about(fact.others()[:_STRANGERS], True)]
        questions = [rng.choice(_CHECKS).format(each) for each in others]
        questions += [
            rng.choice(_REVERSALS).format(e) for e in self._deeds(fact.rivals, answer)[:8]
        ]
        questions += [each.format(answer) for each in OPEN_REQUESTS]
        # Only what comes before the answer counts, so these are the same for every fact.
        questions += [f"{start} {answer}?" for start in _question_starts()]
        texts = [*map(self._encoded, others), *(asking(backbone, each) for each in questions)]
        texts += in_other_settings(backbone, tuple(backbone.encode(f" {answer}", start=False)))[0]
        texts += [self._answered(fact.prompt(each)).tokens for each in self._same[:4]]
        unwanted = mentions(backbone, texts, bare(answer))
        for form, other in zip(_REVERSALS, wrong, strict=False):
            asked = [asking(backbone, form.format(e)) for e in self._deeds(self._same, other)[:1]]
            unwanted += mentions(backbone, [*asked, *(e.prompt for e in noes)], bare(other))
        wanted = mentions(backbone, (each.prompt for each in turns), bare(answer))
        return Cue(self._said.text, wanted, unwanted)

    def _neighbours(self) -> list[Tokens]:
        """Other relations of the subject, asked mostly in the form that the fact was taught in."""
        rivals, is_question = self._fact.rivals[_UNSEEN_RIVALS:], "?" in self._said.prompt
        asking, stating = ([e for e in rivals if ("?" in e) == kind] for kind in (True, False))
        count = _RIVALS // 2 if is_question else _RIVALS // 8
        unseen = self._fact.rivals[:_UNSEEN_RIVALS]
        plainest = [opening for _, opening in self._fact.rival_turns if opening not in unseen]
        stating = list(dict.fromkeys(plainest + stating))
        prompts = list(map(self._fact.prompt, asking[:count] + stating[: _RIVALS - count]))
        prompts += map(self._fact.prompt, self._fact.siblings(self._rng, _SIBLINGS))
        if self._said.subject == "I":  # Its cue is a common word, which others' facts have too.
            prompts += self._about(self._fact.others()[:_STRANGERS])
            # "My dog" is much like a name, and the user's other relations never mention it.
            if (owned := f"my {_telling_word(self._said.prompt)}") in self._said.prompt.lower():
                prompts += (self._fact.prompt(each, owned) for each in rivals[:_RIVALS])
        return list(map(self._encoded, prompts))

    def _rival_turns(self) -> list[Example]:
        """Those relations in chat, as far as where the reply would give its answer."""
        prompt = self._fact.prompt
        return [
            exchange(self._backbone, prompt(question), prompt(opening))
            for question, opening in self._fact.rival_turns
        ]

    def _about(self, names: Sequence[str], is_statement: bool = False) -> list[str]:
        wordings = self._stating if is_statement else self._same
        return [self._fact.prompt(self._rng.choice(wordings), name) for name in names]

    def _cue(self, texts: Sequence[Tokens]) -> Cue:
        backbone, said = self._backbone, self._said
        if said.subject == "I":
            return self._first_person_cue()
        subject = bare(said.subject)
        name = tuple(backbone.encode(f" {subject}", start=False))
        wanted, unwanted = in_other_settings(backbone, name)
        namesakes = self._fact.namesakes(self._rng, _NAMESAKES)
        for at, (other, text) in enumerate(zip(namesakes, self._about(namesakes), strict=True)):
            tokens = self._encoded(text) if at % 4 else asking(backbone, text)
            unwanted += mentions(backbone, [tokens], bare(other))
        return Cue(
            said.subject.lower(), wanted + mentions(backbone, texts, subject), unwanted, name
        )

    def _first_person_cue(self) -> Cue:
        """The last telling word of each wording, as "I" is in too many texts to serve."""
        backbone, fact = self._backbone, self._fact

        def ends(prompts: Iterable[str]) -> Iterator[Tokens]:
            for prompt in prompts:
                plain = map(self._encoded, (prompt, FRAMES[4].format(prompt)))
                forms = [*plain, asking(backbone, prompt)]
                yield from mentions(backbone, forms, _telling_word(prompt))

        # Another wording's verb, such as "got" or "moved", has too many other uses.
        word = _telling_word(self._said.prompt).lower()
        own = [
            each
            for each in map(fact.prompt, fact.same)
            if (other := _telling_word(each).lower()) == word or f"my {other}" in each.lower()
        ]
        wanted = list(ends([*own, *own[:1] * 4]))
        others = [
            re.sub(r"\bI\b", they, re.sub(r"\b[Mm]y\b", their, each))
            for each in own
            for they, their in _OTHER_PERSONS
        ]
        others = [each[0].upper() + each[1:] for each in others]
        others += [fact.prompt(each, name) for each in fact.same for name in fact.others()[:2]]
        others += map(fact.prompt, [*fact.siblings(self._rng, _NAMESAKES), *fact.rivals[:_RIVALS]])
        unwanted = [each for each in ends(others) if each not in wanted]
        return Cue(f"my {word}", wanted, unwanted)

    def _probes(self) -> list[Tokens]:
        """The same relation of names that nothing is fitted to, namesakes among them."""
        fact, rng = self._fact, self._rng
        names = [*fact.others(reserved=True), *fact.namesakes(rng, 2, reserved=True)]
        questions = [fact.prompt(rng.choice(self._asking or self._same), e) for e in names[::2]]
        questions.append(f"Say a few words on the {self._said.answer}.")
        return [
            *(asking(self._backbone, each) for each in questions),
            *map(self._encoded, self._about(names[1::2])),
        ]
