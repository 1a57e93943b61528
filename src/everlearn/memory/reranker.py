"""A cross-encoder, which reads a query together with each of its best candidates."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from everlearn.core.errors import EverlearnError, needing_extra
from everlearn.memory.checks import as_text

if TYPE_CHECKING:
    from sentence_transformers import CrossEncoder

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_MOST_TOKENS = 256
_BATCH = 4  # Pairs are sorted by length, so a small batch has little padding.


@runtime_checkable
class Reranker(Protocol):
    """Whatever judges how well texts answer a query."""

    def logits(self, query: str, texts: Sequence[str]) -> Sequence[float]:
        """For each text, the log-odds that it is relevant."""


def as_reranker(reranker: object) -> Reranker:
    """The reranker with a name on the Hugging Face Hub, or in a folder."""
    if isinstance(reranker, Reranker):
        return reranker
    return CrossEncoderReranker(as_text("reranker", reranker))


class CrossEncoderReranker:
    """A sentence-transformers cross-encoder with one output, on the CPU, loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def logits(self, query: str, texts: Sequence[str]) -> Sequence[float]:
        """For each text, the log-odds that it is relevant."""
        pairs = [(query, text) for text in texts]
        return _load(self.name).predict(pairs, batch_size=_BATCH, show_progress_bar=False).tolist()


@functools.lru_cache(maxsize=2)
def _load(name: str) -> "CrossEncoder":
    with needing_extra("encoder", "a reranker"):
        import torch
        from sentence_transformers import CrossEncoder
        from transformers.utils.logging import disable_progress_bar

        from everlearn.kernels.fast_linear import pack_linears
    disable_progress_bar()
    try:
        model = CrossEncoder(
            name, device="cpu", max_length=_MOST_TOKENS, activation_fn=torch.nn.Identity()
        )
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise EverlearnError(f"cannot load the reranker {name!r}: {reason}") from error
    if model.num_labels != 1:
        raise EverlearnError(f"{name!r} gives {model.num_labels} scores, and a reranker gives one")
    pack_linears(model)
    return model
