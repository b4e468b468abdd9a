"""The subject for graphs of primitives, which `//oracle:fuzz` generates, judges and shrinks by itself."""

import dataclasses
import shlex
import subprocess
from collections.abc import Iterator

from oracle.campaign.subject import DISCARDED


@dataclasses.dataclass(frozen=True)
class Command:
    text: str

    def smaller(self) -> Iterator["Command"]:
        return iter(())


def generate(seed: int) -> Command:
    return Command(f"tools/dev bazel run //oracle:fuzz -- --seconds=0 --seed={seed}")


def run(text: str) -> dict[str, int]:
    flags = shlex.split(text.partition(" -- ")[2])
    done = subprocess.run(["oracle/fuzz", *flags], capture_output=True, text=True)  # In the runfiles.
    assert done.returncode == 0, done.stdout + done.stderr
    return {DISCARDED: 1} if done.stdout.splitlines()[-1].startswith("0 passed") else {}
