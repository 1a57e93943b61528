"""The model file: one safetensors file with a format version, a kind and a checksum.

The safetensors library checks the layout, but it copies NumPy arrays when reading and cannot align
them when writing. Kernels need mapped arrays on cache lines, so the bytes are placed here.
"""

import io
import json
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import xxhash
from numpy.typing import NDArray

from everlearn.core.atomic import is_locked, locked, replacing
from everlearn.core.compression import compressing, compression_of, decompressed
from everlearn.core.errors import ConflictError, EverlearnError, ModelFileError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.reading import Input, is_url
from everlearn.kernels.arrays import CACHE_LINE

FORMAT_VERSION = 1

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000  # The limit of the safetensors library.
_SNIFFED = 16
_COPY_BYTES = 4 << 20
_DTYPES = {
    f"{code[0].upper()}{8 * int(code[1])}": np.dtype(f"<{code}")
    for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
}
_SIGNS_OF_DAMAGE = ValueError, LookupError, TypeError, OverflowError, RecursionError, EverlearnError
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


@dataclass(frozen=True)
class Snapshot:
    """All that a learner is: settings that JSON can hold, and named arrays."""

    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def array(self, name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
        """One array, checked before a kernel can index it. None allows any length."""
        array = self.arrays[name]
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(f"{name} has the wrong type or shape")
        if not _is_finite(array):
            raise ValueError(f"{name} holds numbers that are not finite")
        return array

    def not_finite(self) -> str | None:
        """The name of an array that holds NaN or infinity, if one does."""
        return next((name for name, array in self.arrays.items() if not _is_finite(array)), None)


def _is_finite(array: NDArray[Any]) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def located(path: PathLike) -> Input:
    """A model's path or URL, whose `name` is fit for messages."""
    local = as_path(path)
    if is_url(os.fspath(path)):
        return Input(os.fspath(path))
    return Input(str(local.absolute()), str(local))


def writable(path: PathLike) -> Path:
    """A path to save a model to. A URL can be neither locked nor replaced in one step."""
    if is_url((source := located(path)).location):
        raise ModelFileError(f"cannot write {source.name}: a model at a URL can only be read")
    return Path(path)


def write(path: Path, kind: str, snapshot: Snapshot, replaces: str | None = None) -> str:
    """Replace the file in one step, and return its checksum.

    `replaces` is the checksum that the writer last saw there. A file that has changed since then
    holds someone else's learning, and is left alone.
    """
    header, data = _lay_out(kind, snapshot)
    checksum = header["__metadata__"]["checksum"] = _checksum(header, data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % CACHE_LINE)
    with locked(path), explaining(f"write {path}", ModelFileError):
        if (
            replaces
            and path.exists()
            and _header_metadata(located(path)).get("checksum") != replaces
        ):
            raise ConflictError(
                f"{path} was changed by another writer after this model read it; "
                "save to another path, or pass overwrite=True to discard that change"
            )
        suffix = (path.exists() and compression_of(path)) or path.suffix
        with replacing(path) as temporary, compressing(temporary, suffix) as file:
            file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
            for piece in data:
                # A compressor holds all of its output for one call in memory.
                for start in range(0, len(piece), _COPY_BYTES):
                    file.write(piece[start : start + _COPY_BYTES])
    return checksum


def read(path: PathLike, kind: str) -> tuple[Snapshot, str]:
    """Map a file, check all of it, and return its contents and checksum.

    The arrays are copy-on-write: changing them never changes the file.
    """
    source = located(path)
    with (
        explaining(f"read {source.name}", ModelFileError),
        _mappable(source, kind) as local,
        local.open("rb") as file,
    ):
        _check_identity(source.name, _metadata(local, source.name), kind)
        mapped = _in_memory(file) if _is_in_the_way(local) else _mapped(file)
    with reporting_damage(source.name):
        start = _LENGTH_BYTES + int.from_bytes(mapped[:_LENGTH_BYTES], "little")
        header, data = json.loads(bytes(mapped[_LENGTH_BYTES:start])), mapped[start:]
        checksum = header["__metadata__"].pop("checksum")
        if checksum != _checksum(header, [data]):
            raise ValueError("its checksum does not match")
        settings = json.loads(header.pop("__metadata__")["settings"])
        if not isinstance(settings, dict):
            raise ValueError("its settings are not a table")
        arrays = {name: _view(data, entry) for name, entry in header.items()}
    return Snapshot(settings, arrays), checksum


def identify(path: PathLike) -> tuple[str, str]:
    """A model file's kind and checksum, from its header alone."""
    source = located(path)
    with explaining(f"read {source.name}", ModelFileError):
        metadata = _header_metadata(source)
    _check_identity(source.name, metadata, kind := metadata.get("kind", ""))
    return kind, metadata.get("checksum", "")


def is_model(path: Path) -> bool:
    """Whether a file starts as a model does, of any kind or version, compressed or not."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = Input(str(path)).start if compression_of(path) else file.read(_SNIFFED)
    except OSError:
        return False
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    return length <= _MOST_HEADER_BYTES and start[_LENGTH_BYTES:].startswith(b'{"')


@contextmanager
def reporting_damage(path: PathLike) -> Iterator[None]:
    """Blame the file for contents that do not make sense."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(f"{path} is damaged: {reason}") from error


def _lay_out(kind: str, snapshot: Snapshot) -> tuple[dict[str, Any], list[memoryview]]:
    metadata = {
        "everlearn_format": str(FORMAT_VERSION),
        "kind": kind,
        "settings": json.dumps(snapshot.settings),
    }
    header: dict[str, Any] = {"__metadata__": metadata}
    data, offset = [], 0
    # The format allows no gaps, so order is the only way to keep arrays aligned.
    for name, array in sorted(
        snapshot.arrays.items(),
        key=lambda item: (item[1].nbytes % CACHE_LINE > 0, -item[1].itemsize, item[0]),
    ):
        header[name] = {
            "dtype": _DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": [offset, offset + array.nbytes],
        }
        data.append(array.ravel().view(np.uint8).data)
        offset += array.nbytes
    return header, data


def _view(data: memoryview, entry: dict[str, Any]) -> NDArray[Any]:
    start, stop = entry["data_offsets"]
    return np.frombuffer(data[start:stop], _DTYPES[entry["dtype"]]).reshape(entry["shape"])


def _checksum(header: dict[str, Any], data: Iterable[memoryview]) -> str:
    digest = xxhash.xxh3_128(json.dumps(header, sort_keys=True, separators=(",", ":")).encode())
    for piece in data:
        digest.update(piece)
    return digest.hexdigest()


def _is_in_the_way(path: Path) -> bool:
    """Whether a mapping would outlive the file. Windows cannot replace a file that is mapped."""
    return os.name == "nt" or is_locked(path)


def _mapped(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _in_memory(file: io.BufferedReader) -> memoryview:
    """A copy that starts on a page, as a mapping does."""
    copy = mmap.mmap(-1, os.fstat(file.fileno()).st_size, access=mmap.ACCESS_COPY)
    file.readinto(copy)
    return memoryview(copy)


def _is_mappable(source: Input) -> bool:
    return not is_url(source.location) and not compression_of(Path(source.location))


@contextmanager
def _mappable(source: Input, kind: str) -> Iterator[Path]:
    """The file itself, or else a plain temporary copy. A mapping outlives the copy's name."""
    if _is_mappable(source):
        yield Path(source.location)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "model")
        with _unpacked(source) as content, copy.open("wb") as file:
            header, metadata = _read_header(content, source.name)
            # Checked first, so that a corpus named by mistake is not unpacked.
            _check_identity(source.name, metadata, kind)
            file.write(header)
            shutil.copyfileobj(content, file, _COPY_BYTES)
        yield copy


@contextmanager
def _unpacked(source: Input) -> Iterator[IO[bytes]]:
    try:
        with source.open() as stored:
            yield decompressed(stored)
    except EverlearnError as error:
        raise ModelFileError(str(error)) from error


def _header_metadata(source: Input) -> dict[str, str]:
    if _is_mappable(source):
        return _metadata(Path(source.location), source.name)
    with _unpacked(source) as content:
        return _read_header(content, source.name)[1]


def _read_header(content: IO[bytes], name: str) -> tuple[bytes, dict[str, str]]:
    """The start of a stream, and its metadata. The safetensors library reads only whole files."""
    prefix = content.read(_LENGTH_BYTES)
    if (length := int.from_bytes(prefix, "little")) > _MOST_HEADER_BYTES:
        raise _not_a_model(name, "header too large")
    text = content.read(length)
    try:
        metadata = json.loads(text).get("__metadata__", {})
        return prefix + text, {key: str(value) for key, value in metadata.items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise _not_a_model(name, "invalid header") from error


def _metadata(path: Path, name: str) -> dict[str, str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise _not_a_model(name, error) from error


def _not_a_model(name: str, reason: object) -> ModelFileError:
    return ModelFileError(
        f"{name} is not an everlearn model, or is cut short or damaged ({reason})"
    )


def _check_identity(path: str, metadata: dict[str, str], kind: str) -> None:
    version = metadata.get("everlearn_format", "")
    if not version.isdecimal() or len(version) > 9:
        raise ModelFileError(f"{path} is a safetensors file, but not an everlearn model")
    if int(version) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} is in the newer format {version}, and this everlearn reads format "
            f"{FORMAT_VERSION}; upgrade everlearn to open it"
        )
    if metadata.get("kind") != kind:
        raise ModelFileError(f"{path} holds a {metadata.get('kind')!r} model, not a {kind!r} model")
