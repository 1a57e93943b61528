"""`evolve`: from a table, a fitness function or an environment to a graph that does well at it."""

import copy
import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from everlearn.core.errors import EverlearnError, real_number, whole_number
from everlearn.core.paths import PathLike
from everlearn.graph import environments, proving, search
from everlearn.graph.acting import is_unscaled, note_inputs
from everlearn.graph.answers import Answers
from everlearn.graph.inputs import question_frames
from everlearn.graph.joining import side_by_side
from everlearn.graph.loading import Model, load_spec, shipped
from everlearn.graph.model import Graph
from everlearn.graph.spec import Spec
from everlearn.graph.tables import TruthTable, as_table, name_columns

if TYPE_CHECKING:
    from everlearn.graph.environments import Environment

MOST_POPULATION = 100_000
# A step of a vectorised environment costs little more for 500 graphs than for 100.
_POPULATION, _POPULATION_TOGETHER = 100, 500
_GENERATIONS = {"bits": 20_000, "table": 2000, "function": 200, "environment": 100}

_log = logging.getLogger(__name__)


def evolve(
    task: "PathLike | Mapping[Any, Any] | Callable[[Graph], float] | Environment",
    seed: int = 0,
    *,
    model: Model | Graph | None = None,
    inputs: int | None = None,
    outputs: int | None = None,
    goal: float | None = None,
    neurons: int | None = None,
    rule: str = "error",
    sequential: bool = False,
    listen: int = 80,
    population: int | None = None,
    generations: int | None = None,
    threads: int | None = None,
    progress: search.Progress | None = None,
) -> Graph:
    """Breed graphs until one solves a task, and return it.

    A table of bits gives a spiking graph that is proved right for any order of questions. A table
    that is not solved is an error. Other tasks return the best graph found.

    >>> half_adder = {(0, 0): (0, 0), (0, 1): (1, 0), (1, 0): (1, 0), (1, 1): (0, 1)}
    >>> evolve(half_adder).ask((1, 1))
    (0, 1)

    Args:
        task: a mapping from inputs to answers, a gate's name, or a column such as "0110"; or a
            CSV file, or a table from `read_table`; or a function that takes a graph and returns
            its fitness; or a Gymnasium environment or id.
        seed: fixes the result, whatever the number of threads.
        model: a graph or a model to start from. Its weights and thresholds evolve, in a copy.
        inputs: how many the graph has, for a fitness function with no model.
        outputs: likewise.
        goal: the fitness or mean reward at which to stop. None means an environment's threshold.
        neurons: in all, if there is no model. A table of bits takes up to 32 for each part of its
            answer, and None means 20, or 32 for over eight rows. Otherwise eight are hidden.
        rule: for bits, how graphs learn in life. "error" learns from mistakes only. "paper" is
            CNG's always-on rule, which goes on to forget. "none" leaves it all to evolution.
        sequential: show the bits one after another, on one input.
        listen: for bits, how many of the last silent ticks count. With fewer, the answer is held.
        population: how many graphs live at a time. None means 100, or 500 if they play at once.
        generations: the most to run. None means 20,000 for bits, 2,000 for other tables, 200 for
            a function and 100 for an environment.
        threads: for bits. None means one for each processor.
        progress: called with the generation and its best fitness.
    """
    seed = whole_number("seed", seed, 0)
    sized = population is not None
    population = whole_number(
        "population", population if sized else _POPULATION, search.SURVIVING, MOST_POPULATION
    )
    goal = None if goal is None else real_number("goal", goal, -math.inf, math.inf)
    table = TruthTable()
    if is_environment(task) or callable(task):
        kind = "environment" if is_environment(task) else "function"
    else:
        table = as_table(task)
        kind = "bits" if table.of_bits and model is None else "table"
    _refuse(
        "a table of bits, with no model",
        kind == "bits",
        rule=rule != "error",
        sequential=sequential,
        listen=listen != 80,
    )
    _refuse(
        "a fitness function",
        kind == "function",
        inputs=inputs is not None,
        outputs=outputs is not None,
    )
    _refuse("a fitness function or an environment", not table, goal=goal is not None)
    _refuse("a graph with no model", model is None, neurons=neurons is not None)
    most = (
        _GENERATIONS[kind] if generations is None else whole_number("generations", generations, 1)
    )

    if kind == "bits":
        options = proving.Options(
            seed, neurons, rule, sequential, listen, population, most, threads
        )
        parts = [proving.evolve(part, options, progress) for part in table.parts()]
        return name_columns(side_by_side(parts) if table.of_tuples else parts[0], table)
    if kind == "table":
        ancestor = _for_table(table, model, seed, neurons)
        best, solved = search.search(
            ancestor, search.by_table(ancestor, table, seed), population, most, seed, progress
        )
        if not solved:
            raise EverlearnError(
                f"no graph solved the table in {most:,} generations; allow more generations or "
                "neurons, or for noisy data, train a readout"
            )
        return name_columns(best, table)
    if callable(task) and kind == "function":
        if model is None and None in (inputs, outputs):
            raise EverlearnError("a fitness function needs inputs and outputs, or a model")
        ancestor = _ancestor(model, seed, neurons, inputs, outputs)
        judge = search.by_function(ancestor, task, goal)
        best, solved = search.search(ancestor, judge, population, most, seed, progress)
    else:
        with environments.opened(cast("str | Environment", task)) as env:
            goal = env.spec.reward_threshold if goal is None and env.spec else goal
            ancestor = _ancestor(model, seed, neurons, *environments.sizes(env))
            arena = environments.Arena(ancestor, env, isinstance(task, str), goal, seed)
            if arena.together and not sized:
                population = _POPULATION_TOGETHER
            best, solved = search.search(ancestor, arena, population, most, seed, progress)
    if goal is not None and not solved:
        message = "No graph reached the goal of %g in %d generations; this is the last one's best"
        _log.warning(message, goal, most)
    return best


