"""Graphs that never stop running: CNG and Cognia on one engine."""

from everlearn.graph.environments import play
from everlearn.graph.evolution import evolve
from everlearn.graph.model import Graph
from everlearn.graph.tables import read_table
from everlearn.graph.teaching import teach

__all__ = ["Graph", "evolve", "play", "read_table", "teach"]
