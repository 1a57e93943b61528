"""The classifier as a River estimator."""

from collections.abc import Hashable, Mapping
from typing import Any

from everlearn.classify import Classifier
from everlearn.core.errors import EverlearnError, needing_extra, whole_number

with needing_extra("river", "the River adapter"):
    from river import base

Features = str | Mapping[Hashable, Any]

_SPARE_COLUMNS = 8


class RiverClassifier(base.Classifier):
    """An everlearn `Classifier` that learns and predicts one example at a time.

    An example is a text, a dict of texts, or a dict with numbers. In the last, a string is a
    category, and a feature that is absent or None counts as 0. `classifier` is the model itself.

    >>> model = RiverClassifier()
    >>> model.predict_one("hello") is None
    True
    >>> model.learn_one("hello there", "greeting")
    >>> model.learn_one("goodbye for now", "farewell")
    >>> model.predict_one("well, goodbye")
    'farewell'

    Args:
        on: the one field to read, which holds a text. None reads them all.
        encoder: as for `Classifier`.
        width: the most numbers and categories that all examples may have between them. None
            means 8 more than the first example has.
        seed: as for `Classifier`.
        half_life: as for `Classifier`.
    """

    def __init__(
        self,
        on: str | None = None,
        encoder: str | None = None,
        width: int | None = None,
        seed: int = 0,
        half_life: float | None = None,
    ) -> None:
        self.on, self.encoder, self.width, self.seed = on, encoder, width, seed
        self.half_life = half_life
        # A ridge would be solved again for every text.
        self.classifier = Classifier(encoder, half_life=half_life, ridge=False, seed=seed)
        self._columns: list[Hashable] = []

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Learn an example, which counts `w` times."""
        if w == 0:  # River's ensembles and samplers draw weights, and often draw this one.
            return
        inputs, columns = self._inputs(x, learning=True)
        self.classifier.partial_fit(inputs, [y], sample_weight=[w])
        self._columns = columns

    def predict_proba_one(self, x: Features, **_: Any) -> dict[Any, float]:
        """The probability of each label. Empty before anything is learned."""
        if not (labels := self.classifier.classes_.tolist()):
            return {}
        (probabilities,) = self.classifier.predict_proba(self._inputs(x, learning=False)[0])
        return dict(zip(labels, probabilities.tolist(), strict=True))

    def _inputs(self, x: Features, learning: bool) -> tuple[Any, list[Hashable]]:
        """A batch of one, and the columns with any that it adds."""
        if not isinstance(x, Mapping):
            return [x], self._columns
        if self.on is not None:
            if self.on not in x:
                raise EverlearnError(f"the example has no field {self.on!r}")
            return [x[self.on]], self._columns
        names = sorted((name for name in x if x[name] is not None), key=repr)
        if not self._columns and all(isinstance(x[name], str) for name in names):
            return [" ".join(x[name] for name in names)], self._columns
        values = dict(
            ((name, x[name]), 1) if isinstance(x[name], str) else (name, x[name]) for name in names
        )
        columns = list(dict.fromkeys([*self._columns, *(values if learning else ())]))
        width = whole_number("width", self.width or len(columns) + _SPARE_COLUMNS, 1)
        width = getattr(self.classifier, "n_features_in_", width)
        if len(columns) > width:
            raise EverlearnError(f"the examples have over {width} features; give a larger width")
        return [[values.get(name, 0) for name in columns] + [0] * (width - len(columns))], columns
