"""Scoring and learning on one processor, taking turns with the peers."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.process import one_processor
from benchmarks.words import ngrams, pieces
from benchmarks.words.timing import Row, Seconds, clocked, in_turns, lowest, median, with_each
from benchmarks.words.workspace import Workspace, megabytes
from everlearn import WordModel
from everlearn.jobs.experiments.results import Table

ORDER = 3

_SHORT_LINE = re.compile(r"(?<!\S)\S.{53,62}(?= )")
_PIECE_STRIDE = 8
"""SentencePiece is so much slower that it is timed on one text in this many."""


def scoring(space: Workspace, kernels: list[str], rounds: int) -> Iterator[Table]:
    """Whole pages and short lines, from models that were loaded from their files."""
    rows = with_each(kernels, partial(_scoring, space, rounds))
    yield Table("Scoring", rows)
    yield Table("Scoring, the lower ratio", lowest(rows, ["input", "peer"], "ratio"))


def learning(space: Workspace, kernels: list[str], rounds: int) -> Iterator[Table]:
    """From text files to a model in memory, and on to its file."""
    rows = with_each(kernels, partial(_learning, space, rounds))
    yield Table("Learning", rows)
    yield Table("Learning, the lower ratio", lowest(rows, ["work", "clock"], "ratio"))


def short_lines(pages: list[str]) -> list[str]:
    """Runs of whole words, of about 60 bytes each."""
    return [line for page in pages for line in _SHORT_LINE.findall(page)]


def learn(files: list[Path], threads: int = 1) -> WordModel:
    """A new model of `files`."""
    model = WordModel(ORDER, threads=threads)
    model.learn_files(files)
    return model


def load(path: Path) -> WordModel:
    """A saved model, on one thread."""
    model = WordModel.load(path)
    model.threads = 1
    return model


def _scoring(space: Workspace, rounds: int) -> list[Row]:
    files, pages = space.training_files(), space.pages()
    text = b"".join(path.read_bytes() for path in files)
    trigram = ngrams.load(ngrams.trained(space, text, ORDER))
    raw, ccnet = (pieces.PieceModel(space, space.sample(), s) for s in (pieces.RAW, pieces.CCNET))
    peers = {
        "KenLM word trigram": (lambda lines: list(map(trigram.score, lines)), 1),
        "SentencePiece and KenLM": (raw.score_lines, _PIECE_STRIDE),
        "SentencePiece and KenLM, normalised": (ccnet.score_lines, _PIECE_STRIDE),
    }

    def compare(name: str, model: WordModel, texts: list[str]) -> Iterator[Row]:
        actions: dict[str, Callable[[], object]] = {"words": partial(model.score_many, texts)}
        for peer, (score, stride) in peers.items():
            actions[peer] = partial(score, _lines(texts[::stride]))
        seconds = in_turns(actions, rounds)
        own = megabytes(texts) / seconds["words"]
        for peer, (_, stride) in peers.items():
            speeds = megabytes(texts[::stride]) / seconds[peer]
            yield {"input": name, "peer": peer} | _speeds(own, speeds)

    with space.scratch() as scratch, one_processor():
        learn(files).save(scratch / "model")
        model = load(scratch / "model")
        return [*compare("pages", model, pages), *compare("lines", model, short_lines(pages))]


def _learning(space: Workspace, rounds: int) -> list[Row]:
    files = space.training_files()
    with space.scratch() as scratch, one_processor():
        size = (scratch / "text").write_bytes(b"".join(path.read_bytes() for path in files)) / 1e6
        learn(files[:1]).save(scratch / "warm-up")
        timings = [_learning_round(space, files, scratch / "text") for _ in range(rounds)]
    learned, saved, peer = np.swapaxes(timings, 0, 1)  # Each is [round, clock].
    return [
        {"work": work, "clock": clock} | _speeds(size / own[:, column], size / peer[:, column])
        for work, own in (("learn", learned), ("learn and save", learned + saved))
        for column, clock in enumerate(Seconds._fields)
    ]


def _learning_round(space: Workspace, files: list[Path], text: Path) -> list[Seconds]:
    """The seconds to learn and to save, and KenLM's for both."""
    with space.scratch() as scratch:

        def kenlm() -> None:
            ngrams.estimate(space, text, scratch / "arpa", ORDER)
            ngrams.build(space, scratch / "arpa", scratch / "kenlm")

        model = WordModel(ORDER, threads=1)
        steps = partial(model.learn_files, files), partial(model.save, scratch / "words"), kenlm
        return [clocked(step) for step in steps]


def _lines(texts: list[str]) -> list[str]:
    return [line for text in texts for line in ngrams.lines_of(text)]


def _speeds(own: np.ndarray, peer: np.ndarray) -> Row:
    return {"mb_per_s": median(own), "peer_mb_per_s": median(peer), "ratio": median(own / peer)}
