"""The `score` command, and its picture of what surprised."""

import shutil
import tempfile
from pathlib import Path

import click

from everlearn.cli import inputs as given
from everlearn.cli.terminal import json_option


@click.command()
@given.model_location_argument
@given.paths_argument
@click.option("--by", type=click.Choice(["file", "line"]), default="file", help="What to score.")
@click.option("--explain", is_flag=True, help="Show each line, coloured by surprise.")
@given.adapt_option
@json_option
@click.option("-o", "--output", type=Path, help="Write to this file, or with shards this folder.")
@given.record_options
@given.threads_option
@given.engine_options
def score(
    location: str,
    paths: tuple[str, ...],
    by: str,
    explain: bool,
    adapt: bool,
    as_json: bool,
    output: Path | None,
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    threads: int | None,
    workers: int | None,
    cluster: str | None,
) -> None:
    """Print how surprising text is, in bits per byte.

    Low means familiar. Each PATH is a file, a folder, a glob, a URL, or - for standard input, which
    is the default. Of records, --by line scores each one.
    """
    from everlearn.core.contracts import ScoresBytes
    from everlearn.io.output import writing
    from everlearn.jobs.scoring import SavedModel, Scoring

    inputs, sharded = given.documents_in(paths, field, format), bool(workers or cluster)
    given.protect(inputs, [location], [output, *filter(None, [bad_path])])
    model = SavedModel(location, threads or (1 if sharded else None), adapt)
    job = Scoring(model, by == "line", as_json)
    with given.bad_records(max_bad, bad_path) as bad:
        if explain:
            from everlearn.cli.explain import explain_lines

            if output or sharded:
                raise click.UsageError("--explain is for the terminal: drop --output and shards")
            if not isinstance(model.loaded, ScoresBytes):
                raise model.cannot("--explain; `watch` marks its spans")
            explain_lines(model.loaded, inputs, bad, as_json)
        elif not sharded:
            job.write(inputs, output, bad)
        elif output:
            list(job.in_shards(inputs, output, bad, given.engine(workers, cluster)))
        elif cluster:
            raise click.UsageError("--cluster needs --output, a folder that the workers share")
        else:
            with tempfile.TemporaryDirectory() as folder, writing(None) as out:
                for path in job.in_shards(inputs, Path(folder), bad, given.engine(workers, None)):
                    with path.open("rb") as shard:
                        shutil.copyfileobj(shard, out)
