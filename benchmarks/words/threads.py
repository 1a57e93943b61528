"""Two threads against one, by wall time."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.words.speed import learn, load
from benchmarks.words.timing import Row, in_turns, lowest, median, with_each
from benchmarks.words.workspace import Workspace, megabytes
from everlearn.core.errors import EverlearnError
from everlearn.core.threads import thread_count
from everlearn.jobs.experiments.results import Table

_COPIES = 3
"""Scoring gets a longer input, since waking an idle processor takes milliseconds."""


def measure(space: Workspace, kernels: list[str], rounds: int) -> Iterator[Table]:
    """Learning the training files, and scoring pages with the saved model."""
    if thread_count(None) < 2:
        raise EverlearnError("comparing threads needs two processors")
    rows = with_each(kernels, partial(_measure, space, rounds))
    yield Table("Two threads", rows)
    yield Table("Two threads, the lower ratio", lowest(rows, ["work"], "ratio"))


def _measure(space: Workspace, rounds: int) -> list[Row]:
    files, pages = space.training_files(), space.pages() * _COPIES
    training_mb = sum(path.stat().st_size for path in files) / 1e6
    with space.scratch() as scratch:
        learn(files).save(scratch / "model")
        model = load(scratch / "model")

        def score(threads: int) -> None:
            model.threads = threads
            model.score_many(pages)

        return [
            _compare("learn", partial(learn, files), training_mb, rounds),
            _compare("score", score, megabytes(pages), rounds),
        ]


def _compare(work: str, action: Callable[[int], object], size: float, rounds: int) -> Row:
    one, two = in_turns({"one": partial(action, 1), "two": partial(action, 2)}, rounds).values()
    return {
        "work": work,
        "one_mb_per_s": median(size / one),
        "two_mb_per_s": median(size / two),
        "ratio": median(one / two),
    }
