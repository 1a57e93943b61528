"""What `learn` does with the paper preset, which is CMP as published."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from everlearn.cli.terminal import human_size, progress_bar
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.core.contracts import LearnsDomains
    from everlearn.io.documents import Documents
    from everlearn.io.records import BadRecords

_MOST_TEXT = 1 << 30

_log = logging.getLogger(__name__)


def learn_domains(
    model: "LearnsDomains",
    target: Path,
    inputs: list["Documents"],
    bad: "BadRecords",
    steps: int | None,
) -> None:
    """Learn each input as one domain, and save after each, since one takes minutes."""
    steps = steps or model.steps
    for documents, text in zip(inputs, _read(inputs, bad), strict=True):
        if not text:
            _log.warning("Skipped %s: empty", documents.source.name)
            continue
        _log.info("Learning %s in %s steps", documents.source.name, f"{steps:,}")
        with progress_bar("Learning", steps, in_bytes=False) as advance:
            model.learn(bytes(text), steps=steps, progress=advance)
        model.save(target)
    if not target.exists():
        model.save(target)
    _log.info("%s has learned %s in all.", target, human_size(sum(model.domains)))


def _read(inputs: list["Documents"], bad: "BadRecords") -> list[bytearray]:
    """All of the text, so that a fault in the last file is found before the first is learned."""
    texts, size = [bytearray() for _ in inputs], 0
    for documents, text in zip(inputs, texts, strict=True):
        for block in documents.blocks(bad):
            text += block
            if (size := size + len(block)) > _MOST_TEXT:
                raise EverlearnError(f"the paper preset takes {human_size(_MOST_TEXT)} at a time")
    return texts
