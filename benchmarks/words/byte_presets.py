"""The byte presets against an older checkout: bits, forgetting and the speed of scoring."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import everlearn
from benchmarks.process import one_processor
from benchmarks.words.timing import Row, median, numba_settings
from benchmarks.words.workspace import Workspace
from everlearn.core.errors import EverlearnError
from everlearn.jobs.experiments.results import Table

_CURRENT = Path(everlearn.__file__).parent.parent
_WORKER = Path(__file__).with_name("byte_worker.py")


def measure(
    space: Workspace, kernels: list[str], rounds: int, older: Path, presets: list[str]
) -> Iterator[Table]:
    """`older` is the `src` folder of the other checkout. Each scores a model that it learned."""
    if not (older / "everlearn").is_dir():
        raise EverlearnError(f"{older} holds no everlearn package; name a checkout's src folder")
    folder, bits, speeds = space.find("domains")[0], [], []
    with space.scratch() as scratch, one_processor():
        for preset in presets:
            for name, source, adapt in (
                ("older", older, ""),
                ("current, adapt", _CURRENT, "adapt"),
                ("current", _CURRENT, ""),
            ):
                model = scratch / f"{name} {preset}"
                figures = _work(source, kernels[0], "learn", folder, model, preset, adapt)
                bits.append({"preset": preset, "checkout": name} | figures)
        yield Table("Byte presets on the domains", bits)
        for preset in presets:
            models = (_CURRENT, scratch / f"current {preset}"), (older, scratch / f"older {preset}")
            for kind in kernels:
                row = {"preset": preset, "kernels": kind}
                speeds.append(row | _speeds(models, kind, folder, rounds))
    yield Table("Byte presets, scoring", speeds)


def _speeds(models: tuple[tuple[Path, Path], ...], kernels: str, folder: Path, rounds: int) -> Row:
    current, older = np.transpose(
        [
            [_work(source, kernels, "score", folder, model)["mb_per_s"] for source, model in models]
            for _ in range(rounds)
        ]
    )
    return {
        "mb_per_s": median(current),
        "older_mb_per_s": median(older),
        "ratio": median(current / older),
    }


def _work(source: Path, kernels: str, *arguments: object) -> Row:
    environment = os.environ | numba_settings(kernels) | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-P", str(_WORKER), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EverlearnError(f"the checkout in {source} failed: {done.stderr[-300:]}")
    return json.loads(done.stdout)
