"""The benchmark's data, and a folder for what is derived from it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import xxhash
from xopen import xopen

from everlearn.core.errors import EverlearnError

SAMPLE_BYTES = 14_000_000
"""How much Wikipedia the models that judge web pages learn."""


@dataclass(frozen=True)
class Workspace:
    """Where things are. Only unpacked text and the peers' models are kept between runs."""

    data: Path
    work: Path
    kenlm: Path | None
    """The folder of KenLM's programs, or None if they are on the PATH."""

    def find(self, pattern: str) -> list[Path]:
        """The data files that match, in name order."""
        if paths := sorted(self.data.glob(pattern)):
            return paths
        raise EverlearnError(f"{self.data} has no {pattern}")

    def training_files(self) -> list[Path]:
        """Wikipedia's training files, unpacked so that no timing includes decompression."""
        return [self._unpacked(path) for path in self.find("wikipedia/train-*.txt*")]

    def sample(self) -> bytes:
        """The start of the first training file, in whole lines."""
        text = self.training_files()[0].read_bytes()
        return text[: text.rfind(b"\n", 0, SAMPLE_BYTES) + 1]

    def records(self, name: str) -> list[dict[str, Any]]:
        """The records of a JSON Lines file, named without its suffixes."""
        with xopen(self.find(f"{name}.jsonl*")[0], "rb", threads=0) as file:
            return [orjson.loads(line) for line in file]

    def pages(self) -> list[str]:
        """The Wikipedia articles that no model learns."""
        return [record["text"] for record in self.records("wikipedia/test")]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder, on the same disk for every model."""
        self.work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.work, prefix="scratch-") as folder:
            yield Path(folder)

    def cached(self, name: str, inputs: list[bytes], build: Callable[[Path], object]) -> Path:
        """A folder that `build` has filled, now or in an earlier run with the same `inputs`."""
        digest = xxhash.xxh3_64()
        for each in inputs:
            digest.update(xxhash.xxh3_64_digest(each))
        folder = self.work / f"{name}-{digest.hexdigest()}"
        if not folder.exists():
            with self.scratch() as scratch:
                (unfinished := scratch / name).mkdir()
                build(unfinished)
                unfinished.rename(folder)
        return folder

    def _unpacked(self, path: Path) -> Path:
        name = path.name.partition(".")[0] + ".txt"

        def unpack(folder: Path) -> None:
            with xopen(path, "rb", threads=0) as packed, (folder / name).open("wb") as file:
                shutil.copyfileobj(packed, file)

        return self.cached("text", [name.encode(), path.read_bytes()], unpack) / name


def megabytes(texts: list[str]) -> float:
    """The size of texts as UTF-8."""
    return sum(len(text.encode()) for text in texts) / 1e6


def file_mib(path: Path) -> float:
    """The size of a file."""
    return path.stat().st_size / 2**20
