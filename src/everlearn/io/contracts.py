"""The abilities of a model that involve records. `everlearn.core.contracts` has the rest."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from everlearn.core.contracts import Absorbs, Grows, TextModel, UsesThreads
from everlearn.core.reading import Progress
from everlearn.core.sources import Source
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords


@runtime_checkable
class LearnsSources(TextModel, Absorbs, Grows, UsesThreads, Protocol):
    """Learns files in steps or in shards, and remembers which, so that none counts twice."""

    @property
    def size(self) -> int:
        """No less than the bytes of its file."""

    @property
    def bytes_learned(self) -> int:
        """How much text it has learned, in all."""

    @property
    def sources(self) -> list[Source]:
        """What it has learned, oldest first."""

    def expect(self, inputs: list[Documents]) -> None:
        """Hear which inputs are about to be learned."""

    def learn_in_steps(
        self,
        documents: Documents,
        *,
        again: bool = ...,
        bad: BadRecords | None = ...,
        progress: Progress | None = ...,
        resume_at: int = ...,
    ) -> Iterator[int]:
        """Learn one input, yielding how many bytes of its text are done after each step."""

    def blank(self) -> "LearnsSources":
        """An untrained model with the same settings, to be absorbed later."""


@runtime_checkable
class Unlearns(Protocol):
    """Takes whole sources out again: all of those given, or none."""

    def unlearn_documents(
        self,
        inputs: list[Documents],
        /,
        bad: BadRecords | None = ...,
        progress: Progress | None = ...,
    ) -> list[Source]:
        """Take the inputs out, and return the sources that went."""


@runtime_checkable
class LearnsLogs(Protocol):
    """Learns whole lines of logs, and so reads the fields of a JSON line by itself."""

    @property
    def lines_learned(self) -> int:
        """How many lines it has taken as normal."""

    def read_by(self, field: str | None = None, group_by: str | None = None) -> None:
        """Choose the one field to read, or the key that groups lines."""

    def learn_logs(
        self, logs: list[Documents], bad: BadRecords, again: bool, progress: Progress | None
    ) -> None:
        """Learn what is new of some logs."""
