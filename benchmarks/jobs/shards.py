"""What learning apart and merging costs in bits, and what a second worker gains in time."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs.filtering import write_records
from benchmarks.process import require_linux, run_command
from everlearn.bench import domains
from everlearn.bench.domains import learn_all, warm_up
from everlearn.stream import StreamModel

_SHARDS, _FILES = 4, 8


def merging(folder: Path, validation: bool, preset: str) -> list[dict[str, Any]]:
    corpus = domains.load(folder, validation)
    texts = [domain.training for domain in corpus]

    def learned(calls: list[bytes]) -> StreamModel:
        learn_all(model := StreamModel(preset), calls)
        return model

    def quarter(text: bytes, number: int) -> bytes:
        return text[len(text) * number // _SHARDS : len(text) * (number + 1) // _SHARDS]

    def row(shards: str, model: StreamModel) -> dict[str, Any]:
        model.adapt = True
        bits = float(np.mean([domain.bits(model) for domain in corpus]))
        return {"shards": shards, "bits": bits, "regimes": len(model.regimes)}

    numbers, each = range(_SHARDS), -(-len(texts) // _SHARDS)
    deals = {
        "neighbouring domains": [texts[n * each : (n + 1) * each] for n in numbers],
        "every fourth domain": [texts[n::_SHARDS] for n in numbers],
        "a quarter of each domain": [[quarter(text, n) for text in texts] for n in numbers],
    }
    rows = [row("none", learned(texts))]
    rows += [row(name, StreamModel.merge(map(learned, deal))) for name, deal in deals.items()]
    return [each | {"cost": each["bits"] - rows[0]["bits"]} for each in rows]


def scaling(folder: Path, preset: str, size: int, command: str) -> dict[str, Any]:
    """The whole command on one worker and on two, each with one thread."""
    require_linux()
    warm_up()
    corpus, seconds = domains.load(folder), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (inputs := scratch / "inputs").mkdir()
        if command == "learn":
            repeats = -(-size // sum(len(domain.training) for domain in corpus))
            for number, domain in enumerate(corpus * repeats):
                (inputs / f"{number:04}.txt").write_bytes(domain.training)
        else:
            learn_all(model := StreamModel(preset), [domain.training for domain in corpus])
            model.save(scratch / "model")
            for number in range(_FILES):
                write_records(inputs / f"{number}.jsonl", corpus, size // _FILES, 40)
        for workers in (1, 2):
            output = scratch / f"output{workers}"
            arguments = {
                "learn": [output, inputs, "--again", f"--preset={preset}"],
                "score": [scratch / "model", inputs, "--by=line", "-o", output],
                "filter": [scratch / "model", inputs, "--max=2", "-o", output],
            }[command]
            seconds.append(run_command(command, *arguments, f"--workers={workers}")[0])
    return {
        "one worker s": seconds[0],
        "two workers s": seconds[1],
        "gain": seconds[0] / seconds[1],
    }
