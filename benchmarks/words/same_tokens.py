"""KenLM on the word model's own tokens, so that their bits per byte can be compared.

Three things make the comparison even:

- The training text is one sentence, in which a line end is a token, so contexts cross line ends.
  Each page is scored after a line end, and pays for no end of sentence.
- A token that KenLM has not seen costs its `<unk>`, plus what the word model pays to spell it.
- `--interpolate_unigrams 0` gives `<unk>` all the mass that the unigrams set aside, as the word
  model does. By default it gets one word's share, which would cost KenLM about 18 bits each time.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.words import ngrams
from benchmarks.words.workspace import Workspace
from everlearn import WordModel
from everlearn.words import predicting, spelling
from everlearn.words.tokens import split

STRUCTURES = {"probing": ngrams.PROBING, "quantised trie": ngrams.QUANTISED_TRIE}

_LINE_END = b"\n"


def trained(space: Workspace, files: list[Path], order: int) -> dict[str, Path]:
    """The file of each of `STRUCTURES`, learned from `files`."""
    texts = [_sentence(split(path.read_bytes())).encode() for path in files]

    def train(folder: Path) -> None:
        with space.scratch() as scratch:
            text, arpa = scratch / "text", scratch / "arpa"
            text.write_bytes(b"\n".join([*texts, b""]))
            ngrams.estimate(space, text, arpa, order, "--interpolate_unigrams", "0")
            for name, structure in STRUCTURES.items():
                ngrams.build(space, arpa, folder / name, structure)

    folder = space.cached(f"same-tokens-{order}", texts, train)
    return {name: folder / name for name in STRUCTURES}


def total_bits(path: Path, pages: list[bytes], speller: WordModel) -> float:
    """The bits of all pages, with `speller` to spell the tokens that KenLM does not know."""
    model, log10, unknown = ngrams.load(path), 0.0, []
    for page in pages:
        tokens = split(page)
        scores = model.full_scores(_sentence(tokens), bos=False, eos=False)
        next(scores)  # The line end before the page is given, not predicted.
        for token, (score, _, is_unknown) in zip(tokens, scores, strict=True):
            log10 += score
            if is_unknown:
                unknown.append(token)
    return -log10 * ngrams.BITS_PER_LOG10 + float(spelling_bits(speller, unknown).sum())


def spelling_bits(model: WordModel, tokens: list[bytes]) -> NDArray[np.float64]:
    """What the word model pays for the letters of each token, were it new."""
    lengths = np.array([len(token) for token in tokens], np.int64)
    symbols = spelling.Words.packed(np.frombuffer(b"".join(tokens), np.uint8), lengths).spelled()
    letters, work = model._corpus.counts.scorer(1).letters, predicting.Work.allocate(len(symbols))
    predicting.predict(letters, symbols, np.zeros(len(symbols), np.uint8), len(symbols), work)
    # A word's symbols are its start marks, which cost nothing, then its letters and its end.
    running, ends = work.costs.cumsum(dtype=np.int64), (lengths + spelling.ORDER).cumsum() - 1
    return (running[ends] - running[ends - lengths - 1]) / predicting.UNIT


def _sentence(tokens: list[bytes]) -> str:
    """Tokens hold white space and any other bytes, so KenLM gets them in hexadecimal."""
    return " ".join(map(bytes.hex, [_LINE_END, *tokens]))
