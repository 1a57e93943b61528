"""What researchers call: protocols, metrics, baselines, the papers' experiments and the report."""

from everlearn.bench.metrics import (
    audit_margins,
    backward_transfer,
    final_bits,
    forgetting,
    forward_transfer,
)

__all__ = ["audit_margins", "backward_transfer", "final_bits", "forgetting", "forward_transfer"]
