"""Examples from files: records with a text and a label, or lines in fastText's format."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, NamedTuple

from everlearn.classify.label_cells import NOT_UTF8, LabelLists, as_any_labels, as_flag, as_labels
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress, suffix_of
from everlearn.io.columns import usual_columns, visible_names
from everlearn.io.formats import format_within
from everlearn.io.records import (
    BadRecords,
    Batch,
    Records,
    as_number,
    as_string,
    format_of,
    open_records,
)
from everlearn.io.records.base import MissingFieldError

_TEXT_NAMES = "text", "sentence", "utterance", "query", "message", "content", "review"
_LABEL_NAMES = "label", "labels", "category", "intent", "class", "target"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_BLANK = re.compile(r"\s*")

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    """A text with its distinct labels, and the line where it starts."""

    line: int
    text: str
    labels: list[str]
    weight: float = 1.0


@dataclass(frozen=True)
class Layout:
    """How examples are stored. What is None is taken from a file's name and its usual headings."""

    format: str | None = None
    text: str | None = None
    label: str | None = None
    weight: str | None = None
    multi_label: bool = False
    label_columns: tuple[str, ...] = ()
    """In place of `label`: a column of 0s and 1s for each label, which it names."""


def read_examples(
    source: Input,
    layout: Layout,
    labelled: bool = True,
    bad: BadRecords | None = None,
    progress: Progress | None = None,
) -> Iterator[list[Example]]:
    """Batches of examples, none of them empty. Unless `labelled`, labels are not looked for."""
    bad, named = bad or BadRecords(), layout.text or layout.label or layout.weight
    format = layout.format or format_of(source.name) or format_within(source)
    format = format or ("jsonl" if named or suffix_of(source.name) == ".json" else "fasttext")
    if format == "fasttext" and layout.label_columns:
        format = "jsonl"
    if format in ("fasttext", "text"):
        batches = _from_lines(source, layout, labelled, bad, progress)
    else:
        batches = _from_records(source, format, layout, labelled, bad, progress)
    doubts = {"not UTF-8, so some words will not match": NOT_UTF8.search}
    if labelled:
        doubts["a label comes with an empty text"] = _BLANK.fullmatch
    for batch in filter(None, batches):
        texts = [example.text for example in batch]
        for doubt, applies in list(doubts.items()):
            if applies == NOT_UTF8.search and all(map(str.isascii, texts)):
                continue
            if odd := next(compress(batch, map(applies, texts)), None):
                _log.warning("%s, line %d: %s", source.name, odd.line, doubt)
                del doubts[doubt]  # Once for each file is enough.
        yield batch


def _from_lines(
    source: Input, layout: Layout, labelled: bool, bad: BadRecords, progress: Progress | None
) -> Iterator[list[Example]]:
    """With several labels a line may have none, if the file shows that it is fastText's."""
    may_lack = False
    for batch in open_records(source, {"text": as_string}, "text", bad).batches(progress):
        if not labelled and "__label__" not in "".join(batch.columns[0]):
            yield list(map(Example, batch.lines, batch.columns[0], repeat([])))
            continue
        examples = []
        if layout.multi_label and not may_lack:
            may_lack = any(map(_FASTTEXT_LABEL.search, batch.columns[0]))
        for number, line, stored in zip(batch.lines, *batch.columns, batch.stored, strict=True):
            pieces = _FASTTEXT_LABEL.split(line)
            text, labels = "".join(pieces[::2]).strip(), pieces[1::2]
            if not labelled or (may_lack and text and not labels):
                examples.append(Example(number, text, []))
            elif labels:
                try:
                    examples.append(Example(number, text, list(dict.fromkeys(as_labels(labels)))))
                except ValueError as error:
                    bad.add(source, number, f"a label {error}", stored)
            elif line:
                advice = "if this is not fastText's format, give --format csv or jsonl"
                bad.add(source, number, f"no word starts with __label__; {advice}", stored)
        yield examples


def _from_records(
    source: Input,
    format: str,
    layout: Layout,
    labelled: bool,
    bad: BadRecords,
    progress: Progress | None,
) -> Iterator[list[Example]]:
    names = visible_names(source, format)
    wanted: list[tuple[str, Callable[[Any], Any]]] = [
        (layout.text or _usual(_TEXT_NAMES, names), as_string)
    ]
    flags, lists = layout.label_columns if labelled else (), None
    if flags:
        wanted += [(name, as_flag) for name in flags]
    elif labelled:
        convert = as_any_labels if layout.multi_label else as_labels
        wanted.append((layout.label or _usual(_LABEL_NAMES, names), convert))
    if labelled and layout.weight:
        wanted.append((layout.weight, _as_weight))
    if len({name.casefold() for name, _ in wanted}) < len(wanted):
        raise EverlearnError("the text, the label and the weight must be different fields")
    try:
        records = open_records(source, dict(wanted), format, bad)
        for batch in filter(None, records.batches(progress)):
            texts, *others = batch.columns
            if not labelled:
                yield list(map(Example, batch.lines, texts, repeat([])))
            elif flags:
                sets = (list(compress(flags, row)) for row in zip(*others, strict=True))
                yield list(map(Example, batch.lines, texts, sets, *others[len(flags) :]))
            else:
                lists = lists or LabelLists(list(others[0]), layout.multi_label)
                yield _with_lists_read(records, batch, lists)
    except MissingFieldError as error:
        options = "--field and --label" if labelled else "--field"
        raise MissingFieldError(f"{error}; name the right ones with {options}") from None


def _with_lists_read(records: Records, batch: Batch, lists: LabelLists) -> list[Example]:
    examples = []
    for at, (line, text, listed, *weight) in enumerate(
        zip(batch.lines, *batch.columns, strict=True)
    ):
        try:
            examples.append(Example(line, text, lists.labels(listed), *weight))
        except ValueError as error:
            (record,) = records.as_json(batch.stored[at : at + 1])
            records.bad.add(records.source, line, f"the labels {error}", record)
    return examples


def text_field(source: Input, format: str) -> str:
    """The field that holds the texts, if the user has named none."""
    return _usual(_TEXT_NAMES, visible_names(source, format))


def _usual(usual: tuple[str, ...], names: list[str]) -> str:
    """The first of the usual names, unless the file lacks it and has just one of the others."""
    found = usual_columns(names, usual)
    return found[0].strip().casefold() if len(found) == 1 else usual[0]


def _as_weight(value: object) -> float:
    if (weight := as_number(value)) < 0:
        raise ValueError("is negative")
    return weight
