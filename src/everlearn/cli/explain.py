"""Text coloured by how much each character surprised a model."""

from bisect import bisect
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len

from everlearn.cli import terminal
from everlearn.cli.terminal import print_json, printable
from everlearn.core.contracts import ScoresBytes
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords

_LEVELS = 2, 5, 9
_STYLES: list[dict[str, Any]] = [
    {},
    {"fg": "yellow"},
    {"fg": "red", "bold": True},
    {"fg": "bright_white", "bg": "red", "bold": True},
]
_MARKS = " .+^"
"""For output without colour, on a line below the text."""


def explain_lines(
    model: ScoresBytes, inputs: list[Documents], bad: BadRecords, as_json: bool
) -> None:
    """Print each line or record with the surprise of its characters."""
    in_colour = terminal.in_colour()
    if not as_json:
        names = [f"under {_LEVELS[0]}", *(f"{level}+" for level in _LEVELS)]
        keys = [
            click.style(name, **style) if in_colour else f"{mark} {name}".strip()
            for name, style, mark in zip(names, _STYLES, _MARKS, strict=True)
        ]
        click.echo("Bits for each character: " + "  ".join(keys), err=True, color=in_colour)
    for documents in inputs:
        for batch in documents.records(bad):
            for line, text in zip(batch.lines, batch.columns[0], strict=True):
                bits = model.surprise(text)
                mean = float(bits.sum()) / max(len(bits), 1)
                if as_json:
                    place = {"source": documents.source.name, "line": line, "bytes": len(text)}
                    print_json(place | {"bits_per_byte": mean, "bits": bits.round(3).tolist()})
                else:
                    _show(f"{mean:6.3f}  ", list(_runs(text, bits)), in_colour)


def _runs(text: bytes, bits: NDArray[np.float64]) -> Iterator[tuple[int, str]]:
    """Printable pieces of the text, each with its level of surprise."""
    characters = text.decode(errors="surrogateescape").replace("\t", " ")
    encoded = [character.encode(errors="surrogateescape") for character in characters]
    starts = np.cumsum([0, *map(len, encoded)])[:-1]
    levels = [bisect(_LEVELS, total) for total in np.add.reduceat(bits, starts).tolist()]
    for level, run in groupby(zip(levels, encoded, strict=True), lambda pair: pair[0]):
        yield level, printable(b"".join(character for _, character in run))


def _show(margin: str, runs: list[tuple[int, str]], in_colour: bool) -> None:
    if in_colour:
        pieces = (click.style(text, **_STYLES[level]) if level else text for level, text in runs)
        click.echo(margin + "".join(pieces), color=True)
        return
    click.echo(margin + "".join(text for _, text in runs))
    if marks := "".join(_MARKS[level] * cell_len(text) for level, text in runs).rstrip():
        click.echo(" " * len(margin) + marks)
