"""Speed, memory and start-up time, beside KenLM and PPMd in the same run."""

import logging
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from benchmarks.process import one_processor, require_linux, run_command
from benchmarks.stream import peers
from everlearn.bench.domains import Domain, learn_all, load, saved, timed, warm_up
from everlearn.stream import StreamModel
from everlearn.stream.contexts import PRESETS

_ROUNDS = 15
_COPIES = 3
"""Threads are compared on longer input, since waking an idle processor takes milliseconds."""

_log = logging.getLogger(__name__)


def measure(folder: Path, kenlm_folder: Path | None) -> list[dict[str, Any]]:
    """One record for each model. Speeds are on one processor unless they say otherwise."""
    require_linux()
    domains = load(folder)
    training_mb = sum(len(domain.training) for domain in domains) / 1e6
    with peers.kenlm(kenlm_folder) as kenlm:
        _log.info("Training PPMd and KenLM")
        with one_processor():
            ppmd_bits, ppmd_seconds = peers.ppmd(domains)
            kenlm_seconds = kenlm.learn(domains)
        rows = [_preset(preset, domains, kenlm, kenlm_seconds) for preset in PRESETS]
        rows.append(
            {
                "model": "KenLM",
                "final": mean(kenlm.score(domain.passages)[0] for domain in domains),
                "file_mib": kenlm.path.stat().st_size / 2**20,
                "learn_mb_per_s": training_mb / kenlm_seconds,
                "score_mb_per_s": mean(
                    row["score_mb_per_s"] / row["score_vs_kenlm"] for row in rows
                ),
            }
        )
    return [
        *rows,
        {"model": "PPMd", "final": ppmd_bits, "learn_mb_per_s": training_mb / ppmd_seconds},
    ]


def _preset(
    preset: str, domains: list[Domain], kenlm: peers.KenLM, kenlm_seconds: float
) -> dict[str, Any]:
    _log.info("Timing the %s preset", preset)
    warm_up()
    passages = [passage for domain in domains for passage in domain.passages]
    model = StreamModel(preset)
    with one_processor():
        learning = learn_all(model, (domain.training for domain in domains))

    def scoring(model: StreamModel, threads: int, copies: int = 1) -> float:
        model.threads = threads
        return timed(lambda: model.score_many(passages * copies))

    with saved(model) as path:
        loaded = StreamModel.load(path)
        # Ratios are taken within a round, where a slow spell of the machine affects both sides.
        with one_processor():
            from_file, peer, one_thread = np.transpose(
                [
                    (scoring(loaded, 1), kenlm.score(passages)[1], scoring(model, 1))
                    for _ in range(_ROUNDS)
                ]
            )
        gains = [scoring(model, 1, _COPIES) / scoring(model, 2, _COPIES) for _ in range(_ROUNDS)]
        model.adapt = True  # Speeds are of default scoring, and bits of the domain protocol.
        return {
            "model": preset,
            "final": mean(domain.bits(model) for domain in domains),
            "file_mib": path.stat().st_size / 2**20,
            "learn_mb_per_s": model.bytes_learned / learning / 1e6,
            "score_mb_per_s": sum(map(len, passages)) / median(one_thread) / 1e6,
            "learn_vs_kenlm": kenlm_seconds / learning,
            "score_vs_kenlm": median(peer / one_thread),
            "score_loaded_vs_kenlm": median(peer / from_file),
            "two_threads_vs_one": median(gains),
        } | _commands(preset, domains)


def _commands(preset: str, domains: list[Domain]) -> dict[str, float]:
    """What a user of the command line waits for, and the memory that it takes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, model, line = (Path(scratch, name) for name in ("text", "model", "line"))
        folder.mkdir()
        for number, domain in enumerate(domains):
            (folder / f"{number:06}").write_bytes(domain.training)
        line.write_text("One line of text to score.\n")
        first_run, _ = run_command(
            "learn", Path(scratch, "small"), folder / f"{0:06}", cache=Path(scratch, "cache")
        )
        learning, learning_peak = run_command("learn", model, folder, "--preset", preset)
        scores = [run_command("score", model, line) for _ in range(_ROUNDS)]
        return {
            "command_learn_s": learning,
            "command_learn_peak_mib": learning_peak,
            "command_score_line_s": median(seconds for seconds, _ in scores),
            "command_score_peak_mib": max(peak for _, peak in scores),
            "command_help_s": median(run_command("--help")[0] for _ in range(_ROUNDS)),
            "command_first_run_s": first_run,
        }
