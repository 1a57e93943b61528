"""Opening a model file of any kind, making a text model, and merging saved models."""

import inspect
from collections.abc import Iterator, Sequence
from pkgutil import resolve_name
from typing import cast

from everlearn.core import model_file
from everlearn.core.contracts import Absorbs, LearnsExamples, Merges, Model, ScoresText, TextModel
from everlearn.core.errors import EverlearnError, ModelFileError, one_of
from everlearn.core.paths import PathLike

CLASSES = {
    "stream": "everlearn.stream:StreamModel",
    "words": "everlearn.words:WordModel",
    "logs": "everlearn.logs:LogModel",
    "cmp": "everlearn.cmp:CMP",
    "classifier": "everlearn.classify.model:BaseClassifier",
    "graph": "everlearn.graph:Graph",
    "sdm": "everlearn.sdm:SDM",
    "sdm-committee": "everlearn.sdm:Committee",
    "sdm-hierarchy": "everlearn.sdm:Hierarchy",
    "sdm-sequences": "everlearn.sdm:SequenceMemory",
    "hamming-index": "everlearn.sdm:HammingIndex",
    "encoder": "everlearn.sdm:Encoder",
}
"""The class of each kind of file, imported only when such a file is opened."""

_COMMANDS = {"classifier": "`everlearn classify`", "graph": "`everlearn graph`"}
"""The kinds that have commands of their own."""

_PRESETS = {
    "default": ("stream", {"preset": "default"}),
    "fast": ("stream", {"preset": "fast"}),
    "words": ("words", {}),
    "logs": ("logs", {}),
    "paper": ("cmp", {}),
}
"""The kind of model that each preset makes, and its arguments."""


def class_of(location: PathLike) -> type[Model]:
    """The class of the model at a path or URL, from its header alone."""
    kind, _ = model_file.identify(location)
    if kind not in CLASSES:
        raise ModelFileError(f"{_holding(location, kind)}, which this everlearn cannot open")
    return resolve_name(CLASSES[kind])


def text_class_of(location: PathLike, classifiers: bool = False) -> type[TextModel]:
    """Likewise, for a model that must learn and score text, or else classify it if allowed."""
    found = class_of(location)
    if not issubclass(found, (ScoresText, LearnsExamples) if classifiers else ScoresText):
        user = _COMMANDS.get(found.kind, CLASSES[found.kind].replace(":", "."))
        raise ModelFileError(f"{_holding(location, found.kind)}, which is for {user}")
    return cast(type[TextModel], found)


def lacking(location: PathLike, found: type[Model], action: str) -> EverlearnError:
    """The error for asking a model for what its kind does not do."""
    return EverlearnError(f"{_holding(location, found.kind)}, which cannot {action}")


def load_any(location: PathLike) -> Model:
    """Open a model of whichever kind the file holds."""
    return class_of(location).load(location)


def load_model(location: PathLike) -> TextModel:
    """Open a model that learns and scores text."""
    return text_class_of(location).load(location)


def new_model(preset: str, **settings: int | None) -> TextModel:
    """An untrained model, with those of the settings that are not None and that it takes."""
    kind, fixed = _PRESETS[one_of("preset", preset, _PRESETS)]
    make = resolve_name(CLASSES[kind])
    accepted = inspect.signature(make).parameters
    chosen = {
        name: value for name, value in settings.items() if name in accepted and value is not None
    }
    return make(**fixed, **chosen)


def merge_files(locations: Sequence[PathLike]) -> Model:
    """One model that has learned what these have. They are opened one at a time."""
    classes = list(map(class_of, locations))
    for location, found in zip(locations, classes, strict=True):
        if not issubclass(found, Merges):
            raise EverlearnError(
                f"{_holding(location, found.kind)}; "
                "only word models, stream models and classifiers merge"
            )
        if found is not classes[0]:
            first = model_file.located(locations[0]).name
            raise EverlearnError(
                f"{_holding(location, found.kind)}, and {first} a {classes[0].kind!r} one"
            )
    models = map(classes[0].load, locations)
    if not issubclass(classes[0], Absorbs):
        return cast(Model, cast(type[Merges], classes[0]).merge(cast(Iterator[Merges], models)))
    merged = next(models)
    for model in models:
        cast(Absorbs, merged).absorb(cast(Absorbs, model))
    return merged


def _holding(location: PathLike, kind: str) -> str:
    return f"{model_file.located(location).name} holds a {kind!r:.60} model"
