"""The `complete` command, and the options of a stream model."""

import os

import click

from everlearn.cli.inputs import model_location_argument, options
from everlearn.cli.learn import max_size_option
from everlearn.cli.terminal import json_option, print_json, printable

model_options = options(
    click.option("--preset", metavar="NAME", help="default, or fast: smaller and quicker."),
    max_size_option,
)


@click.command()
@model_location_argument
@click.argument("text")
@click.option("-n", "--max-bytes", type=click.IntRange(min=0), default=80, help="How much to add.")
@click.option("-t", "--temperature", default=0.0, help="0 is greedy; 1 samples the model as it is.")
@click.option("--seed", type=int, help="Makes sampling repeatable.")
@json_option
def complete(
    location: str, text: str, max_bytes: int, temperature: float, seed: int | None, as_json: bool
) -> None:
    """Print TEXT and what the model expects to follow it."""
    from everlearn.core.contracts import Completes
    from everlearn.jobs.models import lacking, text_class_of

    found = text_class_of(location)
    if not issubclass(found, Completes):
        raise lacking(location, found, "complete text; the presets default and fast can")
    model = found.load(location)
    prefix = os.fsencode(text)
    completion = model.complete(prefix, max_bytes, temperature=temperature, seed=seed)
    if as_json:
        print_json({"prefix": text, "completion": completion.decode(errors="replace")})
    else:
        click.echo("\n".join(map(printable, (prefix + completion).split(b"\n"))))
