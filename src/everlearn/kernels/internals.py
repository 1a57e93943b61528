"""All that is imported from outside Numba's documented interface.

Any release of Numba may change these, so pyproject.toml bounds its version. Before raising the
bound, run tests/kernels and tests/stream. `fast_linear` does the same for PyTorch.
"""

import contextlib
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching, cgutils
from numba.core.runtime import rtsys
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.np.arrayobj import populate_array

__all__ = [
    "NO_REFERENCE_COUNTS",
    "AbstractTemplate",
    "AttributeTemplate",
    "cache_in",
    "cgutils",
    "infer_global",
    "populate_array",
    "signature",
]

NO_REFERENCE_COUNTS = {"_nrt": False}
"""An option of `numba.njit`. The function can then allocate nothing."""

_log = logging.getLogger(__name__)


def cache_in(folder: Path, compiled: Any) -> None:
    """Keep a compiled function's machine code in a folder, and rebuild it if it gets damaged."""
    configured = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        # With no writable folder anywhere, compiling on every run is the only way to work.
        with contextlib.suppress(RuntimeError):
            compiled._cache = _Cache(compiled.py_func)
    finally:
        numba.config.CACHE_DIR = configured


class _CheckedFiles(caching.IndexDataCacheFile):
    """Stores a checksum with machine code, since running damaged code could do anything."""

    def _save_data(self, name: str, data: Any) -> None:
        pickled = self._dump(data)
        super()._save_data(name, (xxhash.xxh3_64_digest(pickled), pickled))

    def _load_data(self, name: str) -> Any:
        checksum, pickled = super()._load_data(name)
        if checksum != xxhash.xxh3_64_digest(pickled):
            raise ValueError("its checksum does not match")
        return pickle.loads(pickled)


class _Cache(caching.FunctionCache):
    """Loads machine code without first importing all that Numba could compile, SciPy included."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, types: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return self._load_overload(types, context)
        except Exception as error:  # Unpickling a damaged file can raise any error at all.
            _log.debug("Discarding a damaged kernel in %s: %r", self.cache_path, error)
        try:
            self.flush()
        except OSError:
            self.disable()  # Saving would read the damaged index again.
        return None
