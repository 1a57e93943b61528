"""Ending a command on a signal, in a way that removes its temporary files."""

import signal
import threading
import traceback
from types import FrameType

_RETRY_SECONDS = 0.01


def ending_signals() -> list[signal.Signals]:
    """Those that ask a command to end. One that is ignored stays so, or nohup would not work."""
    asking = (each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP"))
    return [each for each in asking if signal.getsignal(each) != signal.SIG_IGN]


def unwind(number: int, frame: FrameType | None) -> None:
    """A handler that raises. The same signal again ends the process at once."""
    callers = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
    if any(name.startswith("llvmlite.binding") for name in callers):
        # LLVM calls back into Python, where an exception is lost and spoils the compilation.
        threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
        return
    signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
