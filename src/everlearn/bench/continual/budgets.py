"""How much work a suite does."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Budget:
    """The learners' settings, and the amounts of text, that go together."""

    cmp: dict[str, Any]
    narrow_r: int
    """CMP's width in the suites that train many variants, or a much wider one."""
    mnist: dict[str, Any]
    """CMP's changes for Split-MNIST, whose long black runs make it unstable at a high rate."""
    transformer: dict[str, Any]
    small_bytes: int
    """Training text for each domain, where the paper used 150,000 bytes."""
    large_bytes: int
    """The same, where it used 3,800,000."""
    passages: int
    """The most test passages for each domain."""
    note: str


BUDGETS = {
    # With so little text, the floor is easy to beat.
    "quick": Budget(
        cmp={"r": 64, "steps": 60, "batch": 2, "rate": 2.0},
        narrow_r=64,
        mnist={"steps": 240, "batch": 1, "rate": 0.5},
        transformer={"width": 32, "layers": 1, "steps": 60, "batch": 2, "rate": 0.01},
        small_bytes=5_000,
        large_bytes=10_000,
        passages=16,
        note="The quick budget only shows that a suite runs; for figures, use --budget cpu.",
    ),
    # Rate times steps is the paper's 720, so CMP travels as far in fewer, longer steps. Both CMP
    # and the Transformer read 368,640 bytes of each domain.
    "cpu": Budget(
        cmp={"r": 1024, "steps": 360, "batch": 4, "rate": 2.0},
        narrow_r=256,
        mnist={"steps": 1440, "batch": 1, "rate": 0.5},
        transformer={"width": 64, "layers": 2, "steps": 360, "batch": 4, "rate": 0.005},
        small_bytes=150_000,
        large_bytes=400_000,
        passages=100,
        note="The cpu budget trains far less than the paper did, and shrinks the Transformer.",
    ),
    "paper": Budget(
        cmp={"r": 1024, "steps": 6000, "batch": 64, "rate": 0.12},
        narrow_r=1024,
        mnist={},
        transformer={"width": 256, "layers": 8, "steps": 6000, "batch": 64, "rate": 0.001},
        small_bytes=150_000,
        large_bytes=3_800_000,
        passages=390,
        note="The paper budget is that of the paper's Appendix A.",
    ),
}
