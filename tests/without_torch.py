"""A pytest plugin for `make check`: whatever imports PyTorch or ONNX Runtime is skipped.

Every download is a model that one of them loads, so this skips those too.
"""

import sys
import traceback
from importlib.machinery import ModuleSpec

import pytest


class _SkipOnImport:
    """A finder and loader. It skips on loading, since libraries probe for PyTorch by finding it."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name in ("torch", "onnxruntime") else None

    def create_module(self, spec):
        # pytest would keep a module whose import it began, and later hand it out half made.
        for frame, _ in traceback.walk_stack(None):
            name = frame.f_globals.get("__name__", "")
            if frame.f_code.co_name == "<module>" and name.startswith("everlearn."):
                sys.modules.pop(name, None)
        pytest.skip(f"needs {spec.name}", allow_module_level=True)

    def exec_module(self, module):
        raise NotImplementedError


def pytest_configure():
    sys.meta_path.insert(0, _SkipOnImport())
