"""New messages, HDFS blocks and failed Hadoop jobs, on data from Loghub.

The folder has loghub/SYSTEM.jsonl.xz (line, template), HDFS_2pct.log.xz with
HDFS_2pct_anomalies.txt, and hadoop-wordcount.jsonl.xz (job, label, log).
"""

import json
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.logs.methods import BASELINES, alerts, drain, everlearn, watched
from everlearn.core.reading import Input
from everlearn.logs.model import DEFAULT_WARM_UP

Row = dict[str, Any]

_HELD_BACK_SYSTEMS = "BGL", "HealthApp", "Proxifier", "Windows"
_PANIC = "Kernel panic - not syncing: Attempted to kill init!"
_BLOCK = r"blk_-?\d+"
_CAUSES = {
    "Disk full": "not enough space",
    "Machine down": r"\*lost\* node|unusable node|Timed out after|NoRouteToHost|ConnectTimeout"
    "|timed out|forcibly closed|Bad connect ack",
    "Network disconnection": "NoRouteToHost|No route to host|UnknownHost|Address change detected"
    "|forcibly closed|Bad connect ack|timed out",
}
"""Model-written: what a line says if it shows the fault that a job is labelled with."""


def _is_held_back(name: str) -> bool:
    return zlib.crc32(name.encode()) % 3 == 0


def _lines(path: Path) -> list[str]:
    return list(map(bytes.decode, b"".join(Input(str(path)).blocks()).splitlines()))


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def new_messages(folder: Path, held_back: bool) -> list[Row]:
    """After the warm-up, the first line of each template is to be found. A panic comes last."""
    totals: dict[str, Row] = defaultdict(lambda: defaultdict(int))
    for path in sorted(folder.glob("loghub/*.jsonl*")):
        if (path.name.partition(".")[0] in _HELD_BACK_SYSTEMS) != held_back:
            continue
        rows = list(map(json.loads, _lines(path)))
        first = {row["template"]: number for number, row in reversed(list(enumerate(rows, 1)))}
        new = {number for number in first.values() if number > DEFAULT_WARM_UP}
        lines = [*(row["line"] for row in rows), _PANIC]
        events = watched(_text(lines))
        found = {name: set(alerts(name, lines, DEFAULT_WARM_UP)) for name in BASELINES}
        ours = {event["line"] for event in events if event["kind"] == "new"}
        pages = [event for event in events if event["severity"] == "page"]
        for name, numbers in ({"everlearn": ours} | found).items():
            paged = [event["line"] for event in pages] if name == "everlearn" else numbers
            total = totals[name]
            total["new"] += len(new)
            total["found"] += len(numbers & new)
            total["false"] += len(numbers - new - {len(lines)})
            total["other pages"] += len(paged) - (len(lines) in paged)
            total["panics paged"] += len(lines) in paged
            total["samples"] += 1
    return [{"method": name, **total} for name, total in totals.items()]


def blocks(folder: Path, held_back: bool) -> list[Row]:
    """Learn a fifth of the normal blocks that are not held back, and judge others."""
    anomalous = set((folder / "HDFS_2pct_anomalies.txt").read_text().split())
    learned, tested = list[str](), list[str]()
    for line in _lines(folder / "HDFS_2pct.log.xz"):
        block = re.findall(_BLOCK, line)[0]
        if (
            not _is_held_back(block)
            and block not in anomalous
            and zlib.crc32(block.encode()) % 10 < 3
        ):
            learned.append(line)
        elif _is_held_back(block) == held_back:
            tested.append(line)
    with tempfile.TemporaryDirectory() as scratch:
        model, good, log = (Path(scratch, name) for name in ("model", "good", "log"))
        good.write_bytes(_text(learned))
        log.write_bytes(_text(tested))
        everlearn("learn", model, good, "--preset", "logs", "--group-by", _BLOCK)
        found = {
            "everlearn": {e["group"] for e in everlearn("watch", model, log, "--once", "--json")}
            - {""}
        }
    lines, block_of = learned + tested, [re.findall(_BLOCK, line)[0] for line in learned + tested]
    for name in BASELINES:
        found[name] = {block_of[number - 1] for number in alerts(name, lines, len(learned))}
    found["Drain3, unseen counts"] = _unseen_counts(lines, block_of, len(learned))
    judged = set(block_of[len(learned) :])
    real = anomalous & judged
    return [
        {
            "method": name,
            "blocks": len(judged),
            "anomalous": len(real),
            "caught": len(flagged & real),
        }
        | {"false": len(flagged - real), "F1": 2 * len(flagged & real) / (len(flagged) + len(real))}
        for name, flagged in found.items()
    ]


def _unseen_counts(lines: list[str], block_of: list[str], learned: int) -> set[str]:
    miner, templates = drain(), defaultdict(list)
    for line, block in zip(lines, block_of, strict=True):
        templates[block].append(miner.add_log_message(line)["cluster_id"])
    normal = {tuple(sorted(templates[block])) for block in set(block_of[:learned])}
    return {block for block, own in templates.items() if tuple(sorted(own)) not in normal}


def failed_jobs(folder: Path, held_back: bool) -> list[Row]:
    """Compare each job with the other normal ones. A baseline's alerts are in the log's order."""
    jobs = list(map(json.loads, _lines(folder / "hadoop-wordcount.jsonl.xz")))
    normal = [
        job
        for job in jobs
        if job["label"] == "Normal" and (held_back or not _is_held_back(job["job"]))
    ]
    totals: dict[str, Row] = defaultdict(lambda: defaultdict(int))
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs:
            Path(scratch, job["job"]).write_text(job["log"])
        for job in jobs:
            good = [each for each in normal if each is not job]
            cause = re.compile(_CAUSES.get(job["label"], "$^"), re.IGNORECASE)
            is_normal = job["label"] == "Normal"
            if (
                _is_held_back(job["job"]) != held_back
                or not good
                or not (is_normal or cause.search(job["log"]))
            ):
                continue
            paths = [Path(scratch, each["job"]) for each in good]
            findings = everlearn("diff", Path(scratch, job["job"]), "--good", *paths, "--json")
            known = [line for each in good for line in each["log"].splitlines()]
            lines = known + job["log"].splitlines()
            ranked = {"everlearn": [each["text"] for each in findings]}
            ranked |= {
                name: [lines[n - 1] for n in alerts(name, lines, len(known))] for name in BASELINES
            }
            for name, texts in ranked.items():
                pages = (
                    any(each["severity"] == "page" for each in findings)
                    if name == "everlearn"
                    else bool(texts)
                )
                total = totals[name]
                total["jobs with a cause"] += not is_normal
                total["in the top five"] += not is_normal and any(map(cause.search, texts[:5]))
                total["first"] += not is_normal and any(map(cause.search, texts[:1]))
                total["normal jobs"] += is_normal
                total["normal jobs failed"] += is_normal and pages
    return [{"method": name, **total} for name, total in totals.items()]
