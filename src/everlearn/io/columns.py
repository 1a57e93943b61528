"""Finding the column that plays a role, such as the label, when the user has named none."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.records import column_names
from everlearn.io.records.lines import parse_object


def usual_columns(names: Iterable[str], usual: Sequence[str]) -> list[str]:
    """Those of `names` that are among the `usual` ones, in that order, whatever their case."""
    spellings = {name.strip().casefold(): name for name in names}
    return [spellings[name] for name in usual if name in spellings]


def visible_names(source: Input, format: str) -> list[str]:
    """The names of an input's fields, if they can be seen without using up a pipe."""
    if source.size and format in ("csv", "tsv"):
        return column_names(source)
    if source.size and format == "jsonl":
        first = next(filter(bytes.strip, chain.from_iterable(source.lines())), b"")
        with suppress(EverlearnError):  # The reader will say what is wrong, and where.
            return list(parse_object(first))
    return []
