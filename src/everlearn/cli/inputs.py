"""The arguments and options that say what to read, and where a job runs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.terminal import progress_bar

if TYPE_CHECKING:
    from everlearn.core.reading import Dialect, Progress
    from everlearn.io.documents import Documents
    from everlearn.io.records import BadRecords
    from everlearn.jobs.shards import Engine

Command = Callable[..., Any]


def writable_model(location: str) -> Path:
    """The type of an argument that names a model to be written."""
    from everlearn.core.model_file import writable

    return writable(location)


model_argument = click.argument("model_path", metavar="MODEL", type=writable_model)
"""For a command that changes the model."""
model_location_argument = click.argument("location", metavar="MODEL")
"""For a command that only reads it, and so takes a URL too, which a Path would spoil."""
adapt_option = click.option(
    "--adapt", is_flag=True, help="Also count the text being scored, which makes repeats cheap."
)
paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), help="[default: one for each processor]"
)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


field_option = click.option(
    "--field", metavar="NAME", help="The field that holds the text.  [default: text]"
)
bad_record_options = options(
    click.option(
        "--max-bad", type=click.IntRange(min=0), default=0, help="Bad records to set aside."
    ),
    click.option("--bad", "bad_path", type=Path, help="Write the bad records to this file."),
)
FORMATS = "text", "jsonl", "json", "csv", "tsv", "parquet", "xlsx", "warc"


def _dialect_option(name: str, **settings: Any) -> Callable[[Command], Command]:
    def remember(context: click.Context, _: click.Parameter, value: object) -> None:
        context.meta.setdefault(__name__, {})[name] = value

    return click.option(f"--{name}", expose_value=False, callback=remember, **settings)


dialect_options = options(
    _dialect_option(
        "encoding", metavar="NAME", help="Of files that are not UTF-8, such as cp1252."
    ),
    _dialect_option(
        "quoting",
        type=click.Choice(["csv", "none"]),
        help="Whether quotation marks enclose a table's cells.  [default: as the file shows]",
    ),
    _dialect_option(
        "header",
        type=click.IntRange(min=0),
        metavar="LINE",
        help="The line of a table's header, or 0 for none.  [default: as the file shows]",
    ),
    _dialect_option("sheet", metavar="NAME", help="The sheet of a workbook."),
)
"""Options that a command gets from `dialect()`, and not as parameters."""
record_options = options(
    field_option,
    click.option(
        "--format",
        type=click.Choice(FORMATS, case_sensitive=False),
        help="For files whose names do not say, and pipes.",
    ),
    dialect_options,
    bad_record_options,
)

engine_options = options(
    click.option("--workers", type=click.IntRange(min=1), help="Run shards on so many processes."),
    click.option("--cluster", metavar="ADDRESS", help="Run shards on this Dask cluster."),
)


def dialect(format: str | None = None) -> "Dialect":
    """What the running command's `dialect_options` say. The format "text" takes any bytes."""
    from everlearn.core.reading import Dialect

    chosen = click.get_current_context().meta.get(__name__, {})
    return Dialect(**chosen, any_bytes=format == "text")


def or_standard_input(paths: tuple[str, ...]) -> tuple[str, ...]:
    """The paths given, or else standard input, unless that is a terminal."""
    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give a file or folder, or pipe text in")
    return paths or ("-",)


def documents_in(
    paths: tuple[str, ...], field: str | None, format: str | None
) -> list["Documents"]:
    """The inputs that a command's paths and `record_options` stand for."""
    from everlearn.io.documents import find_documents

    return find_documents(or_standard_input(paths), field, format, dialect())


def protect(
    inputs: list["Documents"], models: Sequence[str | Path], outputs: list[Path | None]
) -> None:
    """Refuse outputs that would replace an input or a model."""
    from everlearn.io.output import refuse_model, refuse_overwriting

    refuse_overwriting([*(each.source.holder for each in inputs), *models], outputs)
    for path in filter(None, outputs):
        refuse_model(path)


@contextmanager
def bad_records(limit: int, path: Path | None) -> Iterator["BadRecords"]:
    """What `bad_record_options` ask for. The file appears only if the job succeeds."""
    from everlearn.io.output import writing
    from everlearn.io.records import BadRecords

    with writing(path) if path else nullcontext() as file:
        yield BadRecords(limit, file)


def engine(workers: int | None, cluster: str | None) -> "Engine":
    """What `engine_options` ask for."""
    from everlearn.jobs.shards import Engine

    return Engine(workers, cluster)


def reading_bar(
    label: str, inputs: list["Documents"], shown: bool = True
) -> AbstractContextManager["Progress | None"]:
    """A progress bar over the stored bytes of the inputs."""
    if not shown:
        return nullcontext()
    sizes = [documents.source.size for documents in inputs]
    return progress_bar(label, None if None in sizes else sum(filter(None, sizes)))
