"""An ordinary model that holds a circuit: a little wider than its base, and some blocks deeper."""

import copy
from collections.abc import Sequence

import torch
from torch import nn
from transformers import AutoModelForCausalLM, PreTrainedModel

from everlearn.llm.model.circuit import CARRIED, GAIN, LANE, STEEP, VETO, WRITTEN, Circuit, Layout
from everlearn.llm.model.structure import Structure

_FAINT = 2.0**-10


@torch.no_grad()
def with_circuit(
    base: PreTrainedModel, structure: Structure, layout: Layout, circuit: Circuit
) -> PreTrainedModel:
    """Where no neuron fires, the new model computes what `base` does."""
    width = circuit.values.shape[1]
    subjects = _in_blocks(layout, circuit.subject_keys, circuit.subject_codes)
    answers = _in_blocks(
        layout, circuit.answer_keys, circuit.vetoes, circuit.answer_codes, circuit.values
    )
    order: list[int | None] = [*range(len(structure.blocks)), *(None for _ in answers)]
    order[layout.depth : layout.depth] = [None for _ in subjects]
    model = _blank(base, order).to(base.device)
    stack = structure.blocks[0].rpartition(".")[0]
    _copy_weights(base, model, stack, order)
    blocks = model.get_submodule(stack)
    parts = [name.removeprefix(f"{structure.blocks[0]}.") for name in structure.linears[0]]
    added = [
        [blocks[at].get_submodule(name).weight for name in parts]
        for at, old in enumerate(order)
        if old is None
    ]
    read, channel = slice(width + 1), slice(width + 1, width + 1 + layout.lanes * LANE)
    # The first new place is the same for every token, and does for a bias.
    model.get_input_embeddings().weight[:, width] = _FAINT
    per_place = torch.ones(width + 1, device=circuit.values.device)
    per_place[-1] /= _FAINT * getattr(model.config, "embedding_multiplier", 1)
    for (*_, gate, up, down), (keys, codes) in zip(added, subjects, strict=False):
        count = len(keys)
        gate[:count, read], up[:count, read] = STEEP * keys * per_place, keys * per_place
        down[channel, :count] = WRITTEN / STEEP * codes.T
    # With no queries or keys, attention is a mean over the earlier tokens.
    _, _, value, output, *_ = added[len(subjects)]
    places = torch.arange(layout.lanes * LANE)
    size, sharing = model.config.head_dim, output.shape[1] // len(value)
    value[places, channel.start + places] = CARRIED
    output[channel.start + places, places // size * sharing * size + places % size] = 1
    for (*_, gate, up, down), (keys, vetoes, codes, values) in zip(
        added[len(subjects) :], answers, strict=True
    ):
        count = len(keys)
        gate[:count, read], gate[:count, channel] = STEEP * keys * per_place, -STEEP * VETO * vetoes
        up[:count, channel], down[:width, :count] = GAIN / STEEP * codes, values.T
    return model


def _in_blocks(layout: Layout, *rows: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    return list(zip(*(each.split(layout.neurons) for each in rows), strict=True))


def _blank(base: PreTrainedModel, order: Sequence[int | None]) -> PreTrainedModel:
    """A wider model, with a block for each entry: the base's of that number, or a new one."""
    config = copy.deepcopy(base.config)
    heads, width = config.num_attention_heads, config.hidden_size
    config.head_dim = getattr(config, "head_dim", None) or width // heads
    config.hidden_size += heads * (LANE + 1)
    config.rms_norm_eps *= width / config.hidden_size
    for name, each in vars(base.config).items():
        if isinstance(each, list) and len(each) == config.num_hidden_layers and "layer" in name:
            setattr(config, name, [each[-1 if old is None else old] for old in order])
    config.num_hidden_layers = len(order)
    # Half precision cannot hold the gains.
    dtype = torch.bfloat16 if base.dtype == torch.float16 else base.dtype
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    model.generation_config = base.generation_config
    return model


def _copy_weights(
    base: PreTrainedModel, model: PreTrainedModel, stack: str, order: Sequence[int | None]
) -> None:
    width, wider = base.config.hidden_size, model.config.hidden_size
    for name, part in model.named_modules():
        source: nn.Module | None = None
        if not name.startswith(f"{stack}."):
            source = base.get_submodule(name)
        else:
            number, _, rest = name.removeprefix(f"{stack}.").partition(".")
            if (old := order[int(number)]) is not None:
                source = base.get_submodule(f"{stack}.{old}").get_submodule(rest)
        for kind, weights in part.named_parameters(recurse=False):
            is_norm = kind == "weight" and weights.ndim == 1
            weights.fill_(1 if is_norm and source is None else 0)
            if source is not None:
                known = getattr(source, kind)
                weights[tuple(map(slice, known.shape))] = known
            if is_norm and len(weights) == wider:  # The new places dilute the mean square.
                weights *= (width / wider) ** 0.5
