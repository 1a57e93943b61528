"""A pytest plugin for `make check`: whatever imports PyTorch is skipped.

Every download is a model that PyTorch loads, so this skips those too.
"""

import sys
from importlib.machinery import ModuleSpec

import pytest


class _SkipOnImport:
    """A finder and loader. It skips on loading, since libraries probe for PyTorch by finding it."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name == "torch" else None

    def create_module(self, spec):
        pytest.skip("needs PyTorch", allow_module_level=True)

    def exec_module(self, module):
        raise NotImplementedError


def pytest_configure():
    sys.meta_path.insert(0, _SkipOnImport())
