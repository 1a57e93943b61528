import numpy as np
import pytest
from sklearn.datasets import load_wine

from benchmarks.samples import labelled_phrases


@pytest.fixture(scope="session")
def phrases():
    """Texts and labels to learn, and others to test on."""
    texts, labels = map(np.array, labelled_phrases(seed=0, count=1500, labels=12))
    return texts[:1000], labels[:1000], texts[1000:], labels[1000:]


@pytest.fixture(scope="session")
def wine():
    """A table whose columns range from tenths to thousands."""
    rows, labels = load_wine(return_X_y=True)
    labels = np.array(["a", "b", "c"])[labels]
    return rows[::2], labels[::2], rows[1::2], labels[1::2]


@pytest.fixture(params=["phrases", "wine"])
def split(request):
    return request.getfixturevalue(request.param)
