"""Examples from files: records with a text and a label, or lines in fastText's format."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, NamedTuple

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress, suffix_of
from everlearn.io.columns import usual_columns, visible_names
from everlearn.io.labels import as_label
from everlearn.io.records import (
    BadRecords,
    as_number,
    as_string,
    format_of,
    open_records,
)
from everlearn.io.records.base import MissingFieldError

_TEXT_NAMES = "text", "sentence", "utterance", "query", "message", "content", "review"
_LABEL_NAMES = "label", "labels", "category", "intent", "class", "target"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_BLANK = re.compile(r"\s*")

_log = logging.getLogger(__name__)


class Example(NamedTuple):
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


def read_examples(
    source: Input,
    layout: Layout,
    labelled: bool = True,
    bad: BadRecords | None = None,
    progress: Progress | None = None,
) -> Iterator[list[Example]]:
    """Batches of examples, none of them empty. Unless `labelled`, labels are not looked for."""
    bad, named = bad or BadRecords(), layout.text or layout.label or layout.weight
    format = layout.format or format_of(source.name)
    format = format or ("jsonl" if named or suffix_of(source.name) == ".json" else "fasttext")
    if format in ("fasttext", "text"):
        batches = _from_lines(source, labelled, bad, progress)
    else:
        batches = _from_records(source, format, layout, labelled, bad, progress)
    doubts = {"not UTF-8, so some words will not match": _NOT_UTF8.search}
    if labelled:
        doubts["a label comes with an empty text"] = _BLANK.fullmatch
    for batch in filter(None, batches):
        texts = [example.text for example in batch]
        for doubt, applies in list(doubts.items()):
            if applies == _NOT_UTF8.search and all(map(str.isascii, texts)):
                continue
            if odd := next(compress(batch, map(applies, texts)), None):
                _log.warning("%s, line %d: %s", source.name, odd.line, doubt)
                del doubts[doubt]  # Once for each file is enough.
        yield batch


def _from_lines(
    source: Input, labelled: bool, bad: BadRecords, progress: Progress | None
) -> Iterator[list[Example]]:
    for batch in open_records(source, {"text": as_string}, "text", bad).batches(progress):
        if not labelled and "__label__" not in "".join(batch.columns[0]):
            yield list(map(Example, batch.lines, batch.columns[0], repeat([])))
            continue
        examples = []
        for number, line, stored in zip(batch.lines, *batch.columns, batch.stored, strict=True):
            pieces = _FASTTEXT_LABEL.split(line)
            text, labels = "".join(pieces[::2]).strip(), pieces[1::2]
            if not labelled:
                examples.append(Example(number, text, []))
            elif labels:
                try:
                    examples.append(Example(number, text, _as_labels(labels)))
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
    if labelled:
        wanted.append((layout.label or _usual(_LABEL_NAMES, names), _as_labels))
    if labelled and layout.weight:
        wanted.append((layout.weight, _as_weight))
    if len({name.casefold() for name, _ in wanted}) < len(wanted):
        raise EverlearnError("the text, the label and the weight must be different fields")
    try:
        for batch in open_records(source, dict(wanted), format, bad).batches(progress):
            unlabelled: list[Any] = [] if labelled else [[[]] * len(batch)]
            yield list(map(Example, batch.lines, *batch.columns, *unlabelled))
    except MissingFieldError as error:
        options = "--field and --label" if labelled else "--field"
        raise MissingFieldError(f"{error}; name the right ones with {options}") from None


def _usual(usual: tuple[str, ...], names: list[str]) -> str:
    """The first of the usual names, unless the file lacks it and has just one of the others."""
    found = usual_columns(names, usual)
    return found[0].strip().casefold() if len(found) == 1 else usual[0]


def _as_labels(value: object) -> list[str]:
    if isinstance(value, str) and value.isascii() and (label := value.strip()):
        return [label]
    labels = [as_label(each) for each in (value if isinstance(value, list) else [value])]
    if not labels or not all(labels):
        raise ValueError("is empty")
    if any(map(_NOT_UTF8.search, labels)):
        raise ValueError("is not UTF-8; save the file as UTF-8")
    return list(dict.fromkeys(labels))


def _as_weight(value: object) -> float:
    if (weight := as_number(value)) < 0:
        raise ValueError("is negative")
    return weight
