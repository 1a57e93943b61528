import inspect
from pydoc_data.topics import topics

import pytest


@pytest.fixture(scope="session")
def sources():
    """Real prose and real code, which any Python installation has."""
    prose = "".join(topics.values()).encode()
    code = inspect.getsource(inspect).encode()
    return [
        prose[:150_000],
        code[:60_000],
        prose[150_000:200_000],
        "Þú ert 你好 мир\n".encode() * 9,
    ]


@pytest.fixture(scope="session")
def probes(sources):
    prose = "".join(topics.values()).encode()
    unseen = [prose[start : start + 700] for start in range(300_000, 320_000, 2000)]
    return [*unseen, *(text[100:900] for text in sources), b"\xff\x00 zq", b"", b" ", b"\n"]
