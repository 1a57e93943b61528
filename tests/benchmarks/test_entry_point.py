import subprocess
import sys
from pathlib import Path

from benchmarks.__main__ import suites
from everlearn.cli.bench import bench


def test_one_command_lists_every_suite_from_a_clone():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith("Usage: python -m benchmarks")
    assert all(f"\n  {name} " in done.stdout for name in suites.commands)


def test_no_suite_is_in_both_places():
    assert not suites.commands.keys() & bench.commands.keys()
