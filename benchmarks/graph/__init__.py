"""Graphs beside Brian2, reservoirpy and neat-python."""
