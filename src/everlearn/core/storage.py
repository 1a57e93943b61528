"""Where bytes come from, other than a plain file: a URL, a pipe or an archive."""

import io
import posixpath
import re
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import IO, Any

from everlearn.core.errors import EverlearnError

# Text packs 3 to 10 times and logs up to about 100; deflate cannot pass 1,032.
UNPACKED_RATIO = 250
UNPACKED_BYTES = 256 << 20
"""An archive may unpack to this much, or to UNPACKED_RATIO times its size if that is more."""

_CONNECT_SECONDS, _SILENT_SECONDS = 30, 300  # aiohttp's own, but for each read and not in all.
_COPY_BYTES = 1 << 20
_ARCHIVE_NAME = re.compile(r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec  # Only URLs pay for this import.

    protocol = url.partition("://")[0]
    if protocol not in ("http", "https"):
        return fsspec.url_to_fs(url)
    import aiohttp

    patience = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
    configured = fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})
    return fsspec.url_to_fs(
        url, client_kwargs={"timeout": patience, "trust_env": True} | configured
    )


class Guarded(io.RawIOBase):
    """A file whose every read runs within `guard`, so that its failures keep their own cause."""

    def __init__(self, file: Any, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self._file, self._guard = file, guard

    def readable(self) -> bool:
        """Always."""
        return True

    def seekable(self) -> bool:
        """Whether the file is."""
        return self._file.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move, and return the new position."""
        self._file.seek(offset, whence)
        return self._file.tell()

    def tell(self) -> int:
        """The position, which even a stream knows."""
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer`, and return how much of it."""
        with self._guard():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Pipe:
    """A stream whose start can be read again: what is read while `remembers` is true is kept."""

    def __init__(self, stream: AbstractContextManager[Any]) -> None:
        stack = ExitStack()
        self.file, self.start, self.remembers = stack.enter_context(stream), bytearray(), False
        weakref.finalize(self, stack.close).atexit = False


class Replay(io.RawIOBase):
    """What a pipe has kept, and then the rest of it."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        """Always."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer` with what has arrived, and return how much of it."""
        pipe = self._pipe
        if not (data := pipe.start[self._position : self._position + len(buffer)]):
            data = pipe.file.read1(len(buffer))
            if pipe.remembers:
                pipe.start += data
        self._position += len(data)
        buffer[: len(data)] = data
        return len(data)


def is_archive(name: str) -> bool:
    """Whether a name promises a zip or tar file."""
    return bool(_ARCHIVE_NAME.search(name))


def check_unpacked(name: str, stored: int, unpacked: int) -> None:
    """Refuse an archive of `stored` bytes that is built to fill the disk or the memory."""
    if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * stored):
        raise EverlearnError(
            f"{name} unpacks to more than the limit, which is {UNPACKED_BYTES >> 20} MiB or "
            f"{UNPACKED_RATIO} times its size; unpack it yourself if that is right"
        )


class OpenArchive:
    """The files in a zip or tar archive, to be read in any order. Links and devices are left out.

    A compressed stream cannot go back, so `content` is first copied to a temporary file, unless
    `path` says where it lies plainly.
    """

    def __init__(self, name: str, size: int, content: IO[bytes], path: str | None) -> None:
        import tarfile
        import zipfile

        stack = ExitStack()
        weakref.finalize(self, stack.close)
        file = stack.enter_context(open(path, "rb") if path else tempfile.TemporaryFile())  # noqa: SIM115
        while not path and (piece := content.read(_COPY_BYTES)):
            file.write(piece)
            check_unpacked(name, size, file.tell())
        file.seek(0)
        self._open: Callable[[Any], Any]
        listed: list[tuple[str, int, Any]]
        if name.lower().endswith(".zip"):
            zipped = stack.enter_context(zipfile.ZipFile(file))
            listed = [(at.filename, at.file_size, at) for at in zipped.filelist if not at.is_dir()]
            self._open = zipped.open
        else:
            tarred = stack.enter_context(tarfile.TarFile(fileobj=file))
            listed = [(at.name, at.size, at) for at in tarred if at.isfile()]
            self._open = tarred.extractfile
            file.seek(tarred.offset)  # tarfile takes a damaged header for the end.
            if any(file.read(tarfile.BLOCKSIZE)):
                raise tarfile.ReadError("a header is cut off or damaged")
        check_unpacked(name, size, sum(length for _, length, _ in listed))
        self.sizes: dict[str, int] = {}
        self._entries: dict[str, Any] = {}
        self.lock = threading.Lock()
        """Held for each read, since all members share one position in the file."""
        for stored_name, length, entry in listed:
            # Anchored at the root, so that no name leads out of an output folder.
            inner = posixpath.normpath("/" + stored_name.replace("\\", "/")).lstrip("/")
            self.sizes[inner], self._entries[inner] = length, entry

    def open(self, path: str) -> IO[bytes]:
        """One of the files in `sizes`."""
        with self.lock:
            return self._open(self._entries[path])
