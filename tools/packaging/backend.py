"""The build backend that pip calls. It needs only the standard library, and leaves the work to `tools/dev wheel`."""

import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

_DEV = Path(__file__).parents[1] / "dev"


def _build(directory: str, *arguments: str) -> str:
    # pip's isolation would hide from the toolchain's Pythons their own packages.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [str(_DEV), "wheel", "--output", directory, *arguments]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return Path(printed.splitlines()[-1].rpartition(" has ")[0]).name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    is_ordinary = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not is_ordinary:
        raise SystemExit("cdynamo needs x86-64 Linux, and a CPython that has the GIL.")
    return _build(wheel_directory, "--python", sysconfig.get_python_version(), "--leave-no-build")


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    return _build(sdist_directory, "--sdist")
