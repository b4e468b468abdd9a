"""Modules made from source text, for tests that change a program between saving and loading."""

import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest


def define_module(monkeypatch: pytest.MonkeyPatch, directory: Path, name: str, source: str) -> ModuleType:
    """Writes and runs a module, which replaces any of that name for the rest of the test. Its path is relative."""
    monkeypatch.chdir(directory)
    module = ModuleType(name)
    module.__file__ = f"{name}.py"
    Path(module.__file__).write_text(textwrap.dedent(source))
    monkeypatch.setitem(sys.modules, name, module)
    exec(compile(textwrap.dedent(source), module.__file__, "exec"), vars(module))
    return module
