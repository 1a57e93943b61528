"""The stream model: learn text source after source, then score and complete text."""

from everlearn.stream.model import StreamModel
from everlearn.stream.sources import Source

__all__ = ["Source", "StreamModel"]
