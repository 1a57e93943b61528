"""The commands that take a model file as a whole: info, merge and compact."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from everlearn.cli.inputs import model_location_argument, writable_model
from everlearn.cli.terminal import human_size, json_option, print_json, print_table, printable
from everlearn.core.errors import EverlearnError

_MOST_ROWS = 20

_log = logging.getLogger(__name__)


@click.command()
@model_location_argument
@json_option
def info(location: str, as_json: bool) -> None:
    """Show a model file's kind and size, and what it has learned."""
    from everlearn.core.contracts import Fact
    from everlearn.core.model_file import located
    from everlearn.jobs.models import load_any

    model, size = load_any(location), located(location).size or 0
    facts = [Fact("kind", model.kind), Fact.of_size("size", size), *model.describe()]
    if as_json:
        print_json({fact.name: fact.value for fact in facts})
        return
    shown = [fact for fact in facts if fact.value is not None and not isinstance(fact.value, dict)]
    width = max(len(fact.name) for fact in shown) + 3
    for fact in shown:
        title = fact.name.replace("_", " ").capitalize() + ":"
        click.echo(printable(title.ljust(width) + (fact.text or _spelled(fact.value))))
        print_table([(f"  {first}", *rest) for first, *rest in fact.rows[-_MOST_ROWS:]])
        if len(fact.rows) > _MOST_ROWS:
            click.echo(f"  and {len(fact.rows) - _MOST_ROWS:,} before these, which --json lists")


@click.command()
@click.argument("output", type=writable_model)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
def merge(output: Path, models: tuple[str, ...]) -> None:
    """Combine text models, or classifiers, that were learned apart into the new file OUTPUT."""
    from everlearn.jobs.models import merge_files

    with _creating(output, "the first path names the new model"):
        merged = merge_files(models)
        merged.save(output)
    lists = [fact for fact in merged.describe() if isinstance(fact.value, list)]
    contents = " and ".join(f"{fact.text or _spelled(fact.value)} {fact.name}" for fact in lists)
    _log.info("%s has %s, in %s.", output, contents, human_size(output.stat().st_size))


@click.command()
@model_location_argument
@click.argument("output", type=writable_model)
def compact(location: str, output: Path) -> None:
    """Write a small read-only copy of a words model or a classifier to the new file OUTPUT.

    The copy answers, and can no longer learn, unlearn or merge. If OUTPUT ends in .gz, .bz2, .xz or
    .zst, it is compressed too.
    """
    from everlearn.core.contracts import Compacts
    from everlearn.jobs.models import class_of, lacking

    found = class_of(location)
    if not issubclass(found, Compacts):
        raise lacking(
            location, found, "be compacted; a classifier or one made with `--preset words` can"
        )
    with _creating(output, "the second path names the new model"):
        found.load(location).compact().save(output)
    _log.info("%s takes %s.", output, human_size(output.stat().st_size))


@contextmanager
def _creating(output: Path, advice: str) -> Iterator[None]:
    """Hold the lock of a model file that must not exist yet."""
    from everlearn.core.atomic import locked

    with locked(output):
        if output.exists():
            raise EverlearnError(f"{output} already exists; {advice}")
        yield


def _spelled(value: object) -> str:
    value = len(value) if isinstance(value, list) else value
    return f"{value:,}" if isinstance(value, int) else str(value)
