"""General text: some to hold an adapter to while it trains, and other to judge it by."""

import functools
import random
from importlib.resources import files

import torch

from everlearn.llm.adapters.top_blocks import Example, trainable_copy
from everlearn.llm.model.backbone import Backbone

SAMPLES_AT_ONCE = 64
_SAMPLE_TOKENS = 32


def passages(backbone: Backbone) -> list[Example]:
    """Model-written prose, news, dialogue and code, which nothing is trained on."""
    lines = files(__package__).joinpath("general.txt").read_text(encoding="utf-8").splitlines()
    encoded = (
        backbone.encode(line.replace("\\n", "\n"))[: backbone.context_length] for line in lines
    )
    return [Example(tuple(tokens), len(tokens) - 1) for tokens in encoded]


@functools.lru_cache(maxsize=8)
@torch.no_grad()
def samples(backbone: Backbone, seed: int) -> list[Example]:
    """Text that the base model writes by itself: a stand-in for what it was trained on."""
    model, generator = trainable_copy(backbone), torch.Generator(backbone.device).manual_seed(seed)
    # Capitalised words lead to prose full of names, which is what new facts would disturb.
    chance = random.Random(seed)
    vocabulary = chance.choices(range(len(backbone.tokenizer)), k=16 * SAMPLES_AT_ONCE)
    named = [token for token in vocabulary if backbone.decode([token]).strip().istitle()]
    firsts = chance.sample(
        [*named[: SAMPLES_AT_ONCE * 3 // 4], *vocabulary][:SAMPLES_AT_ONCE], SAMPLES_AT_ONCE
    )
    tokens, cache = torch.tensor(firsts, device=backbone.device)[:, None], None
    for _ in range(_SAMPLE_TOKENS):
        with backbone.floor.background():
            output = model(tokens[:, -1:], cache=cache, use_cache=True)
            # The whole distribution, for its rare words are what a fact's subject looks like.
            chances = output.logits[:, -1].float().softmax(1).cumsum(1)
        draws = torch.rand(len(tokens), 1, generator=generator, device=backbone.device)
        chosen = torch.searchsorted(chances, draws * chances[:, -1:])
        tokens, cache = torch.cat([tokens, chosen], 1), output.cache
    return [Example(tuple(row), _SAMPLE_TOKENS) for row in tokens.tolist()]
