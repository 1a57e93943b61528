"""KenLM over words: its programs to learn, and its Python module to score."""

import importlib
import math
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.words.workspace import Workspace
from everlearn.core.errors import EverlearnError

BITS_PER_LOG10 = math.log2(10)

PROBING = ("probing",)
"""KenLM's default structure, and its fastest."""
QUANTISED_TRIE = ("-q", "8", "-b", "8", "-a", "64", "trie")
"""Its structure for small files: 8-bit weights and compressed pointers."""

_SORTING_MEMORY = "2G"


def peer_module(name: str) -> ModuleType:
    """Import a peer, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = (error.name or name).partition(".")[0]
        raise EverlearnError(f"this part needs a peer: pip install {package}") from error


def estimate(space: Workspace, text: Path, arpa: Path, order: int, *options: str) -> None:
    """Run `lmplz`. Fallback discounts apply only where there is too little text to find any."""
    settings = "-o", order, "-S", _SORTING_MEMORY, "-T", arpa.parent, "--discount_fallback"
    _run(space, "lmplz", *settings, "--skip_symbols", *options, "--text", text, "--arpa", arpa)


def build(space: Workspace, arpa: Path, model: Path, structure: Sequence[str] = PROBING) -> None:
    """Run `build_binary`."""
    _run(space, "build_binary", "-T", arpa.parent, *structure, arpa, model)


def trained(space: Workspace, text: bytes, order: int) -> Path:
    """The file of a model of `text`, which has a sentence a line and spaces between tokens."""

    def train(folder: Path) -> None:
        with space.scratch() as scratch:
            (scratch / "text").write_bytes(text)
            estimate(space, scratch / "text", scratch / "arpa", order)
            build(space, scratch / "arpa", folder / "model")

    return space.cached(f"kenlm-{order}", [text], train) / "model"


def load(path: Path) -> Any:
    """A `kenlm.Model`, read into memory, where it can have huge pages, and not mapped."""
    kenlm = peer_module("kenlm")
    config = kenlm.Config()
    config.show_progress, config.load_method = False, kenlm.LoadMethod.READ
    return kenlm.Model(str(path), config)


def lines_of(text: str) -> list[str]:
    """The lines that hold more than white space."""
    return [line for line in text.split("\n") if line.strip()]


def page_scores(
    model: Any, pages: list[str], tokenised: list[list[str]]
) -> dict[str, NDArray[np.float64]]:
    """Each page's bits a token, which ranks as perplexity does, and its bits a byte."""
    bits = -BITS_PER_LOG10 * np.array([sum(map(model.score, lines)) for lines in tokenised])
    tokens = [sum(len(line.split()) + 1 for line in lines) for lines in tokenised]
    return {
        "perplexity": bits / np.maximum(tokens, 1),
        "bits per byte": bits / np.maximum([len(page.encode()) for page in pages], 1),
    }


def _run(space: Workspace, name: str, *arguments: object) -> None:
    if not (program := shutil.which(name, path=space.kenlm)):
        raise EverlearnError(
            f"KenLM's {name} not found; `make kenlm` builds it, and --kenlm names its folder"
        )
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, check=False)
    if done.returncode:
        raise EverlearnError(f"{name} failed: {done.stderr.decode(errors='replace')[-300:]}")
