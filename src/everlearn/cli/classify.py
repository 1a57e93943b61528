"""The classifier's commands."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli import examples as given
from everlearn.cli.inputs import model_argument, model_location_argument
from everlearn.cli.terminal import json_option, parse_size, print_json, print_table, printable
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.classify.model import BaseClassifier


_log = logging.getLogger(__name__)

_threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="The least confidence that a label needs.  [default: 0, or with several labels 0.5]",
)


@click.group()
def classify() -> None:
    """Classify texts, with labels that can be added and changed at any time.

    Each PATH is a CSV, TSV, JSON Lines, Parquet or fastText file, a folder, or - for standard
    input, which is also the default.
    """


@classify.command()
@given.example_options
@click.option("--encoder", metavar="NAME", help="A sentence-transformers model, for a new MODEL.")
@click.option(
    "--max-size",
    type=parse_size,
    metavar="SIZE",
    help="The most the model may grow to, such as 256MiB.  [default: 1GiB]",
)
@click.option("--multi-label", is_flag=True, help="Any number of labels a text, for a new MODEL.")
@click.option(
    "--half-life",
    type=click.FloatRange(min=1),
    metavar="N",
    help="An example counts half after N more. MODEL then cannot unlearn.",
)
@click.option("--no-ridge", is_flag=True, help="Keep only counts, for a new MODEL.")
def learn(
    model_path: Path,
    encoder: str | None,
    max_size: int | None,
    multi_label: bool,
    half_life: float | None,
    no_ridge: bool,
    **reading: Any,
) -> None:
    """Learn labelled texts, creating MODEL or continuing it."""
    new = _classifier()(encoder, multi_label=multi_label, ridge=not no_ridge)
    with _editing(model_path, new) as model:
        if encoder not in (None, model.encoder):
            raise EverlearnError(f"{model_path} was made with another encoder, which must stay")
        if (multi_label and not model.multi_label) or (no_ridge and model.ridge):
            option = "--no-ridge" if no_ridge and model.ridge else "--multi-label"
            raise EverlearnError(f"{model_path} was made without {option}; learn into a new file")
        model.max_size = model.max_size if max_size is None else max_size
        model.half_life = half_life or model.half_life
        before = model.classes_.tolist()
        count = given.apply(model.partial_fit, model, given.batches(model_path, model, **reading))
    _mention_twins(model.classes_.tolist(), before)
    _log.info("Learned %d examples. %s", count, _has_labels(model_path, model))


@classify.command()
@given.example_options
def unlearn(model_path: Path, **reading: Any) -> None:
    """Take out examples that MODEL has learned."""
    with _editing(model_path) as model:
        count = given.apply(model.unlearn, model, given.batches(model_path, model, **reading))
    _log.info("Unlearned %d examples. %s", count, _has_labels(model_path, model))


@classify.command()
@model_argument
@click.argument("old", metavar="LABEL")
@given.text_options
@given.label_option
def split(model_path: Path, old: str, **reading: Any) -> None:
    """Replace LABEL with the labels of a few new examples, one of which may be LABEL itself."""
    with _editing(model_path) as model:
        whole = [each for _, batch in given.batches(model_path, model, **reading) for each in batch]
        change = partial(model.split_label, given.label_reader(model)(old))
        given.apply(change, model, iter([("", whole)]))
    _log.info("%s", _has_labels(model_path, model))


@classify.command()
@model_location_argument
@given.text_options
@click.option(
    "-k",
    "--top",
    type=click.IntRange(min=1),
    help="The most labels to give.  [default: 1, or with several labels all that pass]",
)
@_threshold_option
@click.option(
    "--records", is_flag=True, help="Print each whole record, with a prediction and a confidence."
)
@json_option
def predict(
    location: str,
    top: int | None,
    threshold: float | None,
    records: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Print a line for each text: its labels and their confidences, between tabs."""
    if records:
        if top:
            raise click.UsageError("--records writes one prediction, and so takes no --top")
        given.print_with_predictions(location, threshold, as_json, **reading)
        return
    model, cell = _classifier().load(location), cache(_cell)
    limits = model.usual_limits(top, threshold)
    for name, batch in given.batches(location, None, **reading):
        answers = model.rank([example.text for example in batch], *limits)
        if as_json:
            pairs = zip(batch, answers, strict=True)
            lines = [_answer_as_json(name, example.line, ranked) for example, ranked in pairs]
        else:
            # One loop for all labels is quicker than a loop for each text.
            lines = [f"{cell(label)}\t{value:.4f}" for label, value in chain.from_iterable(answers)]
            if set(map(len, answers)) != {1}:
                cells = iter(lines)
                lines = ["\t".join(islice(cells, len(ranked))) for ranked in answers]
        sys.stdout.write("\n".join(lines) + "\n")
        sys.stdout.flush()


