"""What commands and jobs may ask of a model. Each protocol is one ability.

A job names the abilities that it needs and checks them with `isinstance`, so a new learner joins
every job whose protocols it fits.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.core.display import human_size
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
