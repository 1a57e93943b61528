"""The word lists of `lexicon.toml`, and the relations of `relations.toml` and `siblings.toml`."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Relation:
    """Ways to ask for one thing about a subject X, and some things that the answer could be."""

    name: str
    answers: tuple[str, ...]
    wordings: tuple[str, ...]


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


_LISTS = _read("lexicon.toml")


def _listed(name: str) -> frozenset[str]:
    return frozenset(_LISTS[name].split())


PRONOUNS = _listed("pronouns")
FIRST_PERSON = _listed("first_person")
ARTICLES = _listed("articles")
ASKING = _listed("asking")
AUXILIARIES = _listed("auxiliaries")
PREPOSITIONS = _listed("prepositions")
FILLERS = _listed("fillers")
LIGHT = _listed("light")
NEGATIONS = _listed("negations")
COMPARISONS = _listed("comparisons")
HEDGES = _listed("hedges")
REPORTING = _listed("reporting")
TITLES = _listed("titles")
ABBREVIATIONS = _listed("abbreviations")
NAME_ENDINGS = _listed("name_endings")
DISTINGUISHING = _listed("distinguishing")
VAGUE = _listed("vague")
VERBS = _listed("verbs")
ADDITIVE = _listed("additive")
ATTRIBUTES = _listed("attributes")
IRREGULAR = _listed("irregular")
ORDERS = _listed("orders")
SYNONYMS = [line.split() for line in _LISTS["synonyms"].strip().splitlines()]

GRAMMAR = PRONOUNS | FIRST_PERSON | ARTICLES | ASKING | AUXILIARIES | PREPOSITIONS | FILLERS
"""Words that say nothing of a topic."""

RELATIONS = tuple(
    Relation(name, tuple(answers.split(" | ")), tuple(wordings.split(" | ")))
    for name, (answers, wordings) in _read("relations.toml").items()
)
SIBLINGS = tuple(
    Relation(name, tuple(answers.split(" | ")), tuple(wordings.replace("_", word).split(" | ")))
    for name, (answers, wordings, words) in _read("siblings.toml").items()
    for word in words.split(" | ")
)
