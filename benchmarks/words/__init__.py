"""The word model, and filtering with it, beside KenLM and SentencePiece."""

from benchmarks.words.commands import words

__all__ = ["words"]
