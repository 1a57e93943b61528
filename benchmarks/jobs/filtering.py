"""Records to filter, and how well two models pick out one domain."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from sklearn.metrics import roc_auc_score

from benchmarks.stream import peers
from everlearn.bench import domains
from everlearn.bench.domains import Domain, learn_all
from everlearn.jobs.experiments.results import Finished, Table
from everlearn.stream import StreamModel


def lines_of(text: bytes) -> list[bytes]:
    return [line for line in text.split(b"\n") if line.strip()]


def write_records(path: Path, corpus: list[Domain], size: int, lines_each: int) -> list[bytes]:
    """JSON Lines with about `size` bytes of held-out text, repeated. Return one round of it."""
    lines = [line for domain in corpus for line in lines_of(b"".join(domain.passages))]
    texts = [
        b"\n".join(lines[at : at + lines_each]).decode(errors="ignore").encode()
        for at in range(0, len(lines), lines_each)
    ]
    with path.open("wb") as file:
        for number, text in enumerate(_repeated(texts, size)):
            file.write(orjson.dumps({"id": number, "text": text.decode()}) + b"\n")
    return texts


def _repeated(texts: list[bytes], size: int) -> Iterator[bytes]:
    for text in cycle(texts):
        yield text
        if (size := size - len(text)) <= 0:
            return


def selection(folder: Path, validation: bool, preset: str) -> dict[str, dict[str, float]]:
    """For each domain, the AUROC of its own model against a model of all domains."""
    corpus, general, result = domains.load(folder, validation), StreamModel(preset), {}
    lines, owners = _mixed(corpus)
    learn_all(general, [domain.training for domain in corpus])
    usual = general.score_many(lines)
    for number, domain in enumerate(corpus):
        own = StreamModel(preset)
        own.learn(domain.training)
        scores = {"": own.difference(lines, general), ", subtracted": own.score_many(lines) - usual}
        result[domain.name] = _aurocs(owners != number, scores)
    return result


def kenlm_selection(
    folder: Path, validation: bool, kenlm_folder: Path | None, order: int
) -> dict[str, dict[str, float]]:
    """The same for KenLM, which learns line by line, as it is then asked."""
    corpus, result = domains.load(folder, validation), {}
    lines, owners = _mixed(corpus)
    with peers.kenlm(kenlm_folder) as peer:
        peer.learn_lines((line for each in corpus for line in lines_of(each.training)), order)
        general = peer.score_many(lines)
        for number, domain in enumerate(corpus):
            peer.learn_lines(lines_of(domain.training), order)
            own = peer.score_many(lines)
            scores = {", subtracted": own - general, ", divided": own / general}
            result[domain.name] = _aurocs(owners != number, scores)
    return result


def summarise_selection(finished: list[Finished]) -> list[Table]:
    rows = [
        {"method": run.name + way, "mean": np.mean(aurocs), "worst": min(aurocs)}
        for run in finished
        for way in next(iter(run.value.values()))
        if (aurocs := [domain[way] for domain in run.value.values()])
    ]
    return [Table("AUROC for one domain's lines among all, over the domains", rows)]


def _aurocs(foreign: Any, scores: dict[str, Any]) -> dict[str, float]:
    return {way: roc_auc_score(foreign, values) for way, values in scores.items()}


def _mixed(corpus: list[Domain]) -> tuple[list[bytes], Any]:
    held_out = [lines_of(b"".join(domain.passages)) for domain in corpus]
    owners = np.repeat(np.arange(len(corpus)), list(map(len, held_out)))
    return [line for lines in held_out for line in lines], owners
