"""Where the repository and its toolchain are."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEV = ROOT / "tools" / "dev"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def install(component: str) -> Path:
    """Returns the directory of a toolchain component, which is installed if need be."""
    return Path(output_of(ROOT / "tools" / "toolchain" / "install.sh", component))
