"""The stream model: learn text source after source, then score and complete text."""

from everlearn.core.sources import Source
from everlearn.stream.model import StreamModel

__all__ = ["Source", "StreamModel"]
