"""What reading and writing each format costs `filter`, beside the same job written with pandas."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.jobs.filtering import write_records
from everlearn import WordModel, cli
from everlearn.bench import domains
from everlearn.core.errors import needing

_BOUND = 2.5
_REPEATS = 2
_LINES_EACH = 10
_FORMATS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "jsonl": ("json", {"lines": True}, {"orient": "records", "lines": True, "force_ascii": False}),
    "json": ("json", {}, {"orient": "records", "force_ascii": False}),
    "csv": ("csv", {"keep_default_na": False}, {"index": False}),
    "tsv": ("csv", {"keep_default_na": False, "sep": "\t"}, {"index": False, "sep": "\t"}),
    "parquet": ("parquet", {}, {}),
}
"""For each suffix: what pandas calls the format, and its settings for reading and for writing."""


def speed(folder: Path, size: int) -> list[dict[str, Any]]:
    """Megabytes of text for each second of processor time, in a process that has started."""
    pandas = _pandas()
    corpus, model, rows = domains.load(folder), WordModel(threads=1), []
    for domain in corpus:
        model.learn(domain.training)
    with tempfile.TemporaryDirectory() as name:
        model.save(saved := Path(name, "model"))
        write_records(records := Path(name, "records"), corpus, size, _LINES_EACH)
        frame = pandas.read_json(records, lines=True)
        for suffix, (kind, _, writing) in _FORMATS.items():
            given, kept = Path(name, f"in.{suffix}"), Path(name, f"kept.{suffix}")
            getattr(frame, f"to_{kind}")(given, **writing)
            ours = _seconds(partial(_filter, saved, given, kept))
            theirs = _seconds(partial(_with_pandas, saved, given, kept))
            speeds = {"filter MB/s": size / ours / 1e6, "pandas MB/s": size / theirs / 1e6}
            rows.append({"format": suffix} | speeds | {"ratio": theirs / ours})
    return rows


def _pandas() -> ModuleType:
    with needing("pandas pyarrow", "This suite"):
        return import_module("pandas")


def _filter(model: Path, given: Path, kept: Path) -> None:
    if cli.run(["filter", str(model), str(given), f"--max={_BOUND}", "--threads=1", f"-o{kept}"]):
        raise RuntimeError(f"filter failed on {given.name}")


def _with_pandas(saved: Path, given: Path, kept: Path) -> None:
    model, (kind, reading, writing) = WordModel.load(saved), _FORMATS[given.suffix[1:]]
    model.threads = 1
    frame = getattr(_pandas(), f"read_{kind}")(given, **reading)
    frame["bits_per_byte"] = model.score_many(frame["text"].tolist())
    getattr(frame[frame["bits_per_byte"] <= _BOUND], f"to_{kind}")(kept, **writing)


def _seconds(work: Callable[[], None]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)
