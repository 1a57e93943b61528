"""The `watch` command."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli import inputs as given
from everlearn.cli.learn import max_size_option
from everlearn.cli.signals import ending_signals
from everlearn.cli.terminal import json_option, print_json, printable
from everlearn.core.atomic import locked
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.logs.events import Event

_DAY = 24 * 3600
_positive = click.FloatRange(min=0, min_open=True)

_log = logging.getLogger(__name__)


@click.command()
@given.model_argument
@given.paths_argument
@click.option("--once", is_flag=True, help="Stop at the end of the files, and do not follow them.")
@click.option("--accept", "accepted", metavar="ID", multiple=True, help="Make an event normal.")
@click.option("--field", metavar="NAME", help="In a log of JSON objects, watch only this field.")
@click.option(
    "--warm-up", type=click.IntRange(min=0), help="Lines taken as normal.  [default: 1000]"
)
@click.option(
    "--patience",
    type=_positive,
    metavar="DAYS",
    help="How long a flagged line must recur to become normal.  [default: 7]",
)
@click.option("--save-every", type=_positive, default=60, metavar="SECONDS", help="And on exit.")
@max_size_option
@json_option
def watch(
    model_path: Path,
    paths: tuple[str, ...],
    once: bool,
    accepted: tuple[str, ...],
    field: str | None,
    warm_up: int | None,
    patience: float | None,
    save_every: float,
    max_size: int | None,
    as_json: bool,
) -> None:
    """Follow logs, and print the lines that are unlike those before.

    MODEL is created or continued, and remembers how far each file was read. Each PATH is a file, a
    folder, a glob, or - for standard input, which is the default.
    """
    from everlearn.io.finding import find_inputs
    from everlearn.io.output import refuse_overwriting
    from everlearn.jobs.models import class_of
    from everlearn.logs import LogModel
    from everlearn.logs.watching import Watch, accept

    if accepted:
        done = accept(model_path, list(accepted))
        _log.info("Accepted." if done else "Left for the running watcher to accept.")
        if not paths:
            return
    inputs = find_inputs(given.or_standard_input(paths))
    refuse_overwriting([source.location for source in inputs], [None])
    with locked(model_path, wait=False), _stopping_on_signals() as stop:
        if model_path.exists() and not issubclass(class_of(model_path), LogModel):
            raise EverlearnError(
                f"{model_path} was not made for logs; name a new file, or first make one with "
                "`everlearn learn --preset logs`"
            )
        model = LogModel.load(model_path) if model_path.exists() else LogModel(max_size)
        model.max_size = model.max_size if max_size is None else max_size
        model.warm_up = model.warm_up if warm_up is None else warm_up
        model.patience = patience * _DAY if patience else model.patience
        if model.lines_learned < model.warm_up:
            _log.info("Warming up on the next %d lines.", model.warm_up - model.lines_learned)
        job = Watch(model, model_path, partial(_print, as_json), not once, save_every, field, stop)
        job.run(inputs)
    _log.info("Read %d lines, and flagged %d.", job.lines_read, job.lines_flagged)


def _print(as_json: bool, event: "Event") -> None:
    began = datetime.fromtimestamp(event.time).astimezone().isoformat(timespec="seconds")
    start, stop = event.span
    pieces = event.text[:start], event.text[start:stop], event.text[stop:]
    if as_json:
        before, odd, after = (piece.decode(errors="replace") for piece in pieces)
        print_json(
            {"id": event.id, "new": not event.reported, "count": event.count, "time": began}
            | {"source": event.source, "line": event.line, "text": before + odd + after}
            | {"span": [len(before), len(before + odd)], "surprising": odd}
            | {"score": round(event.score, 1), "threshold": round(event.threshold, 1)}
        )
        return
    before, odd, after = map(printable, pieces)
    count = f"x{event.count}" + " so far" * bool(event.reported)
    marked = click.style(f"«{odd}»", fg="red", bold=True)
    click.echo(
        f"{event.id} {count} {printable(event.source)}:{event.line}: {before}{marked}{after}"
    )


@contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """Let a signal end the watch between two batches, where it can save."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in ending_signals()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
