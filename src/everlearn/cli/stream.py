"""The commands that ask a stream model about itself: complete and info."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import everlearn
from everlearn.cli import paper
from everlearn.cli.inputs import model_argument, options
from everlearn.cli.learn import max_size_option
from everlearn.cli.terminal import human_size, json_option, print_json, print_table, printable

_SOURCES_SHOWN = 20

model_options = options(
    click.option("--preset", metavar="NAME", help="default, or fast: smaller and quicker."),
    max_size_option,
)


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
    from everlearn.jobs.models import load_model

    model = load_model(model_path)
    if describe := {"logs": _describe_logs, "cmp": paper.describe}.get(model.kind):
        describe(model, as_json)
        return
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


def _describe_logs(model: Any, as_json: bool) -> None:
    suspects = [
        {"id": each.id, "count": each.count, "text": each.example.decode(errors="replace")}
        for each in model.suspects
    ]
    if as_json:
        learned = {"lines_learned": model.lines_learned, "threshold": model.threshold}
        print_json({"kind": model.kind, "preset": model.preset} | learned | {"suspects": suspects})
        return
    click.echo(f"Preset:     {model.preset}")
    click.echo(f"Learned:    {model.lines_learned:,} lines")
    click.echo(f"Threshold:  {model.threshold:.1f} bits")
    click.echo(f"Suspects:   {len(suspects)}")
    for suspect in suspects:
        click.echo(printable("  {id} x{count} {text}".format(**suspect)))
