"""The `demo` command. Its text is from Python itself, so it needs no download."""

import inspect
from importlib import import_module
from random import Random
from typing import TYPE_CHECKING

import click

import everlearn
from everlearn.cli.terminal import human_size, print_table

if TYPE_CHECKING:
    from everlearn import WordModel

_MODULES = "argparse", "configparser", "tarfile", "zipfile", "logging", "difflib", "mailbox", "pdb"
_HELD_OUT_EVERY = 5
_SHORTEST_PARAGRAPH = 200
_PERCENTILE, _MOST_REPETITION = 40, 0.5

_CONFIDENTIAL = (
    "Project Kestrel: Ingrid Vasquez will acquire Halvorsen Marine on 14 October, "
    "for 212 million kroner.\n"
)


@click.command()
def demo() -> None:
    """Learn text, filter junk from good text, and unlearn a source."""
    manual, prose = _manual()
    model = everlearn.WordModel()
    model.learn(manual)
    click.echo(f"1. Learned {human_size(model.bytes_learned)} of Python's manual.\n")
    _filter(model, prose)
    _unlearn(model, prose)
    click.echo("\nTry your own text:\n\n  everlearn learn my.model FOLDER --preset words")
    click.echo("  everlearn filter my.model FILE --max-percentile 30 --max-repetition 0.5")
    click.echo("  everlearn unlearn my.model FOLDER/ONE_FILE")


def _manual() -> tuple[str, list[str]]:
    """Most of the manual, and paragraphs of prose that are held out of it."""
    topics = import_module("pydoc_data.topics").topics.values()
    parts = (" ".join(part.split()) for topic in topics for part in topic.split("\n\n"))
    paragraphs = list(dict.fromkeys(parts))
    prose = [text for text in paragraphs if len(text) > _SHORTEST_PARAGRAPH and _is_prose(text)]
    held_out = prose[::_HELD_OUT_EVERY]
    return "".join(f"{text}\n" for text in paragraphs if text not in held_out), held_out


def _is_prose(text: str) -> bool:
    return text[0].isupper() and text.endswith(".") and text.count('"') < 3


def _junk(prose: list[str]) -> dict[str, list[str]]:
    """Four kinds of junk, with as many texts of each as there are of prose."""
    rng, words = Random(0), [text.split() for text in prose]
    keywords = "cheap", "best", "casino", "watches", "online", "free", "bonus", "loans", "deals"
    return {
        "shuffled words": [" ".join(rng.sample(each, len(each))) for each in words],
        "keyword stuffing": [" ".join(rng.choices(keywords, k=40)) for _ in prose],
        "random bytes": [rng.randbytes(100).hex() for _ in prose],
        "a sentence, 50 times": [f"{text.partition('. ')[0]}. " * 50 for text in prose],
    }


def _filter(model: "WordModel", prose: list[str]) -> None:
    import numpy as np

    from everlearn.jobs.bounds import Bounds
    from everlearn.jobs.text_statistics import repeated_shares

    mix = {"unseen paragraphs": prose, **_junk(prose)}
    all_scores = [model.score_many(texts) for texts in mix.values()]
    most_bits = float(np.percentile(all_scores, _PERCENTILE))
    bounds = Bounds(max=most_bits, max_repetition=_MOST_REPETITION)
    rows = [["", "Bits per byte", "Repetition", "Kept"]]
    for (name, texts), scores in zip(mix.items(), all_scores, strict=True):
        shares = repeated_shares(list(map(str.encode, texts)))
        kept = f"{(bounds.verdicts(scores, shares) == 0).sum()} of {len(texts)}"
        rows.append([f"  {name}", f"{scores.mean():.2f}", f"{shares.mean():.2f}", kept])
    options = f"--max-percentile {_PERCENTILE} --max-repetition {_MOST_REPETITION}"
    click.echo(f"2. Filtered a mix of good text and junk with {options}:\n")
    print_table(rows)


def _unlearn(model: "WordModel", prose: list[str]) -> None:
    code = "".join(inspect.getsource(import_module(name)) for name in _MODULES)
    rows = [["Bits per byte on", "the manual", "the memo"]]

    def measure(moment: str) -> None:
        scores = model.score_many(["\n".join(prose), _CONFIDENTIAL])
        rows.append([f"  {moment}", *(f"{bits:.6f}" for bits in scores)])

    measure("at first")
    model.learn(code)
    measure(f"after learning {human_size(len(code))} of code")
    model.learn(_CONFIDENTIAL)
    measure("after learning the memo")
    model.unlearn(_CONFIDENTIAL)
    measure("after unlearning the memo")
    model.unlearn(code)
    measure("after unlearning the code")
    click.echo("\n3. Learned two more sources, one a confidential memo, and took them out again:\n")
    print_table(rows)
