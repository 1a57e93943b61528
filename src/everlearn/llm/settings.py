"""An assistant's settings. Each but `encoder` may differ from one run to the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from everlearn.core.errors import EverlearnError, one_of, real_number, whole_number
from everlearn.memory import HEURISTICS
from everlearn.memory.english.lexicon import RELATIONS, Relation
from everlearn.memory.reranker import RERANKER

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class TopK:
    """The FFN-writing paper's own rule. It cannot teach an answer, and is here to be measured."""

    CLUSTER: ClassVar[int] = 64
    """Neurons in a cluster, which are neighbours in their layer."""

    k: int = 10
    rate: float = 1e-5
    layer: int | None = None
    """None is two thirds of the way up."""
    longest_step: float = 0.1
    furthest: float = 1.0
    """How far a neuron's weights may end from where they began."""
    sensitivity: Mapping[int | tuple[int, int], float] = field(default_factory=dict)
    """Factors on the rate, for a layer or for a (layer, cluster)."""

    def __post_init__(self) -> None:
        whole_number("k", self.k, 1)
        whole_number("layer", self.layer or 0, 0)
        for name in ("rate", "longest_step", "furthest"):
            real_number(name, getattr(self, name), 1e-12, 1e6)
        for factor in self.sensitivity.values():
            real_number("a sensitivity", factor, 0, 1e6)

    def sensitivity_of(self, layer: int, row: int) -> float:
        """The factor on the rate for one neuron."""
        by_cluster = self.sensitivity.get((layer, row // self.CLUSTER), 1.0)
        return self.sensitivity.get(layer, 1.0) * by_cluster


@dataclass(frozen=True)
class FeedForward:
    """Write each fact as neurons in feed-forward layers, which a plain checkpoint can hold."""

    threshold: float = 0.62
    """How well a prompt must match, where the fact's own is about 1. Lower is looser."""
    longest_step: float = 0.2
    """How far one write may move a key, measured by its response to ordinary text."""
    furthest: float = 0.3
    """How far repeats may take a key in all."""

    def __post_init__(self) -> None:
        real_number("threshold", self.threshold, 0.3, 0.95)
        for name in ("longest_step", "furthest"):
            real_number(name, getattr(self, name), 1e-12, 1e6)


@dataclass(frozen=True)
class Settings:
    """How an `Assistant` writes facts, recalls episodes and consolidates."""

    rule: FeedForward | TopK | None = None
    """How facts are written. None is keyed recall, which changes no weights."""
    write_threshold: float = 0.75
    """The score that a repeated statement must pass to be written."""
    write_count: float = 3.0
    """The count that it must reach."""
    level_weights: tuple[float, float, float] = (1.0, 0.8, 0.6)
    """What an exact repeat, a modified one and an event add to that count."""
    relations: tuple[Relation, ...] = field(default=RELATIONS, repr=False)
    """What the gate is calibrated on, and where consolidation finds rewordings."""
    stem_heat: bool = False
    """Whether writing a derivative ("apple juice") adds to the count of its stem ("apple")."""
    heuristics: Collection[str] = ("ease",)
    sdm: Collection[str] = ("novelty",)
    """Which of "recall", "novelty" and "replay" go through an SDM, and not the Hamming index."""
    recalled: int = 12
    """The most episodes to put in a prompt."""
    consolidate_every: int | None = None
    """Train in the background once a user has this many new statements. None never starts."""
    epsilon: float = 0.05
    """How far held-out loss must fall, in nats a token, for an adapter to be swapped in."""
    general_tolerance: float = 0.02
    """How far its loss on general text may then exceed the base model's, as a share."""
    neighbour_tolerance: float = 0.05
    """The share of held-out neighbouring questions whose answers an adapter may change."""
    max_episodes: int | None = None
    """For each user. Past it, storing is refused and nothing is deleted."""
    encoder: str | None = None
    """What embeds episodes, as for `Memory`. The folder records it."""
    reranker: str | None = RERANKER
    """What reorders the best episodes, as for `Memory`. Its time is small beside a reply's."""
    summarise: bool = False
    """Whether the model writes short dated facts from turns, when it is idle."""
    max_versions: int = 5
    loaded_users: int = 16
    """How many users' indexes and adapters stay in memory."""

    def __post_init__(self) -> None:
        if not isinstance(self.rule, FeedForward | TopK | None):
            raise EverlearnError(
                f"rule must be None, a FeedForward or a TopK, not {self.rule!r:.60}"
            )
        real_number("write_threshold", self.write_threshold, 0, 1)
        real_number("write_count", self.write_count, 1, 1e6)
        if not isinstance(self.level_weights, Sequence) or len(self.level_weights) != 3:
            raise EverlearnError("level_weights must be three numbers")
        for weight in self.level_weights:
            real_number("a level's weight", weight, 0, 1e6)
        for name in [self.heuristics] if isinstance(self.heuristics, str) else self.heuristics:
            one_of("heuristic", name, HEURISTICS)
        for name in [self.sdm] if isinstance(self.sdm, str) else self.sdm:
            one_of("use of the SDM", name, ("recall", "novelty", "replay"))
        whole_number("recalled", self.recalled, 0)
        if self.consolidate_every is not None:
            whole_number("consolidate_every", self.consolidate_every, 1)
        real_number("epsilon", self.epsilon, 0, 1000)
        real_number("general_tolerance", self.general_tolerance, 0, 1000)
        real_number("neighbour_tolerance", self.neighbour_tolerance, 0, 1)
        if self.max_episodes is not None:
            whole_number("max_episodes", self.max_episodes, 1)
        for name in ("max_versions", "loaded_users"):
            whole_number(name, getattr(self, name), 1)
