"""Running tasks through joblib, each only once, however often the job is stopped and rerun."""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from everlearn.core.errors import EverlearnError
from everlearn.io.output import writing
from everlearn.jobs.collecting import collect_rarely

Result = TypeVar("Result")
Workers = Callable[[], AbstractContextManager[int]]
"""Selects joblib's back end for as long as it is entered, and gives the number of workers."""

_ATTEMPTS = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task(Generic[Result]):
    """Work that leaves a record when it has finished."""

    name: str
    work: Callable[[], bytes]
    """Does the work, and returns its record."""
    parse: Callable[[bytes], Result | None]
    """Reads a record. None means out of date; ValueError, TypeError or LookupError, damaged."""
    path: Path | None
    """Where the record is kept, under a name that stands for all that it depends on."""


def run_once(
    tasks: Sequence[Task[Result]], workers: Workers, noun: str, *, reuse: bool = True
) -> Generator[Result, None, None]:
    """Yield each task's result in order, from its record if it has one and `reuse` is true.

    A task that fails stops the job. One whose worker dies is tried again. `noun` is what messages
    call a task.
    """
    stored = [_stored(task, noun) if reuse else None for task in tasks]
    waiting = [task for task, result in zip(tasks, stored, strict=True) if result is None]
    if len(waiting) < len(tasks):
        _log.info("Reusing %d of %d %ss", len(tasks) - len(waiting), len(tasks), noun)
    with closing(_perform_all(waiting, workers, noun, reuse)) as fresh:
        for number, (task, result) in enumerate(zip(tasks, stored, strict=True), 1):
            if result is None:
                result = next(fresh)
                if len(tasks) > 1:
                    _log.info("Finished %s %d of %d: %s", noun, number, len(tasks), task.name)
            yield result
        next(fresh, None)  # Lets the workers go.


def _perform_all(
    tasks: list[Task[Result]], workers: Workers, noun: str, reuse: bool
) -> Generator[Result, None, None]:
    from joblib import Parallel, delayed

    done, deaths = 0, 0
    while done < len(tasks):
        try:
            with workers() as count:
                # Several tasks sent as one batch would leave other workers idle at the end.
                parallel = Parallel(
                    count, return_as="generator", batch_size=1, initializer=collect_rarely
                )
                for result in parallel(delayed(_perform)(task, reuse) for task in tasks[done:]):
                    done, deaths = done + 1, 0
                    yield result
        except BrokenExecutor as error:
            if (deaths := deaths + 1) == _ATTEMPTS:
                raise EverlearnError(
                    f"workers keep dying, perhaps for lack of memory; finished {noun}s are kept"
                ) from error
            _log.warning("A worker died; its %s is run again", noun)


def _perform(task: Task[Result], reuse: bool) -> Result:
    if task.path and not task.path.parent.is_dir():
        raise EverlearnError(
            f"a worker cannot see {task.path.parent}; all must share one file system"
        )
    # A task is sent again when its result was lost, though it may have finished.
    if reuse and (result := _stored(task)) is not None:
        return result
    record = task.work()
    if task.path:
        with writing(task.path) as file:
            file.write(record)
    if (result := task.parse(record)) is None:
        raise EverlearnError(f"the output of {task.name} was changed by another program")
    return result


def _stored(task: Task[Result], noun: str | None = None) -> Result | None:
    """The result of an earlier run, if any. Given a `noun`, this warns of a damaged record."""
    try:
        return task.parse(task.path.read_bytes()) if task.path else None
    except OSError:
        return None
    except (ValueError, TypeError, LookupError):
        if noun:
            _log.warning("%s is damaged, so its %s is repeated", task.path, noun)
        return None
