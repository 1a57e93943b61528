"""Reading named arrays from NPZ files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input


@contextmanager
def open_arrays(source: Input) -> Iterator[Mapping[str, NDArray[Any]]]:
    """The arrays, each read when it is asked for. Any error meanwhile is blamed on the file."""
    with source.open(seekable=True) as file:
        try:
            with NpzFile(file) as archive:
                yield archive
        except EverlearnError as error:
            raise EverlearnError(f"{source.name}: {error}") from error
        except (ValueError, EOFError, BadZipFile) as error:
            raise EverlearnError(
                f"{source.name}: damaged, ragged or not a sound NPZ: {error!s:.200}"
            ) from error


def labelled_part(source: Input, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The arrays x_PART and y_PART, with one label for each example."""
    with open_arrays(source) as arrays:
        names = {name.lower(): name for name in arrays}
        if not names.keys() >= {f"x_{part}", f"y_{part}"}:
            found = ", ".join(list(arrays)[:8]) or "nothing"
            raise EverlearnError(f"needs arrays x_{part} and y_{part}; it has {found}")
        inputs, labels = arrays[names[f"x_{part}"]], arrays[names[f"y_{part}"]]
        if not inputs.ndim or not inputs.size or labels.size != len(inputs):
            raise EverlearnError(
                f"y_{part} needs one label for each example in x_{part}, "
                f"but their shapes are {labels.shape} and {inputs.shape}"
            )
        return inputs, labels.ravel()
