"""A user's adapter or neurons as a folder that plain transformers loads."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn
from transformers import PreTrainedModel

from everlearn.core.errors import EverlearnError, explaining
from everlearn.llm.model.backbone import Backbone, Patch
from everlearn.llm.model.circuit import Circuit
from everlearn.llm.model.structure import matrix, unsupported
from everlearn.llm.model.widening import with_circuit


def save_adapter(folder: Path, adapter: Mapping[str, bytes]) -> None:
    """Write an adapter's files, for PEFT."""
    with _new_folder(folder) as draft:
        for name, content in adapter.items():
            (draft / name).write_bytes(content)


@torch.no_grad()
def save_merged(
    folder: Path, backbone: Backbone, patches: Sequence[Patch], circuit: Circuit | None
) -> None:
    """Write a whole checkpoint, with the patches added to its weights and the circuit built in."""
    with _new_folder(folder) as draft:
        model = backbone.plain_copy()
        for name, (down, up) in (each for patch in patches for each in patch.items()):
            layer = model.get_submodule(name)
            layer.weight = nn.Parameter(layer.weight.clone())  # The original is still serving.
            matrix(layer).add_(up @ down)
        if circuit:
            model = _checked(
                with_circuit(model, backbone.structure, backbone.layout, circuit), model
            )
        model.save_pretrained(draft)
        backbone.tokenizer.save_pretrained(draft)
        for weights in draft.glob("*.safetensors"):  # That library makes its files private.
            shutil.copymode(draft / "config.json", weights)


def _checked(wider: PreTrainedModel, model: PreTrainedModel) -> PreTrainedModel:
    """A family may derive something else from its width or depth."""
    tokens = torch.arange(2, 18)[None]
    old, new = (each(tokens.to(each.device)).logits[0].float().cpu() for each in (model, wider))
    # The median, as a neuron may happen to fire.
    if not ((old - new).norm(dim=1) / old.norm(dim=1)).median() < 0.03:
        raise unsupported(model, "widening it for FeedForward's neurons changes what it computes")
    return wider


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """The folder appears whole or not at all, and never over anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EverlearnError(f"{folder} already exists; export to a new or empty folder")
    with explaining(f"write {folder}"):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            yield draft
            draft.replace(folder)
