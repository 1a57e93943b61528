"""Watching logs: a model of normal lines, and the loop that follows files and raises events."""

from everlearn.logs.model import Alarm, LogModel

__all__ = ["Alarm", "LogModel"]
