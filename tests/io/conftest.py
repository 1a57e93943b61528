import pytest

from everlearn.core.reading import Dialect, Input


@pytest.fixture
def save(tmp_path):
    def save(name, content, **dialect):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Input(str(tmp_path / name), dialect=Dialect(**dialect))

    return save
