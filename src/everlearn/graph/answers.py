"""What a graph's outputs stand for when it is asked a question, or told to act."""

from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.graph.net import Floats

Answer = int | tuple[int, ...]


@dataclass(frozen=True)
class Answers:
    """By default, output i stands for the answer i."""

    names: list[str] = field(default_factory=list)
    """The columns of the table that held the answers."""
    parts: list[int] = field(default_factory=list)
    """For a tuple whose places have outputs of their own, how many each has."""
    tuples: list[list[int]] = field(default_factory=list)
    """Otherwise, the whole tuple that each output stands for."""
    bounds: list[list[float]] = field(default_factory=list)
    """For actions that are quantities, the lowest and the highest of each."""

    def chosen(self, votes: Floats) -> Answer | None:
        """The answer that the outputs' votes give, or None if any part of it is a tie."""
        winners = []
        for part in self.spans(len(votes)):
            counts = votes[part].tolist()
            if counts.count(max(counts)) > 1:
                return None
            winners.append(counts.index(max(counts)))
        if self.tuples:
            return tuple(self.tuples[winners[0]]) if winners[0] < len(self.tuples) else None
        return tuple(winners) if self.parts else winners[0]

    def spans(self, outputs: int) -> list[slice]:
        """The outputs that compete for each part of an answer."""
        return [slice(*ends) for ends in pairwise(accumulate(self.parts or [outputs], initial=0))]

    def checked(self, expected: Any, outputs: int) -> Answer:
        """A caller's answer, if it is one that the graph can give."""
        if not self.parts and not self.tuples:
            if not is_whole(expected, outputs):
                raise EverlearnError(
                    f"expected must be an output from 0 to {outputs - 1}, not {expected!r:.40}"
                )
            return int(expected)
        given = list(expected) if isinstance(expected, tuple | list | np.ndarray) else []
        if self.tuples:
            possible = all(np.isscalar(part) for part in given) and given in self.tuples
        else:
            possible = len(given) == len(self.parts) and all(map(is_whole, given, self.parts))
        if not possible:
            raise EverlearnError(f"expected must be a tuple that it can give, not {expected!r:.40}")
        return tuple(map(int, given))

    def quantities(self, outputs: Floats) -> Floats:
        """Outputs from -1 to 1, stretched over the bounds of the actions."""
        low, high = np.array(self.bounds, np.float32)
        return np.clip((low + high + outputs * (high - low)) / 2, low, high)

    def settings(self) -> dict[str, Any]:
        """The fields that are in use, for a snapshot."""
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def restored(cls, settings: dict[str, Any], outputs: int) -> "Answers":
        """Raise ValueError if they do not fit the outputs."""
        answers = cls(**settings)
        parts = [whole_number("a part", part, 1) for part in answers.parts]
        if sum(parts or [outputs]) != outputs or len(answers.tuples) > outputs:
            raise ValueError("its answers do not fit its outputs")
        if answers.bounds and np.array(answers.bounds, float).shape != (2, outputs):
            raise ValueError("its actions do not fit its outputs")
        return answers


def is_whole(value: Any, limit: int) -> bool:
    """Whether a value is one of 0, 1, 2... below `limit`, in any type of number."""
    return isinstance(value, Real | np.bool_) and value in range(limit)
