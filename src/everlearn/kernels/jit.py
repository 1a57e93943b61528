"""How kernels are compiled and cached.

Kernels are serial, release the GIL and allocate nothing: ordinary threads run them, and ordinary
classes own their arrays. Without allocation they need no reference counts, which would otherwise
cost an atomic operation for every array passed to a helper.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
import xxhash
from numba.core import event

from everlearn.kernels.internals import NO_REFERENCE_COUNTS, cache_in

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **NO_REFERENCE_COUNTS}
_kernels: set[object] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the machine code on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("everlearn"))
    cache_in(root / _fingerprint(Path(inspect.getfile(function)).parent), compiled)
    _kernels.add(compiled)
    return cast(Function, compiled)


def part(function: Function) -> Function:
    """Compile a function that only kernels call, and inline it into them."""
    compile_part = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
    return cast(Function, compile_part(function))


@functools.cache
def _fingerprint(package: Path) -> str:
    """Name a cache folder after all that a kernel can depend on; Numba checks only its own file.

    That is this package and the kernel's own. A test keeps kernels from using anything else.
    """
    digest = xxhash.xxh3_64(str(numba.config.BOUNDSCHECK).encode())
    for source in (*sorted(Path(__file__).parent.glob("*.py")), *sorted(package.rglob("*.py"))):
        digest.update(source.read_bytes())
    return digest.hexdigest()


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
