"""Turning a block's least needed neurons into detectors of the words that facts hang on.

A linear key answers a little to every token, and a few dozen of them spoil what the model knew. A
neuron has a threshold. It fires on the end of its subject's name alone, and the model's own
attention fetches its value from there, however the question is worded (Meng et al., 2022).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

import torch

from everlearn.llm.adapters.cues import Cue
from everlearn.llm.adapters.keys import Band, Keys
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.ordinary import ordinary_texts
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Tokens
from everlearn.llm.model.structure import matrix, unsupported

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_THRESHOLD, _MISS = 0.5, 0.25
"""A key should score 1 or more on its own cue, and at most the second on any other token."""
_RIDGE, _SHRINKAGE, _ITERATIONS, _DAMPING = 30.0, 0.003, 50, 0.03
_CUE_WEIGHT = 2.0
"""Of a cue's own texts, wanted or not, against ordinary ones, which far outnumber them."""
_STEEP = 40.0
"""Enough to swamp a bias, and to reach the flat part of the activation function."""


@dataclass(frozen=True)
class _Survey:
    """A block's feed-forward layer at each token of some texts."""

    rows: dict[Tokens, int]
    """For each start of a text, the row of its last token."""
    inputs: torch.Tensor
    is_ordinary: torch.Tensor
    """Whether a row is of ordinary text, past its first token."""
    products: torch.Tensor
    """Of each pair of neurons' activities, summed over ordinary text."""
    length: float
    """The residual stream's usual length."""


