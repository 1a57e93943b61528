"""`StreamModel`: the interface to the stream model's parts."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import AnyStr, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.core.contracts import Fact
from everlearn.core.display import human_size
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import Progress, as_bytes, as_texts, collection
from everlearn.core.sources import Fingerprint, Ledger, Source
from everlearn.core.threads import Threaded
from everlearn.io.documents import Documents
from everlearn.io.plain import given_blocks, given_text
from everlearn.io.recognising import already_learned
from everlearn.io.records import BadRecords
from everlearn.io.text_learner import TextLearner
from everlearn.stream import learning, scoring
from everlearn.stream.completion import Cursor, generate
from everlearn.stream.contexts import PRESETS
from everlearn.stream.parts import Parts
from everlearn.stream.state import Network, workspace

DEFAULT_MAX_SIZE = 4 << 30
SMALLEST_MAX_SIZE = 1_000_000

_BOOKKEEPING_SHARE = 100
"""The list of sources may take one part in this many of `max_size`, and the file's header too."""

_log = logging.getLogger(__name__)

Text = str | bytes


class StreamModel(TextLearner, Threaded):
    """A byte-level language model that learns source after source, in one pass.

    It sorts text into regimes by itself, and keeps counts and readout weights for each, so a new
    source leaves the old ones almost untouched. Scores are bits per byte: low means familiar.
    Time is linear in the text. The model grows with its data up to `max_size`; from there on it
    keeps learning, and gives up its rarest and stalest contexts first.

    Any number of threads may score at once. Learning waits for them, and they for it.

    >>> model = StreamModel()
    >>> model.learn("the cat sat on the mat. " * 20)
    >>> model.score("the cat sat") < model.score("quantum flux")
    True
    >>> model.complete("the cat", max_bytes=11)
    ' sat on the'

    Args:
        preset: "default", or "fast", which is smaller and quicker but predicts less well.
        max_size: the most bytes the model may take, in memory and on disk. None means 4 GiB.
        threads: how many threads score a large input, or merge. None means one for each processor.
    """

    kind = "stream"

    def __init__(
        self, preset: str = "default", max_size: int | None = None, threads: int | None = None
    ) -> None:
        super().__init__()
        if not isinstance(preset, str) or preset not in PRESETS:
            raise EverlearnError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
        self._preset, self._max_size = preset, SMALLEST_MAX_SIZE
        self._parts, self._ledger = Parts(PRESETS[preset]), Ledger()
        self.max_size = DEFAULT_MAX_SIZE if max_size is None else max_size
        self._inherited = 0
        """How many of the first sources were learned by the model that this is a `blank` of."""
        self.threads = threads
        self.adapt = False

    @property
    def preset(self) -> str:
        """The design that it was made with, which cannot change."""
        return self._preset

    @property
    def max_size(self) -> int:
        """The most bytes the model may take. It can be raised, but not lowered."""
        return self._max_size

    @max_size.setter
    def max_size(self, size: int) -> None:
        self._max_size = whole_number("max_size", size, self._max_size)
        self._ledger.max_bytes = self._max_size // _BOOKKEEPING_SHARE
        self._parts.max_bytes = self._max_size - 2 * self._ledger.max_bytes

    @property
    def adapt(self) -> bool:
        """Whether scoring also counts the item being scored, as a compressor would.

        That saves bits, but makes anything repetitive look familiar. It is off by default, and is
        not saved. `next_byte` and `complete` always adapt.
        """
        return self._adapt

    @adapt.setter
    def adapt(self, adapt: bool) -> None:
        if not isinstance(adapt, bool | np.bool_):
            raise EverlearnError(f"adapt must be True or False, not {adapt!r:.60}")
        self._adapt = bool(adapt)

    @property
    def size(self) -> int:
        """About how many bytes the model takes now."""
        return self._parts.nbytes + len(self._ledger.lines)

    @property
    def bytes_learned(self) -> int:
        """The size of all the text that it has learned."""
        return self._parts.clock

    @property
    def regimes(self) -> list[int]:
        """The bytes learned by each kind of text that the model has found."""
        return [size for size in self._parts.regimes.sizes.tolist() if size]

    @property
    def sources(self) -> list[Source]:
        """The files learned, oldest first."""
        return list(self._ledger)

    def learn(self, data: Text) -> None:
        """Learn text. A long call hints at a new source, but none is needed to find one."""
        text = given_text(data)
        with self._lock.writing():
            for _ in learning.learn(self._parts, [text]):
                pass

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
        source, bad = documents.source, bad or BadRecords()
        done = resume_at or self._already_learned(documents, bad, again)
        if done is None:
            if progress:
                progress(source.size or 0)
            return
        fingerprint = Fingerprint()
        blocks = fingerprint.passing(documents.blocks(bad, progress), skip=done)
        runs = learning.learn(self._parts, blocks, continuing=resume_at > 0)
        while True:
            with self._lock.writing():
                if not (length := next(runs, 0)):
                    if fingerprint.size:
                        self._ledger.add(Source(source.name, fingerprint.size, fingerprint.digest))
                    return
            yield (done := done + length)

    def blank(self) -> "StreamModel":
        """An untrained model to merge into this one later. It skips the files learned here."""
        model = StreamModel(self.preset, self.max_size, self.threads)
        model._ledger.lines += self._ledger.lines
        model._inherited = len(self.sources)
        return model

    def score(self, data: Text) -> float:
        """Bits per byte, or 0 for empty text. Scoring never changes the model."""
        return float(self.score_many([data])[0])

    def score_many(self, items: Iterable[Text]) -> NDArray[np.float64]:
        """The bits per byte of each item, scored on its own."""
        results = [np.zeros(0)]
        for batch in scoring.batches(map(given_text, collection(items))):
            with self._lock.reading():
                results.append(
                    scoring.bits_per_byte(self._network(self.adapt), batch, self.threads)
                )
        return np.concatenate(results)

    def difference(self, items: Iterable[Text], general: "StreamModel") -> NDArray[np.float64]:
        """Each item's bits here less those under a general model, as a share of the latter.

        Below 0 means typical of this model's text. Items are scored as whole lines. If `general`
        has learned this model's text too, it answers from its other regimes, or it would only tie.
        This model's `adapt` applies to both.
        """
        if not isinstance(general, StreamModel):
            raise EverlearnError(f"the general model must be a stream model, not {general!r:.60}")
        results = [np.zeros(0)]
        for batch in scoring.batches(map(given_text, collection(items))):
            with self._lock.reading():
                own = scoring.bits_as_lines(self._network(self.adapt), batch, self.threads)
            with general._lock.reading():
                others = general._parts.network_without(self._parts).adapting(self.adapt)
                results.append(own / scoring.bits_as_lines(others, batch, self.threads) - 1)
        return np.concatenate(results)

    def score_blocks(self, blocks: Iterable[Text]) -> tuple[float, int]:
        """Bits per byte and length of one text that arrives in pieces, in bounded memory."""
        with self._lock.reading():
            bits, size = scoring.streamed(
                self._network(self.adapt), given_blocks(blocks), self.threads
            )
        return bits / max(size, 1), size

    def surprise(self, data: Text) -> NDArray[np.float64]:
        """The bits of each byte, given the bytes before it."""
        return self.surprise_many([data], adapt=self.adapt)

    def surprise_many(self, items: Iterable[Text], *, adapt: bool = True) -> NDArray[np.float64]:
        """The bits of each byte of each item, end to end. Each item is scored on its own.

        This serves the log watcher, to which a new word that a line repeats is only one surprise.
        So the argument decides whether to adapt, and not the attribute.
        """
        batch = list(as_texts(items))
        with self._lock.reading():
            return scoring.surprise(self._network(adapt), batch, self.threads)

    def next_byte(self, prefix: Text) -> NDArray[np.float64]:
        """The probability of each of the 256 bytes that could follow."""
        with self._lock.reading(), workspace() as work:
            return Cursor(self._parts.network, work, as_bytes(prefix)).probabilities()

    def complete(
        self,
        prefix: AnyStr,
        max_bytes: int = 80,
        *,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> AnyStr:
        """The text that follows `prefix`, without the prefix, in whole UTF-8 characters.

        Args:
            prefix: str or bytes. The result has the same type.
            max_bytes: how many bytes to generate.
            temperature: 0 takes the likeliest byte each time, and 1 samples the model as it is.
            seed: makes sampling repeatable.
        """
        start, max_bytes = as_bytes(prefix), whole_number("max_bytes", max_bytes, 0)
        if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
            raise EverlearnError(f"temperature must be a number of at least 0, not {temperature!r}")
        rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))
        with self._lock.reading(), workspace() as work:
            cursor = Cursor(self._parts.network, work, start)
            generated = generate(cursor, start, max_bytes, temperature, rng)
        return generated.decode(errors="replace") if isinstance(prefix, str) else generated

    def absorb(self, other: "StreamModel") -> None:
        """Merge another model into this one, which spares the copy that `merge` makes."""
        if not isinstance(other, StreamModel) or other is self:
            raise EverlearnError(f"only another stream model merges, not {other!r:.60}")
        if other.preset != self.preset:
            raise EverlearnError(
                f"cannot merge a {other.preset!r} model with a {self.preset!r} one"
            )
        with self._lock.writing(), other._lock.reading():
            self.max_size = max(self.max_size, other.max_size)
            self._parts.absorb(other._parts, self.threads)
            own = {source.digest for source in self.sources[self._inherited :]}
            if twice := [each for each in other.sources[other._inherited :] if each.digest in own]:
                _log.warning("%s will count twice: more than one model learned it", twice[0].name)
            known = set(self._ledger)
            for source in other._ledger:
                if source not in known:
                    self._ledger.add(source)

    def describe(self) -> list[Fact]:
        """Its settings, regimes and sources."""
        regimes = self.regimes
        sizes = [(f"regime {number}", human_size(size)) for number, size in enumerate(regimes, 1)]
        return [
            Fact("preset", self.preset),
            Fact.of_size("max_size", self.max_size),
            Fact.of_size("bytes_learned", self.bytes_learned),
            Fact("regimes", regimes, rows=sizes),
            Fact.of_sources(self.sources),
        ]

    def __repr__(self) -> str:
        return (
            f"<StreamModel {self.preset}: {self.bytes_learned:,} bytes learned, "
            f"{len(self.regimes)} regimes>"
        )

    def _network(self, adapt: bool) -> Network:
        return self._parts.network.adapting(adapt)

    def _already_learned(self, documents: Documents, bad: BadRecords, again: bool) -> int | None:
        """How many of an input's first bytes to skip, or None for all of them."""
        name = documents.source.name
        if documents.source.size is None:
            return 0
        # This also finds a damaged archive or a bad record before any of the file is learned.
        with self._lock.reading():
            ledger = Ledger() if again else self._ledger
            known, size = already_learned(ledger, documents, replace(bad, file=None, quiet=True))
        if not size and bad.limit:
            list(documents.blocks(bad))  # All of it may be bad, which must be told and counted.
        if known == size:
            _log.warning("Skipped %s: %s", name, "already learned" if size else "empty")
            return None
        if known:
            _log.warning("Skipped the first %d bytes of %s: already learned", known, name)
        return known

    def _snapshot(self) -> Snapshot:
        sources = np.frombuffer(bytes(self._ledger.lines), np.uint8)
        settings = {"preset": self.preset, "max_size": self.max_size}
        if self._inherited:
            settings["inherited"] = self._inherited
        return Snapshot(settings, self._parts.arrays() | {"sources": sources})

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        try:
            model = cls(snapshot.settings["preset"], snapshot.settings["max_size"])
            model._inherited = whole_number("inherited", snapshot.settings.get("inherited", 0), 0)
        except EverlearnError as error:
            raise ValueError(error) from error
        model._parts.restore(snapshot)
        model._ledger.lines += snapshot.array("sources", np.uint8, None).data
        return model
