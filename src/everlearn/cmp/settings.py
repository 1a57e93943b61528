"""CMP's settings. The defaults are those of the paper's Appendix A."""

from collections.abc import Iterable
from dataclasses import dataclass

from everlearn.core.errors import EverlearnError, one_of, real_number, whole_number

TERMS = "bigram", "code", "buffer", "register", "hierarchy", "prediction", "leaky"
"""The terms of the readout (Eq. 6), apart from its bias."""

BYTES = 256

_UNITS_PER_WINNER = 16
_LARGEST = {"r": 16_384, "steps": 10**9, "batch": 4096, "length": 4096, "blocks": 16, "seed": 2**62}
_SMALLEST = {"r": 2 * _UNITS_PER_WINNER, "blocks": 0, "seed": 0}
_MOST_POSITIONS = 1 << 18
_HIGHEST_RATE = 2.0  # Above this, the rule for F diverges on text that repeats one triple.


@dataclass(frozen=True)
class Settings:
    """See `CMP` for what each means."""

    r: int
    steps: int
    batch: int
    length: int
    rate: float
    protection: float
    without: tuple[str, ...]
    blocks: int
    sparse_blocks: bool
    shuffle_deepest: bool
    seed: int
    bigram_start: str
    memory: str

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: whole_number(name, getattr(self, name), _SMALLEST.get(name, 1), largest)
            for name, largest in _LARGEST.items()
        }
        checked |= {
            "rate": real_number("rate", self.rate, 0, _HIGHEST_RATE),
            "protection": real_number("protection", self.protection, 0, 1e9),
            "without": _terms(self.without),
            "bigram_start": one_of("bigram_start", self.bigram_start, ("counts", "zero")),
            "memory": one_of("memory", self.memory, ("recurrent", "stepwise")),
            "sparse_blocks": bool(self.sparse_blocks),
            "shuffle_deepest": bool(self.shuffle_deepest),
        }
        vars(self).update(checked)
        if self.batch * self.length > _MOST_POSITIONS:
            raise EverlearnError(f"batch times length may be at most {_MOST_POSITIONS:,}")
        if (self.sparse_blocks or self.shuffle_deepest) and not self.blocks:
            raise EverlearnError("sparse_blocks and shuffle_deepest need at least one block")

    @property
    def k(self) -> int:
        """How many units of a code are active."""
        return self.r // _UNITS_PER_WINNER

    @property
    def slots(self) -> dict[str, int]:
        """The size of each tier of memory that is in use."""
        sizes = {"buffer": self.k, "register": 4 * self.k}
        return {tier: size for tier, size in sizes.items() if self.uses(tier)}

    @property
    def recurrent(self) -> bool:
        """Whether there are slots that change after each byte."""
        return self.memory == "recurrent" and bool(self.slots)

    @property
    def context(self) -> int:
        """How many bytes decide the coarse code."""
        return max(self.blocks, 1) + 2

    def uses(self, *terms: str) -> bool:
        """Whether any of these terms is switched on."""
        return any(term not in self.without for term in terms)


def _terms(given: object) -> tuple[str, ...]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(sorted({one_of("term", name, TERMS) for name in names}))
