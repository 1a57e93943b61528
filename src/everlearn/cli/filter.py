"""The `filter` command."""

import logging
import os
from pathlib import Path
from typing import Any

import click

from everlearn.cli import inputs as given

_log = logging.getLogger(__name__)


@click.command("filter")
@click.argument("arguments", metavar="MODEL [PATH]...", nargs=-1)
@click.option("--min", type=float, help="Keep scores of at least this.")
@click.option("--max", type=float, help="Keep scores of at most this.")
@click.option("--min-percentile", type=float, help="Reject this percent of the lowest scores.")
@click.option("--max-percentile", type=float, help="Keep this percent of the lowest scores.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the percentiles' sample.")
@click.option(
    "--minus", type=Path, metavar="MODEL", help="Score by the difference from this general one."
)
@click.option("--scored", is_flag=True, help="Cut by the scores in the records; give no MODEL.")
@click.option(
    "--score-field", metavar="NAME", help="[default: bits_per_byte; with --minus, difference]"
)
@click.option("-o", "--output", help="A file, or a folder for a file per input.  [default: stdout]")
@click.option("--rejects", type=Path, help="Write the other records here, likewise.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines, whatever came in.")
@given.record_options
@given.threads_option
@given.engine_options
def filter_command(
    arguments: tuple[str, ...],
    minus: Path | None,
    scored: bool,
    score_field: str | None,
    output: str | None,
    rejects: Path | None,
    as_json: bool,
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    threads: int | None,
    workers: int | None,
    cluster: str | None,
    **bounds: Any,
) -> None:
    """Keep the records whose scores lie within bounds, and write each score into its record.

    Low scores are the familiar ones. With no bound, every record is scored and kept. Each PATH is a
    file, a folder, a glob, a URL, or - for standard input, which is the default.
    """
    from everlearn.jobs.bounds import Bounds
    from everlearn.jobs.filtering import Filter, default_score_field
    from everlearn.jobs.scoring import SavedModel

    if (minus and scored) or not (arguments or scored):
        raise click.UsageError("give either a MODEL or --scored")
    score_field = score_field or default_score_field(minus is not None)
    if score_field.casefold() == (field or "text").casefold():
        raise click.UsageError("--score-field would replace the text")
    sharded, kept = bool(workers or cluster), None if output in (None, "-") else Path(str(output))
    models = [] if scored else [Path(arguments[0]), *filter(None, [minus])]
    saved = [SavedModel(path, threads or (1 if sharded else None)) for path in models]
    own, general, *_ = *saved, None, None
    job = Filter(Bounds(**bounds), own, general, score_field, as_json)
    inputs = given.documents_in(arguments[not scored :], score_field if scored else field, format)
    to_folder = kept and (
        kept.is_dir() or str(output).endswith(os.sep) or (sharded and not kept.suffix)
    )
    if sharded and not to_folder:
        raise click.UsageError("shards need --output to name a folder, such as kept/")
    outputs = [kept, *filter(None, [rejects])]
    if to_folder:
        outputs = [root / name for root in outputs if root for name in job.output_names(inputs)]
    given.protect(inputs, models, [*outputs, *filter(None, [bad_path])])
    with given.bad_records(max_bad, bad_path) as bad:
        if kept and to_folder:
            engine = given.engine(workers if sharded else 1, cluster)
            counts = job.in_shards(inputs, kept, rejects, bad, engine)
        else:
            with given.reading_bar("Filtering", inputs, shown=kept is not None) as advance:
                counts = job.run(inputs, kept, rejects, bad, advance)
    _log.info(
        "Read %d records: %d kept, %d rejected, %d bad.",
        counts.kept + counts.rejected + bad.count,
        *(counts.kept, counts.rejected, bad.count),
    )
