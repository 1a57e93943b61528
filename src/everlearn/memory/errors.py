"""Mistakes that a server answers each in its own way."""

from everlearn.core.errors import EverlearnError


class NoSuchMemoryError(EverlearnError):
    """An id is not that of one of the user's facts or episodes."""


class MemoryFullError(EverlearnError):
    """A user has as many episodes as `max_episodes` allows."""
