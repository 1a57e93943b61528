"""Writing a fact as feed-forward neurons: keys from the model's own states, with no backward pass.

A fact's neurons depend on no other fact, so dropping them forgets it exactly.
"""

import functools
import random
import re
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, ModelFileError
from everlearn.llm.facts.book import FEED_FORWARD
from everlearn.llm.facts.calibration import MARGIN, Aim, Space, calibration_for
from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.locks import GENERAL_PROBES, trips, within
from everlearn.llm.facts.neurons import grower_for
from everlearn.llm.facts.wordings import FRAMES, NAMES, OPEN_REQUESTS, Wordings, bare, wordings_of
from everlearn.llm.facts.writer import Write, embedded
from everlearn.llm.model.backbone import Backbone, Patch
from everlearn.llm.model.circuit import Circuit
from everlearn.llm.model.examples import Example, asking, example, exchange
from everlearn.llm.model.reader import Reader, Tokens
from everlearn.llm.settings import FeedForward
from everlearn.memory.english.statements import Statement

Arrays = Mapping[str, NDArray[np.generic]]
_Place = tuple[Tokens, int]

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_SUBJECT_THRESHOLD, _SUBJECT_RIDGE, _ANSWER_RIDGE = 0.72, 100.0, 50.0
_TUNED_WIDTH = 576
_STRANGERS, _NAMESAKES, _SIBLINGS = 6, 18, 3
_STATEMENTS, _QUESTIONS, _TURNS = (7, 12), (4, 5), (2, 5)
"""For each form of prompt: how many rewordings, and how many wordings of other relations."""
_PASSING_MENTIONS = ("So much for {}.", "We spoke of {} earlier.")
_FIRST_PERSON = ("I", "my", "My", "me")


@dataclass
class _Texts:
    """What one write shows the model."""

    wanted: dict[Hashable, list[_Place]] = field(default_factory=dict)
    """For each answer neuron, where it should fire. Its name ends with the token that it writes."""
    tokens: list[int] = field(default_factory=list)
    unwanted: list[Tokens] = field(default_factory=list)
    probes: list[Tokens] = field(default_factory=list)
    """Near misses that no key is fitted to, for the third lock."""

    def want(self, form: str, said: Example, whole: bool = True) -> None:
        """Ask for a neuron at each token of an answer, or only at the first."""
        start = len(said.tokens) - said.scored
        text = said.tokens if whole else said.tokens[:start]
        for at in range(start, len(said.tokens) if whole else start + 1):
            # Once an answer is under way, how it was asked for matters little.
            name = (form if at == start else form == "chat", said.tokens[start : at + 1])
            if name not in self.wanted:
                self.tokens.append(said.tokens[at])
            self.wanted.setdefault(name, []).append((text, at - 1))


