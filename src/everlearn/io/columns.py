"""Finding the column that plays a role, such as the label, when the user has named none."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.records import column_names


def usual_columns(names: Iterable[str], usual: Sequence[str]) -> list[str]:
    """Those of `names` that are among the `usual` ones, in that order, whatever their case."""
    spellings = {name.strip().casefold(): name for name in names}
    return [spellings[name] for name in usual if name in spellings]


def visible_names(source: Input, format: str) -> list[str]:
    """The names of an input's fields. If they cannot be seen, the reader will say why."""
    with suppress(EverlearnError):
        return column_names(source, format)
    return []
