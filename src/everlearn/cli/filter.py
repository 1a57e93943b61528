"""The `filter` command."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli import inputs as given

if TYPE_CHECKING:
    from everlearn.core.reading import Progress
    from everlearn.io.documents import Documents
    from everlearn.jobs.bounds import Bounds
    from everlearn.jobs.filtering import Counts

_LARGE_INPUT_BYTES = 10_000_000
"""A byte model takes several seconds over this much."""

_log = logging.getLogger(__name__)


@click.command("filter")
@click.argument("arguments", metavar="MODEL [PATH]...", nargs=-1)
@click.option(
    "--keep", metavar="LABEL", multiple=True, help="Score by a classifier's confidence in this."
)
@click.option("--min", type=float, help="Keep scores of at least this.")
@click.option("--max", type=float, help="Keep scores of at most this.")
@click.option("--min-percentile", type=float, help="Reject this percent of the lowest scores.")
@click.option("--max-percentile", type=float, help="Keep this percent of the lowest scores.")
@click.option(
    "--max-repetition",
    type=float,
    metavar="SHARE",
    help="Keep texts of which at most this share, from 0 to 1, repeats an earlier part.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the percentiles' sample.")
@click.option("--minus", metavar="MODEL", help="Score by the difference from this general one.")
@given.adapt_option
@click.option("--perplexity", is_flag=True, help="Also write the perplexity for each word.")
@click.option("--scored", is_flag=True, help="Cut by the scores in the records; give no MODEL.")
@click.option(
    "--score-field",
    metavar="NAME",
    help="[default: bits_per_byte; with --minus, difference; for a classifier, confidence]",
)
@click.option("--replace", is_flag=True, help="Write over fields that have the measures' names.")
@click.option("-o", "--output", help="A file, or a folder for a file per input.  [default: stdout]")
@click.option(
    "--rejects", "rejects_name", metavar="PATH", help="Write the other records here, likewise."
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines, whatever came in.")
@given.record_options
@given.threads_option
@given.engine_options
def filter_command(
    arguments: tuple[str, ...],
    keep: tuple[str, ...],
    minus: str | None,
    adapt: bool,
    perplexity: bool,
    scored: bool,
    score_field: str | None,
    replace: bool,
    output: str | None,
    rejects_name: str | None,
    as_json: bool,
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    threads: int | None,
    workers: int | None,
    cluster: str | None,
    **limits: Any,
) -> None:
    """Keep the records whose scores lie within bounds, and write each score into its record.

    A text model's low scores are the familiar ones. With no bound, every record is scored and kept,
    but --keep alone means --min 0.5. Each PATH is a file, a folder, a glob, a URL, or - for
    standard input, which is the default.
    """
    from everlearn.core.contracts import Completes
    from everlearn.io.documents import DEFAULT_FIELD
    from everlearn.jobs.bounds import Bounds
    from everlearn.jobs.filtering import Filter
    from everlearn.jobs.measures import Measures, default_score_field
    from everlearn.jobs.outputs import OutputFolder
    from everlearn.jobs.scoring import SavedModel

    if (scored and (minus or adapt)) or not (arguments or scored):
        raise click.UsageError("give either a MODEL or --scored, which takes no --minus or --adapt")
    sharded, kept = bool(workers or cluster), None if output in (None, "-") else Path(str(output))
    rejects = None if rejects_name is None else Path(rejects_name)
    bounds, models = Bounds(**limits), [] if scored else [arguments[0], *filter(None, [minus])]
    saved = [
        SavedModel(each, threads or (1 if sharded else None), adapt, each is models[0])
        for each in models
    ]
    own, general, *_ = *saved, None, None
    score_field, text_field = (
        score_field or default_score_field(bool(minus), own),
        field or DEFAULT_FIELD,
    )
    measures = Measures(
        own, general, score_field, perplexity, bounds.max_repetition is not None, keep
    )
    bounds = bounds.for_keeping_labels() if keep else bounds
    if text_field.casefold() in map(str.casefold, measures.fields):
        raise click.UsageError(f"writing the field {text_field!r} would replace the text")
    job = Filter(bounds, measures, as_json, text_field, replace)
    inputs = given.documents_in(arguments[not scored :], score_field if scored else field, format)
    if scored:
        _require_scores(inputs[0], score_field)
    elif any(each.field.casefold() in map(str.casefold, measures.fields) for each in inputs):
        raise click.UsageError(f"writing the field {score_field!r} would replace the text")
    if to_folder := _is_to_folders(output, rejects_name, sharded):
        for root in filter(None, [kept, rejects]):
            inputs = OutputFolder(root, "filter").without_outputs(inputs)
    outputs = [kept, *filter(None, [rejects])]
    if to_folder:
        outputs = [path for root in outputs if root for path in job.outputs_in(root, inputs)]
    given.protect(inputs, models, [*outputs, *filter(None, [bad_path])])
    is_slow = own is not None and issubclass(own.model_class, Completes)
    mention = _mentioning_words(inputs) if is_slow else None
    with given.bad_records(max_bad, bad_path) as bad:
        if kept and to_folder:
            engine = given.engine(workers if sharded else 1, cluster)
            counts = job.in_shards(inputs, kept, rejects, bad, engine)
        else:
            with given.reading_bar("Filtering", inputs, shown=kept is not None) as advance:
                counts = job.run(inputs, kept, rejects, bad, _telling(advance, mention))
    _summarise(counts, bounds, bad.count)


def _is_to_folders(output: str | None, rejects: str | None, sharded: bool) -> bool:
    """Whether each input gets outputs of its own. Both options must mean the same by that."""
    from everlearn.io.formats import format_of

    def is_folder(name: str) -> bool:
        return os.path.isdir(name) or name.endswith(os.sep)

    is_bare = sharded and output not in (None, "-") and not Path(str(output)).suffix
    to_folders = is_bare or is_folder(output or "")
    if sharded and not to_folders:
        raise click.UsageError(
            "--workers and --cluster write a file for each input, "
            "and need --output to name a folder, such as kept/"
        )
    if rejects and is_folder(rejects) != to_folders and (format_of(rejects) or not to_folders):
        raise click.UsageError("--output and --rejects must both be files, or both be folders")
    return to_folders


def _require_scores(documents: "Documents", field: str) -> None:
    """Point to the field that `--minus` wrote, if the records have that and not the one named."""
    from everlearn.core.errors import EverlearnError
    from everlearn.io.columns import usual_columns, visible_names
    from everlearn.jobs.measures import default_score_field

    usual, other = default_score_field(False), default_score_field(True)
    names = visible_names(documents.source, documents.format) if field == usual else []
    if usual_columns(names, [other]) and not usual_columns(names, [usual]):
        raise EverlearnError(
            f"{documents.source.name} has no field {usual!r}; for the scores that --minus wrote, "
            f"give --score-field {other}"
        )


def _mentioning_words(inputs: list["Documents"]) -> "Progress | None":
    """Mention the quicker preset once: now for large files, or when a pipe proves large."""
    sizes, total = [documents.source.size for documents in inputs], 0

    def add(size: int) -> None:
        nonlocal total
        if total < _LARGE_INPUT_BYTES <= total + size:
            _log.info("A model made with `learn --preset words` filters many times as fast.")
        total += size

    add(sum(filter(None, sizes)))
    return add if None in sizes else None


def _telling(*listeners: "Progress | None") -> "Progress":
    def tell(size: int) -> None:
        for listener in filter(None, listeners):
            listener(size)

    return tell


def _summarise(counts: "Counts", bounds: "Bounds", bad: int) -> None:
    reasons = {
        "below_min": ("below the lower bound", (bounds.min, bounds.min_percentile)),
        "above_max": ("above the upper bound", (bounds.max, bounds.max_percentile)),
        "repetitive": ("as repetitive", (bounds.max_repetition,)),
        "empty": ("as empty", ()),
    }
    rejections = [
        f"{counts[verdict]} {reason}"
        for verdict, (reason, limits) in reasons.items()
        if counts[verdict] or any(limit is not None for limit in limits)
    ]
    if rejections:
        _log.info("Rejected %s.", ", ".join(rejections))
    read, kept = counts.total(), counts["kept"]
    _log.info("Read %d records: %d kept, %d rejected, %d bad.", read + bad, kept, read - kept, bad)
