"""Reading named arrays from NPZ files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from zipfile import BadZipFile

from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input


class Archive:
    """Arrays by name, in any letter case. Each is read when it is asked for."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays, self._names = arrays, {name.lower(): name for name in arrays}

    def get(self, name: str) -> NDArray[Any] | None:
        """The array of that name, if there is one."""
        return self._arrays[self._names[name]] if name in self._names else None

    def part(self, suffix: str, labelled: bool = True) -> list[NDArray[Any]] | None:
        """The inputs xSUFFIX and, if `labelled`, the labels ySUFFIX. None if either is missing."""
        names = [f"x{suffix}", f"y{suffix}"] if labelled else [f"x{suffix}"]
        if not self._names.keys() >= set(names):
            return None
        return [self._arrays[self._names[name]] for name in names]

    def lacks(self, wanted: str) -> EverlearnError:
        """An error that names the arrays wanted, and those found."""
        found = ", ".join(list(self._arrays)[:8]) or "nothing"
        return EverlearnError(f"needs arrays {wanted}; it has {found}")


@contextmanager
def open_archive(source: Input) -> Iterator[Archive]:
    """Open an NPZ file. Any error while it is open is blamed on the file."""
    with source.open(seekable=True) as file:
        try:
            with NpzFile(file) as arrays:
                yield Archive(arrays)
        except EverlearnError as error:
            raise EverlearnError(f"{source.name}: {error}") from error
        except (ValueError, EOFError, BadZipFile) as error:
            raise EverlearnError(
                f"{source.name}: damaged, ragged or not a sound NPZ: {error!s:.200}"
            ) from error


def labelled_part(source: Input, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The arrays x_PART and y_PART, with one label for each example."""
    with open_archive(source) as archive:
        if (arrays := archive.part(f"_{part}")) is None:
            raise archive.lacks(f"x_{part} and y_{part}")
        inputs, labels = arrays
        if not inputs.ndim or not inputs.size or labels.size != len(inputs):
            raise EverlearnError(
                f"y_{part} needs one label for each example in x_{part}, "
                f"but their shapes are {labels.shape} and {inputs.shape}"
            )
        return inputs, labels.ravel()
