"""Bits per byte and file sizes: on Wikipedia beside KenLM, and on the domains in turn."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.words import ngrams, same_tokens
from benchmarks.words.timing import Row
from benchmarks.words.workspace import Workspace, file_mib
from everlearn import WordModel
from everlearn.bench import domains
from everlearn.bench.metrics import backward_transfer, final_bits, forgetting
from everlearn.jobs.experiments.results import Table


def measure(space: Workspace, order: int) -> Iterator[Table]:
    """Nothing here is timed."""
    yield Table("Domains", [_domains(space, order)])
    yield Table("Wikipedia", list(_wikipedia(space, order)))


def _domains(space: Workspace, order: int) -> Row:
    texts = domains.load(space.find("domains")[0])
    matrix = domains.learn_in_turn(WordModel(order, threads=1), texts).matrix
    return {
        "model": "words",
        "domains": len(texts),
        "final": final_bits(matrix),
        "bwt": backward_transfer(matrix),
        "worst_forgetting": float(forgetting(matrix).max()),
    }


def _wikipedia(space: Workspace, order: int) -> Iterator[Row]:
    files, pages = space.training_files(), [page.encode() for page in space.pages()]
    sizes = [len(page) for page in pages]
    model = WordModel(order, threads=1)
    model.learn_files(files)
    with space.scratch() as scratch:
        for name, each in (("words", model), ("words, compacted", model.compact())):
            each.save(path := scratch / name)
            loaded = WordModel.load(path)
            loaded.threads = 1
            yield _row(name, path, float(np.average(loaded.score_many(pages), weights=sizes)))
    for structure, path in same_tokens.trained(space, files, order).items():
        bits = same_tokens.total_bits(path, pages, model)
        yield _row(f"KenLM, same tokens, {structure}", path, bits / sum(sizes))
    # Splitting at spaces loses bytes and spells no new word, so this model has no bits per byte.
    text = b"".join(path.read_bytes() for path in files)
    yield _row("KenLM, split at spaces, probing", ngrams.trained(space, text, order), None)


def _row(model: str, path: Path, bits_per_byte: float | None) -> Row:
    return {"model": model, "bits_per_byte": bits_per_byte, "file_mib": file_mib(path)}
