"""Sentence embeddings, from any sentence-transformers model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, needing_extra


class SentenceEncoder:
    """Turns texts into unit vectors that lie close together when the texts mean much the same.

    The model is loaded on first use, and shared by all encoders of the same name and device.
    It reads a long text only up to its own limit: 256 word pieces for all-MiniLM-L6-v2.

    Args:
        name: a model's name on the Hugging Face Hub, or a folder. Code shipped with it never runs.
        device: a PyTorch device. None takes a GPU if there is one.
    """

    def __init__(self, name: str, device: str | None = None) -> None:
        if not isinstance(name, str) or not name.strip():
            raise EverlearnError(f"expected a sentence-transformers model's name, not {name!r:.60}")
        self.name, self.device = name, device

    @property
    def width(self) -> int:
        """The numbers in a vector. Asking loads the model."""
        return _model(self.name, self.device).get_embedding_dimension()

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row of length 1 for each text."""
        if not len(texts):
            return np.zeros((0, self.width), np.float32)
        # The tokenizer refuses half of a surrogate pair, which stands for a byte that is not UTF-8.
        clean = [text.encode(errors="replace").decode() for text in texts]
        rows = _model(self.name, self.device).encode(
            clean, normalize_embeddings=True, show_progress_bar=False
        )
        return rows.astype(np.float32, copy=False)


@functools.lru_cache(maxsize=2)
def _model(name: str, device: str | None) -> Any:
    with needing_extra("encoder", "a sentence encoder"):
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        from everlearn.kernels.fast_linear import pack_linears
    disable_progress_bar()
    try:
        model = SentenceTransformer(name, device=device, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise EverlearnError(f"cannot load the sentence encoder {name!r}: {reason}") from error
    pack_linears(model)
    return model
