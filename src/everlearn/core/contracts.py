"""What commands and jobs may ask of a model. Each protocol is one ability.

A job names the abilities that it needs and checks them with `isinstance`, so a new learner joins
every job whose protocols it fits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import AnyStr, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from everlearn.core.display import human_size
from everlearn.core.paths import PathLike
from everlearn.core.reading import Progress
from everlearn.core.sources import Source

Text = str | bytes
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Fact:
    """One thing that a model says of itself, as `everlearn info` shows it."""

    name: str
    value: object
    """For --json, which alone shows None and tables of settings."""
    text: str = ""
    """For a reader, if the value needs a unit."""
    rows: Sequence[Sequence[object]] = ()
    """A table to show below it."""

    @classmethod
    def of_size(cls, name: str, size: int) -> "Fact":
        """A number of bytes."""
        return cls(name, size, human_size(size))

    @classmethod
    def of_sources(cls, sources: Sequence[Source]) -> "Fact":
        """The sources that a model has learned."""
        rows = [(source.name, human_size(source.size)) for source in sources]
        return cls("sources", list(map(asdict, sources)), rows=rows)


@runtime_checkable
class Model(Protocol):
    """Describes itself, and lives in one file. Every learner does."""

    kind: ClassVar[str]

    def describe(self) -> list[Fact]:
        """Its settings and what it has learned."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write it to one file, in one step."""

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file that `save` wrote."""


@runtime_checkable
class ScoresText(Protocol):
    """Gives each text a number, which is low for familiar text."""

    def score_many(self, items: Iterable[Text], /) -> Scores:
        """One score for each item, whatever items are beside it."""


@runtime_checkable
class ScoresBytes(ScoresText, Protocol):
    """Gives each byte a cost, so that its scores are bits per byte, for text of any length."""

    def score_blocks(self, blocks: Iterable[Text]) -> tuple[float, int]:
        """Bits per byte and length of one text that arrives in pieces."""

    def surprise(self, data: Text) -> Scores:
        """The bits of each byte."""


@runtime_checkable
class Compares(Protocol):
    """Says how much more typical a text is of itself than of a general model of its own kind."""

    def difference(self, items: Iterable[Text], general: Self) -> Scores:
        """Each item's bits here less those under `general`, as a share of the latter."""


@runtime_checkable
class Completes(Protocol):
    """Predicts one byte after another, and so can continue a text."""

    def complete(
        self,
        prefix: AnyStr,
        max_bytes: int = ...,
        *,
        temperature: float = ...,
        seed: int | None = ...,
    ) -> AnyStr:
        """The text that follows `prefix`, without the prefix."""


@runtime_checkable
class Adapts(Protocol):
    """Can also count the item that it is scoring."""

    adapt: bool


@runtime_checkable
class UsesThreads(Protocol):
    """Shares its work among threads, which changes no result."""

    threads: int


@runtime_checkable
class Grows(Protocol):
    """Grows with its data, up to a number of bytes."""

    max_size: int


@runtime_checkable
class CountsNgrams(Protocol):
    """Counts runs of up to `order` words."""

    @property
    def order(self) -> int:
        """The most words in an n-gram."""


@runtime_checkable
class TextModel(Model, ScoresText, Protocol):
    """What one of `everlearn learn`'s presets makes."""

    @property
    def preset(self) -> str:
        """The name that `learn --preset` knows it by."""


@runtime_checkable
class Merges(Protocol):
    """Combines models that were learned apart into a new one."""

    @classmethod
    def merge(cls, models: Iterable[Self], /) -> Self:
        """A model that knows what all of `models` know. They are left unchanged."""


@runtime_checkable
class Absorbs(Protocol):
    """Merges another model into itself, which spares a copy."""

    def absorb(self, other: Self) -> None:
        """Add what `other` knows, and leave it unchanged."""


@runtime_checkable
class LearnsText(TextModel, Protocol):
    """Learns a text from memory."""

    def learn(self, data: Text, /) -> None:
        """Learn one piece of text."""


@runtime_checkable
class LearnsDomains(TextModel, Protocol):
    """Trains on each whole text for a number of steps, on a device."""

    @property
    def steps(self) -> int:
        """How many steps it has trained for."""

    @property
    def domains(self) -> list[int]:
        """The length of each text that it has learned."""

    def to(self, device: str) -> Self:
        """Move it to a PyTorch device."""

    def learn(
        self, data: Text, *, steps: int | None = ..., progress: Progress | None = ...
    ) -> None:
        """Train on one text as a new domain."""


@runtime_checkable
class LearnsExamples(Protocol):
    """Learns and unlearns labelled examples, which only `everlearn classify` reads."""

    def partial_fit(self, inputs: object, labels: object, /) -> Self:
        """Learn more examples, whose labels may be new."""

    def unlearn(self, inputs: object, labels: object, /) -> Self:
        """Take out examples that it has learned."""


@runtime_checkable
class Compacts(Protocol):
    """Makes a small read-only copy of itself."""

    def compact(self) -> Model:
        """A copy that scores much the same and cannot learn."""
