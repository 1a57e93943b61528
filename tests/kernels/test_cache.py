"""The kernel cache, and the rules that keep it and Numba's internals contained."""

import ast
import importlib.util
import re
import sys
from pathlib import Path

import pytest

import everlearn
from everlearn.kernels import jit

ROOT = Path(everlearn.__file__).parent
SOURCES = {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.rglob("*.py"))}
KERNEL = """
from everlearn.kernels.jit import kernel

@kernel
def double(number):
    return 2 * number
"""


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Calls a kernel as a new process would, and says whether it had to be compiled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "doubling.py").write_text(KERNEL)

    def call():
        jit._fingerprint.cache_clear()
        spec = importlib.util.spec_from_file_location("doubling", source)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "doubling", module)
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        return not module.double.stats.cache_hits

    return call


def test_a_kernel_is_compiled_again_only_when_its_package_changes(compiles, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    (tmp_path / "constants.py").write_text("WIDTH = 16")
    assert [compiles(), compiles()] == [True, False]


def zeroed_middle(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], zeroed_middle])
def test_a_damaged_cache_rebuilds_itself(compiles, tmp_path, suffix, damage):
    compiles()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def is_compiled(node):
    decorators = getattr(node, "decorator_list", ())
    return any(ast.unparse(each) in ("kernel", "part") for each in decorators)


def test_kernels_use_nothing_that_the_fingerprint_misses():
    for path, text in SOURCES.items():
        nodes = list(ast.walk(ast.parse(text))) if "kernels.jit" in text else []
        own = ".".join(path.parent.relative_to(ROOT.parent).parts)
        foreign = {
            alias.asname or alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("everlearn")
            if not node.module.startswith(("everlearn.kernels", own))
            for alias in node.names
        }
        used = {
            node.id
            for function in filter(is_compiled, nodes)
            for statement in function.body
            for node in ast.walk(statement)
            if isinstance(node, ast.Name)
        }
        # A constant may also reach a kernel through another that is derived from it.
        assert not {name for name in foreign if name in used or name.isupper()}, path


@pytest.mark.parametrize(
    ("private", "home"),
    [
        (r"numba\.np\b|numba\.core(?! import event$)|_nrt\b", "internals.py"),
        (r"torch\.(ops\b|_(?!_))", "fast_linear.py"),
    ],
)
def test_private_interfaces_are_used_in_one_place(private, home):
    users = [path for path, text in SOURCES.items() if re.search(private, text, re.MULTILINE)]
    assert users == [ROOT / "kernels" / home]
