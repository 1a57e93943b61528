"""How a reply's tokens are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

from everlearn.core.errors import EverlearnError, real_number, whole_number


@dataclass(frozen=True)
class Sampling:
    """How long a reply may be, and how its tokens are drawn."""

    max_tokens: int = 256
    temperature: float = 0.0
    """0 always takes the likeliest token."""
    top_p: float = 1.0
    seed: int | None = None
    stop: Sequence[str] = ()
    """The text ends before the first of these."""

    def __post_init__(self) -> None:
        whole_number("max_tokens", self.max_tokens, 1)
        real_number("temperature", self.temperature, 0, 2)
        real_number("top_p", self.top_p, 0, 1)
        if self.seed is not None:
            whole_number("seed", self.seed, -(2**63), 2**63 - 1)
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", (self.stop,))
        if not all(isinstance(each, str) and each for each in self.stop):
            raise EverlearnError("each stop must be a text that is not empty")
