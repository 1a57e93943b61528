"""What a classifier has learned: its labels and its sums. Each change gives a new value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import Amounts
from everlearn.classify.inputs import NEVER_LEARNED, InputError, Inputs, Label, Lesson
from everlearn.classify.judges import Batch, Judge
from everlearn.classify.labels import EVERY, Group, Key, Labels
from everlearn.classify.parsing import parse
from everlearn.classify.readouts import TextReadout
from everlearn.classify.scorer import Scorer
from everlearn.classify.word_sums import WordSums
from everlearn.classify.word_weights import WordWeights
from everlearn.sdm.sentences import SentenceEncoder

if TYPE_CHECKING:
    from everlearn.classify.vector_readout import VectorReadout

REFINEMENTS = 2
"""Of the penalties for a caller's vectors. The first guess already suits sentence embeddings."""
FORGOTTEN = 2.0**-20
"""A share of its weight at which an example is no longer learned, and a total at which a label
goes. It is reached after twenty half-lives."""


class Settings(NamedTuple):
    """A classifier's parameters, checked."""

    encoder: str | None
    room: int
    seed: int
    half_life: float | None
    multi_label: bool
    ridge: bool


@dataclass(frozen=True)
class Knowledge:
    """Labels, with the sums of texts, of vectors, or with an encoder of both."""

    labels: Labels = field(default_factory=Labels)
    totals: Amounts = field(default_factory=lambda: np.zeros(0))
    """The weight learned for each label, which is above 0."""
    text: TextReadout | None = None
    vector: "VectorReadout | None" = None
    encoder: str | None = None
    columns: list[str] | None = None
    indicators: bool = False
    """Whether several labels came as rows of 0s and 1s, and so are answered as such."""
    has_faded: bool = False
    frozen: Sequence[Scorer] = ()
    """In a compact classifier, what is left of the sums: a scorer for each judge."""

    def __bool__(self) -> bool:
        return bool(len(self.totals))

    @property
    def multi_label(self) -> bool:
        """Whether what was learned had any number of labels for each example."""
        return EVERY in self.labels.numbers

    @property
    def takes_texts(self) -> bool:
        """Whether it has learned texts."""
        return bool(self.text or self.frozen)

    @cached_property
    def judges(self) -> list[Judge]:
        """Made on first use, since this is where any solving is done."""
        return self.judged(None)

    def judged(self, solved: WordWeights | None) -> list[Judge]:
        """The judges, with the first one's ridge already `solved` unless that is None."""
        judges = []
        for at, (group, keys, targets) in enumerate(self.labels.levels() if self else ()):
            text, vector = self.text, self.vector
            if text and group:  # The products hold all labels' texts, and not only these.
                text = TextReadout(text.counts)
            if self.labels.parents:
                text, vector = (
                    text and text.relabelled(targets),
                    vector and vector.relabelled(targets),
                )
            totals = np.bincount(targets + 1, self.totals)[1:].astype(np.float64)
            scorer = text and text.scorer(totals, self.multi_label, None if group else solved)
            judges.append(
                Judge(group, keys, totals, self.frozen[at] if self.frozen else scorer, vector)
            )
        return judges

    def check(self, inputs: Inputs) -> None:
        """Refuse inputs of another kind than those learned."""
        if self.takes_texts and inputs.texts is None:
            raise InputError("this classifier has learned texts, and X holds numbers")
        if self.takes_texts or not self.vector:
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

    def batch(self, inputs: Inputs) -> Batch:
        """Inputs that have passed `check`, as the judges read them."""
        parsed = parse(inputs.texts or []) if self.takes_texts else None
        return Batch(len(inputs), parsed, self._rows(inputs) if self.vector else None)

    def ready_for(self, inputs: Inputs, settings: Settings) -> Self:
        """With the readouts that these inputs need, if it has none yet."""
        encoder, room, seed, _, multi_label, ridge = settings
        if self:
            for name in ("encoder", "multi_label"):
                if (had := getattr(self, name)) != getattr(settings, name):
                    raise InputError(f"this classifier learned with {name}={had!r}; use fit")
            return self
        text = vector = None
        if inputs.rows is not None and encoder:
            raise InputError("a classifier with an encoder takes texts, and X holds numbers")
        if inputs.rows is not None or encoder:
            from everlearn.classify.vector_readout import VectorReadout  # SciPy is slow to import.

            width = (
                SentenceEncoder(encoder or "").width
                if inputs.rows is None
                else inputs.rows.shape[1]
            )
            vector = VectorReadout.empty(
                width, seed, 0 if encoder else REFINEMENTS, multi_label, room
            )
        if inputs.rows is None:
            left = room - (vector.moments.scatter.nbytes if vector else 0)
            text = TextReadout(sums=WordSums.fitting(left) if ridge else None)
        return replace(self, text=text, vector=vector, encoder=encoder, columns=inputs.columns)

    def declaring(self, labels: Iterable[Label]) -> Self:
        """With a column for each of these labels."""
        return replace(self, labels=self.labels.with_declared(labels))

    def faded(self, share: float) -> Self:
        """As if every example had been learned with this share of its weight."""
        share = max(share, FORGOTTEN**3)  # What is left of any total is then forgotten.
        text, vector = (
            self.text and self.text.faded(share),
            self.vector and self.vector.faded(share),
        )
        return replace(self, totals=self.totals * share, text=text, vector=vector, has_faded=True)

    def learned(
        self, inputs: Inputs, keys: Sequence[Sequence[Key]], weights: Amounts, room: int
    ) -> Self:
        """After learning examples, each with its keys, or unlearning them with negative weights."""
        self.check(inputs)
        flat = list(chain.from_iterable(keys))
        extended = self.labels.with_learned(dict.fromkeys(flat))
        numbers = extended.numbers
        owners = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
        lesson = Lesson(np.repeat(np.arange(len(keys)), list(map(len, keys))), owners, weights)
        totals = np.bincount(owners, weights[lesson.examples], len(numbers)).astype(np.float64)
        totals[: len(self.totals)] += self.totals
        if totals.min() < 0 or (EVERY in numbers and totals.max() > totals[0] * (1 + FORGOTTEN)):
            raise InputError(NEVER_LEARNED)
        text, vector = self.text, self.vector
        if text:
            _require_ridge(text.within(room - self._vector_size) if EVERY in numbers else None)
            text = text.learned(inputs.texts or [], lesson, room - self._vector_size)
        if vector:  # This comes last, since it may change its arrays in place.
            vector = vector.learned(self._rows(inputs), lesson, room)
        result = replace(self, labels=extended, totals=totals, text=text, vector=vector)
        gone = totals <= (FORGOTTEN * min(totals.max(), 1) if self.has_faded else 0)
        if not gone.any():
            return result
        names = {key: None for key, number in numbers.items() if gone[number]}
        return result.renamed(names, undoing=not gone.all())

    def renamed(self, names: Mapping[Any, Key | None], undoing: bool = False) -> Self:
        """With labels that get one name merged, and those that get None removed.

        When `undoing`, a column of indicator rows stays, so that the later ones do not move.
        """
        stays = undoing and self.indicators
        declared = [old if stays else names.get(old, old) for old in self.labels.declared]
        parents = [self.labels.lineage(key)[1:] for key in self.labels.numbers]
        return self._called(self.labels.renamed(names, undoing), declared, parents)

    def without(self, labels: Iterable[Label]) -> Self:
        """With these labels removed. With `multi_label`, their examples stay."""
        left = replace(self.renamed(dict.fromkeys(labels)), indicators=False)
        if not left.text or left.multi_label:
            return left
        return replace(left, text=left.text.without_traces(left.totals))

    def splitting(self, label: Label, parts: Iterable[Label]) -> Self:
        """With the examples of `label` set aside as a group, of which `parts` are to be learned."""
        group = self.labels.new_group(label)
        aside = self.renamed({label: group}).labels
        parents = aside.parents | dict.fromkeys(parts, group)
        return replace(self, labels=Labels(aside.numbers, aside.declared, parents))

    def joined(self, other: Self, room: int) -> Self:
        """With all that `other` has learned too. This one must not be empty."""
        if not other:
            return self
        if self._kind != other._kind:
            raise InputError(
                "cannot merge classifiers of different inputs, encoders or multi_label"
            )
        text = self.text and other.text and self.text.beside(other.text, len(self.totals))
        text = text and text.within(room - self._vector_size)
        _require_ridge(text if self.multi_label else None)
        vector = self.vector and other.vector and self.vector.beside(other.vector)
        totals, has_faded = np.append(self.totals, other.totals), self.has_faded or other.has_faded
        both = replace(self, totals=totals, text=text, vector=vector, has_faded=has_faded)
        ours, theirs = self.labels, other.labels
        if ours.parents != theirs.parents:
            raise InputError("cannot merge classifiers whose labels were split differently")
        spelled: Mapping[Any, Key] = ours.spellings(theirs.classes)
        names = [*ours.numbers, *(spelled.get(key, key) for key in theirs.numbers)]
        parents = [each.lineage(key)[1:] for each in (ours, theirs) for key in each.numbers]
        return both._called(names, [*ours.declared, *map(spelled.get, theirs.declared)], parents)

    @property
    def _kind(self) -> tuple[object, ...]:
        return self.takes_texts, self.encoder, self.columns, self.multi_label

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

    def _called(
        self,
        names: Sequence[Key | None],
        declared: Iterable[Key | None],
        ancestors: Sequence[Sequence[Key]],
    ) -> Self:
        """With a name for each number. Merged keys stay in the nearest group that has them all."""
        kept, lines = set(names), dict[Key, Sequence[Key]]()
        for name, line in zip(names, ancestors, strict=True):
            if name is not None:
                lines[name] = [
                    each for each in lines.get(name, line) if each in line and each in kept
                ]
        parents = {
            key: line[0] for key, line in lines.items() if line and isinstance(line[0], Group)
        }
        columns = [each for each in declared if each is not None and not isinstance(each, Group)]
        labels = Labels(lines, columns, parents)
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


def _require_ridge(text: TextReadout | None) -> None:
    if text and not text.has_ridge:
        raise InputError(
            "multi_label needs ridge=True, and a max_size of at least 4 MiB that is not lowered "
            "below 256 MiB later, nor differs below that between merged classifiers"
        )
