import functools
import json

import pytest

from benchmarks.__main__ import suites


@pytest.fixture
def benchmarks(command):
    """Run `python -m benchmarks` in an empty folder."""
    return functools.partial(command, group=suites)


@pytest.fixture
def results(benchmarks):
    """Run a suite that must succeed, and return what `--json` printed."""

    def run(*arguments):
        result = benchmarks(*arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


@pytest.fixture
def tables(results):
    """Run a suite, and return each table's rows by its title."""
    return lambda *arguments: {
        each["title"]: each["rows"] for each in results(*arguments)["tables"]
    }
