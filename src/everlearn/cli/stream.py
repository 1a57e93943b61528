"""The stream model's commands: learn, score, complete and info."""

import json
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import everlearn
from everlearn.cli.terminal import (
    human_size,
    json_option,
    parse_size,
    print_json,
    print_table,
    printable,
    progress_bar,
)
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.core.reading import Input
    from everlearn.stream import StreamModel

_SOURCES_SHOWN = 20

_log = logging.getLogger(__name__)

model_argument = click.argument("model_path", metavar="MODEL", type=Path)
paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The settings of a new model."""
    preset = click.option("--preset", metavar="NAME", help="default, or fast: smaller and quicker.")
    max_size = click.option(
        "--max-size",
        type=parse_size,
        metavar="SIZE",
        help="The most the model may grow to, such as 256MiB.  [default: 4GiB]",
    )
    return preset(max_size(command))


@click.command()
@model_argument
@paths_argument
@click.option("-o", "--output", type=Path, help="Save to this new file, and leave MODEL as it is.")
@model_options
@click.option("--again", is_flag=True, help="Learn files even if they were learned before.")
def learn(
    model_path: Path,
    paths: tuple[str, ...],
    output: Path | None,
    preset: str | None,
    max_size: int | None,
    again: bool,
) -> None:
    """Learn text, creating MODEL or continuing it.

    Each PATH is a file, a folder, or - for standard input, which is also the default.
    """
    from everlearn.core.model_file import locked

    inputs = _inputs(paths)
    sizes = [source.size for source in inputs]
    target = output or model_path
    # Held from load to save, so that a second writer continues from this one's result.
    with locked(target):
        if target.exists() and target.resolve() != model_path.resolve():
            raise EverlearnError(
                f"{target} already exists; learn into it, or choose a new --output"
            )
        if output or model_path.exists():
            model = _reopen(model_path, preset, max_size)
        else:
            model = everlearn.StreamModel(preset or "default", max_size)
        before = model.bytes_learned
        with progress_bar(
            "Learning", None if None in sizes else sum(filter(None, sizes))
        ) as advance:
            model.learn_files([source.name for source in inputs], again=again, progress=advance)
        learned = model.bytes_learned - before
        if learned or max_size or not target.exists():
            model.save(target)
    _log.info("Learned %s. %s takes %s.", human_size(learned), target, human_size(model.size))


@click.command()
@model_argument
@paths_argument
@click.option("--by", type=click.Choice(["file", "line"]), default="file", help="What to score.")
@json_option
@click.option("--threads", type=click.IntRange(min=1), help="[default: one for each processor]")
def score(
    model_path: Path, paths: tuple[str, ...], by: str, as_json: bool, threads: int | None
) -> None:
    """Print how surprising text is, in bits per byte.

    Low means familiar. Each PATH is a file, a folder, or - for standard input, which is also the
    default.
    """
    inputs = _inputs(paths)
    model = everlearn.StreamModel.load(model_path)
    model.threads = threads
    for source in inputs:
        if by == "line":
            _score_lines(model, source, as_json)
            continue
        bits, size = model.score_blocks(source.blocks())
        if as_json:
            print_json({"source": source.name, "bytes": size, "bits_per_byte": bits})
        else:
            click.echo(f"{bits:6.3f}  {printable(source.name)}")


@click.command()
@model_argument
@click.argument("text")
@click.option("-n", "--max-bytes", type=click.IntRange(min=0), default=80, help="How much to add.")
@click.option("-t", "--temperature", default=0.0, help="0 is greedy; 1 samples the model as it is.")
@click.option("--seed", type=int, help="Makes sampling repeatable.")
@json_option
def complete(
    model_path: Path, text: str, max_bytes: int, temperature: float, seed: int | None, as_json: bool
) -> None:
    """Print TEXT and what the model expects to follow it."""
    model = everlearn.StreamModel.load(model_path)
    prefix = os.fsencode(text)
    completion = model.complete(prefix, max_bytes, temperature=temperature, seed=seed)
    if as_json:
        print_json({"prefix": text, "completion": completion.decode(errors="replace")})
    else:
        click.echo("\n".join(map(printable, (prefix + completion).split(b"\n"))))


@click.command()
@model_argument
@json_option
def info(model_path: Path, as_json: bool) -> None:
    """Show a model's size, regimes and sources."""
    model = everlearn.StreamModel.load(model_path)
    size, sources, regimes = model_path.stat().st_size, model.sources, model.regimes
    if as_json:
        settings = {"kind": model.kind, "preset": model.preset, "max_size": model.max_size}
        learned = {"size": size, "bytes_learned": model.bytes_learned, "regimes": regimes}
        print_json(settings | learned | {"sources": [asdict(source) for source in sources]})
        return
    click.echo(f"Preset:   {model.preset}")
    click.echo(f"Size:     {human_size(size)}, of at most {human_size(model.max_size)}")
    click.echo(f"Learned:  {human_size(model.bytes_learned)}")
    click.echo(f"Regimes:  {len(regimes)}")
    print_table([(f"  regime {n}", human_size(taken)) for n, taken in enumerate(regimes, 1)])
    click.echo(f"Sources:  {len(sources)}")
    print_table([(f"  {s.name}", human_size(s.size)) for s in sources[-_SOURCES_SHOWN:]])
    if len(sources) > _SOURCES_SHOWN:
        click.echo(f"  and {len(sources) - _SOURCES_SHOWN} earlier ones, which --json lists")


def _inputs(paths: tuple[str, ...]) -> list["Input"]:
    from everlearn.core.finding import find_inputs
    from everlearn.core.reading import STANDARD_INPUT

    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("give a file or folder, or pipe text in")
    return find_inputs(paths or [STANDARD_INPUT])


def _reopen(path: Path, preset: str | None, max_size: int | None) -> "StreamModel":
    model = everlearn.StreamModel.load(path)
    if preset not in (None, model.preset):
        raise EverlearnError(f"{path} has the preset {model.preset!r}, which cannot be changed")
    if max_size is not None:
        model.max_size = max_size
    return model


def _score_lines(model: "StreamModel", source: "Input", as_json: bool) -> None:
    name, first = json.dumps(source.name) if as_json else printable(source.name), 1
    for lines in source.lines():
        rows = zip(
            range(first, first + len(lines)), lines, model.score_many(lines).tolist(), strict=True
        )
        first += len(lines)
        if as_json:  # Formatted directly: json.dumps would take a fifth as long as scoring.
            sys.stdout.writelines(
                f'{{"source": {name}, "line": {number}, "bytes": {len(line)}, '
                f'"bits_per_byte": {bits}}}\n'
                for number, line, bits in rows
            )
        else:
            sys.stdout.writelines(
                f"{bits:6.3f}  {name}:{number}: {printable(line)}\n" for number, line, bits in rows
            )
        sys.stdout.flush()
