"""The CounterFact and zsRE edits, and their splits.

They are read from `counterfact.jsonl` and `zsre.jsonl`, whose records have the fields of `Edit`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.io.finding import find_inputs
from everlearn.io.records import as_string, open_records

Row = dict[str, Any]

SPLITS = {
    "counterfact": {
        "test": slice(1000),
        "calibration": slice(1000, 1600),
        "tuning": slice(1600, None),
    },
    "zsre": {"test": slice(998), "calibration": slice(998, 1140), "tuning": slice(1140, None)},
}


@dataclass(frozen=True)
class Edit:
    """A false fact to teach, a rewording of it, and two prompts that it should not affect."""

    prompt: str
    subject: str
    target: str
    paraphrase: str
    locality_prompt: str
    other_relation_prompt: str


def read_edits(folder: Path, name: str, split: str) -> list[Edit]:
    """One split of `counterfact.jsonl` or `zsre.jsonl`."""
    (source,) = find_inputs([folder / f"{name}.jsonl"])
    batches = open_records(source, dict.fromkeys(Edit.__annotations__, as_string))
    edits = [Edit(*row) for batch in batches for row in zip(*batch.columns, strict=True)]
    if not edits[SPLITS[name][split]]:
        raise EverlearnError(f"{source.name} is too short to have a {split} split")
    return edits[SPLITS[name][split]]


def percent(outcomes: Iterable[bool]) -> float:
    """The share that are true."""
    return 100 * fmean(outcomes)


def spaced(edits: Sequence[Edit], count: int) -> Sequence[Edit]:
    """About `count` edits, evenly spaced."""
    return edits[:: max(1, len(edits) // count)]
