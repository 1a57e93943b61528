"""Logs: ranking labelled lines beside Drain3, the watch loop with no labels, and its speed.

The folder holds Loghub's BGL_2k.log, any other *_2k.log, and HDFS_blocks.csv.gz, whose columns are
block_id, block_anomaly and line.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import PEERS
from benchmarks.process import one_processor, require_linux, run_command
from benchmarks.samples import service_log
from everlearn.bench.domains import timed, warm_up
from everlearn.core.errors import needing
from everlearn.core.reading import Input
from everlearn.io.finding import find_inputs
from everlearn.io.records import as_number, as_string, as_text, open_records
from everlearn.logs import LogModel
from everlearn.logs.events import Event
from everlearn.logs.watching import Watch

_TIMED_LINES, _TIMED_PEER_LINES = 400_000, 50_000
_STEADY_LINES = 100_000

Ranker = Callable[[list[bytes], list[bytes]], Any]
"""Given normal lines and lines to rank, a score for each of the latter."""


@dataclass(frozen=True)
class Labelled:
    lines: list[bytes]
    units: Any
    """What each line's label belongs to: itself or its block, numbered in order of appearance."""
    anomalous: Any


def ranking(folder: Path, validation: bool) -> list[dict[str, Any]]:
    """Learn the normal lines of the first half, and rank the second half without learning it."""
    rows = []
    for name, log in (("BGL lines", _bgl(folder)), ("HDFS blocks", _hdfs(folder))):
        end = (log.units.max() + 1) // (2 if validation else 1)
        tested = (log.units >= end // 2) & (log.units < end)
        normal = list(compress(log.lines, (log.units < end // 2) & ~log.anomalous))
        units = log.units[tested] - end // 2
        labels = np.bincount(units, log.anomalous[tested]) > 0
        row = {"data": name, "ranked": len(labels), "anomalous": int(labels.sum())}
        for method, rank in _RANKERS.items():
            scores = np.zeros(len(labels))
            np.maximum.at(scores, units, rank(normal, list(compress(log.lines, tested))))
            row[method] = roc_auc_score(labels, scores)
        rows.append(row)
    return rows


def loop(folder: Path) -> list[dict[str, Any]]:
    """The real loop, with default settings and no labels, on each whole log."""
    bgl, hdfs = _bgl(folder), _hdfs(folder)
    logs: dict[str, tuple[list[bytes], Any]] = {
        "generated service log": (service_log(seed=1, lines=_STEADY_LINES).splitlines(), None),
        "HDFS, normal blocks": (list(compress(hdfs.lines, ~hdfs.anomalous)), None),
        "HDFS, all blocks": (hdfs.lines, hdfs),
        "BGL, normal lines": (list(compress(bgl.lines, ~bgl.anomalous)), None),
        "BGL, all lines": (bgl.lines, bgl),
    }
    others = (
        each for each in find_inputs(folder / "*_2k.log") if "BGL" not in Path(each.name).name
    )
    logs |= {Path(source.name).name: (_lines(source), None) for source in others}
    return [{"log": name} | _watched(*log) for name, log in logs.items()]


def speed(folder: Path) -> list[dict[str, Any]]:
    """The whole command, start-up and save included, beside Drain3 on lines already in memory."""
    require_linux()
    warm_up()
    logs = {
        "BGL": _bgl(folder).lines,
        "HDFS": _hdfs(folder).lines,
        "generated, random words in each line": service_log(1, _TIMED_LINES).splitlines(),
    }
    rows = []
    for name, lines in logs.items():
        lines = (lines * -(-_TIMED_LINES // len(lines)))[:_TIMED_LINES]
        with tempfile.TemporaryDirectory() as scratch, one_processor():
            (log := Path(scratch, "log")).write_bytes(b"\n".join(lines))
            ours = len(lines) / run_command("watch", Path(scratch, "model"), log, "--once")[0]
            peer = _TIMED_PEER_LINES / timed(partial(drain, lines[:_TIMED_PEER_LINES], True))
        rows.append(
            {"log": name, "lines/s": round(ours), "Drain3": round(peer), "ratio": ours / peer}
        )
    return rows


def _watched(lines: list[bytes], labelled: Labelled | None) -> dict[str, Any]:
    events: dict[tuple[str, int], Event] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (log := Path(scratch, "log")).write_bytes(b"\n".join(lines))
        model = LogModel()
        Watch(
            model,
            Path(scratch, "model"),
            lambda event: events.setdefault((event.id, event.line), event),
            follow=False,
        ).run([Input(str(log))])
    watched = len(lines) - model.warm_up
    row = {"watched": watched, "events": len(events), "per 1,000": 1000 * len(events) / watched}
    if labelled:
        flagged = [alarm.index for alarm in LogModel().watch(lines)]
        later = np.arange(len(lines)) >= model.warm_up
        caught, real = labelled.units[flagged], labelled.units[labelled.anomalous & later]
        row |= {"anomalies": len(set(real)), "caught": len(set(caught) & set(real))}
    return row


def _ours(normal: list[bytes], lines: list[bytes]) -> Any:
    model = LogModel()
    model.learn(normal)
    return model.score_many(lines)


def _unseen_template(normal: list[bytes], lines: list[bytes], masked: bool) -> Any:
    miner = drain(normal, masked)
    return [miner.match(line.decode(errors="replace"), "always") is None for line in lines]


def drain(lines: list[bytes], masked: bool) -> Any:
    """Drain3 as it comes, or with a mask for numbers and ids, as its users are told to write."""
    with needing(PEERS, "This benchmark"):
        from drain3 import TemplateMiner
        from drain3.masking import MaskingInstruction
        from drain3.template_miner_config import TemplateMinerConfig
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(r"(?<!\S)\S*\d\S*", "ID")] * masked
    miner = TemplateMiner(config=config)
    for line in lines:
        miner.add_log_message(line.decode(errors="replace"))
    return miner


_RANKERS: dict[str, Ranker] = {
    "everlearn": _ours,
    "Drain3": partial(_unseen_template, masked=False),
    "Drain3, masked": partial(_unseen_template, masked=True),
}


def _lines(source: Input) -> list[bytes]:
    return [line for lines in source.lines() for line in lines]


def _bgl(folder: Path) -> Labelled:
    rows = [line.partition(b" ") for line in _lines(*find_inputs(folder / "BGL_2k.log"))]
    anomalous = np.array([tag != b"-" for tag, _, _ in rows])
    return Labelled([line for _, _, line in rows], np.arange(len(rows)), anomalous)


def _hdfs(folder: Path) -> Labelled:
    fields = {"block_id": as_string, "block_anomaly": as_number, "line": as_text}
    (source,) = find_inputs(folder / "HDFS_blocks.csv.gz")
    rows = [
        row for batch in open_records(source, fields) for row in zip(*batch.columns, strict=True)
    ]
    blocks, labels, lines = zip(*rows, strict=True)
    numbers = {block: number for number, block in enumerate(dict.fromkeys(blocks))}
    return Labelled(list(lines), np.array([numbers[each] for each in blocks]), np.array(labels) > 0)
