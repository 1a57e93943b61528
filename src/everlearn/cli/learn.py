"""The `learn` and `unlearn` commands."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli import inputs as given
from everlearn.cli.paper import learn_domains
from everlearn.cli.terminal import human_size, parse_size
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.core.contracts import TextModel

_log = logging.getLogger(__name__)

max_size_option = click.option(
    "--max-size",
    type=parse_size,
    metavar="SIZE",
    help="The most the model may grow to, such as 256MiB.  [default: 4GiB; 64MiB for logs]",
)
group_option = click.option(
    "--group-by", metavar="REGEX", help="In a log, judge the lines that share this key together."
)


@click.command()
@given.model_location_argument
@given.paths_argument
@click.option(
    "-o",
    "--output",
    type=given.writable_model,
    help="Save to this new file, and leave MODEL as it is.",
)
@click.option(
    "--preset",
    metavar="NAME",
    help="default, which predicts byte by byte; fast, which is smaller and quicker; words, which "
    "is far quicker, suits filtering and can unlearn; logs, for `everlearn watch`; or paper, "
    "which is CMP as published and takes minutes for each file.",
)
@click.option("--order", type=int, help="For the words preset: 2 to 5 words.  [default: 3]")
@max_size_option
@click.option("--again", is_flag=True, help="Learn files even if they were learned before.")
@group_option
@given.record_options
@click.option(
    "--checkpoint",
    type=click.FloatRange(min=0),
    default=60,
    metavar="SECONDS",
    help="How often to keep progress, from which the same command resumes.",
)
@given.threads_option
@given.engine_options
@click.option("--shards", type=click.IntRange(min=1), help="[default: one for each worker or GiB]")
@click.option("--steps", type=click.IntRange(min=1), help="For the paper preset.  [default: 6000]")
@click.option("--device", help="For the paper preset: cpu or cuda.  [default: cpu]")
def learn(
    location: str,
    paths: tuple[str, ...],
    output: Path | None,
    preset: str | None,
    order: int | None,
    max_size: int | None,
    again: bool,
    group_by: str | None,
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    checkpoint: float,
    threads: int | None,
    workers: int | None,
    cluster: str | None,
    shards: int | None,
    steps: int | None,
    device: str | None,
) -> None:
    """Learn text, creating MODEL or continuing it.

    Each PATH is a file, a folder, a glob, a URL, or - for standard input, which is the default.
    """
    from everlearn.core.atomic import locked
    from everlearn.core.contracts import LearnsDomains, UsesThreads
    from everlearn.core.threads import thread_count
    from everlearn.io.contracts import LearnsLogs, LearnsSources
    from everlearn.jobs.learning import Learning

    target, sharded = output or given.writable_model(location), bool(workers or cluster or shards)
    if not (field or format) and _is_for_logs(location, preset):
        format = "text"
    inputs = given.documents_in(paths, field, format)
    given.protect(inputs, [location, target], [bad_path] if bad_path else [])
    # Held from load to save, so that a second writer continues from this one's result.
    with locked(target), given.bad_records(max_bad, bad_path) as bad:
        if target.exists() and target.resolve() != Path(location).resolve():
            raise EverlearnError(
                f"{target} already exists; learn into it, or choose a new --output"
            )
        origin = location if output or target.exists() else None
        model = _open_model(origin, preset, order, max_size)
        if isinstance(model, UsesThreads):
            model.threads = thread_count(threads)
        if sharded and not isinstance(model, LearnsSources):
            raise EverlearnError(f"a {model.preset} model cannot be learned in shards")
        if group_by and not isinstance(model, LearnsLogs):
            raise EverlearnError("--group-by is only for the logs preset")
        if isinstance(model, LearnsDomains):
            learn_domains(model.to(device or "cpu"), target, inputs, bad, steps)
            return
        if steps or device:
            raise EverlearnError("--steps and --device are only for the paper preset")
        if isinstance(model, LearnsLogs):
            model.read_by(group_by=group_by)
            with given.reading_bar("Learning", inputs) as advance:
                model.learn_logs(inputs, bad, again, advance)
            model.save(target)
            _log.info("%s has learned %s lines.", target, f"{model.lines_learned:,}")
            return
        assert isinstance(model, LearnsSources)
        job, before = Learning(model, origin, target, inputs, again, bad), model.bytes_learned
        size = model.size
        if sharded:
            model = job.in_shards(given.engine(workers, cluster), shards, threads or 1)
        else:
            with given.reading_bar("Learning", inputs) as advance:
                model = job.in_turn(checkpoint, advance)
        learned = model.bytes_learned - before
        # A word model also notes the duplicates that it skips.
        if learned or model.size != size or max_size or not target.exists():
            model.save(target)
        job.clear()
    _log.info(
        "Learned %s. %s takes %s.", human_size(learned), target, human_size(target.stat().st_size)
    )


@click.command()
@given.model_argument
@given.paths_argument
@given.record_options
def unlearn(
    model_path: Path,
    paths: tuple[str, ...],
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
) -> None:
    """Take files out of a words model, as if it had never learned them.

    Each must hold the whole text of a source that `everlearn info` lists. If one does not, nothing
    changes. Each PATH is a file, a folder, a glob, a URL, or - for standard input.
    """
    from everlearn.core.atomic import locked
    from everlearn.core.contracts import LearnsExamples
    from everlearn.io.contracts import Unlearns
    from everlearn.jobs.models import class_of, lacking

    found = class_of(model_path)
    if issubclass(found, LearnsExamples):
        raise lacking(model_path, found, "unlearn files; use `everlearn classify unlearn`")
    if not issubclass(found, Unlearns):
        raise lacking(model_path, found, "unlearn; one made with `--preset words` can")
    inputs = given.documents_in(paths, field, format)
    given.protect(inputs, [model_path], [bad_path] if bad_path else [])
    with locked(model_path), given.bad_records(max_bad, bad_path) as bad:
        model = found.load(model_path)
        with given.reading_bar("Unlearning", inputs) as advance:
            removed = model.unlearn_documents(inputs, bad, advance)
        model.save(model_path)
    size = human_size(sum(source.size for source in removed))
    _log.info("Unlearned %s. %s takes %s.", size, model_path, human_size(model_path.stat().st_size))


def _open_model(
    location: str | None, preset: str | None, order: int | None, max_size: int | None
) -> "TextModel":
    """The model in a file, with any new settings, or else a new one."""
    from everlearn.core.contracts import CountsNgrams, Grows
    from everlearn.core.model_file import located
    from everlearn.jobs.models import load_model, new_model

    model = (
        load_model(location)
        if location
        else new_model(preset or "default", order=order, max_size=max_size)
    )
    name = location and located(location).name
    if preset not in (None, model.preset):
        raise EverlearnError(f"{name} has the preset {model.preset!r}, which cannot be changed")
    if order is not None:
        if not isinstance(model, CountsNgrams):
            raise EverlearnError("--order is only for the words preset")
        if order != model.order:
            raise EverlearnError(f"{name} has the order {model.order}, which cannot be changed")
    if max_size is not None:
        if not isinstance(model, Grows):
            raise EverlearnError(f"the {model.preset} preset has a fixed size; drop --max-size")
        model.max_size = max_size
    return model


def _is_for_logs(location: str, preset: str | None) -> bool:
    from everlearn.io.contracts import LearnsLogs
    from everlearn.jobs.models import class_of

    if preset or not Path(location).is_file():
        return preset == "logs"
    return isinstance(class_of(location), LearnsLogs)
