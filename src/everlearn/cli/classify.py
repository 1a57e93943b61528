"""The classifier's commands."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import everlearn
from everlearn.cli.inputs import (
    bad_record_options,
    bad_records,
    field_option,
    model_argument,
    model_location_argument,
    options,
    or_standard_input,
    paths_argument,
)
from everlearn.cli.terminal import json_option, parse_size, print_json, print_table, printable
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.classify import Classifier
    from everlearn.classify.examples import Example
    from everlearn.classify.inputs import Label

_FORMATS = ["fasttext", "text", "jsonl", "csv", "tsv", "parquet"]
_BATCHES_AT_ONCE = 16
"""Each large change copies all that the model knows, so changes should be few."""

_log = logging.getLogger(__name__)

_text_options = options(
    paths_argument,
    field_option,
    click.option(
        "--format",
        type=click.Choice(_FORMATS, case_sensitive=False),
        help="For files whose names do not say, and pipes.  [default: fasttext]",
    ),
    bad_record_options,
)
_label_option = click.option(
    "--label", metavar="NAME", help="The field that holds the label.  [default: label]"
)
_example_options = options(
    model_argument,
    _text_options,
    _label_option,
    click.option("--weight", metavar="NAME", help="A field that says how much each one counts."),
)
_threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="The least confidence; below it, the answer is none of the labels.",
)


@click.group()
def classify() -> None:
    """Classify texts, with labels that can be added and changed at any time.

    Each PATH is a CSV, TSV, JSON Lines, Parquet or fastText file, a folder, or - for standard
    input, which is also the default.
    """


@classify.command()
@_example_options
@click.option("--encoder", metavar="NAME", help="A sentence-transformers model, for a new MODEL.")
@click.option(
    "--max-size",
    type=parse_size,
    metavar="SIZE",
    help="The most the model may grow to, such as 256MiB.  [default: 1GiB]",
)
def learn(model_path: Path, encoder: str | None, max_size: int | None, **reading: Any) -> None:
    """Learn labelled texts, creating MODEL or continuing it."""
    with _editing(model_path, lambda: everlearn.Classifier(encoder)) as model:
        if encoder not in (None, model.encoder):
            raise EverlearnError(f"{model_path} was made with another encoder, which must stay")
        if max_size is not None:
            model.max_size = max_size
        count = _apply(model.partial_fit, model, _batches(model_path, **reading))
    _log.info("Learned %d examples. %s has %d labels.", count, model_path, len(model.classes_))


@classify.command()
@_example_options
def unlearn(model_path: Path, **reading: Any) -> None:
    """Take out examples that MODEL has learned."""
    with _editing(model_path) as model:
        count = _apply(model.unlearn, model, _batches(model_path, **reading))
    _log.info("Unlearned %d examples. %s has %d labels.", count, model_path, len(model.classes_))


@classify.command()
@model_location_argument
@_text_options
@click.option("-k", "--top", type=click.IntRange(min=1), default=1, help="The most labels to give.")
@_threshold_option
@json_option
def predict(location: str, top: int, threshold: float, as_json: bool, **reading: Any) -> None:
    """Print a line for each text: its labels and their confidences, between tabs."""
    model, cell = everlearn.Classifier.load(location), cache(_cell)
    for name, batch in _batches(location, labelled=False, **reading):
        answers, lines = model.rank([example.text for example in batch], top, threshold), []
        for example, ranked in zip(batch, answers, strict=True):
            if as_json:
                label, confidence = ranked[0] if ranked else (None, None)
                record = {"source": name, "line": example.line, "label": label}
                line = json.dumps(record | {"confidence": confidence, "labels": dict(ranked)})
            else:
                line = "\t".join([f"{cell(label)}\t{value:.4f}" for label, value in ranked])
            lines.append(line)
        sys.stdout.write("\n".join(lines) + "\n")
        sys.stdout.flush()


@classify.command()
@model_location_argument
@_text_options
@_label_option
@_threshold_option
@click.option("--by-label", is_flag=True, help="Add each label's precision and recall.")
@json_option
def test(location: str, threshold: float, by_label: bool, as_json: bool, **reading: Any) -> None:
    """Measure MODEL on labelled texts. A text with several labels is right if it gets any.

    Where MODEL lacks a text's label, the right answer is none, which needs a --threshold.
    """
    from everlearn.classify.scorecard import Scorecard

    model = everlearn.Classifier.load(location)
    card = Scorecard(set(map(str, model.classes_)))
    for _, batch in _batches(location, **reading):
        answers = model.predict([example.text for example in batch], threshold)
        for example, answer in zip(batch, answers, strict=True):
            card.add(example.labels, None if answer is None else str(answer))
    if not card.examples:
        raise EverlearnError("the input holds no examples")
    summary, rows = card.summary(), card.by_label() if by_label else []
    if as_json:
        print_json(summary | ({"labels": rows} if by_label else {}))
        return
    print_table([(name.replace("_", " "), _figure(value)) for name, value in summary.items()])
    if rows:
        click.echo()
        print_table([list(rows[0]), *([*map(_figure, row.values())] for row in rows)])


@classify.command()
@model_location_argument
@json_option
def labels(location: str, as_json: bool) -> None:
    """List MODEL's labels, and how many examples each has."""
    model = everlearn.Classifier.load(location)
    rows = list(zip(model.classes_.tolist(), model.class_count_.tolist(), strict=True))
    if not as_json:
        print_table([(label, f"{count:,.10g}") for label, count in rows])
    for label, count in rows if as_json else ():
        print_json({"label": label, "examples": count})


