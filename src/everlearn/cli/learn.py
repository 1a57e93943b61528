"""The `learn` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli import inputs as given
from everlearn.cli.paper import learn_domains
from everlearn.cli.terminal import human_size, parse_size
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.io.documents import Documents
    from everlearn.io.records import BadRecords

_log = logging.getLogger(__name__)

max_size_option = click.option(
    "--max-size",
    type=parse_size,
    metavar="SIZE",
    help="The most the model may grow to, such as 256MiB.  [default: 4GiB; 64MiB for logs]",
)


@click.command()
@given.model_argument
@given.paths_argument
@click.option("-o", "--output", type=Path, help="Save to this new file, and leave MODEL as it is.")
@click.option(
    "--preset",
    metavar="NAME",
    help="default; fast, which is smaller and quicker; logs, for `everlearn watch`; or paper, "
    "which is CMP as published and takes minutes for each file.",
)
@max_size_option
@click.option("--again", is_flag=True, help="Learn files even if they were learned before.")
@given.record_options
@click.option(
    "--checkpoint",
    type=click.FloatRange(min=0),
    default=60,
    metavar="SECONDS",
    help="How often to keep progress, from which the same command resumes.",
)
@given.engine_options
@click.option("--shards", type=click.IntRange(min=1), help="[default: one for each worker or GiB]")
@click.option("--steps", type=click.IntRange(min=1), help="For the paper preset.  [default: 6000]")
@click.option("--device", help="For the paper preset: cpu or cuda.  [default: cpu]")
def learn(
    model_path: Path,
    paths: tuple[str, ...],
    output: Path | None,
    preset: str | None,
    max_size: int | None,
    again: bool,
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    checkpoint: float,
    workers: int | None,
    cluster: str | None,
    shards: int | None,
    steps: int | None,
    device: str | None,
) -> None:
    """Learn text, creating MODEL or continuing it.

    Each PATH is a file, a folder, a glob, a URL, or - for standard input, which is the default.
    """
    from everlearn.core.model_file import locked
    from everlearn.jobs.learning import Learning

    inputs, target = given.documents_in(paths, field, format), output or model_path
    given.protect(inputs, [model_path, target], [bad_path] if bad_path else [])
    # Held from load to save, so that a second writer continues from this one's result.
    with locked(target), given.bad_records(max_bad, bad_path) as bad:
        if target.exists() and target.resolve() != model_path.resolve():
            raise EverlearnError(
                f"{target} already exists; learn into it, or choose a new --output"
            )
        origin = model_path if output or model_path.exists() else None
        model = open_model(origin, preset, max_size)
        if model.kind != "stream" and (workers or cluster or shards):
            raise EverlearnError(f"a {model.preset} model cannot be learned in shards")
        if model.kind == "cmp":
            learn_domains(model.to(device or "cpu"), target, inputs, bad, steps)
            return
        if steps or device:
            raise EverlearnError("--steps and --device are only for the paper preset")
        if model.kind == "logs":
            _learn_lines(model, inputs, bad)
            model.save(target)
            _log.info("%s has learned %s lines.", target, f"{model.lines_learned:,}")
            return
        job, before = Learning(model, origin, target, inputs, again, bad), model.bytes_learned
        if workers or cluster or shards:
            model = job.in_shards(given.engine(workers, cluster), shards)
        else:
            with given.reading_bar("Learning", inputs) as advance:
                model = job.in_turn(checkpoint, advance)
        learned = model.bytes_learned - before
        if learned or max_size or not target.exists():
            model.save(target)
        job.clear()
    _log.info("Learned %s. %s takes %s.", human_size(learned), target, human_size(model.size))


def open_model(path: Path | None, preset: str | None, max_size: int | None) -> Any:
    """The model in a file, with any new settings, or else a new one."""
    from everlearn.jobs.models import load_model, new_model

    model = new_model(preset or "default", max_size) if path is None else load_model(path)
    if preset not in (None, model.preset):
        raise EverlearnError(f"{path} has the preset {model.preset!r}, which cannot be changed")
    if max_size is not None:
        if model.kind == "cmp":
            raise EverlearnError("the paper preset has a fixed size; drop --max-size")
        model.max_size = max_size
    return model


def _learn_lines(model: Any, inputs: list["Documents"], bad: "BadRecords") -> None:
    with given.reading_bar("Learning", inputs) as advance:
        for documents in inputs:
            for batch in documents.records(bad).batches(advance):
                model.learn(batch.columns[0])
