"""Packs cdynamo and its GPU checks for a machine that has Python 3.12 and PyTorch 2.11, and no network."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.checks.workspace import DEV, ROOT, install

BUILT = ROOT / "bazel-bin"
ARCHIVE = ROOT / "dist" / "gpu-pack.tar.xz"
MOST_BYTES = 60_000_000
UNWANTED = shutil.ignore_patterns("__pycache__", "*.pyi", "tests", "bin", ".installed")


def _copy_libraries(binaries: list[Path], directory: Path) -> None:
    """Those that the binaries take from the toolchain. The rest belong to any Linux."""
    directory.mkdir()
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    for name, path in set(re.findall(r"(\S+) => (/\S+)", listing)):
        if Path(path).is_relative_to(sys.prefix):
            shutil.copyfile(path, directory / name)
            binaries.append(directory / name)


def _fill(pack: Path, extras: list[Path]) -> None:
    shutil.copytree(install("gpu_pack"), pack / "python", ignore=UNWANTED)
    shutil.copytree(BUILT / "runtime/python/cdynamo.site/cdynamo", pack / "python/cdynamo", ignore=UNWANTED)
    for directory in [ROOT / "tools/gpu/checks", *extras]:
        shutil.copytree(directory, pack / directory.resolve().name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "tools/gpu/run", pack)
    binaries = [Path(shutil.copy(BUILT / "oracle/fuzz", pack)), pack / "python/cdynamo/_C.so"]
    _copy_libraries(binaries, pack / "lib")
    for binary in binaries:
        binary.chmod(0o755)
    subprocess.check_call(["strip", "--strip-unneeded", *binaries])


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev pack", description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="more to take along, such as benchmarks")
    extras = parser.parse_args().directories
    if missing := [str(directory) for directory in extras if not directory.is_dir()]:
        parser.error(f"not a directory: {', '.join(missing)}")
    if subprocess.call([DEV, "bazel", "build", "//runtime/python:cdynamo", "//oracle:fuzz"]) != 0:
        return 1
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ARCHIVE.parent) as scratch:
        _fill(Path(scratch, "gpu-pack"), extras)
        compress = "--use-compress-program=xz --threads=0 --x86 --lzma2=preset=5"
        subprocess.check_call(["tar", "--create", compress, "--sort=name", "--file=whole", "gpu-pack"], cwd=scratch)
        Path(scratch, "whole").replace(ARCHIVE)
    size = ARCHIVE.stat().st_size
    print(f"{ARCHIVE} has {size / 1e6:.1f} MB" + (f", more than {MOST_BYTES / 1e6:.0f}" if size > MOST_BYTES else ""))
    return int(size > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
