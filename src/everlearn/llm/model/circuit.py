"""The neurons that `FeedForward` writes, as they are served. `widening` makes them a checkpoint.

A subject neuron, low in the model, fires on the last token of a name. It writes the name's code
into a channel: some extra places in the residual stream, which nothing else reads or writes.
Attention that weighs all earlier tokens alike carries the code on. An answer neuron, above the
last block, fires if its key matches the stream and its subject's code is the one in the channel.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch.nn import functional
from transformers import PreTrainedModel

from everlearn.llm.model.structure import Structure, matrix, unsupported

LANE = 15
"""A code sets 7 of the places in one lane. Subjects in different lanes do not interfere."""

# The channel is kept faint, so that no norm notices it, and read with gains to match.
STEEP, WRITTEN, CARRIED, VETO, GAIN = 1e6, 0.03, 100.0, 1e12, 1e17
_SUBJECT_DEPTH = 1 / 6
"""On CounterFact's tuning split, names were told apart no better any higher."""


@dataclass(frozen=True)
class Layout:
    """Where a model has room for such neurons."""

    depth: int
    """Subject neurons read the input of this block."""
    lanes: int
    neurons: int
    """How many a block holds."""
    epsilon: float

    @classmethod
    def of(cls, model: PreTrainedModel, structure: Structure) -> "Layout":
        """Refuse any model whose blocks are not built as Llama's are."""
        config, norm = model.config.get_text_config(), model.get_submodule(structure.final_norm)
        block = model.get_submodule(structure.blocks[-1])
        norms = [e for e in block.modules() if type(e) is type(norm)]
        weight = norm.get_parameter("weight")
        if (
            any(len(each) != 7 for each in structure.linears)
            or sum(each.weight.shape == weight.shape for each in norms) != 2
            or not hasattr(config, "rms_norm_eps")
            or not torch.allclose(norm(torch.ones_like(weight)), weight, rtol=0.02)
        ):
            raise unsupported(
                model,
                "FeedForward needs blocks like Llama's, with RMS norms and a gated feed-forward "
                "layer; keyed recall and consolidation do not",
            )
        _, _, value, _, gate, *_ = map(model.get_submodule, structure.linears[-1])
        return cls(
            max(round(len(structure.blocks) * _SUBJECT_DEPTH), 1),
            min(config.num_attention_heads, len(matrix(value)) // LANE),
            len(matrix(gate)),
            config.rms_norm_eps,
        )

    def code(self, subject: str) -> torch.Tensor:
        """A subject's places in the channel. "I" is in most texts, so it has a lane to itself."""
        rng, code = random.Random(subject.lower()), torch.zeros(self.lanes, LANE)
        lane = 0 if subject == "I" or self.lanes == 1 else rng.randrange(1, self.lanes)
        code[lane, rng.sample(range(LANE), LANE // 2)] = 1
        return code.flatten()

    def normalised(self, stream: torch.Tensor) -> torch.Tensor:
        """What a key is given: the stream and one more place that holds 1, through a plain norm."""
        return functional.pad(stream.float(), (0, 1), value=1) * self.inverse_rms(stream)

    def inverse_rms(self, stream: torch.Tensor) -> torch.Tensor:
        """The factor by which a norm scales each row."""
        return (stream.float().square().mean(-1, keepdim=True) + self.epsilon).rsqrt()


@dataclass(frozen=True)
class Circuit:
    """A row for each neuron. A key holds its own threshold, so a neuron fires above 0."""

    subject_keys: torch.Tensor
    subject_codes: torch.Tensor
    answer_keys: torch.Tensor
    answer_codes: torch.Tensor
    values: torch.Tensor

    @classmethod
    def joining(cls, parts: Sequence["Circuit"]) -> "Circuit":
        """All the neurons of several facts."""
        return cls(*(torch.cat([getattr(p, each.name) for p in parts]) for each in fields(cls)))

    @property
    def vetoes(self) -> torch.Tensor:
        """For each answer neuron, the places in its lane that only another subject would set."""
        lanes = self.answer_codes.unflatten(1, (-1, LANE))
        return (lanes.amax(2, keepdim=True) - lanes).flatten(1)


class Run:
    """A circuit's activity over one text, which may be read in pieces.

    No subject is noticed in the first `ignored` tokens.
    """

    def __init__(self, circuit: Circuit, layout: Layout, ignored: int = 0) -> None:
        self._circuit, self.layout, self._ignored = circuit, layout, ignored
        self._vetoes, self._seen = circuit.vetoes, 0
        self._total = self._written = circuit.subject_codes.new_zeros(1, layout.lanes * LANE)

    def notice(self, stream: torch.Tensor) -> None:
        """Let the subject neurons see the next tokens."""
        matches = (self.layout.normalised(stream) @ self._circuit.subject_keys.T).relu()
        self._written = WRITTEN * matches.square() @ self._circuit.subject_codes
        self._written[: max(self._ignored - self._seen, 0)] = 0

    def answer(self, stream: torch.Tensor) -> torch.Tensor:
        """The stream after the last block, with what the answer neurons add to those tokens."""
        circuit, layout, stream = self._circuit, self.layout, stream.float()
        totals = self._total + (self._written * layout.inverse_rms(stream)).cumsum(0)
        counts = self._seen + 1 + torch.arange(len(stream), device=stream.device)
        self._total, self._seen = totals[-1:], self._seen + len(stream)
        if not self._total.any():
            return stream
        channel = self._written + CARRIED * totals / counts[:, None]
        layers = (circuit.answer_keys, self._vetoes, circuit.answer_codes, circuit.values)
        for keys, vetoes, codes, values in zip(
            *(e.split(layout.neurons) for e in layers), strict=True
        ):
            scale = layout.inverse_rms(stream)
            matches = layout.normalised(stream) @ keys.T - VETO * channel @ vetoes.T * scale
            stream = stream + GAIN * (matches.relu() * (channel @ codes.T) * scale) @ values
        # The final norm ignores the length, which would overflow a half-precision number.
        return stream * (100 * layout.inverse_rms(stream)).clamp(max=1)
