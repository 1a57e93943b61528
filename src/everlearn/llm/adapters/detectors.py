"""Turning a block's least used neurons into detectors of the words that facts hang on.

A linear key answers a little to every token, and a few dozen of them spoil what the model knew. A
neuron has a threshold. It fires on the end of its subject's name alone, and the model's own
attention fetches its value from there, however the question is worded (Meng et al., 2022).
"""

from collections.abc import Sequence
from itertools import chain, takewhile

import torch

from everlearn.llm.adapters.keys import Band, Keys, ordinary_texts
from everlearn.llm.adapters.lessons import Lesson
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.calibration import Aim, Space
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Tokens
from everlearn.llm.model.structure import matrix, unsupported

# Chosen on CounterFact's tuning split, with SmolLM2-135M-Instruct.
_THRESHOLD, _RIDGE = 0.62, 30.0
_STEEP = 40.0
"""Enough to swamp a bias, and to reach the flat part of the activation function."""


@torch.no_grad()
def fit_detectors(trainee: Trainee, band: Band, lessons: Sequence[Lesson]) -> dict[str, Keys]:
    """A neuron for each key of the lessons, in the block where the band starts."""
    cues = dict[str, dict[Tokens, None]]()
    for each in chain.from_iterable(chain(*lesson.training) for lesson in lessons):
        if each.cue:
            cues.setdefault(each.key, {})[each.tokens[: each.cue + 1]] = None
    backbone = trainee.backbone
    block = int(band.start * len(backbone.structure.blocks))
    feeding, last = _feed_forward(backbone, block)
    parts = [backbone.structure.blocks[block], feeding[0], last]
    usual, endings, activity, length = _survey(trainee, parts)
    unlike = {text for lesson in lessons for text in lesson.unlike}
    states = dict[Tokens, torch.Tensor]()
    for places, (rows,) in trainee.watch(feeding[:1], chain(unlike, *cues.values())):
        states |= {text: rows[at[-1]].float() for text, at in places.items()}
    space, keys, responses = Space(usual, endings), [], []
    whitened = torch.stack(list(states.values())) @ space.whitening
    is_gated = len(feeding) > 1 or len(_weight(backbone, feeding[0])) > len(activity)
    for own in cues.values():
        with trainee.step():
            is_own = torch.tensor([text in own for text in states])
            aim = Aim(whitened[is_own], whitened[~is_own], _ending(next(iter(own))))
            blank = -_THRESHOLD * space.constant
            step = space.step(blank, aim, _THRESHOLD, _RIDGE)
            gate = _STEEP * space.firing_on(aim.wanted[:1], blank + step)
            keys.append(torch.stack([gate, step]) @ space.whitening.T)
            responses.append((aim.wanted @ gate * (aim.wanted @ step if is_gated else 1)).mean())
    reading = _weight(backbone, last)
    cost = activity * reading.norm(dim=0)
    if last in trainee.patch:  # An earlier round's detectors are silent here, but not idle.
        cost[(trainee.patch[last][0] == 1).any(0)] = torch.inf
    chosen = cost.topk(min(len(keys), len(cost)), largest=False).indices
    picks = torch.eye(len(cost), device=cost.device)[chosen]
    fixed, halves = (
        {last: (picks, -reading[:, chosen])},
        iter(torch.stack(keys, 1)[:, : len(chosen)]),
    )
    for name in feeding:
        weights = _weight(backbone, name)
        # A fused layer has the gate's rows, and then those that they multiply.
        rows = torch.cat([chosen + start for start in range(0, len(weights), len(cost))])
        wanted = torch.cat([next(halves) for _ in range(len(weights) // len(cost))])
        fixed[name] = wanted - weights[rows], torch.eye(len(weights), device=cost.device)[:, rows]
    scaled = picks / torch.stack(responses)[: len(chosen), None].clamp(min=1)
    return {last: Keys(scaled, band.rate * length, fixed)}


def _feed_forward(backbone: Backbone, block: int) -> tuple[list[str], str]:
    """The layers that have a row for each of a block's neurons, and the one that reads them."""
    names = backbone.structure.linears[block]
    last = max(reversed(names), key=lambda name: _weight(backbone, name).shape[1])
    width, neurons = _weight(backbone, last).shape
    feeding = list(
        takewhile(
            lambda name: _weight(backbone, name).shape in ((neurons, width), (2 * neurons, width)),
            reversed(names[: names.index(last)]),
        )
    )
    if not feeding or neurons <= width or len(names) < 4:
        raise unsupported(
            backbone.model, "consolidation needs a plain feed-forward layer in each block"
        )
    return feeding[::-1], last


def _survey(
    trainee: Trainee, parts: Sequence[str]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, float]:
    """On ordinary text: the inputs, their endings, each neuron's activity, the stream's length."""
    inputs, endings, squares, lengths = [], list[int](), [], []
    for places, (stream, given, fired) in trainee.watch(parts, ordinary_texts(trainee.backbone)):
        seen = {
            row: _ending(text[: at + 1])
            for text, rows in places.items()
            for at, row in enumerate(rows.tolist())
        }
        inputs.append(given[list(seen)].float())
        squares.append(fired[list(seen)].float().square().sum(0))
        lengths.append(stream[list(seen)].float().norm(dim=1))
        endings += seen.values()
    activity, length = torch.stack(squares).sum(0).sqrt(), float(torch.cat(lengths).median())
    return torch.cat(inputs), torch.tensor(endings, device=activity.device), activity, length


def _ending(text: Tokens) -> int:
    return hash(text[-2:])


def _weight(backbone: Backbone, name: str) -> torch.Tensor:
    return matrix(backbone.model.get_submodule(name)).float()
