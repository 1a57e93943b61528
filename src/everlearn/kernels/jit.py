"""How kernels are compiled and cached.

Kernels are serial, release the GIL and allocate nothing: ordinary threads run them, and ordinary
classes own their arrays. Without allocation they need no reference counts, which would otherwise
cost an atomic operation for every array passed to a helper.
"""

import contextlib
import functools
import inspect
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
import xxhash
from numba.core import caching, event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_COMPILER_IMPORT = re.compile(rb"^(from|import) (numba|everlearn\.core\.(jit|simd))", re.MULTILINE)
_PLAIN_INGREDIENTS = "arrays", "packed", "scalars"
"""Modules that kernels take constants and types from, though they import no compiler."""
_kernels: set[object] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the machine code on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    configured = numba.config.CACHE_DIR
    root = Path(configured or platformdirs.user_cache_dir("everlearn"))
    numba.config.CACHE_DIR = str(root / _fingerprint(Path(inspect.getfile(function)).parent))
    try:
        # With no writable folder anywhere, compiling on every run is the only way to work.
        with contextlib.suppress(RuntimeError):
            compiled._cache = _Cache(function)
    finally:
        numba.config.CACHE_DIR = configured
    _kernels.add(compiled)
    return cast(Function, compiled)


def part(function: Function) -> Function:
    """Compile a function that only kernels call, and inline it into them."""
    compile_part = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
    return cast(Function, compile_part(function))


class _Cache(caching.FunctionCache):
    """Loads machine code without first importing all that Numba could compile, SciPy included."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None


@functools.cache
def _fingerprint(package: Path) -> str:
    """Name a cache folder after all that a kernel can depend on; Numba checks only its own file."""
    digest = xxhash.xxh3_64(str(numba.config.BOUNDSCHECK).encode())
    for source in (*_core_kernel_sources(), *sorted(package.rglob("*.py"))):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _core_kernel_sources() -> list[Path]:
    """The modules of core whose code or constants can be compiled into a kernel."""
    return [
        source
        for source in sorted(Path(__file__).parent.glob("*.py"))
        if source.stem in _PLAIN_INGREDIENTS or _COMPILER_IMPORT.search(source.read_bytes())
    ]


class _CompileNotice(event.Listener):
    """Logs the first compilation of a process, so that the pause has an explanation."""

    announced = False

    def on_start(self, started: event.Event) -> None:
        if not self.announced and started.data["dispatcher"] in _kernels:
            self.announced = True
            logging.getLogger(__name__).info("Compiling kernels; later runs will reuse them...")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
