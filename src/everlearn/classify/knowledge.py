"""What a classifier has learned: its labels and its readouts. Each change gives a new value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from everlearn.classify.counts import Amounts
from everlearn.classify.inputs import InputError, Inputs, Label, as_label
from everlearn.classify.labels import Labels
from everlearn.classify.readouts import NEVER_LEARNED, TextReadout, VectorReadout
from everlearn.classify.vector_code import Matrix
from everlearn.core.model_file import Snapshot
from everlearn.sdm.sentences import SentenceEncoder

_REFINEMENTS = 2
"""Of the penalties for a caller's vectors. The first guess already suits sentence embeddings."""
_BOTH_SHARES = 1.08
"""How far the two readouts are believed in all when there is an encoder."""


@dataclass(frozen=True)
class Knowledge:
    labels: Labels = field(default_factory=Labels)
    totals: Amounts = field(default_factory=lambda: np.zeros(0))
    """The weight learned for each label, which is above 0."""
    text: TextReadout | None = None
    vector: VectorReadout | None = None
    encoder: str | None = None
    columns: list[str] | None = None

    def __bool__(self) -> bool:
        return bool(len(self.totals))

    def check(self, inputs: Inputs) -> None:
        """Refuse inputs of another kind than those learned."""
        if self.text and inputs.texts is None:
            raise InputError("this classifier has learned texts, and X holds numbers")
        if self.text or not self.vector:
            return
        width = self.vector.code.width
        if inputs.rows is None:
            raise InputError(f"this classifier has learned rows of {width} numbers, not texts")
        if inputs.rows.shape[1] != width:
            raise InputError(
                f"X has {inputs.rows.shape[1]} features, but Classifier is expecting {width} "
                "features as input"
            )
        if inputs.columns and self.columns and inputs.columns != self.columns:
            raise InputError(f"X must have the columns {self.columns!r:.200}, in that order")

    def ready_for(self, inputs: Inputs, encoder: str | None, seed: int, room: int) -> Self:
        """With the readouts that these inputs need, if it has none yet."""
        if self:
            if encoder != self.encoder:
                raise InputError(f"this classifier learned with encoder={self.encoder!r}; use fit")
            return self
        if inputs.rows is not None:
            if encoder:
                raise InputError("a classifier with an encoder takes texts, and X holds numbers")
            vector = VectorReadout.empty(inputs.rows.shape[1], seed, _REFINEMENTS, room)
            return replace(self, vector=vector, columns=inputs.columns)
        if not encoder:
            return replace(self, text=TextReadout())
        vector = VectorReadout.empty(SentenceEncoder(encoder).width, seed, 0, room)
        return replace(self, text=TextReadout(), vector=vector, encoder=encoder)

    def declaring(self, labels: Iterable[Label]) -> Self:
        return replace(self, labels=self.labels.with_declared(labels))

    def learned(self, inputs: Inputs, labels: list[Label], weights: Amounts, room: int) -> Self:
        """After learning examples, or unlearning them if the weights are negative."""
        self.check(inputs)
        extended = self.labels.with_learned(labels)
        numbers = extended.numbers
        owners = np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
        totals = np.bincount(owners, weights, len(numbers)).astype(np.float64)
        totals[: len(self.totals)] += self.totals
        if totals.min() < 0:
            raise InputError(NEVER_LEARNED)
        text, vector = self.text, self.vector
        if text:
            text = text.learned(inputs.texts or [], owners, weights, room - self._vector_size)
        if vector:  # This comes last, since it may change its arrays in place.
            vector = vector.learned(self._rows(inputs), owners, weights, room)
        result = replace(self, labels=extended, totals=totals, text=text, vector=vector)
        if totals.all():
            return result
        return result.renamed({label: None for label in labels if not totals[numbers[label]]})

    def weigh(self, inputs: Inputs) -> tuple[Matrix, Amounts]:
        """The probability of each class for each input, and each input's familiarity."""
        probabilities, familiarity = (
            np.zeros((len(inputs), len(self.labels.classes))),
            np.ones(len(inputs)),
        )
        if self.text and self.vector:
            # Words need more examples than embeddings do. This is fitted on validation splits.
            words = min(0.18 * self.totals.mean() ** 0.2, 0.5)
            logits = words * self.text.weigh(inputs.texts or [], self.totals)[0]
            logits += (_BOTH_SHARES - words) * self.vector.weigh(self._rows(inputs))[0]
        elif self.text:
            logits, familiarity = self.text.weigh(inputs.texts or [], self.totals)
        elif self.vector:
            logits, familiarity = self.vector.weigh(self._rows(inputs))
        else:
            return probabilities, familiarity
        probabilities[:, self.labels.columns] = softmax(logits, axis=1)
        return probabilities, familiarity

    def renamed(self, names: Mapping[Label, Label | None]) -> Self:
        """With labels that get one name merged, and those that get None removed."""
        declared = (names.get(old, old) for old in self.labels.declared)
        return self._called([names.get(old, old) for old in self.labels.numbers], declared)

    def joined(self, other: Self, room: int) -> Self:
        """With all that `other` has learned too. This one must not be empty."""
        if not other:
            return self
        if self._kind != other._kind:
            raise InputError("cannot merge classifiers of different inputs or encoders")
        text = self.text and other.text and self.text.beside(other.text)
        vector = self.vector and other.vector and self.vector.beside(other.vector)
        both = replace(self, totals=np.append(self.totals, other.totals), text=text, vector=vector)
        ours, theirs = self.labels, other.labels
        merged = both._called([*ours.numbers, *theirs.numbers], ours.declared | theirs.declared)
        return replace(merged, text=merged.text and merged.text.within(room - self._vector_size))

    def snapshot(self) -> Snapshot:
        settings = {
            "labels": list(self.labels.numbers),
            "declared": sorted(self.labels.declared),
            "takes": "texts" if self.text else "vectors" if self.vector else None,
            "encoder": self.encoder,
            "columns": self.columns,
        }
        arrays = {"totals": self.totals}
        for readout in (self.text, self.vector):
            arrays |= readout.arrays() if readout else {}
        return Snapshot(settings, arrays)

    @classmethod
    def restored(cls, snapshot: Snapshot) -> Self:
        settings = snapshot.settings
        labels = Labels(map(as_label, settings["labels"]), map(as_label, settings["declared"]))
        totals = snapshot.array("totals", np.float64, len(labels.numbers))
        takes, encoder, text, vector = settings["takes"], settings["encoder"], None, None
        if not ((totals > 0) & (totals < 1e30)).all():
            raise ValueError("its counts are out of range")
        if takes not in (("texts", "vectors") if len(totals) else (None,)):
            raise ValueError("its labels do not fit its readouts")
        if takes == "texts":
            text = TextReadout.restored(snapshot, totals)
        if takes == "vectors" or encoder:
            vector = VectorReadout.restored(snapshot, totals, 0 if encoder else _REFINEMENTS)
        return cls(labels, totals, text, vector, encoder, settings["columns"])

    @property
    def _kind(self) -> tuple[object, ...]:
        return bool(self.text), self.encoder, self.columns

    @property
    def _vector_size(self) -> int:
        return self.vector.moments.scatter.nbytes if self.vector else 0

    def _rows(self, inputs: Inputs) -> NDArray[Any]:
        if inputs.rows is not None:
            return inputs.rows
        rows = SentenceEncoder(self.encoder or "").encode(inputs.texts or [])
        if self.vector and rows.shape[1] != self.vector.code.width:
            raise InputError(
                f"{self.encoder} is no longer the encoder that this classifier learned"
            )
        return rows

    def _called(self, names: list[Label | None], declared: Iterable[Label | None]) -> Self:
        """With the readouts' labels given these names, one for each number."""
        labels = Labels(*((n for n in each if n is not None) for each in (names, declared)))
        if not labels.numbers:
            return type(self)(labels)
        if len(labels.numbers) == len(names):
            return replace(self, labels=labels)
        targets = np.array([-1 if name is None else labels.numbers[name] for name in names])
        return replace(
            self,
            labels=labels,
            totals=np.bincount(targets + 1, self.totals)[1:].astype(np.float64),
            text=self.text and self.text.relabelled(targets),
            vector=self.vector and self.vector.relabelled(targets),
        )
