"""The paper's rule: `w += rate * activation` for the most active neurons, kept as deltas.

It teaches nothing, so this module is imported only to make such a write or to apply one.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from everlearn.core.errors import EverlearnError
from everlearn.llm.facts.book import NEGATIVE, TOP_K
from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.locks import GENERAL_PROBES, trips, within
from everlearn.llm.facts.writer import Write, embedded
from everlearn.llm.model.backbone import Backbone, Patch
from everlearn.llm.model.structure import matrix
from everlearn.llm.settings import TopK
from everlearn.memory.english.phrases import worded
from everlearn.memory.english.statements import Statement

Delta = Mapping[str, Any]
"""Arrays: `layer`, the chosen `rows`, and the `steps` added to every weight of each row."""

_NEAR_MISSES = 2


def prepare(
    backbone: Backbone, gate: Gate, said: Statement, rule: TopK, earlier: list[Delta], sign: int
) -> Write:
    """What will be stored for a statement. A sign of -1 is the negative write."""
    embeddings, fact = embedded(gate, said)
    near = gate.space.near_misses(fact, _NEAR_MISSES)
    probes = [worded(each.phrase.text, said.subject) for each in near]
    delta = _delta(backbone, rule, said.text, earlier, probes, sign)
    return Write(TOP_K if sign > 0 else NEGATIVE, 1.0, {"embeddings": embeddings, **delta})


def _delta(
    backbone: Backbone, rule: TopK, text: str, earlier: list[Delta], probes: list[str], sign: int
) -> Delta:
    """The delta for a text, to be added to the earlier ones."""
    ffns = backbone.structure.ffns
    layer = len(ffns) * 2 // 3 if rule.layer is None else rule.layer
    if layer >= len(ffns):
        raise EverlearnError(f"cannot write to layer {layer}: the model has {len(ffns)} plain FFNs")
    before = as_patch(backbone, earlier)
    tokens = backbone.encode(text)[-backbone.context_length :]
    seen = backbone.watch(ffns[layer][1], lambda: backbone.forward(tokens, patches=[before]))
    # The first position's activations are huge and say nothing of the text.
    activations, rows = seen[len(seen) > 1 :].mean(0).cpu().topk(min(rule.k, seen.shape[1]))
    senses = torch.tensor([rule.sensitivity_of(layer, row) for row in rows.tolist()])
    # Each row's step is the same number in every column, so its length is that times `spread`.
    spread = backbone.head.shape[1] ** 0.5
    steps = within((sign * rule.rate * senses * activations)[:, None], rule.longest_step / spread)
    held = _totals(backbone, earlier).get(layer, torch.zeros(seen.shape[1]))[rows, None]
    steps = (within(held + steps, rule.furthest / spread) - held)[:, 0]
    delta = {"layer": np.array([layer]), "rows": rows.numpy(), "steps": steps.numpy()}
    after = as_patch(backbone, [*earlier, delta])
    for probe in map(backbone.encode, [*GENERAL_PROBES, *probes]):
        if trips(*(backbone.forward(probe, patches=[patch])[0] for patch in (before, after))):
            raise EverlearnError(
                "the write was rolled back: it changed what the model says elsewhere"
            )
    return delta


def as_patch(backbone: Backbone, deltas: Iterable[Delta]) -> Patch:
    """The sum of some deltas, as the backbone applies it."""
    ones = torch.ones(1, backbone.head.shape[1], device=backbone.device)
    return {
        backbone.structure.ffns[layer][0]: (ones, total[:, None].to(backbone.device))
        for layer, total in _totals(backbone, deltas).items()
    }


def _totals(backbone: Backbone, deltas: Iterable[Delta]) -> dict[int, torch.Tensor]:
    totals = dict[int, torch.Tensor]()
    for delta in deltas:
        if (layer := int(delta["layer"][0])) not in totals:
            neurons = matrix(backbone.model.get_submodule(backbone.structure.ffns[layer][0]))
            totals[layer] = torch.zeros(len(neurons))
        totals[layer][torch.tensor(delta["rows"])] += torch.tensor(delta["steps"])
    return totals


def write_statistics(writes: Iterable[tuple[str, Delta]]) -> list[dict[str, Any]]:
    """For each layer and cluster of neurons, how often it was written and with what topics."""
    topics = dict[tuple[int, int], Counter[str]]()
    for topic, delta in writes:
        for row in delta["rows"].tolist():
            topics.setdefault((int(delta["layer"][0]), row // TopK.CLUSTER), Counter())[topic] += 1
    return [
        {
            "layer": layer,
            "cluster": cluster,
            "writes": seen.total(),
            "topics": dict(seen.most_common()),
        }
        for (layer, cluster), seen in sorted(topics.items())
    ]
