"""Filling in the page."""

from collections.abc import Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from everlearn.bench.report.charts import legible, pictures
from everlearn.bench.report.measures import in_words
from everlearn.jobs.experiments.results import Results, Table, cell_text

SIGNATURE = "<!doctype html><!-- everlearn report -->"


def render(suites: Sequence[Results]) -> str:
    """The page. It runs no script and fetches nothing, and all text from results is escaped."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: legible(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell_text, "pictures": pictures, "wordy": _wordy}
    sections = list(zip(_headings(suites), map(in_words, suites), strict=True))
    return SIGNATURE + environment.get_template("page.html").render(sections=sections)


def _headings(suites: Sequence[Results]) -> Iterator[str]:
    """Each suite's name, numbered if it was run in more than one way."""
    names = [results.suite for results in suites]
    for place, name in enumerate(names):
        turn, turns = names[: place + 1].count(name), names.count(name)
        yield name if turns == 1 else f"{name}, {turn} of {turns}"


def _wordy(table: Table) -> set[str]:
    """The columns of words, which read best from the left."""
    return {name for row in table.rows for name, cell in row.items() if isinstance(cell, str)}
