"""Runs Python in a process of its own, which imports what this one does."""

import os
import subprocess
import sys


def environment(**variables: object) -> dict[str, str]:
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()}


def python(*arguments: object, cwd: object = None, **variables: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=280)
