"""An adapter as a folder that plain transformers loads."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from everlearn.core.errors import EverlearnError, explaining
from everlearn.llm.adapters.shadow import as_patch
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.structure import matrix


def export(adapter: Mapping[str, bytes], folder: Path, merged_into: Backbone | None) -> None:
    """The folder appears whole or not at all, and never over anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EverlearnError(f"{folder} already exists; export to a new or empty folder")
    with explaining(f"write {folder}"):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            if merged_into:
                _save_merged(adapter, merged_into, draft)
            else:
                for name, content in adapter.items():
                    (draft / name).write_bytes(content)
            draft.replace(folder)


@torch.no_grad()
def _save_merged(adapter: Mapping[str, bytes], backbone: Backbone, folder: Path) -> None:
    model = backbone.plain_copy()
    for name, (down, up) in as_patch(adapter, backbone.device).items():
        layer = model.get_submodule(name)
        layer.weight = nn.Parameter(layer.weight.clone())  # The original is still serving.
        matrix(layer).add_(up @ down)
    model.save_pretrained(folder)
    backbone.tokenizer.save_pretrained(folder)
