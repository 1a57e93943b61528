"""Benchmarks: protocols, metrics and peers."""

from everlearn.bench.metrics import backward_transfer, final_bits, forgetting

__all__ = ["backward_transfer", "final_bits", "forgetting"]
