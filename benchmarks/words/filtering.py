"""The `filter` command from start to exit, against `score_many` on the same pages."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from benchmarks.process import one_processor, run_command
from benchmarks.words.speed import learn, load
from benchmarks.words.timing import Row, clocked, lowest, median, with_each
from benchmarks.words.workspace import Workspace, megabytes
from everlearn.jobs.experiments.results import Table

_PERCENTILE = 30


def measure(space: Workspace, kernels: list[str], rounds: int, sizes: list[int]) -> Iterator[Table]:
    """Filter JSON Lines of about each of `sizes` megabytes, made by repeating the test pages."""
    rows = with_each(kernels, partial(_measure, space, rounds, sizes))
    yield Table("Filter", rows)
    yield Table("Filter, the lower ratio", lowest(rows, ["input_mb", "bound"], "ratio"))


def _measure(space: Workspace, rounds: int, sizes: list[int]) -> list[Row]:
    pages, rows = space.pages(), []
    records = b"".join(orjson.dumps({"text": page}) + b"\n" for page in pages)
    with space.scratch() as scratch, one_processor():
        path, source, kept = (scratch / name for name in ("model", "pages.jsonl", "kept.jsonl"))
        learn(space.training_files()).save(path)
        model = load(path)
        # Both bounds keep the same pages, but a percentile needs a second pass over the input.
        threshold = float(np.percentile(model.score_many(pages), _PERCENTILE))
        bounds = {"--max": threshold, "--max-percentile": _PERCENTILE}
        command = partial(run_command, "filter", path, source, "--threads", 1, "-o", kept)
        _repeat(source, records, 1)
        command()  # Whatever only the command needs is compiled here.
        for size in sizes:
            copies = max(1, round(size * 1e6 / len(records)))
            _repeat(source, records, copies)
            text_mb = copies * megabytes(pages)
            for option, bound in bounds.items():
                timings = []
                for _ in range(rounds):
                    kept.unlink()
                    scoring = copies * clocked(partial(model.score_many, pages)).wall
                    timings.append((scoring, *command(option, bound)))
                scoring, seconds, peak = np.transpose(timings)
                rows.append(
                    {
                        "input_mb": round(copies * len(records) / 1e6),
                        "bound": option,
                        "mb_per_s": median(text_mb / seconds),
                        "score_many_mb_per_s": median(text_mb / scoring),
                        "ratio": median(scoring / seconds),
                        "peak_mib": float(peak.max()),
                    }
                )
    return rows


def _repeat(path: Path, content: bytes, copies: int) -> None:
    with path.open("wb") as file:
        for _ in range(copies):
            file.write(content)
