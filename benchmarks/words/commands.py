"""The `words` commands. Each imports its part when run, so that help comes at once."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from platformdirs import user_cache_path

from benchmarks.process import require_linux
from benchmarks.words.workspace import Workspace
from everlearn.cli.terminal import json_option, print_json, print_table
from everlearn.jobs.experiments.results import Table, cell_text

Part = Callable[..., Iterable[Table]]

_BUILT_KENLM = Path(__file__).parents[2] / "build" / "kenlm" / "bin"
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group(context_settings={"show_default": True})
def words() -> None:
    """The word model and `filter`, beside KenLM and SentencePiece.

    DATA holds wikipedia/train-*.txt, wikipedia/test.jsonl and domains/. Its quality/ holds
    dclm.jsonl and tq-is.jsonl, with `text` and `label`, and junk-mix.jsonl, with `text` and `kind`.
    """


def _part(name: str) -> Callable[[Part], click.Command]:
    """Make a command of a function that takes a `Workspace` and yields tables."""

    def decorate(measure: Part) -> click.Command:
        @words.command(name)
        @click.argument("data", type=_FOLDER)
        @click.option(
            "--work",
            type=click.Path(file_okay=False, path_type=Path),
            default=user_cache_path("everlearn-benchmarks"),
            help="Keep unpacked text and the peers' models here.",
        )
        @click.option(
            "--kenlm", type=_FOLDER, help="KenLM's programs.  [default: `make kenlm`'s, or PATH]"
        )
        @json_option
        @functools.wraps(measure)
        def command(data: Path, work: Path, kenlm: Path | None, as_json: bool, **rest: Any) -> None:
            kenlm = kenlm or (_BUILT_KENLM if _BUILT_KENLM.is_dir() else None)
            require_linux()
            for table in measure(Workspace(data, work, kenlm), **rest):
                _show(table, as_json)

        return command

    return decorate


def _timed(rounds: int) -> Callable[[Part], Part]:
    """Add --kernels and --rounds."""
    kernels_option = click.option(
        "--kernels",
        type=click.Choice(["avx2", "host"]),
        multiple=True,
        default=["avx2", "host"],
        help="What to compile for.",
    )
    rounds_option = click.option(
        "--rounds", type=click.IntRange(min=1), default=rounds, help="Turns that each side takes."
    )
    return lambda measure: kernels_option(rounds_option(measure))


def _show(table: Table, as_json: bool) -> None:
    if as_json:
        for row in table.rows:
            print_json({"table": table.title, **row})
        return
    click.echo(table.title)
    cells = [[cell_text(row.get(column)) for column in table.columns] for row in table.rows]
    print_table([table.columns, *cells])
    click.echo()


@_part("speed")
@_timed(rounds=3)
@click.option("--only", type=click.Choice(["scoring", "learning"]), help="Time just this.")
def speed_part(
    space: Workspace, kernels: list[str], rounds: int, only: str | None
) -> Iterator[Table]:
    """Scoring and learning on one processor. Scoring takes three turns for each round."""
    from benchmarks.words import speed

    if only != "learning":
        yield from speed.scoring(space, kernels, 3 * rounds)
    if only != "scoring":
        yield from speed.learning(space, kernels, rounds)


@_part("threads")
@_timed(rounds=5)
def threads_part(space: Workspace, kernels: list[str], rounds: int) -> Iterator[Table]:
    """Two threads against one, in learning and in scoring."""
    from benchmarks.words import threads

    return threads.measure(space, kernels, rounds)


@_part("bits")
@click.option("--order", type=click.IntRange(2, 5), default=3, help="Of every model.")
def bits_part(space: Workspace, order: int) -> Iterator[Table]:
    """Bits per byte, forgetting and file sizes."""
    from benchmarks.words import bits

    return bits.measure(space, order)


@_part("filter")
@_timed(rounds=3)
@click.option(
    "--size",
    "sizes",
    type=click.IntRange(min=1),
    multiple=True,
    default=[100, 1000],
    help="Megabytes of input.",
)
def filter_part(
    space: Workspace, kernels: list[str], rounds: int, sizes: list[int]
) -> Iterator[Table]:
    """The command's speed against `score_many`, and its memory."""
    from benchmarks.words import filtering

    return filtering.measure(space, kernels, rounds, sizes)


@_part("decisions")
def decisions_part(space: Workspace) -> Iterator[Table]:
    """AUROC on labelled web pages, and the junk that a filter keeps."""
    from benchmarks.words import decisions

    return decisions.measure(space)


@_part("bytes")
@_timed(rounds=5)
@click.option("--older", type=_FOLDER, required=True, help="The src folder of another checkout.")
@click.option(
    "--preset",
    "presets",
    type=click.Choice(["default", "fast"]),
    multiple=True,
    default=["default", "fast"],
    help="What to measure.",
)
def bytes_part(
    space: Workspace, kernels: list[str], rounds: int, older: Path, presets: list[str]
) -> Iterator[Table]:
    """The byte presets against an older checkout."""
    from benchmarks.words import byte_presets

    return byte_presets.measure(space, kernels, rounds, older, presets)