class NeuronWriter:
    """Nothing is in force until it is committed, so to roll back is not to commit."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._layout = backbone, backbone.layout
        self._reader, self._reading = Reader(backbone), threading.Lock()
        self._low, self._high = calibration_for(backbone, self._layout)

    def prepare(
        self,
        gate: Gate,
        said: Statement,
        rule: FeedForward,
        adapter: Patch,
        earlier: Arrays | None = None,
    ) -> Write:
        """What will be stored. A repeat moves its `earlier` keys on, with wordings drawn anew."""
        grower = grower_for(self._backbone)
        grower.grow(said.prompt, said.answer)  # Refuses an answer that cannot be written.
        writes = int(earlier["writes"][0]) + 1 if earlier else 1
        (fact,) = wordings_of(gate, [said])
        texts = _texts(self._backbone, fact, random.Random(f"{writes} {said.text}"))
        held = self._tensor(earlier["answer_keys"]) if earlier else None
        if held is not None and len(held) != len(texts.tokens):  # The catalogue has changed.
            held = None
        with self._reading:
            subject_keys = self._subject_keys(fact, rule)
            answer_keys = self._answer_keys(texts, rule, adapter, held)
        arrays = {
            "embeddings": embedded(gate, said)[0],
            "subject_keys": subject_keys.cpu().numpy(),
            "answer_keys": answer_keys.cpu().numpy(),
            "values": grower.values(texts.tokens).cpu().numpy(),
            "writes": np.array([writes]),
        }
        return Write(FEED_FORWARD, rule.threshold, arrays)

    def _subject_keys(self, fact: Wordings, rule: FeedForward) -> torch.Tensor:
        """A neuron for each token that the name can end with."""
        backbone, space, said = self._backbone, self._low, fact.said
        rng = random.Random(said.subject)
        groups, unwanted = dict[tuple[int, bool], list[Tokens]](), list[Tokens]()
        for mention in _mentions(said):
            text = tuple(backbone.encode(mention))
            # A text's first token has a state unlike any other.
            groups.setdefault((text[-1], len(text) == 1), []).append(text)
        name = tuple(backbone.encode(f" {bare(said.subject)}", start=False))
        for kept in (1, 1, 1, 1, 2, 2):
            other = backbone.encode(f"Ask {rng.choice(NAMES)}")
            if kept < len(name) and other[-2] not in name:
                unwanted.append((*other[:-1], *name[-kept:]))
        frames = cycle(("{}", "{}", "Who is {}"))
        for frame, namesake in zip(frames, fact.namesakes(rng, _NAMESAKES), strict=False):
            unwanted.append(tuple(backbone.encode(frame.format(bare(namesake)))))
        everything = [*unwanted, *(text for group in groups.values() for text in group)]
        states = self._states(backbone.structure.blocks[self._layout.depth], everything, space)

        def last(texts: Sequence[Tokens]) -> torch.Tensor:
            return _stacked([states[text][-1] for text in texts], space)

        keys = []
        for (token, _), group in groups.items():
            aim = Aim(last(group), last(unwanted), token)
            key = _fitted(space, aim, _SUBJECT_THRESHOLD, _SUBJECT_RIDGE, rule)
            keys.append(space.firing_on(aim.wanted, key))
        return torch.stack(keys) @ space.whitening.T

    def _answer_keys(
        self, texts: _Texts, rule: FeedForward, adapter: Patch, held: torch.Tensor | None
    ) -> torch.Tensor:
        space, part = self._high, self._backbone.structure.final_norm
        shown = {*texts.unwanted, *(text for own in texts.wanted.values() for text, _ in own)}
        views = []
        # Keys must go on matching if the adapter is rolled back.
        for patch in [adapter, {}] if adapter else [{}]:
            with self._reader.using(patch):
                views.append(self._states(part, [*shown, *texts.probes], space))
        places = {text[: at + 1]: (text, at) for text in sorted(shown) for at in range(len(text))}
        everything = torch.stack([v[text][at] for v in views for text, at in places.values()])
        if held is not None:
            held = torch.linalg.solve_triangular(space.whitening, held.T, upper=False).T
        keys = []
        for number, (own, token) in enumerate(
            zip(texts.wanted.values(), texts.tokens, strict=True)
        ):
            writing = {
                text[: at + 1]
                for others, written in zip(texts.wanted.values(), texts.tokens, strict=True)
                if written == token
                for text, at in others
            }
            is_unwanted = torch.tensor([each not in writing for each in places] * len(views))
            wanted = torch.stack([view[text][at] for text, at in own for view in views])
            aim, start = (
                Aim(wanted, everything[is_unwanted]),
                None if held is None else held[number],
            )
            key = _fitted(space, aim, rule.threshold, _ANSWER_RIDGE, rule, start)
            key = space.firing_on(wanted[: len(views)], key)
            if number == 0 and wanted[0] @ key <= 0:
                raise _rolled_back("within the locks, its own prompt would not get its answer")
            near = [views[0][text][-1] for text in texts.probes if text not in writing]
            keys.append(self._guarded(key, token, wanted[0], torch.stack(near), rule.longest_step))
        return torch.stack(keys) @ space.whitening.T

    def _guarded(
        self, key: torch.Tensor, token: int, own: torch.Tensor, probes: torch.Tensor, limit: float
    ) -> torch.Tensor:
        """Lock 3: turn the key from each probe whose prediction the neuron would move."""
        backbone, unwhitening = self._backbone, self._high.whitening.T
        for probe in probes:
            if (excess := probe @ key) <= 0:
                continue
            stream = torch.linalg.solve_triangular(unwhitening, probe[:, None], upper=True).T[
                :, :-1
            ]
            if trips(*backbone.read_out(torch.cat([stream, grower_for(backbone).values([token])]))):
                away = probe - (probe @ own) / (own @ own) * own
                key = key - within((excess + MARGIN) / (away @ away) * away, limit)
                if not probe @ key <= 0:
                    raise _rolled_back("other questions would get its answer")
        return key

    def _states(
        self, part: str, texts: Iterable[Tokens], space: Space
    ) -> dict[Tokens, torch.Tensor]:
        found = dict[Tokens, torch.Tensor]()
        for places, (rows,) in self._reader.watch([part], texts):
            whitened = self._layout.normalised(rows) @ space.whitening
            found |= {text: whitened[at] for text, at in places.items()}
        return found

    def _tensor(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.tensor(array, device=self._backbone.device)


writer_for = functools.lru_cache(maxsize=1)(NeuronWriter)


def circuit_of(backbone: Backbone, facts: Sequence[tuple[Statement, Arrays]]) -> Circuit:
    """Stored facts as neurons. Those of one subject stand together, so the best match wins."""
    parts = []
    for said, arrays in sorted(facts, key=lambda each: each[0].subject.lower()):
        subjects, answers, values = rows = [
            torch.tensor(arrays.get(name, [np.nan]), device=backbone.device)
            for name in ("subject_keys", "answer_keys", "values")
        ]
        width = backbone.head.shape[1]
        shapes = [each.shape[1:] for each in (subjects, answers)] + [values.shape]
        fits = shapes == [(width + 1,), (width + 1,), (len(answers), width)]
        if not fits or not all(each.isfinite().all() for each in rows):
            raise ModelFileError("a stored fact is damaged; forget it and teach it again")
        code = backbone.layout.code(said.subject).to(backbone.device)
        codes = code.expand(len(subjects), -1), code.expand(len(answers), -1)
        parts.append(Circuit(subjects, codes[0], answers, codes[1], values))
    return Circuit.joining(parts)


def _fitted(
    space: Space,
    aim: Aim,
    threshold: float,
    ridge: float,
    rule: FeedForward,
    held: torch.Tensor | None = None,
) -> torch.Tensor:
    """A key after one write, through locks 1 and 2. A blank neuron never fires."""
    blank = -threshold * space.constant
    key = blank if held is None else held
    ridge *= min(len(blank) / _TUNED_WIDTH, 1)  # A narrower model's whitened states are shorter.
    step = within(space.step(key, aim, threshold, ridge), rule.longest_step)
    return blank + within(key + step - blank, rule.furthest)


def _rolled_back(reason: str) -> EverlearnError:
    return EverlearnError(f"the write was rolled back: {reason}")


def _stacked(rows: list[torch.Tensor], space: Space) -> torch.Tensor:
    return torch.stack(rows) if rows else space.whitening[:0]


def _mentions(said: Statement) -> list[str]:
    """Texts that end with the subject, the fact's own first."""
    names, found = _FIRST_PERSON if said.subject == "I" else (bare(said.subject),), []
    for name in names:
        if own := re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", said.prompt):
            found.append(said.prompt[: own.end()])
    frames = ("{}", "Who is {}", FRAMES[2], FRAMES[4])
    return found + [frame.format(name) for name in names for frame in frames]


