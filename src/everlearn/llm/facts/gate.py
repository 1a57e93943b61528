"""The gate: the probability that a question asks for a fact.

It is a logistic regression on `RelationSpace.compare`, fitted once for each sentence encoder on
pairs drawn from a catalogue of relations. The pairs are judged by spaces that never saw them, so
that the weights hold for new wordings and new relations.
"""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import xxhash
from platformdirs import user_cache_path

from everlearn.core import model_file
from everlearn.core.atomic import locked
from everlearn.core.errors import EverlearnError
from everlearn.llm.facts.relations import Reading, RelationSpace, Vector
from everlearn.memory import english
from everlearn.memory.english.lexicon import RELATIONS, SIBLINGS, Relation
from everlearn.memory.english.phrases import read_wording
from everlearn.sdm.sentences import SentenceEncoder

OPEN = 0.5
"""The probability above which a gate opens, unless a lock has tightened it."""

_FOLDS, _FACTS_A_FOLD, _NEAR_RIVALS, _RANDOM_RIVALS = 5, 200, 3, 2
_OWNERS = ("X's sister", "X's van", "X's old school", "X's dog", "X's new laptop", "X's landlord")


class Gate:
    """Calibrated on first use, and then read from the cache."""

    def __init__(self, encoder: SentenceEncoder, relations: Sequence[Relation] = RELATIONS) -> None:
        self.encoder = encoder
        families = [relations, _about_belongings(relations), SIBLINGS]
        texts = sorted(
            {
                text
                for relation in chain(*families)
                for text in (*relation.answers, *(read_wording(w).text for w in relation.wordings))
            }
        )
        path = _cache_path(encoder.name, relations)
        try:
            arrays = dict(model_file.read(path, "gate")[0].arrays)
        except EverlearnError:
            logging.getLogger(__name__).info("Calibrating the gate, once")
            arrays = {"vectors": encoder.encode(texts)}
        vectors = dict(zip(texts, arrays["vectors"], strict=True))
        if "weights" not in arrays:
            arrays["weights"] = _fit(families, vectors)
            remember(path, "gate", arrays)
        self.space, self._weights = RelationSpace(relations, vectors), arrays["weights"]

    def judge(self, fact: Reading, question: Reading) -> tuple[float, str]:
        """The probability, and the reason if it was ruled out."""
        comparison = self.space.compare(fact, question)
        if comparison.veto:
            return 0.0, comparison.veto
        return float(1 / (1 + np.exp(-self._weights @ [*comparison.features, 1]))), ""


@functools.lru_cache(maxsize=2)
def gate_for(
    encoder_name: str, device: str | None, relations: tuple[Relation, ...] = RELATIONS
) -> Gate:
    """Assistants in one process share a gate."""
    return Gate(SentenceEncoder(encoder_name, device), relations)


def _about_belongings(relations: Sequence[Relation]) -> list[Relation]:
    """The same relations said of "X's sister" and so on, which makes them all look alike."""
    return [
        replace(
            r, wordings=tuple(w.replace("X", _OWNERS[at % len(_OWNERS)]) for w in r.wordings[::2])
        )
        for at, r in enumerate(relations)
    ]


def _fit(families: Sequence[Sequence[Relation]], vectors: Mapping[str, Vector]) -> Vector:
    """The first family is the catalogue. The others stand for relations that it lacks."""
    from sklearn.linear_model import LogisticRegression

    rng, rows, labels = np.random.default_rng(0), [], []
    for fold in range(_FOLDS):
        # Each fold lacks some relations altogether, and some wordings of the others.
        seen = [
            replace(r, wordings=kept)
            for at, r in enumerate(families[0])
            if at % _FOLDS != fold
            and (kept := tuple(w for i, w in enumerate(r.wordings) if (i + at) % _FOLDS != fold))
        ]
        space = RelationSpace(seen, vectors)
        for family in families:
            for fact, question, same in _pairs(space, family, vectors, rng):
                comparison = space.compare(fact, question)
                if not comparison.veto:
                    rows.append(comparison.features)
                    labels.append(same)
    fitted = LogisticRegression(C=10, max_iter=500).fit(rows, labels)
    return np.append(fitted.coef_[0], fitted.intercept_).astype(np.float32)


def _pairs(
    space: RelationSpace,
    relations: Sequence[Relation],
    vectors: Mapping[str, Vector],
    rng: np.random.Generator,
) -> Iterator[tuple[Reading, Reading, bool]]:
    """For a fact of each relation: rewordings, and the other questions most like it."""
    owners = [relation for relation in relations for _ in relation.wordings]
    wordings = [wording for relation in relations for wording in relation.wordings]
    questions = [space.read(p, vectors[p.text]) for p in map(read_wording, wordings)]
    everything = np.stack([question.raw for question in questions])
    for at in rng.permutation(len(questions))[:_FACTS_A_FOLD]:
        relation, phrase = owners[at], questions[at].phrase
        answer = relation.answers[rng.integers(len(relation.answers))]
        fact = space.read_fact(phrase, vectors[phrase.text], answer, vectors[answer])
        same = [i for i, owner in enumerate(owners) if owner is relation and i != at]
        nearest = np.argsort(-(everything @ fact.raw))[: len(questions) // 16]
        near = rng.permutation([i for i in nearest if wordings[i] not in relation.wordings])
        rivals = [*near[:_NEAR_RIVALS], *rng.integers(len(questions), size=_RANDOM_RIVALS)]
        for other in rng.permutation(same)[:4]:
            yield fact, questions[other], True
        for other in rivals:
            if wordings[other] not in relation.wordings:
                yield fact, questions[other], False


def _cache_path(encoder_name: str, relations: Sequence[Relation]) -> Path:
    """A name that changes with anything that the calibration depends on."""
    digest = xxhash.xxh3_64(repr((encoder_name, relations)).encode())
    here, word_lists = Path(__file__), Path(english.__file__).parent
    for source in (here, here.with_name("relations.py"), *sorted(word_lists.glob("*.*"))):
        digest.update(source.read_bytes())
    return user_cache_path("everlearn") / f"gate-{digest.hexdigest()}.safetensors"


def remember(path: Path, kind: str, arrays: dict[str, Vector]) -> None:
    """Keep a calibration for the next process, if the cache can be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path):
            model_file.write(path, kind, model_file.Snapshot({}, arrays))
    except (OSError, EverlearnError) as error:
        logging.getLogger(__name__).info("The calibration is not kept: %s", error)
