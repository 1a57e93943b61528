import json
from pathlib import Path

import pytest


@pytest.fixture
def watch(command):
    """Add text to a log, watch it once, and return the events."""

    def run(text=b"", *options, name="app.log"):
        with Path(name).open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        result = command("watch", "model", name, "--once", "--json", *options)
        assert result.status == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()]

    return run
