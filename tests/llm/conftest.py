import functools

import pytest
from tiny_language_models import save_family

from everlearn.llm import Assistant, Settings
from everlearn.llm.adapters import guard
from everlearn.llm.facts import ordinary
from everlearn.llm.facts.wordings import catalogue_prompts


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "assistant"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of an untrained model of a family."""
    return functools.cache(lambda family: save_family(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def untrained(monkeypatch):
    """An untrained model's replies loop or not by rng."""
    monkeypatch.setattr(guard.Guard, "_looping", lambda _: 0)
    monkeypatch.setattr(guard, "_MOST_SPILT", 1)
    monkeypatch.setattr(ordinary, "catalogue_prompts", lambda _: catalogue_prompts(1)[:40])
    monkeypatch.setattr(ordinary, "_PASSAGES", 10)
    monkeypatch.setattr(ordinary, "_LENGTH", 64)


@pytest.fixture
def opened(folder, tiny_models, untrained):
    """Opens the test's folder. An untrained model has no knowledge to keep."""
    assistants = []

    def open_one(model="llama", lazy=True, **settings):
        chosen = Settings(**{"general_tolerance": 10, "neighbour_tolerance": 1} | settings)
        assistants.append(
            Assistant(folder, tiny_models.get(model, model), settings=chosen, lazy=lazy)
        )
        return assistants[-1]

    yield open_one
    for each in assistants:
        each.close()


@pytest.fixture
def assistant(opened):
    return opened()


@pytest.fixture
def on_disk(folder):
    """Whether a text is in any file of the folder, in any letter case."""
    return lambda text: any(
        text.lower().encode() in path.read_bytes().lower()
        for path in folder.rglob("*")
        if path.is_file()
    )
