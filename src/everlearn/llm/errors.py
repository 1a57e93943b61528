"""Mistakes that a server answers each in its own way."""

from everlearn.core.errors import EverlearnError


class ContextLengthError(EverlearnError):
    """A prompt is longer than the model can read."""
