"""The parts of a causal language model, found by how they are built and never by name."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from everlearn.core.errors import EverlearnError


@dataclass(frozen=True)
class Structure:
    """Each part's name within the model."""

    blocks: list[str]
    linears: list[list[str]]
    """For each block, its linear layers."""
    ffns: list[tuple[str, str]]
    """For each block, the layer with a row for each neuron and the one that reads the neurons."""
    final_norm: str


def matrix(layer: Any) -> torch.Tensor:
    """A linear layer's weight as (outputs, inputs). GPT-2 stores it the other way round."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def unsupported(model: PreTrainedModel, reason: str) -> EverlearnError:
    """The error that refuses a family of models by its name."""
    return EverlearnError(f"cannot use a {model.config.model_type} model: {reason}")


def find_structure(model: PreTrainedModel) -> Structure:
    """Watch one token go through, to learn what runs in what order."""
    names, order = {module: name for name, module in model.named_modules()}, list[nn.Module]()
    hooks = [each.register_forward_hook(lambda part, *_: order.append(part)) for each in names]
    with torch.no_grad():
        model(torch.zeros((1, 1), dtype=torch.long, device=model.device))
    for hook in hooks:
        hook.remove()
    head = model.get_output_embeddings()
    stacks = [module for module in names if isinstance(module, nn.ModuleList) and len(module)]
    if head not in order or not stacks:
        raise unsupported(model, "it is not a stack of blocks under a linear output layer")
    stack = max(stacks, key=lambda each: sum(weights.numel() for weights in each.parameters()))
    width = head.weight.shape[1]
    after_blocks = order[order.index(stack[-1]) + 1 : order.index(head)]
    norms = [each for each in after_blocks if getattr(each, "weight", None) is not None]
    if len(norms) != 1 or norms[0].weight.shape != (width,):
        raise unsupported(model, "it has no single norm between its last block and its output")
    linears, ffns = [], []
    for block in stack:
        inside = set(block.modules())
        layers = [part for part in order if part in inside and isinstance(part, nn.Linear | Conv1D)]
        if not layers:
            raise unsupported(model, "one of its blocks has no linear layer")
        linears.append([names[layer] for layer in layers])
        neurons = matrix(layers[-1]).shape[1]
        feeding = [layer for layer in layers[:-1] if matrix(layer).shape == (neurons, width)]
        if feeding and neurons > width:
            ffns.append((names[feeding[-1]], names[layers[-1]]))
    return Structure([names[block] for block in stack], linears, ffns, names[norms[0]])
