"""`WordModel`: the interface to the word model."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import IO, Any, Self

import numpy as np

from everlearn.core.contracts import Fact, Scores, Text
from everlearn.core.errors import EverlearnError, explaining, whole_number
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import Dialect, Progress
from everlearn.core.sources import Source
from everlearn.core.threads import Threaded
from everlearn.io.documents import Documents, find_documents
from everlearn.io.finding import Paths
from everlearn.io.plain import given_blocks, given_text
from everlearn.io.records import BadRecords
from everlearn.io.text_learner import TextLearner
from everlearn.words.batching import batches
from everlearn.words.learning import Corpus, uninterrupted
from everlearn.words.sources import Entry, Ledger, place_of
from everlearn.words.table import Team

DEFAULT_MAX_SIZE = 4 << 30
SMALLEST_MAX_SIZE = 1_000_000

_CALL = "(text)"
"""The name of a source that `learn` was given."""
_HELD_BYTES = 64 << 20
"""Text that is needed twice is held in memory up to this size."""
_BLOCK = 1 << 20

_log = logging.getLogger(__name__)


class WordModel(TextLearner, Threaded):
    """A word n-gram model, with modified Kneser-Ney smoothing, that learns in one pass.

    New words are spelled out, so any bytes have a cost. Scores are bits per byte: low means
    familiar. Below `max_size` it cannot forget: sources learned in any order, or learned apart and
    merged, give the same scores, and unlearning one gives those of never having learned it. At
    `max_size` it gives up its rarest n-grams, and goes on learning.

    Any number of threads may score at once. Learning waits for them, and they for it.

    >>> model = WordModel()
    >>> model.learn("the cat sat on the mat. " * 20)
    >>> before = model.score("the dog sat")
    >>> model.learn("the dog sat on the log. " * 20)
    >>> model.score("the dog sat") < before
    True
    >>> model.unlearn("the dog sat on the log. " * 20)
    >>> model.score("the dog sat") == before
    True

    Args:
        order: the most words in an n-gram, from 2 to 5.
        max_size: the most bytes that the model's file may take. None means 4 GiB.
        threads: how many threads share large inputs. None means one for each processor.
    """

    kind = "words"
    preset = "words"

    def __init__(
        self, order: int = 3, max_size: int | None = None, threads: int | None = None
    ) -> None:
        super().__init__()
        self._corpus = Corpus(whole_number("order", order, 2, 5), SMALLEST_MAX_SIZE)
        self.max_size = DEFAULT_MAX_SIZE if max_size is None else max_size
        self.threads = threads
        self._expected = 0  # Stored bytes of the inputs still to come

    @property
    def order(self) -> int:
        """The most words in an n-gram."""
        return self._corpus.counts.words.order

    @property
    def max_size(self) -> int:
        """The most bytes that the model's file may take. It can be raised, but not lowered."""
        return self._corpus.max_size

    @max_size.setter
    def max_size(self, size: int) -> None:
        self._corpus.max_size = whole_number("max_size", size, self._corpus.max_size)

    @property
    def size(self) -> int:
        """About how many bytes its file would take now."""
        return self._corpus.size

    @property
    def bytes_learned(self) -> int:
        """The size of all its sources."""
        return self._corpus.bytes_learned

    @property
    def ngrams(self) -> list[int]:
        """How many different words it holds, then pairs of words, and so on."""
        return [len(table) for table in self._corpus.counts.words.tables]

    @property
    def pruned(self) -> bool:
        """Whether it has reached `max_size`, after which merging and unlearning are not exact."""
        return self._corpus.counts.words.is_pruned

    @property
    def read_only(self) -> bool:
        """Whether it came from `compact`."""
        return self._corpus.counts.words.is_compacted

    @property
    def sources(self) -> list[Source]:
        """The files and calls that it has learned, oldest first."""
        with self._lock.reading():
            return [entry.source for entry in self._corpus.ledger.entries.values() if entry.counted]

    def describe(self) -> list[Fact]:
        """What `everlearn info` shows."""
        lengths = [(f"{n}-grams", f"{count:,}") for n, count in enumerate(self.ngrams, 1)]
        entries = self._corpus.ledger.entries.values()
        duplicates = [entry.name for entry in entries if not entry.counted]
        return [
            Fact("preset", self.preset),
            Fact("order", self.order),
            Fact.of_size("max_size", self.max_size),
            Fact.of_size("bytes_learned", self.bytes_learned),
            Fact("pruned", self.pruned, "yes" if self.pruned else "no"),
            Fact("read_only", self.read_only, "yes" if self.read_only else "no"),
            Fact("ngrams", self.ngrams, f"{sum(self.ngrams):,}", lengths),
            Fact.of_sources(self.sources),
            Fact("duplicates", duplicates or None, rows=[[name] for name in duplicates]),
        ]

    def learn(self, data: Text) -> None:
        """Learn a text, as a source of its own."""
        text, start = given_text(data), Entry(_CALL, 0, "", "")
        with self._changing("learn"):
            steps = self._corpus.learn(start, [text], len(text), self.threads, nullcontext)
            uninterrupted(partial(list, steps))

    def expect(self, inputs: list[Documents]) -> None:
        """Let a new model's tables grow in a few steps. Any other model may skip most inputs."""
        sizes = (documents.source.size or 0 for documents in inputs)
        self._expected = 0 if self.bytes_learned else sum(sizes)

    def learn_in_steps(
        self,
        documents: Documents,
        *,
        again: bool = False,
        bad: BadRecords | None = None,
        progress: Progress | None = None,
        resume_at: int = 0,
    ) -> Iterator[int]:
        """Learn one input, yielding how many bytes of its text are done after each step.

        The model may be saved or scored between steps. To go on from such a save, pass the last
        number yielded as `resume_at`.
        """
        self._refuse_if_read_only("learn")
        source, bad = documents.source, bad or BadRecords()
        start, extends, size = Entry(source.name, 0, "", place_of(source)), None, 0
        self._expected = max(self._expected - (source.size or 0), 0)
        if source.size is not None:
            # This also finds a damaged archive or a bad record before any of the file is learned.
            blocks = documents.blocks(replace(bad, file=None, quiet=True))
            with self._lock.reading():
                found, size = self._corpus.ledger.find(start.name, start.place, blocks)
            with self._lock.writing():
                entries = self._corpus.ledger.entries
                if resume_at or again:
                    found = [number for number in found if entries[number].size == resume_at]
                extends = next(iter(found), None)
                done = 0 if extends is None else entries[extends].size
                if extends is not None and done == size:
                    self._corpus.note_duplicate(
                        start._replace(size=size, digest=entries[extends].digest)
                    )
                elif extends is not None and self._corpus.ledger.release(extends):
                    extends, done = None, 0  # Its start is counted for a duplicate.
            if not size and bad.limit:
                list(documents.blocks(bad))  # All of it may be bad, which must be told and counted.
            if not resume_at and (done or not size):
                skipped = start.name if done == size else f"the first {done} bytes of {start.name}"
                _log.warning("Skipped %s: %s", skipped, "already learned" if size else "empty")
            if done == size:
                if progress:
                    progress(source.size)
                return
        blocks = documents.blocks(bad, progress)
        # The later inputs are taken to hold as much text for their size as this one.
        later = self._expected * size // (source.size or 1)
        yield from self._corpus.learn(
            start, blocks, size, self.threads, self._lock.writing, extends, later
        )

    def unlearn(self, data: Text) -> None:
        """Take out a whole source, given its text, however many times it was learned."""
        text = given_text(data)
        with self._changing("unlearn"):
            found = self._found("this text", "", [text])
            texts = {number: [text] for number in found}
            uninterrupted(partial(self._corpus.unlearn, texts, self.threads))
        self._warn_if_pruned()

    def unlearn_files(
        self, paths: Paths, *, field: str | None = None, format: str | None = None, **dialect: Any
    ) -> None:
        """Take out the sources in files or folders: all of them, or none if one was not learned.

        A source is known by its text, under any name. Text that another file also brought stays
        until that one goes too. Of a file that has grown, the start that was learned is taken out.
        `field`, `format` and the dialect must be those that it was learned with.
        """
        self.unlearn_documents(find_documents(paths, field, format, Dialect(**dialect)))

    def unlearn_documents(
        self,
        inputs: list[Documents],
        bad: BadRecords | None = None,
        progress: Progress | None = None,
    ) -> list[Source]:
        """As `unlearn_files`, for inputs that are found already. Returns the sources that went."""
        offsets: dict[int, int] = {}
        with self._changing("unlearn"), ExitStack() as stack:
            # A copy, since a file that changed after it was checked would spoil the counts.
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(_HELD_BYTES))
            for documents in inputs:
                offset, source = spool.tell(), documents.source
                blocks = _copied(documents.blocks(bad, progress), spool)
                found = self._found(source.name, place_of(source), blocks)
                offsets |= dict.fromkeys(found, offset)
            gone = [self._corpus.ledger.entries[number].source for number in offsets]
            texts = {number: _read_from(spool, offset) for number, offset in offsets.items()}
            uninterrupted(partial(self._corpus.unlearn, texts, self.threads))
        holders = {source.digest: source.name for source in self.sources} if gone else {}
        for each in gone:
            if each.digest in holders:
                _log.warning("The text of %s stays: it is also %s", each.name, holders[each.digest])
        self._warn_if_pruned()
        return gone

    def score(self, data: Text) -> float:
        """Bits per byte, or 0 for empty text. Scoring never changes the model."""
        return self.score_blocks([given_text(data)])[0]

    def score_many(self, items: Iterable[Text]) -> Scores:
        """The bits per byte of each item, scored on its own."""
        bits, sizes = self._totals(batches(items))
        return bits / np.maximum(sizes, 1)

    def score_blocks(self, blocks: Iterable[Text]) -> tuple[float, int]:
        """Bits per byte and length of one text that arrives in pieces, in bounded memory."""
        with self._lock.reading():
            scorer = self._corpus.counts.scorer(self.threads)
            bits, sizes = scorer.totals(scorer.tasks_of_stream(given_blocks(blocks)))
        return (float(bits[0] / sizes[0]), int(sizes[0])) if len(sizes) else (0.0, 0)

    def surprise(self, data: Text) -> Scores:
        """The bits of each byte, exactly as given. A token's bytes share its cost equally."""
        return self.surprise_many([data])

    def surprise_many(self, items: Iterable[Text]) -> Scores:
        """The bits of each byte of each item, end to end. Each item is scored on its own."""
        with self._lock.reading():
            scorer = self._corpus.counts.scorer(self.threads)
            return scorer.per_byte(scorer.tasks_of(batches(items, plain=False)))

    def difference(self, items: Iterable[Text], general: "WordModel") -> Scores:
        """Each item's bits here less those under a general model, as a share of the latter.

        Below 0 means typical of this model's text. Items are scored as whole lines.
        """
        if not isinstance(general, WordModel):
            raise EverlearnError(f"the general model must be a word model, not {general!r:.60}")
        results = [np.zeros(0)]
        for batch in batches(items):
            lines = [[text + b"\n" for text in batch]]
            others = np.maximum(general._totals(lines)[0], np.finfo(np.float32).eps)
            results.append(self._totals(lines)[0] / others - 1)
        return np.concatenate(results)

    def blank(self) -> "WordModel":
        """An untrained model with the same settings, to merge into this one later."""
        self._refuse_if_read_only("learn")
        return WordModel(self.order, self.max_size, self.threads)

    def absorb(self, other: "WordModel") -> None:
        """Merge another model into this one, which spares the copy that `merge` makes."""
        if not isinstance(other, WordModel) or other is self:
            raise EverlearnError(f"only another word model merges, not {other!r:.60}")
        if other.order != self.order:
            raise EverlearnError(
                f"cannot merge a model of order {other.order} with one of order {self.order}"
            )
        other._refuse_if_read_only("merge")
        with self._changing("merge"), other._lock.reading():
            uninterrupted(partial(self._corpus.absorb, other._corpus, self.threads))

    def compact(self) -> "WordModel":
        """A read-only copy for shipping: a third of the size, with no words or file names."""
        self._refuse_if_read_only("be compacted again")
        model = self.blank()
        with self._lock.reading(), Team(self.threads) as team:
            model._corpus.counts = self._corpus.counts.compacted(team)
            model._corpus.bytes_learned = self.bytes_learned
        return model

    def __repr__(self) -> str:
        return f"<WordModel of order {self.order}: {self.bytes_learned:,} bytes learned>"

    def _totals(self, texts: Iterable[Sequence[bytes]]) -> tuple[Scores, np.ndarray]:
        with self._lock.reading():
            scorer = self._corpus.counts.scorer(self.threads)
            return scorer.totals(scorer.tasks_of(texts))

    def _found(self, name: str, place: str, blocks: Iterable[bytes]) -> list[int]:
        """The entries to unlearn for a text: this file's own, or else all that have the text."""
        ledger = self._corpus.ledger
        found, size = ledger.find(name, place, blocks)
        own = ledger.of_file(name, place)
        if size and not found:
            reason = (
                "its text has changed, or it was learned with another field or format"
                if own
                else "it is not a whole source of this model"
            )
            raise EverlearnError(f"cannot unlearn {name}: {reason}; nothing was changed")
        return [number for number in found if number in own] or found

    @contextmanager
    def _changing(self, action: str) -> Iterator[None]:
        self._refuse_if_read_only(action)
        with self._lock.writing():
            yield

    def _refuse_if_read_only(self, action: str) -> None:
        if self.read_only:
            raise EverlearnError(
                f"a compacted model is read-only, and cannot {action}; use the one it was made from"
            )

    def _warn_if_pruned(self) -> None:
        if self.pruned:
            _log.warning(
                "This model has been pruned. Every n-gram that only this text had is gone, but "
                "scores are close to, not the same as, those of a model that never saw it"
            )

    def _snapshot(self) -> Snapshot:
        with Team(self.threads if self.size > _HELD_BYTES // 8 else 1) as team:
            counts = self._corpus.counts.snapshot(team)
        settings = {
            "max_size": self.max_size,
            "bytes_learned": self.bytes_learned,
            "compacted": self.read_only,
        }
        sources = np.frombuffer(self._corpus.ledger.lines(), np.uint8)
        return Snapshot(settings | counts.settings, counts.arrays | {"sources": sources})

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        settings = snapshot.settings
        model = cls(settings["words"]["order"], settings["max_size"])
        model._corpus.bytes_learned = whole_number("bytes_learned", settings["bytes_learned"], 0)
        model._corpus.counts.restore(snapshot, settings["compacted"] is True)
        model._corpus.ledger = Ledger(snapshot.array("sources", np.uint8, None).tobytes())
        return model


def _copied(blocks: Iterable[bytes], file: IO[bytes]) -> Iterator[bytes]:
    for block in blocks:
        with explaining("write a temporary file"):
            file.write(block)
        yield block


def _read_from(file: IO[bytes], offset: int) -> Iterator[bytes]:
    file.seek(offset)
    yield from iter(partial(file.read, _BLOCK), b"")