@torch.no_grad()
def fit_detectors(trainee: Trainee, band: Band, cues: Sequence[Cue]) -> dict[str, Keys]:
    """A neuron for each key of the cues.

    All are in the band's first block, as one detector's value would set off others above it.
    """
    backbone, groups = trainee.backbone, dict[str, list[Cue]]()
    for cue in cues:
        groups.setdefault(cue.key, []).append(cue)
    block = band.blocks(backbone)[0]
    feeding, last = _feed_forward(backbone, block)
    texts = [text for cue in cues for text in chain(cue.wanted, cue.unwanted)]
    survey = _survey(trainee, [backbone.structure.blocks[block], feeding[0], last], texts)
    with trainee.step():
        chosen, freeing = _freed(trainee, feeding[0], last, survey.products, len(groups))
    gates, factors, responses = _fit(trainee, survey, [*groups.values()][: len(chosen)])
    neurons, fixed = len(survey.products), {last: freeing}
    halves = iter([_STEEP * gates, factors])
    for name in feeding:
        weights = _weight(trainee, name)
        # A fused layer has the gate's rows, and then those that they multiply.
        rows = torch.cat([chosen + start for start in range(0, len(weights), neurons)])
        wanted = torch.cat([next(halves) for _ in range(len(weights) // neurons)])
        fixed[name] = wanted - weights[rows], torch.eye(len(weights), device=rows.device)[:, rows]
    is_gated = next(halves, None) is None
    picks = torch.eye(neurons, device=chosen.device)[chosen]
    scaled = picks / (_STEEP * responses[int(is_gated), :, None]).clamp(min=1)
    return {last: Keys(scaled, band.rate * survey.length, fixed)}


def _fit(
    trainee: Trainee, survey: _Survey, groups: Sequence[Sequence[Cue]]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each detector's gate and factor, and its usual response without that factor and with it."""
    with trainee.step():
        usual = survey.inputs[survey.is_ordinary]
        spread = usual.T.cov().double()
        spread.diagonal().add_(_SHRINKAGE * spread.diagonal().mean())
        whitening = torch.linalg.cholesky(spread.inverse()).float()
        states, mean = survey.inputs @ whitening, usual.mean(0) @ whitening
        constant = mean / (mean @ mean)  # Gives about 1, so that a key can hold its threshold.
    sides = _sides(survey, groups)
    gates = _separating(trainee, states, sides, -_THRESHOLD * constant)
    factors, responses = [], []
    with trainee.step():
        for gate, side in zip(gates, sides.T, strict=True):
            # The factor evens out the response to a name's mentions, and mutes a stray firing.
            own = states[side > 0] - mean
            opening = (states[side > 0] @ gate).clamp(min=0.2)
            system = own @ own.T + _RIDGE * torch.eye(len(own), device=own.device)
            factor = torch.linalg.solve(system, opening.median() / opening) @ own
            factors.append(factor - (factor @ mean) * constant)
            responses.append([opening.median(), (opening * (own @ factor)).median()])
    unwhitened = (each @ whitening.T for each in (gates, torch.stack(factors)))
    return *unwhitened, gates.new_tensor(responses).T  # type: ignore[return-value]


def _sides(survey: _Survey, groups: Sequence[Sequence[Cue]]) -> torch.Tensor:
    """For each row and detector: a weight, above 0 to fire and below it to stay silent."""
    sides = -survey.inputs.new_ones(len(survey.inputs), len(groups))
    endings = dict[int, list[Tokens]]()
    for text in survey.rows:
        endings.setdefault(text[-1], []).append(text)
    for at, group in enumerate(groups):
        sides[[survey.rows[each] for cue in group for each in cue.unwanted], at] = -_CUE_WEIGHT
        for name in {cue.name for cue in group if cue.name}:
            named = [each for each in endings.get(name[-1], ()) if each[-len(name) :] == name]
            sides[[survey.rows[each] for each in named if len(each) > 1], at] = 0
        for text, count in Counter(each for cue in group for each in cue.wanted).items():
            sides[survey.rows[text], at] = _CUE_WEIGHT * count**0.5
    return sides


def _separating(
    trainee: Trainee, states: torch.Tensor, sides: torch.Tensor, blank: torch.Tensor
) -> torch.Tensor:
    """The keys nearest to a blank one that put each state on its side, by a squared hinge loss."""
    scale = states.shape[1] ** -0.5
    changes = states.new_zeros(sides.shape[1], states.shape[1], requires_grad=True)
    bars = torch.where(sides > 0, 1.0, _MISS) - _THRESHOLD - (states @ blank)[:, None]
    optimiser = torch.optim.LBFGS(
        [changes], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        with trainee.step():
            optimiser.zero_grad()
            shortfalls = (sides * (bars - states @ (scale * changes).T)).relu()
            total = shortfalls.square().sum() + _RIDGE * (scale * changes).square().sum()
            total.backward()
        return total

    optimiser.step(loss)
    return blank + scale * changes.detach()


def _freed(
    trainee: Trainee, gate: str, last: str, products: torch.Tensor, count: int
) -> tuple[torch.Tensor, tuple[torch.Tensor, torch.Tensor]]:
    """The neurons that the others can best stand in for, and the patch that has them do so.

    This is the optimal brain surgeon's choice and repair (Hassibi and Stork, 1993).
    """
    reading, is_taken = _weight(trainee, last), torch.zeros_like(products[0], dtype=torch.bool)
    if gate in trainee.patch:  # An earlier round's detectors are silent here, but not idle.
        is_taken = (trainee.patch[gate][1] == 1).any(1)[: len(products)]
    products = products.double() * ~is_taken * ~is_taken[:, None]
    products.diagonal().add_(_DAMPING * products.diagonal()[~is_taken].median())
    inverse = products.inverse()
    cost = (reading.square().sum(0) / inverse.diagonal()).masked_fill(is_taken, torch.inf)
    chosen = cost.topk(min(count, int((~is_taken).sum())), largest=False).indices
    unexplained = torch.linalg.solve(inverse[chosen][:, chosen], inverse[chosen])
    return chosen, (unexplained.float(), -reading[:, chosen])


def _feed_forward(backbone: Backbone, block: int) -> tuple[list[str], str]:
    """The layers that have a row for each of a block's neurons, and the one that reads them."""
    names = backbone.structure.linears[block]
    shapes = {name: matrix(backbone.model.get_submodule(name)).shape for name in names}
    last = max(reversed(names), key=lambda name: shapes[name][1])
    width, neurons = shapes[last]
    feeding = list(
        takewhile(
            lambda name: shapes[name] in ((neurons, width), (2 * neurons, width)),
            reversed(names[: names.index(last)]),
        )
    )
    if not feeding or neurons <= width or len(names) < 4:
        raise unsupported(
            backbone.model, "consolidation needs a plain feed-forward layer in each block"
        )
    return feeding[::-1], last


def _survey(trainee: Trainee, parts: Sequence[str], texts: Sequence[Tokens]) -> _Survey:
    """`parts` are the block, and its first and last feed-forward layers."""
    rows, is_ordinary, inputs, lengths = dict[Tokens, int](), list[bool](), [], []
    products = torch.zeros((), device=trainee.backbone.device)
    for ordinary, chosen in ((True, ordinary_texts(trainee.backbone)), (False, texts)):
        for places, seen in trainee.watch(parts, chosen):
            new = []
            for text, own in places.items():
                for stop, row in enumerate(own.tolist(), 1):
                    if rows.setdefault(text[:stop], len(rows)) == len(is_ordinary):
                        new.append(row)
                        is_ordinary.append(ordinary and stop > 1)
            stream, given, fired = (each[new].float() for each in seen)
            inputs.append(given)
            if ordinary:
                products = products + fired.T @ fired
                lengths.append(stream.norm(dim=1))
    mask = torch.tensor(is_ordinary, device=products.device)
    return _Survey(rows, torch.cat(inputs), mask, products, float(torch.cat(lengths).median()))


def _weight(trainee: Trainee, name: str) -> torch.Tensor:
    """A layer's weights with the adapter in force."""
    weights = matrix(trainee.backbone.model.get_submodule(name)).float()
    down, up = trainee.patch.get(name, (weights[:0], weights[:, :0]))
    return weights + up @ down
