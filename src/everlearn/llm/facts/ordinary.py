"""Text that no fact is about, on which new neurons must stay silent."""

import functools

import numpy as np
from platformdirs import user_cache_path

from everlearn.core import model_file
from everlearn.core.errors import EverlearnError
from everlearn.llm.facts.gate import remember
from everlearn.llm.facts.wordings import REQUESTS, catalogue_prompts
from everlearn.llm.model import general
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import asking
from everlearn.llm.model.reader import Tokens

_PASSAGES, _LENGTH = 48, 192
"""States drift as a text goes on: keys fitted to short ones fired 14 times as often in articles."""


def ordinary_texts(backbone: Backbone) -> list[Tokens]:
    """Prompts, turns and prose."""
    prompts = catalogue_prompts(2)
    turns = [*REQUESTS, *[each for each in prompts if each.endswith("?")][::2]]
    return [
        *(tuple(backbone.encode(each)) for each in prompts),
        *(asking(backbone, each) for each in turns),
        *prose(backbone),
    ]


@functools.lru_cache(maxsize=1)
def prose(backbone: Backbone) -> list[Tokens]:
    """Long passages that the model wrote. They are slow to write, and so are kept on disk."""
    name = f"prose-{backbone.fingerprint}-{_PASSAGES}-{_LENGTH}.safetensors"
    path = user_cache_path("everlearn") / name
    try:
        tokens = model_file.read(path, "prose")[0].arrays["tokens"]
    except EverlearnError:
        tokens = np.array(general.samples(backbone, _PASSAGES, _LENGTH))
        remember(path, "prose", {"tokens": tokens})
    return list(map(tuple, tokens.tolist()))
