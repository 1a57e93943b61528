"""A graph that runs in real time on a thread of its own."""

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from everlearn.core.errors import EverlearnError
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation

Result = TypeVar("Result")

_SLICE = 0.002  # seconds of work, and so the longest that a request waits
_MOST_BEHIND = 1.0  # seconds; time lost beyond this is not made up


class Live:
    """Ticks a graph with or without input. Requests are slipped in between two ticks.

    >>> from everlearn.graph import Graph
    >>> with Graph("gates").live(ticks_per_second=10_000) as running:
    ...     answers = [running.ask((1, 0, 0, 0, 0, 1, 1), expected=1) for _ in range(3)]
    >>> answers[-1]
    1

    The graph may be saved while it runs.
    """

    def __init__(self, graph: Simulation, ticks_per_second: float | None) -> None:
        speed = math.inf if ticks_per_second is None else ticks_per_second
        if not isinstance(speed, int | float) or not speed > 0:
            raise EverlearnError(f"ticks_per_second must be above 0, not {ticks_per_second!r:.40}")
        self.graph, self._speed, self._frame = graph, float(speed), graph._silence
        self._requests: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._entrance, self._stopped = threading.Lock(), False
        self._outputs = self._tick(1)  # This compiles, before the clock starts.
        self._thread = threading.Thread(target=self._keep_running, name="graph", daemon=True)
        self._thread.start()

    @property
    def outputs(self) -> Floats:
        """The latest activity of the output neurons."""
        return self.graph._in_target_units(self._outputs)[0]

    def show(self, inputs: ArrayLike | None) -> None:
        """Hold the input neurons at these values from now on. None is silence."""
        frame = self.graph._silence if inputs is None else self.graph._rows([inputs])
        self._request(lambda: setattr(self, "_frame", frame))

    def reward(self, amount: float) -> None:
        self._request(lambda: self.graph.reward(amount))

    def ask(self, bits: Sequence[float], expected: int | None = None) -> int | None:
        """One trial, as `Graph.ask`. Its ticks run at once, on top of those of the clock."""
        return self._request(lambda: self.graph.ask(bits, expected))

    def stop(self) -> None:
        """Let the thread finish the requests that it has, and end."""
        with self._entrance:
            self._stopped = True
            self._requests.put(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.stop()

    def _request(self, work: Callable[[], Result]) -> Result:
        outcome: Future[Result] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        with self._entrance:
            if self._stopped:
                raise EverlearnError("this graph has been stopped; call live() again")
            self._requests.put(perform)
        return outcome.result()

    def _tick(self, ticks: int) -> Any:
        with self.graph._turn:
            outputs = self.graph._step(self._frame, ticks)
            self.graph._watch(may_rest=self._frame is self.graph._silence)
        return outputs

    def _keep_running(self) -> None:
        reached, stretch = time.monotonic(), 1  # the time that the ticks so far stand for
        while True:
            started = time.monotonic()
            reached = max(reached, started - _MOST_BEHIND)
            owed = math.inf if self._speed == math.inf else (started - reached) * self._speed
            due = int(min(stretch, owed))
            if due > 0:
                self._outputs = self._tick(due)
                reached += due / self._speed
                fitting = due * _SLICE / max(time.monotonic() - started, 1e-6)
                stretch = max(1, min(2 * stretch, int(fitting)))
            try:
                request = self._requests.get(block=due <= 0, timeout=_SLICE)
            except queue.Empty:
                continue
            if request is None:
                return
            request()
