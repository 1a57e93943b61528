import copy
import io
import re
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from benchmarks.samples import access_log, invented_language, labelled_phrases, order_records
from everlearn import StreamModel, cli

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def texts():
    """Three unlike sources, of a few hundred kilobytes each."""
    return {
        "prose": invented_language(seed=1, size=300_000),
        "log": access_log(seed=1, lines=4000),
        "json": order_records(seed=1, lines=4000),
    }


@pytest.fixture(scope="session")
def shared_model(texts):
    model = StreamModel()
    for text in texts.values():
        model.learn(text[:-10_000])
    return model


@pytest.fixture
def trained(shared_model):
    """A model that has learned all but the last 10,000 bytes of each of `texts`."""
    return copy.copy(shared_model)


@dataclass
class Result:
    status: int
    out: str
    err: str

    def refused(self, cause):
        """Whether the command failed with a single line that names the cause."""
        return self.status != 0 and len(self.err.splitlines()) == 1 and cause in self.err


@pytest.fixture
def command(tmp_path, tmp_path_factory, monkeypatch, capsys, shared_model):
    """Run `everlearn` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))

    def run(*arguments, stdin=b"", group=cli.everlearn):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        status = cli.run([str(argument) for argument in arguments], group)
        out, err = capsys.readouterr()
        # Whichever test first needs a kernel would otherwise find this among its messages.
        return Result(status, out, re.sub("Compiling kernels.*\n", "", err))

    return run


@pytest.fixture
def domain_folder(command, texts):
    """In the working folder: a short file for each of `texts`."""
    Path("domains").mkdir()
    for name, text in texts.items():
        Path("domains", name).write_bytes(text[:60_000])
    return "domains"


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Folders of two untrained language models, of different families."""
    from tiny_language_models import save_tiny_models  # Imports PyTorch.

    return save_tiny_models(tmp_path_factory)


@pytest.fixture(scope="session")
def phrases():
    """Texts and labels to learn, and others to test on."""
    texts, labels = map(np.array, labelled_phrases(seed=0, count=1500, labels=12))
    return texts[:1000], labels[:1000], texts[1000:], labels[1000:]


@pytest.fixture(scope="session")
def wine():
    """A table whose columns range from tenths to thousands."""
    from sklearn.datasets import load_wine  # Slow to import, and few tests need it.

    rows, labels = load_wine(return_X_y=True)
    labels = np.array(["a", "b", "c"])[labels]
    return rows[::2], labels[::2], rows[1::2], labels[1::2]
