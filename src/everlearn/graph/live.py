"""A graph that runs in real time on a thread of its own."""

import math
import queue
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph.answers import Answer
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation

Result = TypeVar("Result")

_SLICE = 0.002  # seconds of work, and so the longest that a request waits
_MOST_BEHIND = 1.0  # seconds; time lost beyond this is not made up
_TAGS_KEPT = 4096

Credit = NDArray[np.uint8]
"""A bit for each neuron: whether it had a part in one answer."""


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
        self._latest: Credit | None = None
        self._tagged: dict[Hashable, Credit] = {}
        self._shown_since, self._shown_tag = graph.ticks, cast(Hashable, None)
        self._showing_is_latest = False
        self._outputs = self._tick(1)  # This compiles, before the clock starts.
        self._thread = threading.Thread(target=self._keep_running, name="graph", daemon=True)
        self._thread.start()

    @property
    def outputs(self) -> Floats:
        """The latest activity of the output neurons."""
        return self.graph._in_target_units(self._outputs)[0]

    def show(self, inputs: ArrayLike | None, tag: Hashable = None) -> None:
        """Hold the input neurons at these values from now on. None is silence.

        `tag` names the graph's response, for `reward`.
        """
        frame = self.graph._silence if inputs is None else self.graph._rows([inputs])
        _check_tag(tag)
        self._request(lambda: self._show(frame, tag))

    def ask(
        self, bits: Sequence[float], expected: Answer | None = None, tag: Hashable = None
    ) -> Answer | None:
        """One trial, as `Graph.ask`. Its ticks run at once, on top of those of the clock.

        `tag` names the answer, for `reward`.
        """
        _check_tag(tag)
        return self._request(lambda: self._ask(bits, expected, tag))

    def reward(self, amount: float, tag: Hashable = None) -> None:
        """Reward the latest answer or shown input, however long ago, or the one with this tag."""
        _check_tag(tag)
        self._request(lambda: self._reward(amount, tag))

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

    def _show(self, frame: Floats, tag: Hashable) -> None:
        if self._frame is not self.graph._silence:
            credit = self._response()
            self._keep(credit, self._shown_tag)
            if self._showing_is_latest:
                self._latest = credit
        self._frame, self._shown_since, self._shown_tag = frame, self.graph.ticks, tag
        self._showing_is_latest = frame is not self.graph._silence

    def _ask(self, bits: Sequence[float], expected: Answer | None, tag: Hashable) -> Answer | None:
        with self.graph._turn:
            start, answer = self.graph.ticks, self.graph.ask(bits, expected)
            self._latest, self._showing_is_latest = self._credit(self.graph.ticks - start), False
        self._keep(self._latest, tag)
        return answer

    def _reward(self, amount: float, tag: Hashable) -> None:
        graph, recency = self.graph, self.graph._net.recency
        if tag is not None and graph.spec.acts:
            raise EverlearnError("an actor's traces decide what a reward is for; give it no tag")
        still_shown = self._showing_is_latest if tag is None else tag == self._shown_tag
        if still_shown:
            credit: Credit | None = self._response()
        elif tag is None or tag in self._tagged:
            credit = self._latest if tag is None else self._tagged[tag]
        else:
            raise EverlearnError(f"none of the last {_TAGS_KEPT:,} tags is {tag!r:.40}")
        with graph._turn:
            present = recency.copy()
            try:
                if credit is not None:
                    recency[:] = np.unpackbits(credit, count=len(recency))
                graph.reward(amount)
            finally:
                recency[:] = present

    def _response(self) -> Credit:
        """To the input being shown. Its first ticks still carry the echo of the one before."""
        echo = len(self.graph.neurons)
        return self._credit(max(1, self.graph.ticks - self._shown_since - echo))

    def _credit(self, ticks: int) -> Credit:
        """The neurons that were active in the last ticks, and within the model's window."""
        net = self.graph._net
        return np.packbits(net.recency > max(0, net.head.window - ticks))

    def _keep(self, credit: Credit, tag: Hashable) -> None:
        if tag is not None:
            self._tagged.pop(tag, None)
            self._tagged[tag] = credit
        if len(self._tagged) > _TAGS_KEPT:
            del self._tagged[next(iter(self._tagged))]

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


def _check_tag(tag: Hashable) -> None:
    try:
        hash(tag)
    except TypeError as error:
        raise EverlearnError(f"a tag is a number, a string or a tuple, not {tag!r:.40}") from error
