"""Keyed recall: a gate outside the model picks a stored answer, and a hook forces its tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from everlearn.core.errors import EverlearnError, ModelFileError
from everlearn.llm.facts.book import KEYED, phrase_of
from everlearn.llm.facts.gate import OPEN, Gate
from everlearn.llm.facts.locks import trips
from everlearn.llm.facts.neurons import grower_for
from everlearn.llm.facts.relations import Reading
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.generation import Neurons
from everlearn.memory.english.phrases import worded
from everlearn.memory.english.statements import Statement

_NEAR_MISSES = 8
_TIGHTENING = 0.005


@dataclass(frozen=True)
class Write:
    """What a rule would store for a fact."""

    rule: str
    threshold: float
    arrays: dict[str, Any]


class Writer:
    """Nothing is in force until it is committed, so to roll back is not to commit."""

    def __init__(self, backbone: Backbone, gate: Gate) -> None:
        self._backbone, self._gate = backbone, gate

    def keyed(self, said: Statement) -> Write:
        """The answer's tokens, and how sure the gate must be to give them."""
        embeddings, fact = embedded(self._gate, said)
        neurons = grower_for(self._backbone).grow(said.prompt, said.answer)
        # Behind a closed gate the model is the base model, so only an open one needs a pass.
        probes = self._gate.space.near_misses(fact, _NEAR_MISSES)
        probabilities = [(self._gate.judge(fact, probe)[0], probe) for probe in probes]
        threshold = OPEN
        for probability, probe in sorted(probabilities, key=lambda each: each[0], reverse=True):
            if probability >= threshold and self._trips(
                worded(probe.phrase.text, said.subject), neurons
            ):
                threshold = probability + _TIGHTENING
        if threshold > 1:
            raise EverlearnError("the write was rolled back: other questions would get its answer")
        grown = {"tokens": np.array(neurons.tokens), "values": neurons.values.cpu().numpy()}
        return Write(KEYED, threshold, {"embeddings": embeddings, **grown})

    def _trips(self, probe: str, neurons: Neurons) -> bool:
        """One pass gives the logits with the neuron and without, as it fires after all blocks."""
        backbone, tokens = self._backbone, self._backbone.encode(probe)
        stream = backbone.watch(backbone.structure.final_norm, lambda: backbone.forward(tokens))[-1]
        both = torch.stack([stream, stream + stream.norm() * neurons.values[0]])
        return trips(*backbone.read_out(both))


def embedded(gate: Gate, said: Statement) -> tuple[Any, Reading]:
    """The embeddings that are stored with a fact, and the gate's reading of them."""
    phrase = phrase_of(said)
    embeddings = gate.encoder.encode([phrase.text, said.answer, said.text])
    return embeddings, gate.space.read_fact(phrase, embeddings[0], said.answer, embeddings[1])


def stored_neurons(arrays: dict[str, Any], backbone: Backbone) -> Neurons:
    """A keyed fact's answer, once its arrays are found to suit the model."""
    tokens, values = (
        arrays["tokens"].tolist(),
        torch.tensor(arrays["values"], device=backbone.device),
    )
    fits = values.shape == (len(tokens), backbone.head.shape[1]) and values.isfinite().all()
    if not fits or not 0 <= min(tokens) <= max(tokens) < len(backbone.head):
        raise ModelFileError("a stored fact is damaged; forget it and teach it again")
    return Neurons(tokens, values)
