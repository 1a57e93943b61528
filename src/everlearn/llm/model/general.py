"""General text: some to hold a write to, and other to judge it by."""

import random
from importlib.resources import files

import torch

from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.reader import Reader, Tokens


def passages(backbone: Backbone) -> list[Tokens]:
    """Model-written prose, news, dialogue and code, which nothing is fitted to."""
    lines = files(__package__).joinpath("general.txt").read_text(encoding="utf-8").splitlines()
    encoded = (backbone.encode(line.replace("\\n", "\n")) for line in lines)
    return [tuple(tokens[: backbone.context_length]) for tokens in encoded]


@torch.no_grad()
def samples(backbone: Backbone, count: int, length: int) -> list[Tokens]:
    """Text that the base model writes by itself: a stand-in for what it was trained on."""
    model, generator = Reader(backbone).model, torch.Generator(backbone.device).manual_seed(0)
    # Capitalised words lead to prose full of names, which is what new facts would disturb.
    rng = random.Random(0)
    vocabulary = rng.choices(range(len(backbone.tokenizer)), k=16 * count)
    named = [token for token in vocabulary if backbone.decode([token]).strip().istitle()]
    firsts = [*named[: count // 2], *vocabulary][:count]
    start = backbone.encode("")
    tokens = torch.tensor([[*start, first] for first in firsts], device=backbone.device)
    chosen, cache = tokens, None
    for _ in range(min(length, backbone.context_length - tokens.shape[1])):
        with backbone.floor.serving():
            output = model(chosen, cache=cache, use_cache=True)
        # The whole distribution, for its rare words are what a fact's subject looks like.
        shares = output.logits[:, -1].float().softmax(1).cumsum(1)
        draws = torch.rand(len(tokens), 1, generator=generator, device=backbone.device)
        chosen = torch.searchsorted(shares, draws * shares[:, -1:])
        tokens, cache = torch.cat([tokens, chosen], 1), output.cache
    return list(map(tuple, tokens.tolist()))