def is_environment(task: object) -> bool:
    """Whether a task is a Gymnasium environment, or an id such as CartPole-v1."""
    return bool(re.search(r"-v\d+$", task)) if isinstance(task, str) else hasattr(task, "step")


def _refuse(purpose: str, applies: bool, **given: bool) -> None:
    for name, is_given in given.items():
        if is_given and not applies:
            raise EverlearnError(f"{name} is only for {purpose}")


def _spec_of(model: Model | Graph | None) -> Spec:
    if isinstance(model, Graph):
        return model.spec
    return load_spec(shipped("policy") if model is None else model)


def _ancestor(
    model: Model | Graph | None,
    seed: int,
    neurons: int | None,
    inputs: int | None,
    outputs: int | None,
) -> Graph:
    """A graph at rest, of the task's sizes. Only a model that is not yet built can be resized."""
    spec = _spec_of(model)
    if not spec.with_role("output"):
        raise EverlearnError("the model needs an output region")
    settings: dict[str, Any] = {"seed": seed}
    for role, given in (("input", inputs), ("output", outputs)):
        if given is None or whole_number(f"{role}s", given, 1) == spec.size_of(role):
            continue
        if isinstance(model, Graph) or len(names := spec.with_role(role)) != 1:
            raise EverlearnError(
                f"size mismatch: the graph has {spec.size_of(role)} {role}s, "
                f"but the task needs {given}"
            )
        settings[f"regions.{names[0]}.size"] = int(given)
    if neurons is not None and inputs and outputs:
        ends = int(inputs + outputs)
        settings["regions.hidden.size"] = whole_number("neurons", neurons, ends + 1) - ends
    if not isinstance(model, Graph):
        return Graph(spec, settings=settings)
    graph = copy.copy(model)
    graph.reset(truncated=True)
    graph._solved = None  # Its descendants' activity will not be what the readout's sums are of.
    return graph


def _for_table(
    table: TruthTable, model: Model | Graph | None, seed: int, neurons: int | None
) -> Graph:
    spec = _spec_of(model)
    sizes, width = [part.outputs for part in table.parts()], len(next(iter(table)))
    inputs = spec.trial.clock + width // spec.trial.sequence
    graph = _ancestor(model, seed, neurons, inputs, sum(sizes))
    graph._answers = Answers(parts=sizes if table.of_tuples else [])
    if is_unscaled(graph._net):
        note_inputs(
            graph._block, np.concatenate([question_frames(graph.spec, row) for row in table])
        )
    return graph
