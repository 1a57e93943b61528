"""Sentence embeddings: by ONNX Runtime, or by sentence-transformers for models without ONNX."""

import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, needing_extra
from everlearn.memory.checks import as_text

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

Vectors = NDArray[np.float32]

DEFAULT_ENCODER = "onnx:Xenova/all-MiniLM-L6-v2"

_ONNX = "onnx:"
_MOST_TOKENS = 256  # What sentence-transformers reads with the default model.
_BATCH = 16
_RUNNING = threading.Semaphore((os.cpu_count() or 1) + 4)
"""Bounds the memory of batches under way, whatever the threads. The count is a thread pool's."""


@runtime_checkable
class TextEncoder(Protocol):
    """Whatever embeds texts. A folder records its `name`, and refuses another."""

    name: str

    def encode(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""


def as_encoder(encoder: object) -> TextEncoder:
    """The encoder with a name: "onnx:" and a repository or folder, or a sentence-transformer."""
    if isinstance(encoder, TextEncoder):
        return encoder
    name = as_text("encoder", encoder)
    if name.startswith(_ONNX):
        return OnnxEncoder(name)
    from everlearn.sdm.sentences import SentenceEncoder

    return SentenceEncoder(name)


class OnnxEncoder:
    """A mean-pooled encoder, from `onnx/model.onnx` and `tokenizer.json`, loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""
        tokenizer, session = _load(self.name.removeprefix(_ONNX))
        tokens = [tokenizer.encode(text).ids for text in texts]
        # Texts of like length share a batch, so that little of it is padding.
        order, rows = np.argsort([len(each) for each in tokens]), []
        for start in range(0, len(order), _BATCH):
            batch = [tokens[at] for at in order[start : start + _BATCH]]
            ids, mask = np.zeros((2, len(batch), len(batch[-1])), np.int64)
            for row, each in enumerate(batch):
                ids[row, : len(each)], mask[row, : len(each)] = each, 1
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            with _RUNNING:
                states = session.run(None, {x.name: given[x.name] for x in session.get_inputs()})[0]
            rows.append(np.einsum("btw,bt->bw", states, mask.astype(np.float32)))
        sums = np.concatenate(rows)[np.argsort(order)]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@functools.lru_cache(maxsize=2)
def _load(source: str) -> tuple["Tokenizer", "InferenceSession"]:
    with needing_extra("memory", "the memory"):
        import onnxruntime
        from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    # ONNX Runtime ignores this variable by itself, and its idle threads spin.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = _file(source, "onnx/model.onnx")
    return tokenizer, onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _file(source: str, name: str) -> str:
    if (path := Path(source, name)).is_file():
        return str(path)
    with needing_extra("memory", "the memory"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    try:
        # Asking the Hub first would slow every start, and could change the weights under a folder.
        cached = try_to_load_from_cache(source, name)
        return cached if isinstance(cached, str) else hf_hub_download(source, name)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise EverlearnError(f"cannot load {name} of the encoder {source!r}: {reason}") from error