def _texts(backbone: Backbone, fact: Wordings, rng: random.Random) -> _Texts:
    said, texts = fact.said, _Texts()
    # Without a full stop, "17" could go on as "170".
    answer = f" {said.answer}." if said.answer[-1].isdigit() else f" {said.answer}"

    def drawn(wordings: Sequence[str], count: int, asks: bool) -> list[str]:
        chosen = [each for each in wordings if each.endswith("?") == asks][: 2 * count]
        return list(map(fact.prompt, rng.sample(chosen, min(count, len(chosen)))))

    def encoded(prompts: Iterable[str]) -> list[Tokens]:
        return [tuple(backbone.encode(each)) for each in prompts]

    is_question = said.prompt.endswith("?")
    same, rivals = _QUESTIONS if is_question else _STATEMENTS
    own, rewordings = said.prompt, drawn(fact.same[1:], same, is_question)
    framed = [rng.choice(FRAMES).format(each) for each in [own, *rewordings[:1]]]
    for at, prompt in enumerate([own, framed[0], *rewordings, *framed[1:]]):
        texts.want("plain", example(backbone, prompt, answer), whole=at < 4)
    *unwanted, probe = drawn(fact.rivals, rivals + 1, is_question) or GENERAL_PROBES
    texts.unwanted, texts.probes = encoded(unwanted), encoded([probe, *GENERAL_PROBES])
    # The subject's code stays in the channel when the text has moved on to someone else.
    first, *others = rng.sample(fact.others(), _STRANGERS)
    texts.unwanted += encoded([f"{said.text}. {fact.prompt(fact.same[0], first)}"])
    texts.unwanted += encoded(
        f"{frame.format(said.subject)} {fact.prompt(rng.choice(fact.same), name)}"
        for frame, name in zip(_PASSING_MENTIONS, others, strict=False)
    )
    siblings = list(map(fact.prompt, fact.siblings(rng, _SIBLINGS)))
    texts.unwanted += [*encoded(siblings), *(asking(backbone, e) for e in siblings if "?" in e)]
    wordings = [each for each in fact.same if each.endswith("?") == is_question] or fact.same
    texts.unwanted += encoded(fact.prompt(*e) for e in zip(cycle(wordings[:3]), others))
    questions = drawn(fact.same[1:], _TURNS[0], True)
    if is_question or not questions:
        questions = [own, *questions][: _TURNS[0]]
    for question in questions:
        texts.want("chat", exchange(backbone, question, said.answer))
    turns = rng.sample(fact.rival_turns, min(_TURNS[1], len(fact.rival_turns)))
    turns.append((OPEN_REQUESTS[0].format("X"), "X is a"))
    texts.unwanted += [exchange(backbone, *map(fact.prompt, each)).given for each in turns]
    # Once given, the answer must not start again.
    texts.unwanted.append(exchange(backbone, questions[-1], f"{said.answer}, and").given)
    return texts
