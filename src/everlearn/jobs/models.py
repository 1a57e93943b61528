"""Opening a model file of any kind, making a text model, and merging saved models."""

import logging
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from everlearn.core import model_file
from everlearn.core.errors import EverlearnError, ModelFileError, one_of

CLASSES = {
    "stream": "everlearn.stream:StreamModel",
    "logs": "everlearn.logs:LogModel",
    "cmp": "everlearn.cmp:CMP",
    "classifier": "everlearn.classify:Classifier",
    "graph": "everlearn.graph:Graph",
    "sdm": "everlearn.sdm:SDM",
    "sdm-committee": "everlearn.sdm:Committee",
    "sdm-hierarchy": "everlearn.sdm:Hierarchy",
    "sdm-sequences": "everlearn.sdm:SequenceMemory",
    "hamming-index": "everlearn.sdm:HammingIndex",
    "encoder": "everlearn.sdm:Encoder",
}
"""The class of each kind of file, imported only when such a file is opened."""

_TEXT_KINDS = "stream", "logs", "cmp"
_PRESETS = "default", "fast", "logs", "paper"


def load_any(path: Path) -> Any:
    """Open a model of whichever kind the file holds."""
    kind, _ = model_file.identify(path)
    if kind not in CLASSES:
        raise ModelFileError(f"{path} holds a {kind!r:.60} model, which this everlearn cannot open")
    return resolve_name(CLASSES[kind]).load(path)


def load_model(path: Path) -> Any:
    """Open a model that learns and scores text."""
    kind, _ = model_file.identify(path)
    if kind in CLASSES and kind not in _TEXT_KINDS:
        command = {"classifier": "everlearn classify", "graph": "everlearn graph"}.get(kind)
        user = f"`{command}`" if command else CLASSES[kind].replace(":", ".")
        raise ModelFileError(f"{path} holds a {kind!r} model, which is for {user}")
    return load_any(path)


def new_model(preset: str, max_size: int | None) -> Any:
    if one_of("preset", preset, _PRESETS) == "paper":
        return resolve_name(CLASSES["cmp"])()
    if preset == "logs":
        return resolve_name(CLASSES["logs"])(max_size)
    return resolve_name(CLASSES["stream"])(preset, max_size)


def merge_files(paths: Sequence[Path]) -> Any:
    """One model that has learned what these have. They are opened one at a time."""
    kinds = [model_file.identify(path)[0] for path in paths]
    for path, kind in zip(paths, kinds, strict=True):
        if kind not in ("stream", "classifier"):
            raise EverlearnError(
                f"{path} holds a {kind!r:.60} model; only stream models and classifiers merge"
            )
        if kind != kinds[0]:
            raise EverlearnError(
                f"{path} holds a {kind!r} model, and {paths[0]} a {kinds[0]!r} one"
            )
    models = map(load_any, paths)
    if kinds[0] == "classifier":
        return resolve_name(CLASSES["classifier"]).merge(models)
    merged = next(models)
    for model in models:
        known = {source.digest for source in merged.sources}
        if twice := [source.name for source in model.sources if source.digest in known]:
            logging.getLogger(__name__).warning(
                "%s will count twice: more than one model learned it", twice[0]
            )
        merged.absorb(model)
    return merged
