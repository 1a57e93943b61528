"""Labelled texts from public corpora, for fitting the classifier's constants and for testing them.

`data` is the benchmark folder, and `nltk` the `corpora` folder of NLTK's data. The pros and cons
are by Ganapathibhotla and Liu (2008); docs/benchmarks-classify.md credits the other test sets.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from everlearn.bench.labelled import DataSet, Examples
from everlearn.classify.examples import Layout, read_examples
from everlearn.core.reading import Input

Pairs = Iterable[tuple[str, object]]

_STRANGERS, _STRANGER_WORDS = 300, (30, 400)


def for_fitting(data: Path, nltk: Path) -> Iterator[tuple[str, Examples]]:
    """Training texts only, with one label each."""
    for name in ("intents/banking77", "intents/clinc150", "topics/ag", "topics/r8"):
        yield name.partition("/")[2], read(next(data.glob(f"{name}_train.*")))
    yield "sst2", read(data / "reasoning/sst2_train.jsonl")
    yield "rte", read(data / "reasoning/rte_train.jsonl", text="sentence1")
    yield "squad", read(data / "reasoning/squad_train.jsonl.gz", text="question", label="title")
    yield "dclm", read(data / "quality/dclm.jsonl.xz")
    yield "junk", read(data / "quality/junk-mix.jsonl.xz", label="kind")
    questions = [line.partition(" ") for line in _lines(nltk / "qc/train.txt")]
    yield "questions", _examples((text, kind) for kind, _, text in questions)
    yield "polarity", _by_file((nltk / "sentence_polarity").glob("rt-*"))
    reviews = sorted((nltk / "movie_reviews").glob("*/*.txt"))
    yield "reviews", _examples((_text(path), path.parent.name) for path in reviews)
    genres = map(str.split, _lines(nltk / "brown/cats.txt"))
    yield (
        "genres",
        _examples((re.sub(r"/\S+", "", _text(nltk / "brown" / f)), g) for f, g in genres),
    )
    stories = reuters(nltk, "training")
    single = stories[np.array([len(each) == 1 for each in stories.labels])]
    yield "reuters", _examples(zip(single.inputs, (each[0] for each in single.labels), strict=True))
    chats = "".join(map(_text, sorted((nltk / "nps_chat").glob("*posts.xml"))))
    posts = re.findall(r'<Post class="(\w+)" user="[^"]*">([^<]*)<', chats)
    yield "chat", _examples((text, act) for act, text in posts)
    speeches = sorted((nltk / "state_union").glob("*.txt"))
    spoken = ((line, path.stem.split("-")[1]) for path in speeches for line in _lines(path))
    yield "presidents", _examples(pair for pair in spoken if len(pair[0]) > 300)
    debates = sorted((nltk / "europarl_raw").glob("*/ep-00-01-17*"))
    yield (
        "languages",
        _examples((line, each.parent.name) for each in debates for line in _lines(each)),
    )


def held_back(data: Path, nltk: Path | None) -> Iterator[tuple[str, DataSet]]:
    """Corpora that no constant was fitted on, with three tenths of each as the test."""
    corpora = {"TQ-IS": read(data / "quality/tq-is.jsonl.xz")}
    if nltk:
        corpora["Subjectivity"] = _by_file((nltk / "subjectivity").glob("*.5000"))
        corpora["Pros and cons"] = _by_file((nltk / "pros_cons").glob("Int*"))[::5]
        tagged = corpora["Pros and cons"].inputs
        tagged[:] = [re.sub("</?(Pros|Cons)>", "", text) for text in tagged]
    for name, examples in corpora.items():
        shuffled, cut = examples.shuffled(0), len(examples.labels) * 7 // 10
        yield name, DataSet(shuffled[:cut], shuffled[cut:])


def reuters(nltk: Path, part: str) -> Examples:
    """The stories of "training" or "test", each with a list of topics."""
    rows = [
        row for row in map(str.split, _lines(nltk / "reuters/cats.txt")) if row[0].startswith(part)
    ]
    texts = np.array([_text(nltk / "reuters" / row[0]) for row in rows], object)
    return Examples(texts, np.fromiter((row[1:] for row in rows), object))


def joined(examples: Examples, count: int, seed: int = 0) -> Examples:
    """Texts of one to three examples, each with the list of their labels."""
    rng = np.random.default_rng(seed)
    picks = [rng.choice(len(examples.labels), size) for size in rng.choice([1, 1, 2, 2, 3], count)]
    texts = np.array([" ".join(examples.inputs[at]) for at in picks], object)
    return Examples(
        texts, np.fromiter((sorted(set(examples.labels[at].tolist())) for at in picks), object)
    )


def strangers(paths: Iterable[Path]) -> list[str]:
    """Passages of many lengths, from books that are about none of the labels."""
    rng, books = np.random.default_rng(0), [_text(path).split() for path in paths]
    passages = []
    for at, length in enumerate(np.geomspace(*_STRANGER_WORDS, _STRANGERS).astype(int)):
        book = books[at % len(books)]
        start = rng.integers(len(book) - length)
        passages.append(" ".join(book[start : start + length]))
    return passages


def read(path: Path, text: str | None = None, label: str | None = None) -> Examples:
    """A file in any format that `everlearn classify` reads."""
    batches = read_examples(Input(str(path)), Layout(text=text, label=label))
    return _examples((each.text, each.labels[0]) for batch in batches for each in batch)


def _examples(pairs: Pairs) -> Examples:
    texts, labels = zip(*pairs, strict=True)
    return Examples(np.array(texts, object), np.array(labels))


def _by_file(paths: Iterable[Path]) -> Examples:
    return _examples((line, path.name) for path in sorted(paths) for line in _lines(path))


def _lines(path: Path) -> list[str]:
    return [line for line in _text(path).split("\n") if line.strip()]


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")
