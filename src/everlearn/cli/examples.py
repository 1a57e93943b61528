"""How the classifier's commands read texts and labelled examples."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli import inputs
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.classify.examples import Example
    from everlearn.classify.inputs import Label
    from everlearn.classify.model import BaseClassifier

Batches = Iterator[tuple[str, list["Example"]]]

_BATCHES_AT_ONCE = 16
"""Each large change copies all that the model knows, so changes should be few."""

text_options = inputs.options(
    inputs.paths_argument,
    inputs.field_option,
    click.option(
        "--format",
        type=click.Choice(["fasttext", *inputs.FORMATS], case_sensitive=False),
        help="For files whose names do not say, and pipes.  [default: fasttext]",
    ),
    inputs.dialect_options,
    inputs.bad_record_options,
)
label_option = click.option(
    "--label",
    metavar="NAME",
    multiple=True,
    help="The field that holds the label. Repeat it for columns of 0s and 1s.  [default: label]",
)
example_options = inputs.options(
    inputs.model_argument,
    text_options,
    label_option,
    click.option("--weight", metavar="NAME", help="A field that says how much each one counts."),
)


def batches(
    model_path: str | Path,
    model: "BaseClassifier | None",
    paths: tuple[str, ...],
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
    label: tuple[str, ...] = (),
    weight: str | None = None,
) -> Batches:
    """Each input's name with some of its examples. Labels are read only for a `model`."""
    from everlearn.classify.examples import Layout, read_examples
    from everlearn.io.finding import find_inputs
    from everlearn.io.output import refuse_overwriting

    multi_label = bool(model and model.multi_label)
    if len(label) > 1 and not multi_label:
        raise click.UsageError("a column for each label needs a model made with --multi-label")
    layout = Layout(
        format, field, next(iter(label), None), weight, multi_label, label if len(label) > 1 else ()
    )
    sources = find_inputs(inputs.or_standard_input(paths), inputs.dialect(format))
    refuse_overwriting([*(source.holder for source in sources), model_path], [bad_path])
    with inputs.bad_records(max_bad, bad_path) as bad:
        for source in sources:
            for batch in read_examples(source, layout, model is not None, bad):
                yield source.name, batch


def apply(change: Callable[..., object], model: "BaseClassifier", examples: Batches) -> int:
    """Learn or unlearn examples, and say how many there were.

    Without `multi_label`, a text with several labels counts once for each.
    """
    count, several, as_label = 0, 0, label_reader(model)
    while True:
        # Kept as columns: a tuple for each example would fill memory and the garbage collector.
        texts, names, weights, before = [], list[Any](), [], count
        for _, batch in islice(examples, _BATCHES_AT_ONCE):
            count += len(batch)
            for _line, text, labels, weight in batch:
                read = map(as_label, labels)
                several += len(labels) > 1
                for name in ([set(read)] if model.multi_label else read) if weight else ():
                    texts.append(text)
                    names.append(name)
                    weights.append(weight)
        if texts:
            change(texts, names, sample_weight=weights)
        if count == before:
            break
    if not count:
        raise EverlearnError("the input holds no examples")
    if several and not model.multi_label:
        logging.getLogger(__name__).warning(
            "%d texts have several labels, and this model answers with one. "
            "For sets of labels, make a model with --multi-label.",
            several,
        )
    return count


def label_reader(model: "BaseClassifier") -> Callable[[str], "Label"]:
    """Files and arguments give strings, but a model made in Python may have numbers as labels."""
    from everlearn.classify.labels import plain_form

    numbered = model.classes_.dtype.kind in "biuf" and len(model.classes_)
    known = {plain_form(str(label)): label for label in model.classes_.tolist()}
    known |= {str(label): label for label in model.classes_.tolist()}

    @cache
    def read(name: str) -> "Label":
        if not name.strip():
            raise EverlearnError("a label cannot be empty")
        whole = numbered and name.removeprefix("-").isdecimal()
        return known.get(name, known.get(plain_form(name), int(name) if whole else name))

    return read


def print_with_predictions(
    location: str,
    threshold: float | None,
    as_json: bool,
    paths: tuple[str, ...],
    field: str | None,
    format: str | None,
    max_bad: int,
    bad_path: Path | None,
) -> None:
    """Filter with no bounds. Plain lines have no room for more fields, and so become JSON."""
    from everlearn.classify.examples import text_field
    from everlearn.io.documents import Documents
    from everlearn.io.finding import find_inputs
    from everlearn.io.records import chosen_format
    from everlearn.jobs.bounds import Bounds
    from everlearn.jobs.filtering import Filter
    from everlearn.jobs.measures import CONFIDENCE, Measures
    from everlearn.jobs.scoring import SavedModel

    documents, format = [], "text" if format == "fasttext" else format
    for source in find_inputs(inputs.or_standard_input(paths), inputs.dialect(format)):
        own = chosen_format(source, format, "jsonl" if field else "text")
        documents.append(Documents(source, own, field or text_field(source, own)))
    inputs.protect(documents, [location], [bad_path])
    measures = Measures(
        SavedModel(location, classifiers=True), None, CONFIDENCE, threshold=threshold
    )
    if not measures.classifies:
        raise EverlearnError(f"{location} holds no classifier")
    job = Filter(Bounds(), measures, as_json or any(each.format == "text" for each in documents))
    with inputs.bad_records(max_bad, bad_path) as bad:
        job.run(documents, None, None, bad)
