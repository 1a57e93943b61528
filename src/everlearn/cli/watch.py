"""The `watch` command."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli import inputs as given
from everlearn.cli.learn import group_option, max_size_option
from everlearn.cli.signals import ending_signals
from everlearn.cli.terminal import json_option, print_json, printable
from everlearn.core.atomic import locked
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.logs import LogModel
    from everlearn.logs.events import Event
    from everlearn.logs.metrics import Metrics
    from everlearn.logs.watching import Watch
    from everlearn.logs.webhook import Webhook

_DAY = 24 * 3600
_positive = click.FloatRange(min=0, min_open=True)

_log = logging.getLogger(__name__)

field_option = click.option(
    "--field", metavar="NAME", help="Of JSON or logfmt lines, read only this field and the level."
)
ignore_option = click.option(
    "--ignore", metavar="REGEX", multiple=True, help="Leave out the records that match."
)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise click.BadParameter(f"{text!r} is not a port such as 9464, or 0.0.0.0:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command()
@given.model_argument
@given.paths_argument
@click.option("--once", is_flag=True, help="Stop at the end of the files, and do not follow them.")
@click.option(
    "--accept",
    "accepted",
    metavar="ID",
    multiple=True,
    help="Make an event normal, or `all` of them.",
)
@field_option
@group_option
@ignore_option
@click.option("--page-on", metavar="REGEX", multiple=True, help="Page for the records that match.")
@click.option(
    "--webhook",
    metavar="URL",
    envvar="EVERLEARN_WEBHOOK",
    help="Send events here, as alerts of Alertmanager.",
)
@click.option(
    "--metrics-port",
    type=_address,
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics, by default on 127.0.0.1.",
)
@click.option(
    "--warm-up", type=click.IntRange(min=0), help="Lines taken as normal.  [default: 1000]"
)
@click.option(
    "--patience",
    type=_positive,
    metavar="DAYS",
    help="How long something flagged must go on to become normal.  [default: 7]",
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
    group_by: str | None,
    ignore: tuple[str, ...],
    page_on: tuple[str, ...],
    webhook: str | None,
    metrics_port: tuple[str, int] | None,
    warm_up: int | None,
    patience: float | None,
    save_every: float,
    max_size: int | None,
    as_json: bool,
) -> None:
    """Follow logs, and report what is new, too frequent, missing or out of range.

    MODEL is created or continued, and remembers how far each file was read. Each PATH is a file, a
    folder, a glob, or - for standard input, which is the default.
    """
    from everlearn.logs.monitor import Monitor, compiled
    from everlearn.logs.watching import Watch, accept

    if accepted:
        done = accept(model_path, list(accepted))
        _log.info("Accepted." if done else "Left for the running watcher to accept.")
        if not paths:
            return
    locations = list(given.or_standard_input(paths))
    patterns = compiled("--ignore", ignore), compiled("--page-on", page_on)
    with locked(model_path, wait=False), _stopping_on_signals() as stop, ExitStack() as stack:
        model = _open_model(model_path)
        model.max_size = model.max_size if max_size is None else max_size
        model.warm_up = model.warm_up if warm_up is None else warm_up
        model.patience = patience * _DAY if patience else model.patience
        model.read_by(field, group_by)
        outputs = _Outputs(model, as_json, webhook, metrics_port, stack)
        job = Watch(
            Monitor(model, *patterns), model_path, outputs.report, not once, save_every, stop
        )
        job.tick, job.before_saving = outputs.tick, outputs.before_saving
        job.run(locations)
    _log.info("Read %d lines, and flagged %d.", job.lines_read, job.monitor.lines_flagged)
    if job.monitor.pages:
        _log.info("Pages: %d.", job.monitor.pages)


def _open_model(path: Path) -> "LogModel":
    from everlearn.core.model_file import identify
    from everlearn.logs import LogModel

    if path.exists() and identify(path)[0] != LogModel.kind:
        raise EverlearnError(
            f"{path} was not made for logs; name a new file, or first make one with "
            "`everlearn learn --preset logs`"
        )
    return LogModel.load(path) if path.exists() else LogModel()


class _Outputs:
    """Standard output, and the webhook and the metrics if they were asked for."""

    def __init__(
        self,
        model: "LogModel",
        as_json: bool,
        url: str | None,
        address: tuple[str, int] | None,
        stack: ExitStack,
    ) -> None:
        self._model, self._as_json = model, as_json
        self._webhook: Webhook | None = None
        self._metrics: Metrics | None = None
        if address:
            from everlearn.logs import metrics

            self._metrics = metrics.Metrics(*address)
            stack.callback(self._metrics.close)
        if url:
            from everlearn.logs import webhook

            self._webhook = webhook.Webhook(url)
            self._webhook.resume(model.undelivered, model.knowledge.traffic.incidents.open)

    def report(self, event: "Event") -> None:
        if self._webhook:
            self._webhook.send(event)
        if self._metrics:
            self._metrics.count(event)
        if self._as_json:
            print_json(event.as_json())
        else:
            _print(event)

    def tick(self, job: "Watch") -> None:
        if self._webhook and not job.monitor.waiting:
            self._webhook.keep_firing(self._model.knowledge.traffic.incidents.open)
        if self._metrics:
            self._metrics.update(job, self._webhook)

    def before_saving(self, last: bool) -> None:
        if self._webhook:
            if last:
                self._webhook.finish()
            self._model.undelivered = self._webhook.undelivered


def _print(event: "Event") -> None:
    label: str = event.severity if event.state == "began" else event.state
    label = click.style(label.upper(), fg="red", bold=True) if label == "page" else label
    count = f" x{event.count}" if event.kind == "new" or event.count > 1 else ""
    head, *trace = marked(event.text, event.span)
    parts = [f"({printable(event.reason)})" if event.reason else "", head]
    if trace:
        parts.append(
            f"[{len(trace)} more lines{': ' if event.cause else ''}{printable(event.cause)}]"
        )
    place = f"{printable(event.source)}:{event.line}:"
    click.echo(" ".join(filter(None, [f"{event.id} {label} {event.kind}{count}", place, *parts])))


def marked(text: str, span: tuple[int, int]) -> list[str]:
    """A record's lines, safe for a terminal, with a span marked «so»."""
    start, stop = span
    pieces = text[:start], text[start:stop], text[stop:]
    before, odd, after = ("\n".join(map(printable, piece.split("\n"))) for piece in pieces)
    return (before + (odd and click.style(f"«{odd}»", fg="red", bold=True)) + after).split("\n")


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
