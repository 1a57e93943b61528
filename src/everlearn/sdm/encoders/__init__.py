"""Encoders from vectors of numbers to packed bits, behind one interface."""

from everlearn.sdm.encoders.encoder import METHODS, Encoder

__all__ = ["METHODS", "Encoder"]
