"""`Simulation`: the part of `Graph` that training and the live thread build on."""

import contextlib
import copy
import logging
import threading
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.locks import ReadWriteLock
from everlearn.core.model_file import Snapshot
from everlearn.graph import kernels
from everlearn.graph.acting import end_episode
from everlearn.graph.answers import Answer, Answers
from everlearn.graph.building import Layout
from everlearn.graph.health import diagnose
from everlearn.graph.inputs import Coding, as_rows, question_frames
from everlearn.graph.loading import Model, load_spec
from everlearn.graph.net import NOBODY, Floats, Net
from everlearn.graph.readout import Solved
from everlearn.graph.spec import LARGEST, Spec
from everlearn.kernels.arrays import aligned_zeros

_QUESTIONS_KEPT = 4096
_WORK_AT_ONCE = 1 << 33  # ticks times bytes of graph in one kernel call, so that Ctrl-C is heard
_NO_RESETS, _NOTHING_WANTED = np.zeros(0, bool), np.zeros((0, 0), np.float32)

_log = logging.getLogger(__name__)


class _ExclusiveLock(ReadWriteLock):
    """Nearly every use changes a graph, and a plain lock costs a twentieth as much."""

    def __init__(self) -> None:
        self._plain = threading.RLock()

    def writing(self) -> Any:
        return self._plain

    reading = writing


