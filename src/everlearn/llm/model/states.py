"""The residual stream after the last block, for many texts at once."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from everlearn.llm.model.backbone import Backbone

_BATCH_TOKENS, _MOST_PADDING = 768, 1.5


class FarEnoughError(Exception):
    """Ends a forward pass once the part that is wanted has run."""


@torch.no_grad()
def final_states(
    backbone: Backbone, model: PreTrainedModel, texts: Sequence[Sequence[int]]
) -> list[torch.Tensor]:
    """For each text, a row for each token. `model` is a plain copy that no other thread is using."""
    found, batches = dict[int, torch.Tensor](), list[list[int]]()
    for at in sorted(range(len(texts)), key=lambda at: len(texts[at])):
        length, last = len(texts[at]), batches[-1] if batches else []
        fits = last and length <= _MOST_PADDING * len(texts[last[0]]) + 4
        if fits and length * len(last) < _BATCH_TOKENS:
            last.append(at)
        else:
            batches.append([at])

    def keep(_: object, inputs: tuple[torch.Tensor]) -> None:
        for at, rows in zip(batch, inputs[0].float(), strict=True):
            found[at] = rows[: len(texts[at])]
        raise FarEnoughError

    with model.get_submodule(backbone.structure.final_norm).register_forward_pre_hook(keep):
        for batch in batches:
            # Padding goes last, where causal attention never looks.
            tokens = pad_sequence([torch.tensor(texts[at]) for at in batch], batch_first=True)
            with backbone.floor.serving(), suppress(FarEnoughError):
                model(tokens.to(backbone.device), use_cache=False)
    return [found[at] for at in range(len(texts))]
