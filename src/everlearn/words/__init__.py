"""The word model: modified Kneser-Ney that learns, merges and unlearns exactly."""

from everlearn.words.model import WordModel

__all__ = ["WordModel"]
