"""One learner through one sequence of domains, and all that is derived from its matrix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from everlearn.bench import domains, metrics
from everlearn.bench.continual import learners, mnist
from everlearn.bench.continual.bigram import Bigram
from everlearn.bench.domains import Domain, TextLearner
from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.core.reading import as_bytes
from everlearn.stream import StreamModel


@dataclass(frozen=True)
class Trial:
    """`matrix[i][j]` is the bits per byte on domain i after learning domain j."""

    names: list[str]
    matrix: list[list[float]]
    floor: list[float]
    """The bits of a bigram table that has learned that domain alone."""
    learning_seconds: float
    parameters: int | None

    @property
    def margins(self) -> list[float]:
        """By how many bits each domain beat its floor when new."""
        return metrics.audit_margins(self.matrix, self.floor).tolist()

    @property
    def passed(self) -> bool:
        """The accuracy audit: whether each domain beat the floor just after it was learned."""
        return min(self.margins) > 0

    @property
    def bwt(self) -> float | None:
        """None if the audit failed: a model that has learned nothing has nothing to forget."""
        return metrics.backward_transfer(self.matrix) if self.passed else None

    @property
    def fwt(self) -> float:
        """The mean excess over the floor just before a domain is learned."""
        return metrics.forward_transfer(self.matrix, self.floor)

    @property
    def final(self) -> float:
        """The mean bits over all domains at the end."""
        return metrics.final_bits(self.matrix)


def evaluate(learner: TextLearner, data: PathLike | Mapping[str, str | bytes]) -> Trial:
    """Put any object with `learn` and `score_many` through the protocol.

    `data` is a folder with a file for each domain, or the texts by name.
    """
    if not isinstance(data, Mapping):
        return _trial(learner, domains.load(data))
    return _trial(learner, [domains.split(name, as_bytes(text)) for name, text in data.items()])


def measure(
    data: Path,
    order: Sequence[int],
    training_bytes: int,
    passages: int,
    validation: bool,
    learner: str,
    options: dict[str, Any],
    source: Path | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """One run of a suite. `source` is here only so that the runner watches that file."""
    every = load(data, validation)
    chosen = [_limited(every[number], training_bytes, passages) for number in order]
    model = learners.make(learner, options, seed)
    if isinstance(model, StreamModel):
        model.adapt = True
        domains.warm_up()
    trial = _trial(model, chosen)
    derived = {"passed": trial.passed, "bwt": trial.bwt, "fwt": trial.fwt, "final": trial.final}
    return {"trial": asdict(trial)} | derived


def load(data: Path, validation: bool) -> list[Domain]:
    """The text files of a folder, or the five tasks of MNIST's file."""
    return domains.load(data, validation) if data.is_dir() else mnist.load(data, validation)


def _limited(domain: Domain, training_bytes: int, passages: int) -> Domain:
    """The start of the training text, and passages from all over the test text."""
    count = min(passages, len(domain.passages))
    spread = [domain.passages[n * len(domain.passages) // count] for n in range(count)]
    return Domain(domain.name, domain.training[:training_bytes], spread)


def _trial(learner: TextLearner, sequence: list[Domain]) -> Trial:
    if not sequence:
        raise EverlearnError("the protocol needs at least one domain")
    for method in ("learn", "score_many"):
        if not callable(getattr(learner, method, None)):
            raise EverlearnError(f"{type(learner).__name__} is not a learner: it lacks {method}()")
    outcome = domains.learn_in_turn(learner, sequence)
    count = getattr(learner, "parameter_count", None)
    return Trial(
        [domain.name for domain in sequence],
        outcome.matrix.tolist(),
        list(_floors(sequence)),
        outcome.learning_seconds,
        count if isinstance(count, int) else None,
    )


def _floors(sequence: list[Domain]) -> Iterable[float]:
    for domain in sequence:
        table = Bigram()
        table.learn(domain.training)
        yield domain.bits(table)
