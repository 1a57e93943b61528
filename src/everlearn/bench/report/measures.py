"""Naming the measures of continual learning in words, and ranking learners by them.

Results keep their short keys, which programs read. Only the page changes.
"""

import math
from dataclasses import replace

from everlearn.jobs.experiments.results import Cell, Chart, Estimate, Results, Row, Table

_MEASURES = {
    "final": (
        "bits per byte at the end (lower is better)",
        "Bits per byte at the end are on test text, after the last domain was learned.",
    ),
    "bwt": (
        "forgetting (lower is better)",
        "Forgetting is the mean rise in a domain's bits between learning it and the end. The CMP "
        "paper calls it BWT; the field's usual backward transfer has the opposite sign.",
    ),
    "fwt": (
        "handicap on a new domain (lower is better)",
        "The handicap is how many bits more than a bigram table a domain costs just before it is "
        "learned. The CMP paper calls it FWT; the usual forward transfer has the opposite sign.",
    ),
}
"""For each key, its heading and its meaning."""


def in_words(results: Results) -> Results:
    """The same results, as a reader who does not know the keys needs them."""
    charts = [_chart(each) if isinstance(each, Chart) else each for each in results.charts]
    return replace(results, tables=[_table(_ranked(t)) for t in results.tables], charts=charts)


def _heading(key: str) -> str:
    return _MEASURES[key][0] if key in _MEASURES else key


def _renamed(row: Row) -> Row:
    return {_heading(key): cell for key, cell in row.items()}


def _table(table: Table) -> Table:
    meanings = [_MEASURES[key][1] for key in table.columns if key in _MEASURES]
    note = " ".join([*meanings, table.note]).strip()
    return replace(table, rows=[_renamed(row) for row in table.rows], note=note)


def _chart(chart: Chart) -> Chart:
    rows = [_renamed(row) for row in chart.rows]
    return replace(chart, rows=rows, x=_heading(chart.x), y=_heading(chart.y))


def _ranked(table: Table) -> Table:
    """By final bits, since a learner that learns nothing would win on forgetting."""
    if not {"learner", "final"} <= set(table.columns) or "seed" in table.columns:
        return table
    rows = sorted(table.rows, key=lambda row: _number(row.get("final")))
    finals = [_number(row.get("final")) for row in rows]
    ranked = [
        {"rank": finals.index(final) + 1 if final < math.inf else None, **row}
        for row, final in zip(rows, finals, strict=True)
    ]
    return replace(table, rows=ranked, note=f"Ranked by bits at the end. {table.note}")


def _number(cell: Cell) -> float:
    if isinstance(cell, Estimate):
        return cell.mean
    return cell if isinstance(cell, int | float) else math.inf
