"""The tools that the stream model is measured against."""

import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import PEERS
from everlearn.bench.domains import PASSAGE, Domain, timed
from everlearn.core.errors import EverlearnError, needing

ORDER = 8

_PROGRAMS = "lmplz", "build_binary", "kenlm_benchmark", "query"
_PPMD_MEMORY = 256 << 20


class KenLM:
    """A byte 8-gram trained on all domains at once, with each byte as a hex token."""

    def __init__(self, programs: dict[str, str], folder: Path) -> None:
        self._programs, self._folder = programs, folder
        self.path = folder / "model.bin"

    def learn(self, domains: list[Domain]) -> float:
        """Return the seconds to estimate and build. Making the tokens is not counted."""
        return self.learn_lines(
            domain.training[at : at + PASSAGE]
            for domain in domains
            for at in range(0, len(domain.training), PASSAGE)
        )

    def learn_lines(self, lines: Iterable[bytes], order: int = ORDER) -> float:
        tokens, arpa = self._folder / "training", self._folder / "model.arpa"
        self._write_tokens(tokens, lines)
        options = "-o", order, "--discount_fallback", "-S", "2G", "-T", self._folder
        seconds = timed(lambda: self._run("lmplz", *options, "--text", tokens, "--arpa", arpa))
        return seconds + timed(lambda: self._run("build_binary", arpa, self.path))

    def score(self, passages: list[bytes]) -> tuple[float, float]:
        """Bits per byte, and KenLM's own timing on ready-made ids, loading excluded."""
        tokens = self._folder / "test"
        self._write_tokens(tokens, passages)
        ids = self._run("kenlm_benchmark", "-v", "-m", self.path, given=tokens.read_bytes()).stdout
        report = self._run("kenlm_benchmark", "-q", "-t", 1, "-m", self.path, given=ids)
        log10 = float(re.findall(rb"Probability sum: (\S+)", report.stderr)[0])
        seconds = float(re.findall(rb"Excluding load, CPU: \S+ Wall: (\S+)", report.stdout)[0])
        return -log10 * math.log2(10) / sum(map(len, passages)), seconds

    def score_many(self, lines: list[bytes]) -> NDArray[np.float64]:
        """The bits per byte of each line."""
        tokens = self._folder / "test"
        self._write_tokens(tokens, lines)
        report = self._run("query", "-v", "sentence", self.path, given=tokens.read_bytes()).stdout
        log10 = np.array(re.findall(rb"Total: (\S+)", report), float)
        return -log10 * math.log2(10) / list(map(len, lines))

    def _write_tokens(self, path: Path, lines: Iterable[bytes]) -> None:
        with path.open("w") as file:
            file.writelines(line.hex(" ") + "\n" for line in lines)

    def _run(
        self, program: str, *arguments: object, given: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        command = [self._programs[program], *map(str, arguments)]
        done = subprocess.run(command, input=given, capture_output=True, check=False)
        if done.returncode:
            raise EverlearnError(f"{program} failed: {done.stderr.decode(errors='replace')[-300:]}")
        return done


@contextmanager
def kenlm(folder: Path | None) -> Iterator[KenLM]:
    """KenLM, from its programs in `folder` or on the PATH, with a temporary place for its files."""
    programs = {name: path for name in _PROGRAMS if (path := shutil.which(name, path=folder))}
    if missing := [name for name in _PROGRAMS if name not in programs]:
        raise EverlearnError(
            f"KenLM's {', '.join(missing)} not found; `make kenlm` builds them, "
            "and --kenlm names their folder"
        )
    with tempfile.TemporaryDirectory() as scratch:
        yield KenLM(programs, Path(scratch))


def ppmd(domains: list[Domain]) -> tuple[float, float]:
    """Bits per byte, and the seconds to learn the training text, for PPMd of order 8.

    It has an easier task: a model for each domain, which goes on learning through the test text.
    """
    with needing(PEERS, "PPMd"):
        import pyppmd

    def compressed(text: bytes) -> int:
        return len(pyppmd.compress(text, max_order=ORDER, mem_size=_PPMD_MEMORY))

    sizes: list[int] = []
    seconds = timed(lambda: sizes.extend(compressed(domain.training) for domain in domains))
    bits = 0.0
    for domain, size in zip(domains, sizes, strict=True):
        test = b"".join(domain.passages)
        bits += 8 * (compressed(domain.training + test) - size) / len(test)
    return bits / len(domains), seconds
