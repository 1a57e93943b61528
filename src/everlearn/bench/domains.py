"""The domain-incremental protocol: learn files one after another, and see what is left of each."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.bench.metrics import backward_transfer, final_bits, forgetting
from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.io.finding import find_inputs
from everlearn.jobs.experiments.results import Finished, HeatMap, Table, View, averaged
from everlearn.stream import StreamModel

PASSAGE = 256
MOST_TEST_BYTES = 100_000
MOST_TRAINING_BYTES = 3_800_000

_PIECE = 64_000
_WORTH_REPORTING = 1.0  # seconds

_log = logging.getLogger(__name__)


class TextLearner(Protocol):
    """All that a model needs in order to be benchmarked."""

    def learn(self, data: bytes) -> None:
        """Learn one domain, or a piece of one."""

    def score_many(self, items: Iterable[bytes]) -> NDArray[np.float64]:
        """The bits per byte of each item. It must not change the model."""


@dataclass(frozen=True)
class Domain:
    """One source of text, split for training and testing."""

    name: str
    training: bytes
    passages: list[bytes]
    """Held-out text, in pieces that are scored on their own."""

    def bits(self, model: TextLearner) -> float:
        """The mean of the model's scores, once they are known to make sense."""
        scores = np.asarray(model.score_many(list(self.passages)))
        if scores.shape != (len(self.passages),) or scores.dtype.kind not in "fiu":
            raise EverlearnError(
                f"score_many must return a number for each of {len(self.passages)} passages of "
                f"{self.name}, not {scores.dtype} of shape {scores.shape}"
            )
        if len(wrong := scores[~(np.isfinite(scores) & (scores >= 0))]):
            raise EverlearnError(
                f"the learner scored {wrong[0]} on {self.name}; "
                "bits per byte must be finite and not negative"
            )
        return float(np.mean(scores, dtype=np.float64))


@dataclass(frozen=True)
class Outcome:
    """What came of learning every domain in turn."""

    matrix: NDArray[np.float64]
    """[i, j] is the bits per byte on domain i after learning domain j."""
    learning_seconds: float


def split(name: str, text: bytes) -> Domain:
    """Hold out the end of a text: a tenth, within the limit, in whole passages."""
    held_out = min(MOST_TEST_BYTES, len(text) // 10) // PASSAGE * PASSAGE
    if not held_out:
        fault = "too short to split" if text else "empty"
        raise EverlearnError(f"{name} is {fault}: a domain needs {10 * PASSAGE:,} bytes")
    test = text[-held_out:]
    passages = [test[start : start + PASSAGE] for start in range(0, held_out, PASSAGE)]
    return Domain(name, text[:-held_out][:MOST_TRAINING_BYTES], passages)


def load(folder: PathLike, validation: bool = False) -> list[Domain]:
    """One domain for each text file, in name order. Validation splits the training text again."""
    domains = [
        split(os.path.relpath(source.name, folder), b"".join(source.blocks()))
        for source in find_inputs(folder)
    ]
    return [split(domain.name, domain.training) for domain in domains] if validation else domains


def timed(action: Callable[[], object]) -> float:
    """How many seconds a call takes."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def learn_all(model: TextLearner, calls: Iterable[bytes]) -> float:
    """Make each call, and return the seconds spent in them."""
    seconds = 0.0
    for text in calls:
        start = time.perf_counter()
        model.learn(text)
        seconds += time.perf_counter() - start
    return seconds


def learn_in_turn(model: TextLearner, domains: list[Domain]) -> Outcome:
    """Learn each domain once, scoring all of them after each."""
    columns, seconds = [], 0.0
    for domain in domains:
        taken = learn_all(model, [domain.training])
        if taken > _WORTH_REPORTING:
            _log.info("Learned %s in %.0f s", domain.name, taken)
        seconds += taken
        columns.append([other.bits(model) for other in domains])
    return Outcome(np.array(columns).T, seconds)


def warm_up() -> None:
    """Have the kernels compiled and loaded before anything is timed."""
    model = StreamModel("fast")
    for size in (100, 100_000):
        model.learn(np.random.default_rng(0).bytes(size))


@contextmanager
def saved(model: StreamModel) -> Iterator[Path]:
    """A temporary file that holds the model."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.save(path)
        yield path


def _interleaved(domains: list[Domain]) -> list[bytes]:
    starts = range(0, MOST_TRAINING_BYTES, _PIECE)
    return [b"".join(domain.training[at : at + _PIECE] for at in starts for domain in domains)]


_FEEDS: dict[str, Callable[[list[Domain]], list[bytes]]] = {
    "joined": lambda domains: [b"".join(domain.training for domain in domains)],
    "interleaved": _interleaved,
    "lines": lambda domains: [line for d in domains for line in d.training.splitlines(True)],
}


def measure(
    folder: Path, preset: str, max_size: int | None, feed: str, validation: bool
) -> dict[str, Any]:
    """Run the protocol. Forgetting can be measured only with a call for each domain."""
    model, domains = StreamModel(preset, max_size, threads=1), load(folder, validation)
    model.adapt = True
    warm_up()
    rows: list[dict[str, Any]] = [{"domain": domain.name} for domain in domains]
    result: dict[str, Any] = {"preset": model.preset, "max_size": model.max_size, "feed": feed}
    if feed == "calls":
        outcome = learn_in_turn(model, domains)
        matrix, seconds, calls = outcome.matrix, outcome.learning_seconds, len(domains)
        for row, new, last, lost in zip(
            rows, matrix.diagonal(), matrix[:, -1], forgetting(matrix), strict=True
        ):
            row |= {"when_new": new, "final": last, "forgetting": lost}
        result |= {
            "final": final_bits(matrix),
            "bwt": backward_transfer(matrix),
            "worst_forgetting": forgetting(matrix).max(),
            "matrix": matrix.tolist(),
        }
    else:
        texts = _FEEDS[feed](domains)
        seconds, calls = learn_all(model, texts), len(texts)
        for row, domain in zip(rows, domains, strict=True):
            row["final"] = domain.bits(model)
        result["final"] = np.mean([row["final"] for row in rows])
    with saved(model) as path:
        result["file_mib"] = path.stat().st_size / 2**20
    return result | {
        "regimes": len(model.regimes),
        "calls": calls,
        "learn_mb_per_s": model.bytes_learned / seconds / 1e6,
        "domains": rows,
    }


def forgetting_map(title: str, names: list[str], matrix: ArrayLike) -> HeatMap:
    """How far each domain has risen since it was learned."""
    bits = np.asarray(matrix)
    rises = [
        [float(row[j] - row[i]) if j >= i else None for j in range(len(row))]
        for i, row in enumerate(bits)
    ]
    return HeatMap(title, rises, names, names, "after learning", "scored on", "rise in bits a byte")


def summarise(finished: list[Finished]) -> Iterator[View]:
    """Tables of each domain and of the means, and the map of forgetting if it was measured."""
    result = finished[0].value
    yield Table("Domains", result["domains"])
    yield Table("In all", [averaged([result])])
    if "matrix" in result:
        names = [row["domain"] for row in result["domains"]]
        yield forgetting_map("Forgetting", names, result["matrix"])