class Simulation(Learner):
    """A graph's state and its ticks. `Graph` adds training and running in real time."""

    kind = "graph"
    _warned: str

    def __init__(
        self,
        model: Model = "cng",
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        seeding = {} if seed is None else {"seed": whole_number("seed", seed, 0)}
        layout = Layout(load_spec(model, {**(settings or {}), **seeding}))
        self._adopt(layout, layout.new_net())

    @property
    def spec(self) -> Spec:
        """The validated model file."""
        return self._layout.spec

    @property
    def ticks(self) -> int:
        """How many ticks it has run since it was made."""
        return self._life[0]

    @property
    def neurons(self) -> dict[str, int]:
        """How many neurons each region has now, in the order in which they are numbered."""
        return dict(zip(self._layout.names, self._net.alive.tolist(), strict=True))

    @property
    def labels(self) -> list[Any]:
        """The class that each output stands for, once a readout has been trained on classes."""
        return list(self._coding.labels)

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        """The names of the inputs and of the answers, if they came from a file."""
        return list(self._coding.columns), list(self._answers.names)

    @property
    def edge_count(self) -> int:
        """How many weights are not zero."""
        return int(np.count_nonzero(self._net.weights))

    @property
    def size(self) -> int:
        """How many bytes the graph takes in memory."""
        return self._block.nbytes

    @property
    def learning(self) -> bool:
        """Set this to False to freeze weights, thresholds and wiring. It is not saved."""
        return not self._net.head.frozen

    @learning.setter
    def learning(self, on: bool) -> None:
        with self._turn:
            self._net.head.frozen = not on

    def ask(self, bits: Sequence[float], expected: Answer | None = None) -> Answer | None:
        """Run one trial, and return the output that fired most, or None for silence or a tie.

        The clock and `bits` are held for 20 ticks, and the answer is taken from the 80 silent
        ticks that follow. It is a tuple if the graph's table had tuples. Given `expected`, the
        graph is then rewarded or punished.
        """
        try:
            frames = self._questions[bits]
        except (KeyError, TypeError):
            frames = self._new_question(bits)
        if self._answers.parts or self._answers.tuples or self._at_once:
            return self._ask_by_votes(frames, expected)
        if expected is None:
            expected = NOBODY
        elif type(expected) is not int or not 0 <= expected < len(self._outputs):
            expected = self._answers.checked(expected, len(self._outputs))
        with self._turn:
            answer = kernels.trial(
                self._block, frames, cast(int, expected), self._general, self._extras
            )[0]
            if self._life[0] >= self._next_check:
                self._watch(may_rest=answer != NOBODY)
        return None if answer == NOBODY else answer

    def reward(self, amount: float) -> None:
        """Reward what the graph has just done, or punish it with a negative amount."""
        amount = _checked_amount("a reward", amount)
        with self._turn:
            if not self._hears_rewards:
                if self._warned != "deaf":
                    self._warned = "deaf"
                    _log.warning(
                        'a reward changes nothing here, since no edge has the rule "reward" or '
                        '"actor"; start from the model "agent" or "gates"'
                    )
            elif not kernels.reinforce(self._block, amount) and self._warned != "late":
                self._warned = "late"
                _log.warning(
                    "a reward was lost, since no neuron had been active in the last %d ticks; "
                    "give it sooner, or raise reward.window",
                    self._net.head.window,
                )

    def release(self, chemical: str, amount: float) -> None:
        """Raise the level of one of the model's chemicals. It then decays to its baseline."""
        names = list(self.spec.chemistry)
        if chemical not in names:
            raise EverlearnError(f"no chemical is called {chemical!r} (the model has {names})")
        with self._turn:
            self._net.surplus[names.index(chemical)] += _checked_amount("an amount", amount)

    def run(self, ticks: int, inputs: ArrayLike | None = None) -> Floats:
        """Run with the inputs held, or silent. Return the last activity of the outputs."""
        ticks = whole_number("ticks", ticks, 1)
        frames = self._silence if inputs is None else self._rows([inputs])
        stretch = 1 + _WORK_AT_ONCE // self.size
        with self._turn:
            for done in range(0, ticks, stretch):
                outputs = self._step(frames, min(stretch, ticks - done))
            self._watch(may_rest=inputs is None and self._life[1] > 0)  # between two trials
        return self._in_target_units(outputs)[0]

    def feed(self, steps: ArrayLike, ticks: int | None = None, *, every: bool = False) -> Floats:
        """Give rows of input one after another. Return the outputs' activity after each.

        Args:
            steps: one row for each step, with a number for each input neuron.
            ticks: how long a row is held. None means the readout's setting, or one tick.
            every: return the activity of every neuron.
        """
        frames = self._rows(steps)
        ticks = self._layout.step_ticks if ticks is None else whole_number("ticks", ticks, 1)
        with self._turn:
            record = self._step(frames, ticks, self._living() if every else None)
            self._watch()
        return record if every else self._in_target_units(record)

    def reset(self, *, truncated: bool = False) -> None:
        """Return the neural state to rest. What has been learned stays.

        For a graph that acts, this ends the episode. Say if it was `truncated`, as by a time limit:
        the graph then does not learn that no more reward was to come.
        """
        with self._turn:
            if len(self._net.episode) and self.learning and not truncated:
                end_episode(self._block)
            self._net.running[:] = 0

    def check(self) -> None:
        """Raise an error if the graph has fallen silent or is seizing."""
        with self._turn:
            if problem := diagnose(self._layout, self._net):
                raise EverlearnError(problem)

    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats]:
        """The source, target and weight of every edge. Neurons are numbered as in `neurons`."""
        with self._turn:
            sources, targets, slots = self._layout.slots(self._net)
            weights = self._net.weights[slots]
            numbers = np.searchsorted(self._living(), [sources, targets])
        return numbers[0][weights != 0], numbers[1][weights != 0], weights[weights != 0]

    def frozen_copy(self) -> Self:
        """A graph in the same state that does not learn, for measuring."""
        twin = copy.copy(self)
        twin.learning = False
        return twin

    def describe(self) -> list[Fact]:
        """Its size, age, regions and labels."""
        regions = list(self.neurons.items())
        return [
            Fact("neurons", sum(self.neurons.values())),
            Fact("edges", self.edge_count),
            Fact("ticks", self.ticks),
            Fact("generations", len(self.history) or None),
            Fact("regions", [{"name": name, "neurons": n} for name, n in regions], rows=regions),
            Fact("inputs", self.columns[0] or None, ", ".join(self.columns[0])),
            Fact("answers", self.columns[1] or None, ", ".join(self.columns[1])),
            Fact("labels", self.labels or None, rows=[[label] for label in self.labels]),
        ]

    def __repr__(self) -> str:
        return (
            f"<Graph: {sum(self.neurons.values()):,} neurons, {self.edge_count:,} edges, "
            f"{self.ticks:,} ticks old>"
        )

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        with self._turn:
            block = aligned_zeros(self.size, np.uint8)
            block[:] = self._block
            twin._adopt(self._layout, Net(block))
            twin._coding, twin._answers, twin._solved = self._coding, self._answers, self._solved
        twin.history, twin.learning, twin._watched = self.history.copy(), True, self._watched
        return twin

    def _adopt(self, layout: Layout, net: Net) -> None:
        super().__init__()
        self._lock = _ExclusiveLock()
        self._turn: threading.RLock = self._lock.writing()
        self._coding, self._answers = Coding(), Answers()
        self._solved: Solved | None = None
        self._next_check, self._warned = 0, ""
        self._watched = bool(layout.spec.trial.off)
        """Whether to warn of silence and seizures. A graph that answers at once may saturate."""
        self.history = np.zeros((0, 2), np.float32)
        """The best and the mean fitness of each generation, if the graph was evolved."""
        self._hold(layout, net)

    def _hold(self, layout: Layout, net: Net) -> None:
        self._layout, self._net, self._block = layout, net, net.block
        self._life = net.stored()["life"].data  # ticks and trials, quick to read
        self._general, self._extras = (None if layout.small else True), (layout.extras or None)
        self._outputs = layout.indices("output")
        self._silence = np.zeros((1, layout.spec.size_of("input")), np.float32)
        self._questions: dict[Any, Floats] = {}
        self._at_once, self._hears_rewards = not layout.spec.trial.off, layout.spec.hears_rewards
        self._frame, self._votes = self._silence.copy(), np.zeros(len(self._outputs), np.float32)
        self._action_ticks = layout.step_ticks if layout.spec.readout else layout.spec.trial.on

    def _step(
        self,
        frames: Floats,
        ticks: int,
        shown: NDArray[np.int64] | None = None,
        resets: NDArray[np.bool_] = _NO_RESETS,
        wanted: Floats = _NOTHING_WANTED,
        rate: float = 0.0,
    ) -> Floats:
        shown = self._outputs if shown is None else shown
        record = np.empty((len(frames), len(shown)), np.float32)
        switches, lead = (self._general, self._extras), ticks * self._coding.warmup
        kernels.run(
            self._block, frames, ticks, resets, lead, wanted, rate, shown, record, *switches
        )
        return record

    def _act(self, frames: Floats) -> int:
        """Choose an output at once, and leave each one's votes in `_votes`."""
        ticks, switches = self._action_ticks, (self._general, self._extras)
        return kernels.act(self._block, frames, ticks, self._votes, *switches)

    def _poll(self, frames: Floats) -> Floats:
        """Run a trial with no reward, and return each output's votes."""
        if self._at_once:
            self._act(frames)
            return self._votes
        kernels.trial(self._block, frames, NOBODY, self._general, self._extras)
        return self._net.tally[self._outputs]

    def _ask_by_votes(self, frames: Floats, expected: Any) -> Answer | None:
        if expected is not None:
            expected = self._answers.checked(expected, len(self._outputs))
        with self._turn:
            explores = len(self._net.episode) and self.learning
            answer = self._act(frames) if explores else self._answers.chosen(self._poll(frames))
            if expected is not None:
                pay = self.spec.reward
                kernels.reinforce(self._block, pay.right if answer == expected else -pay.wrong)
        return answer

    def _rows(self, steps: Any) -> Floats:
        rows = as_rows(steps, self._silence.shape[1])
        return self._coding.inputs.apply(rows) if self._coding.inputs else rows

    def _in_target_units(self, outputs: Floats) -> Floats:
        return self._coding.targets.undo(outputs) if self._coding.targets else outputs

    def _living(self) -> NDArray[np.int64]:
        firsts = self._net.regions["first"]
        return np.concatenate(list(map(np.arange, firsts, firsts + self._net.alive)))

    def _new_question(self, bits: Sequence[float]) -> Floats:
        # Lists and arrays cannot be looked up as they are.
        key: Any = bits.tolist() if isinstance(bits, np.ndarray) else bits
        key = tuple(key) if isinstance(key, list) else key
        try:
            return self._questions[key]
        except (KeyError, TypeError):
            frames = question_frames(self.spec, key)
        if isinstance(key, tuple) and len(self._questions) < _QUESTIONS_KEPT:
            with contextlib.suppress(TypeError):
                self._questions[key] = frames
        return frames

    def _watch(self, may_rest: bool = False) -> None:
        """Warn once of silence or a seizure. Checks thin out, since one costs many ticks."""
        ticks = self._life[0]
        if ticks >= self._next_check:
            self._next_check = ticks + min(ticks // 4, 100_000)
            problem = diagnose(self._layout, self._net, may_rest) if self._watched else None
            if problem and problem.partition(":")[0] != self._warned:
                _log.warning(problem)
                self._warned = problem.partition(":")[0]

    def _snapshot(self) -> Snapshot:
        settings = {"model": self.spec.as_table(), "answers": self._answers.settings()}
        arrays = self._net.stored() | self._coding.arrays() | {"history": self.history}
        if self._solved:
            arrays |= self._solved.arrays()
        # Some arrays are optional, so only a list can show that one has been lost.
        return Snapshot(settings | self._coding.settings() | {"arrays": list(arrays)}, arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        if missing := set(snapshot.settings.get("arrays", ())) - set(snapshot.arrays):
            raise KeyError(min(missing))
        try:
            spec = load_spec(dict(snapshot.settings["model"]))
            trained = snapshot.arrays["input_scaling"].size
            if trained and "warmup" not in snapshot.settings and spec.readout_rule == "ridge":
                # Version 0.1.0 kept no sums, so only the delta rule can build on what it learned.
                spec = load_spec(spec, {"readout.rule": "delta"})
            layout = Layout(spec)
        except EverlearnError as error:
            raise ValueError(error) from error
        graph = cls.__new__(cls)
        graph._adopt(layout, layout.restored_net(snapshot))
        graph.history = snapshot.array("history", np.float32, None, 2).copy()
        graph._coding = Coding.restored(snapshot, layout.spec)
        graph._answers = Answers.restored(snapshot.settings.get("answers", {}), len(graph._outputs))
        graph._solved = Solved.restored(snapshot, layout)
        return graph


def _checked_amount(what: str, amount: Any) -> float:
    if not isinstance(amount, Real) or not abs(float(amount)) <= LARGEST:
        raise EverlearnError(f"{what} must be a number within a million of 0, not {amount!r:.40}")
    return float(amount)
