import pytest

from everlearn import Memory


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory"


@pytest.fixture
def memory(folder):
    with Memory(folder) as opened:
        yield opened


@pytest.fixture
def on_disk(folder):
    """Whether a text is in any file of the folder."""
    return lambda text: any(text.encode() in path.read_bytes() for path in folder.iterdir())
