"""SentencePiece and a KenLM 5-gram, after the Makefile and `perplexity.py` of CCNet.

The normaliser is datatrove's port of CCNet's.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.words import ngrams
from benchmarks.words.workspace import Workspace

_ORDER = 5
_LONGEST_LINE = 1 << 16
"""Bytes. The trainer's own limit would skip long paragraphs."""


@dataclass(frozen=True)
class Setting:
    """The most pieces, and whether case, accents and digits are folded first, as in CCNet."""

    vocabulary: int
    normalised: bool

    def __str__(self) -> str:
        return f"{self.vocabulary} pieces" + (", normalised" if self.normalised else "")


CCNET = Setting(65_536, normalised=True)
RAW = Setting(65_536, normalised=False)
SMALL = Setting(8_000, normalised=False)


class PieceModel:
    """A unigram tokeniser and a 5-gram over its pieces, both learned from one text."""

    def __init__(self, space: Workspace, text: bytes, setting: Setting) -> None:
        sentencepiece = ngrams.peer_module("sentencepiece")
        self._normalise = None
        if setting.normalised:
            perplexity = ngrams.peer_module("datatrove.utils.perplexity")
            self._normalise = perplexity.KenlmModel(model_dataset="", language="").normalize
        lines = self._normalised(ngrams.lines_of(text.decode()))

        def train(folder: Path) -> None:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_prefix=str(folder / "pieces"),
                model_type="unigram",
                vocab_size=setting.vocabulary,
                hard_vocab_limit=False,
                character_coverage=0.9995,
                max_sentence_length=_LONGEST_LINE,
                num_threads=1,
                minloglevel=2,
            )

        folder = space.cached("pieces", ["\n".join(lines).encode(), repr(setting).encode()], train)
        self._pieces = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
        tokens = "".join(line + "\n" for line in self._tokenise(lines))
        self._model = ngrams.load(ngrams.trained(space, tokens.encode(), _ORDER))

    def score_lines(self, lines: list[str]) -> list[float]:
        """The log probability of each line."""
        return list(map(self._model.score, self._tokenise(self._normalised(lines))))

    def page_scores(self, pages: list[str]) -> dict[str, NDArray[np.float64]]:
        """Each page's score by each measure."""
        tokenised = [self._tokenise(self._normalised(ngrams.lines_of(page))) for page in pages]
        return ngrams.page_scores(self._model, pages, tokenised)

    def _normalised(self, lines: list[str]) -> list[str]:
        return list(map(self._normalise, lines)) if self._normalise else lines

    def _tokenise(self, lines: list[str]) -> list[str]:
        return [" ".join(self._pieces.encode_as_pieces(line)) for line in lines]
