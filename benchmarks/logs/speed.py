"""Lines a second, the start on many files, and memory over a long log."""

import json
import string
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.logs.methods import drain
from benchmarks.logs.traffic import START, entries, log
from benchmarks.process import one_processor, require_linux, run_command
from benchmarks.samples import service_log
from everlearn.core.reading import Input

_PEER_SHARE, _FILES, _LINES_OF_A_FILE = 10, 5000, 20


def _searches(lines: int, first: int = 0) -> Iterator[bytes]:
    """Each line has a name and up to six words that no other line has."""
    rng = Random(first)
    letters = bytes(rng.choices(string.ascii_lowercase.encode(), k=1 << 20))
    for number in range(first, first + lines):
        starts = [rng.randrange(len(letters) - 9) for _ in range(rng.randint(2, 7))]
        user, *words = (letters[at : at + 5 + at % 4] for at in starts)
        yield b"%d INFO user %b searched %b in %d ms\n" % (
            START + number // 50,
            user,
            b" ".join(words),
            starts[0] % 90,
        )


def _watch(folder: Path, *paths: Path) -> tuple[float, float]:
    (folder / "model").unlink(missing_ok=True)
    return run_command("watch", folder / "model", *paths, "--once")


def throughput(folder: Path, lines: int) -> list[dict[str, Any]]:
    """The whole command, start and save included, beside Drain3 on a tenth of the lines.

    The logs are repeated to the length asked for, except Loghub's samples. Those are short, and
    have hundreds of new messages, each of which is judged in Python.
    """
    require_linux()
    logs = {
        "HDFS": b"".join(Input(str(folder / "HDFS_2pct.log.xz")).blocks()),
        "JSON": log("json", entries(0, START, lines // 100, 100)),
        "a random name in each line": service_log(1, lines // 10),
        "up to seven random words in each line": b"".join(_searches(lines // 4)),
    }
    samples = [
        json.loads(line)["line"].encode()
        for each in sorted(folder.glob("loghub/*.jsonl*"))
        for line in b"".join(Input(str(each)).blocks()).splitlines()
    ]
    made = {name: text.splitlines() for name, text in logs.items()}
    made = {name: (each * -(-lines // len(each)))[:lines] for name, each in made.items()}
    rows = []
    with tempfile.TemporaryDirectory() as scratch, one_processor():
        (path := Path(scratch, "log")).write_bytes(service_log(0, 2000))
        _watch(Path(scratch), path)  # Compiles the kernels.
        for name, each in (made | ({"Loghub's samples": samples} if samples else {})).items():
            path.write_bytes(b"\n".join(each))
            ours, began = len(each) / _watch(Path(scratch), path)[0], time.perf_counter()
            drain(share := each[: lines // _PEER_SHARE])
            peer = len(share) / (time.perf_counter() - began)
            rows.append(
                {"log": name, "lines/s": round(ours), "Drain3": round(peer), "ratio": ours / peer}
            )
    return rows


def many_files() -> list[dict[str, Any]]:
    """The whole command: find and read every file, and save."""
    with tempfile.TemporaryDirectory() as scratch:
        (logs := Path(scratch, "logs")).mkdir()
        lines = log("plain", entries(0, START, _FILES * _LINES_OF_A_FILE // 10, 60)).splitlines(
            True
        )
        for number in range(_FILES):
            own = lines[number * _LINES_OF_A_FILE : (number + 1) * _LINES_OF_A_FILE]
            (logs / f"worker-{number}.log").write_bytes(b"".join(own))
        first, mib = _watch(Path(scratch), logs)
        again, _ = run_command("watch", Path(scratch, "model"), logs, "--once")
    return [{"files": _FILES, "first run s": first, "restart s": again, "peak MiB": mib}]


def memory(lines: int) -> list[dict[str, Any]]:
    """Peak memory on a log of random words, and on one that is ten times as long."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for tenth in range(10):
            with (path := Path(scratch, "log")).open("ab") as file:
                file.writelines(_searches(lines // 10, tenth * lines // 10))
            if tenth in (0, 9):
                _, mib = _watch(Path(scratch), path)
                size = Path(scratch, "model").stat().st_size
                rows.append(
                    {"lines": (tenth + 1) * lines // 10, "peak MiB": mib, "model KiB": size / 1024}
                )
    return rows
