"""`CMP`: the interface to the published model."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from everlearn.cmp import tensors
from everlearn.cmp.network import passes
from everlearn.cmp.scoring import Reader
from everlearn.cmp.settings import TERMS, Settings
from everlearn.cmp.windows import Sampler, usable_device
from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import as_bytes, as_texts

_POSITIONS_ENCODED = 1 << 19
"""Steps are drawn ahead up to this many bytes, so that they share one book of frozen codes."""
_FIRST_RELEASE = {"bigram_start": "zero", "memory": "stepwise"}
"""What a file that lacks these settings was trained with."""

Text = str | bytes


class CMP(Learner):
    """The Cognitive Memory Primitive, as published: a reference to study and compare against.

    Each call of `learn` is one domain, and takes `steps` steps however long the text is. For
    everyday use, `StreamModel` predicts far better and learns thousands of times faster.

    >>> model = CMP(r=64, steps=30, batch=2, rate=1.0)
    >>> model.learn("the cat sat on the mat. " * 20)
    >>> model.score("the cat sat") < model.score("quantum flux")
    True

    Args:
        r: the width of a code. k and the buffer are a sixteenth of it, and the register a quarter.
        steps: updates for each domain, each from `batch` random windows of `length` bytes.
        device: "cpu" or "cuda". It is not saved; see `to`.
        rate: the learning rate, eta.
        protection: the strength of weight-protect, lambda. 0 switches it off.
        without: the terms of the readout to switch off, from `TERMS`.
        bigram_start: "counts" starts the bigram table from the first domain's log counts, and
            "zero" from nothing. The paper gives no starting value.
        memory: "recurrent" writes the slots after each byte, in scoring too, where it is to a
            copy. "stepwise" writes them only between steps, which is faster.
        blocks: replace the frozen binding with this many learned blocks, as Appendix D does.
        sparse_blocks: apply k-WTA after each block.
        shuffle_deepest: Appendix C's control, which shuffles the deepest block's input among
            positions. An item's score then depends on the items scored with it.
    """

    kind = "cmp"
    preset = "paper"
    """Its name on the command line."""

    _tensors: dict[str, Tensor]
    _domains: list[int]

    def __init__(
        self,
        r: int = 1024,
        steps: int = 6000,
        device: str | torch.device = "cpu",
        *,
        batch: int = 64,
        length: int = 256,
        rate: float = 0.12,
        protection: float = 5.0,
        without: Iterable[str] = (),
        bigram_start: str = "counts",
        memory: str = "recurrent",
        blocks: int = 0,
        sparse_blocks: bool = False,
        shuffle_deepest: bool = False,
        seed: int = 42,
    ) -> None:
        terms: Any = without
        depth = blocks, sparse_blocks, shuffle_deepest
        settings = Settings(
            r, steps, batch, length, rate, protection, terms, *depth, seed, bigram_start, memory
        )
        target = usable_device(device)
        self._adopt(settings, tensors.initial(settings), [])
        self.to(target)

    @classmethod
    def depth_line(cls, blocks: int = 4, **settings: Any) -> Self:
        """Appendix C's model: learned blocks and their readouts, with no memory or protection."""
        without = [term for term in TERMS if term not in ("bigram", "code")]
        line: dict[str, Any] = {"blocks": blocks, "without": without, "protection": 0.0}
        return cls(**line | settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that would make this model anew."""
        return asdict(self._settings)

    @property
    def steps(self) -> int:
        """The updates for each domain, unless `learn` is given another number."""
        return self._settings.steps

    @property
    def parameter_count(self) -> int:
        """All weights, frozen ones and memory slots included, as the paper counts them."""
        return tensors.parameter_count(self._tensors)

    @property
    def domains(self) -> list[int]:
        """The length of each text learned."""
        return list(self._domains)

    @property
    def throttles(self) -> dict[str, float]:
        """Eq. 10: the share of the learning rate that each readout tensor still has."""
        return {
            name: 1 / (1 + self._settings.protection * float(self._tensors[f"importance.{name}"]))
            for name in tensors.readouts(self._settings)
        }

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self._tensors["readout.bias"].device

    def to(self, device: str | torch.device) -> Self:
        """Move the model to another device. A loaded or copied model starts on the CPU."""
        target = usable_device(device)
        with self._lock.writing():
            self._tensors = {name: each.to(target) for name, each in self._tensors.items()}
        return self

    def learn(
        self,
        data: Text,
        *,
        steps: int | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        """Learn one domain. If it is interrupted, the model is as it was before the call.

        `steps` replaces the model's own number for this call. `progress` is told of each step.
        """
        text = as_bytes(data)
        settings = self._settings if steps is None else replace(self._settings, steps=steps)
        if not text:
            return
        with self._lock.writing(), torch.no_grad():
            before = dict(self._tensors)
            if not self._domains and settings.bigram_start == "counts" and settings.uses("bigram"):
                before["readout.bigram"] = tensors.log_bigrams(text).to(self.device)
            after = {name: each.clone() for name, each in before.items()}
            self._train(settings, after, text, progress)
            for name in tensors.readouts(self._settings):  # Eq. 9
                movement = after[f"readout.{name}"] - before[f"readout.{name}"]
                after[f"importance.{name}"] += movement.abs().mean()
            self._tensors, self._domains = after, [*self._domains, len(text)]

    def score(self, data: Text) -> float:
        """Bits per byte, or 0 for empty text. Scoring never changes the model."""
        return float(self.score_many([data])[0])

    def score_many(self, items: Iterable[Text]) -> NDArray[np.float64]:
        """The bits per byte of each item, scored on its own."""
        return self._reader().bits_per_byte(list(as_texts(items)))

    def score_blocks(self, blocks: Iterable[Text]) -> tuple[float, int]:
        """Bits per byte and length of one text that arrives in pieces, in bounded memory."""
        bits, size = 0.0, 0
        for piece in self._reader().read_on(map(as_bytes, blocks)):
            bits, size = bits + float(piece.sum()), size + len(piece)
        return bits / max(size, 1), size

    def surprise(self, data: Text) -> NDArray[np.float64]:
        """The bits of each byte, given the bytes before it."""
        return np.concatenate([np.empty(0), *self._reader().read_on([as_bytes(data)])])

    def describe(self) -> list[Fact]:
        """Its settings, and the domains learned."""
        return [
            Fact("preset", self.preset, f"{self.preset} (CMP, r = {self._settings.r})"),
            Fact("parameters", self.parameter_count),
            Fact.of_size("bytes_learned", sum(self.domains)),
            Fact("domains", self.domains),
            Fact("settings", self.settings),
            Fact("throttles", self.throttles),
        ]

    def __repr__(self) -> str:
        return f"<CMP: {self.parameter_count:,} parameters, {len(self._domains)} domains learned>"

    def _train(
        self,
        settings: Settings,
        weights: dict[str, Tensor],
        text: bytes,
        progress: Callable[[int], object] | None,
    ) -> None:
        throttles = self.throttles
        rng = np.random.default_rng([settings.seed, len(self._domains)])
        sampler = Sampler(text, settings.context, settings.length, rng)
        ahead = _POSITIONS_ENCODED // (settings.batch * settings.length)
        for done in range(0, settings.steps, ahead):
            windows = sampler.draw(min(ahead, settings.steps - done) * settings.batch, self.device)
            targets = windows[:, settings.context :].split(settings.batch)
            steps = passes(settings, weights, windows[:, :-1], settings.batch)
            for step, answers in zip(steps, targets, strict=True):
                step.learn(answers, throttles)
                if progress:
                    progress(1)

    def _reader(self) -> Reader:
        """Learning swaps in new tensors when it ends, so scoring needs no lock."""
        return Reader(self._settings, self._tensors)

    def _adopt(self, settings: Settings, weights: dict[str, Tensor], domains: list[int]) -> None:
        super().__init__()
        self._settings, self._tensors, self._domains = settings, weights, domains

    def _snapshot(self) -> Snapshot:
        arrays = {name: each.cpu().numpy() for name, each in self._tensors.items()}
        return Snapshot({"model": self.settings, "domains": self.domains}, arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        try:
            settings = Settings(**_FIRST_RELEASE | snapshot.settings["model"])
            domains = [whole_number("a length", size, 1) for size in snapshot.settings["domains"]]
        except EverlearnError as error:
            raise ValueError(error) from error
        weights = {
            name: torch.tensor(snapshot.array(name, np.float32, *shape))
            for name, shape in tensors.shapes(settings).items()
        }
        if any(weights[f"importance.{name}"] < 0 for name in tensors.readouts(settings)):
            raise ValueError("an importance is negative")
        model = cls.__new__(cls)
        model._adopt(settings, weights, domains)
        return model
