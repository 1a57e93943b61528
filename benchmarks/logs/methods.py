"""The command, and the baselines that it is measured beside."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks import PEERS
from everlearn.core.errors import EverlearnError, needing

Flagger = Callable[[str], bool]
"""Learns a line, and says whether it would alert on it."""

_NO_WORD = re.compile(
    r"\d|/|\w\.\w|^(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)$"
)


def everlearn(*arguments: object) -> list[dict[str, Any]]:
    """Run the command, and return the JSON objects that it prints."""
    command = [sys.executable, "-m", "everlearn", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode > (arguments[0] == "diff"):
        raise EverlearnError(f"everlearn {arguments[0]} failed: {done.stderr.decode()[-300:]}")
    return list(map(json.loads, done.stdout.splitlines()))


def watched(text: bytes) -> list[dict[str, Any]]:
    """The events of a new model on one log."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log")).write_bytes(text)
        return everlearn("watch", Path(folder, "model"), path, "--once", "--json")


def drain(lines: Iterable[bytes] = ()) -> Any:
    """Drain3 with a mask for numbers and ids, as its users are told to write, after some lines."""
    with needing(PEERS, "This benchmark"):
        from drain3 import TemplateMiner
        from drain3.masking import MaskingInstruction
        from drain3.template_miner_config import TemplateMinerConfig
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(r"(?<!\S)\S*\d\S*", "ID")]
    miner = TemplateMiner(config=config)
    for line in lines:
        miner.add_log_message(line.decode(errors="replace"))
    return miner


def _new_template() -> Flagger:
    miner = drain()
    return lambda line: miner.add_log_message(line)["change_type"] == "cluster_created"


def _grep() -> Flagger:
    pattern = re.compile("error|fatal", re.IGNORECASE)
    return lambda line: bool(pattern.search(line))


def _unseen_pair() -> Flagger:
    seen: set[tuple[str, str]] = set()

    def flags(line: str) -> bool:
        words = [word for word in re.findall(r"[\w./-]+", line) if not _NO_WORD.search(word)]
        before = len(seen)
        seen.update(pairwise(["", *words]))
        return len(seen) > before

    return flags


BASELINES = {"Drain3": _new_template, "grep": _grep, "unseen pair": _unseen_pair}


def alerts(baseline: str, lines: list[str], warm_up: int) -> list[int]:
    """The numbers, from 1, of the lines after the warm-up that a baseline alerts on."""
    flags = BASELINES[baseline]()
    return [number for number, line in enumerate(lines, 1) if flags(line) and number > warm_up]