@classify.command()
@model_location_argument
@given.text_options
@click.option("--for", "wanted", metavar="LABEL", help="[default: the likeliest label]")
@click.option("-k", "--top", type=click.IntRange(min=1), default=5, help="Words to list each way.")
@json_option
def explain(location: str, wanted: str | None, top: int, as_json: bool, **reading: Any) -> None:
    """Show each text with the words for its label in green, and those against it in red."""
    from everlearn.cli.coloured_words import show

    model = _classifier().load(location)
    label = None if wanted is None else given.label_reader(model)(wanted)
    for name, batch in given.batches(location, None, **reading):
        for example in batch:
            found = model.explain(example.text, label)
            if not as_json:
                show(found, top)
                continue
            record = {"source": name, "line": example.line, "label": found.label}
            words = {"for": dict(found.words_for[:top]), "against": dict(found.words_against[:top])}
            print_json(record | {"confidence": found.confidence} | words)


@classify.command()
@model_location_argument
@given.text_options
@given.label_option
@_threshold_option
@click.option("--by-label", is_flag=True, help="Add each label's precision and recall.")
@json_option
def test(
    location: str, threshold: float | None, by_label: bool, as_json: bool, **reading: Any
) -> None:
    """Measure MODEL on labelled texts. An answer is right if it is a text's whole set of labels.

    Where MODEL lacks a text's label, the right answer is none, which needs a --threshold.
    """
    from everlearn.classify.scorecard import Scorecard

    model = _classifier().load(location)
    card, as_label = (
        Scorecard(set(map(str, model.classes_)), model.multi_label),
        given.label_reader(model),
    )
    limits = model.usual_limits(None, threshold)
    for _, batch in given.batches(location, model, **reading):
        answers = model.rank([example.text for example in batch], *limits)
        for example, ranked in zip(batch, answers, strict=True):
            card.add(
                {str(as_label(name)) for name in example.labels}, {str(name) for name, _ in ranked}
            )
    if not card.examples:
        raise EverlearnError("the input holds no examples")
    summary, rows = card.summary(), card.by_label() if by_label else []
    if as_json:
        print_json(summary | ({"labels": rows} if by_label else {}))
        return
    if "exact_match" in summary:
        del summary["accuracy"]
    print_table([(name.replace("_", " "), _figure(value)) for name, value in summary.items()])
    if rows:
        click.echo()
        print_table([list(rows[0]), *([*map(_figure, row.values())] for row in rows)])


@classify.command()
@model_location_argument
@json_option
def labels(location: str, as_json: bool) -> None:
    """List MODEL's labels, and how many examples each has."""
    model = _classifier().load(location)
    rows = list(zip(model.classes_.tolist(), model.class_count_.tolist(), strict=True))
    if not as_json:
        places = 0 if all(float(count).is_integer() for _, count in rows) else 2
        print_table([(label, f"{count:,.{places}f}") for label, count in rows])
    for label, count in rows if as_json else ():
        print_json({"label": label, "examples": count})


@classify.command()
@model_argument
@click.argument("names", metavar="LABEL...", nargs=-1, required=True)
def remove(model_path: Path, names: tuple[str, ...]) -> None:
    """Remove labels from MODEL."""
    with _editing(model_path) as model:
        model.remove_label(*map(given.label_reader(model), names))
    _log.info("%s", _has_labels(model_path, model))


@classify.command()
@model_argument
@click.argument("old")
@click.argument("new")
def rename(model_path: Path, old: str, new: str) -> None:
    """Rename a label of MODEL."""
    with _editing(model_path) as model:
        model.rename_label(*map(given.label_reader(model), (old, new)))


@classify.command()
@model_argument
@click.argument("names", metavar="LABEL...", nargs=-1, required=True)
@click.option("--into", required=True, metavar="LABEL", help="The label they become, old or new.")
def merge(model_path: Path, names: tuple[str, ...], into: str) -> None:
    """Merge labels of MODEL into one."""
    with _editing(model_path) as model:
        as_label = given.label_reader(model)
        model.merge_labels(list(map(as_label, names)), as_label(into))
    _log.info("%s", _has_labels(model_path, model))


def _classifier() -> type["BaseClassifier"]:
    from everlearn.classify.model import BaseClassifier

    return BaseClassifier


@contextmanager
def _editing(path: Path, new: "BaseClassifier | None" = None) -> Iterator["BaseClassifier"]:
    """The lock is held from load to save, so that a second writer continues from this one."""
    from everlearn.core.atomic import locked

    with locked(path):
        model = new if new and not path.exists() else _classifier().load(path)
        yield model
        model.save(path)


def _has_labels(path: Path, model: "BaseClassifier") -> str:
    return f"{path} has {len(model.classes_)} label{'' if len(model.classes_) == 1 else 's'}."


def _mention_twins(labels: list[object], before: list[object]) -> None:
    """Labels that differ only in case are kept apart, but are usually a slip in typing."""
    first, old = dict[str, object](), set(before)
    for label in labels:
        twin = first.setdefault(str(label).casefold(), label)
        if twin != label and not {twin, label} <= old:
            _log.warning("%r and %r are two labels, which differ only in case.", twin, label)


def _answer_as_json(source: str, line: int, ranked: list[tuple[Any, float]]) -> str:
    label, confidence = ranked[0] if ranked else (None, None)
    record = {"source": source, "line": line, "label": label, "confidence": confidence}
    return json.dumps(record | {"labels": dict(ranked)})


def _cell(label: object) -> str:
    return printable(str(label)).replace("\t", "\\t")


def _figure(value: object) -> object:
    return f"{value:.4f}" if isinstance(value, float) else value
