"""The half of a LoRA adapter that reads, in closed form, for lessons with no cue to detect.

Each answer token is keyed on the place where it is due, and on as little else as may be.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import torch

from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.locks import within
from everlearn.llm.facts.ordinary import ordinary_texts
from everlearn.llm.model.backbone import Backbone, Patch
from everlearn.llm.model.reader import Tokens
from everlearn.llm.model.structure import matrix

_Places = Mapping[Hashable, set[tuple[Tokens, int]]]
"""For each key, the texts and positions at which it should answer."""


# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_MOST_LAYERS, _SHRINKAGE, _SLACK = 8, 0.04, 0.05
_HUGE = 5.0
"""Times the median length."""
_NEAR_WEIGHT = 3.0
"""The factor on the last row of a neighbour, which is where an answer would leak."""


class Band(NamedTuple):
    """Some blocks, as shares of the model's depth, and how their values are trained."""

    start: float
    stop: float
    steps: int
    rate: float

    def blocks(self, backbone: Backbone) -> range:
        """Their numbers: at least one, and spread out if there would be too many."""
        first, stop = (int(e * len(backbone.structure.blocks)) for e in (self.start, self.stop))
        count = max(stop - first, 1)
        return range(first, first + count, 1 + (count - 1) // _MOST_LAYERS)


@dataclass(frozen=True)
class Keys:
    """What one layer reads."""

    rows: torch.Tensor
    """Each gives about 1 at its own places, and 0 at those of the other lessons."""
    step: float
    """How far one step of training may move a value."""
    fixed: Patch = field(default_factory=dict)
    """What must be added to the adapter for the rows to have something to read."""


def fit_keys(
    trainee: Trainee, band: Band, new: Sequence[Lesson], replayed: Sequence[Lesson]
) -> dict[str, Keys]:
    """Keys for the new lessons, for the last linear layer of each of a band's blocks."""
    lessons = [*new, *replayed]
    count = len(_answers(new))
    near = {text for each in lessons for text in each.neighbours}
    near |= {other.given for each in lessons for other in each.unchanged}
    return _fit(trainee, band, _answers(lessons), count, ordinary_texts(trainee.backbone), near)


def _answers(lessons: Sequence[Lesson]) -> _Places:
    places = dict[Hashable, set[tuple[Tokens, int]]]()
    for number, lesson in enumerate(lessons):
        for each in chain(*lesson.training):
            start = len(each.tokens) - each.scored
            for at in range(start, len(each.tokens)):
                said = each.tokens[start : at + 1]
                places.setdefault((number, said), set()).add((each.given, at - 1))
    return places


@torch.no_grad()
def _fit(
    trainee: Trainee,
    band: Band,
    places: _Places,
    count: int,
    ordinary: Sequence[Tokens],
    near: set[Tokens],
) -> dict[str, Keys]:
    """The first `count` keys that are least active on other text, by least squares."""
    layers = [trainee.backbone.structure.linears[at][-1] for at in band.blocks(trainee.backbone)]
    wanted = dict[Tokens, list[tuple[int, int, float]]]()
    for key, own in enumerate(places.values()):
        for text, at in own:
            wanted.setdefault(text, []).append((key, at, 1 / len(own)))
    scatters, means, scales = list[torch.Tensor](), list[torch.Tensor](), list[float]()
    for rows_of, inputs in trainee.watch(layers, [*wanted, *ordinary, *near]):
        shares, weights = torch.zeros(len(places), len(inputs[0])), torch.zeros(len(inputs[0]), 1)
        for rows in rows_of.values():
            weights[rows] = 1
        for text, rows in rows_of.items():
            if text in near:
                weights[rows[-1]] = _NEAR_WEIGHT
            for key, at, share in wanted.get(text, ()):
                shares[key, rows[at]] += share
        with trainee.step():
            for at, (layer, given) in enumerate(zip(layers, inputs, strict=True)):
                if at == len(scatters):
                    scatters.append(given.new_zeros(2 * given.shape[1:], dtype=torch.float32))
                    means.append(scatters[at].new_zeros(len(places), given.shape[1]))
                    scales.append(float(trainee.model.get_submodule(layer)(given).abs().median()))
                _add_scatter(scatters[at], given, weights.to(given))
                if shares.any():
                    means[at] += shares.to(given.device) @ given.float()
    found = {}
    for layer, scatter, mean, scale in zip(layers, scatters, means, scales, strict=True):
        with trainee.step():
            scatter.diagonal().add_(_SHRINKAGE * scatter.diagonal().median())
            whitened = torch.linalg.solve(scatter, mean.T).T
            overlaps = whitened @ mean.T
            overlaps.diagonal().mul_(1 + _SLACK)
            found[layer] = Keys(
                torch.linalg.solve(overlaps, whitened)[:count],
                band.rate * scale * len(matrix(trainee.model.get_submodule(layer))) ** 0.5,
            )
    return found


def _add_scatter(scatter: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> None:
    """A text's first token can have huge activations, which attention depends on.

    Keys must be blind to them above all, and bfloat16 would round the other rows away beside them.
    """
    lengths = rows.norm(dim=1)
    is_huge = lengths > _HUGE * lengths.median()
    usual = (rows * weights)[~is_huge]
    huge = within((rows * weights)[is_huge].float(), _HUGE**2 * float(lengths.median()))
    scatter += usual.T @ usual
    scatter.addmm_(huge.T, huge)
