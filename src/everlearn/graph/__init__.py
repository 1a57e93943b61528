"""Graphs that never stop running: CNG and Cognia on one engine."""

from everlearn.graph.evolution import evolve
from everlearn.graph.model import Graph

__all__ = ["Graph", "evolve"]