@classify.command()
@model_argument
@click.argument("names", metavar="LABEL...", nargs=-1, required=True)
def remove(model_path: Path, names: tuple[str, ...]) -> None:
    """Remove labels from MODEL."""
    with _editing(model_path) as model:
        model.remove_label(*map(_label_reader(model), names))
    _log.info("%s has %d labels.", model_path, len(model.classes_))


@classify.command()
@model_argument
@click.argument("old")
@click.argument("new")
def rename(model_path: Path, old: str, new: str) -> None:
    """Rename a label of MODEL."""
    with _editing(model_path) as model:
        model.rename_label(*map(_label_reader(model), (old, new)))


@classify.command()
@model_argument
@click.argument("names", metavar="LABEL...", nargs=-1, required=True)
@click.option("--into", required=True, metavar="LABEL", help="The label they become, old or new.")
def merge(model_path: Path, names: tuple[str, ...], into: str) -> None:
    """Merge labels of MODEL into one."""
    with _editing(model_path) as model:
        as_label = _label_reader(model)
        model.merge_labels(list(map(as_label, names)), as_label(into))
    _log.info("%s has %d labels.", model_path, len(model.classes_))


@contextmanager
def _editing(path: Path, new: Callable[[], "Classifier"] | None = None) -> Iterator["Classifier"]:
    """The lock is held from load to save, so that a second writer continues from this one."""
    from everlearn.core.atomic import locked

    with locked(path):
        model = new() if new and not path.exists() else everlearn.Classifier.load(path)
        yield model
        model.save(path)


def _batches(
    model_path: str | Path,
    paths: tuple[str, ...],
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    label: str | None = None,
    weight: str | None = None,
    labelled: bool = True,
) -> Iterator[tuple[str, list["Example"]]]:
    from everlearn.classify.examples import Layout, read_examples
    from everlearn.io.finding import find_inputs
    from everlearn.io.output import refuse_overwriting

    sources, layout = find_inputs(or_standard_input(paths)), Layout(format, field, label, weight)
    refuse_overwriting([*(source.location for source in sources), model_path], [bad_path])
    with bad_records(max_bad, bad_path) as bad:
        for source in sources:
            for batch in read_examples(source, layout, labelled, bad):
                yield source.name, batch


def _apply(
    change: Callable[..., object],
    model: "Classifier",
    batches: Iterator[tuple[str, list["Example"]]],
) -> int:
    """Learn or unlearn each text once for each of its labels, and say how many texts there were."""
    count, as_label = 0, cache(_label_reader(model))
    while True:
        # Kept as columns: a tuple for each example would fill memory and the garbage collector.
        texts, names, weights, before = [], [], [], count
        for _, batch in islice(batches, _BATCHES_AT_ONCE):
            count += len(batch)
            for _line, text, labels, weight in batch:
                for name in labels if weight else ():
                    texts.append(text)
                    names.append(as_label(name))
                    weights.append(weight)
        if texts:
            change(texts, names, sample_weight=weights)
        if count == before:
            break
    if not count:
        raise EverlearnError("the input holds no examples")
    return count


def _label_reader(model: "Classifier") -> Callable[[str], "Label"]:
    """Files and arguments give strings, but a model made in Python may have numbers as labels."""
    numbered = model.classes_.dtype.kind in "biuf" and len(model.classes_)
    known = {str(label): label for label in model.classes_.tolist()}

    def read(name: str) -> "Label":
        if not name.strip():
            raise EverlearnError("a label cannot be empty")
        whole = numbered and name.removeprefix("-").isdecimal()
        return known.get(name, int(name) if whole else name)

    return read


def _cell(label: object) -> str:
    return printable(str(label)).replace("\t", "\\t")


def _figure(value: object) -> object:
    return f"{value:.4f}" if isinstance(value, float) else value
