"""Builds a wheel that needs only PyTorch, and a Linux with the C and C++ libraries of the one that built it."""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from pyproject_metadata import StandardMetadata

from tools.checks.workspace import DEV, ROOT, install, output_of

# The component of the toolchain that has each version's headers.
HEADERS = {"3.11": "headers311", "3.12": "env", "3.13": "headers313", "3.14": "headers314"}
MOST_BYTES = 40_000_000
SOURCES = ROOT / "runtime/python"


def _run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True, stdout=sys.stderr)


@contextlib.contextmanager
def _extension(python: str, scratch: Path, leave_no_build: bool) -> Iterator[Path]:
    bazel: list[str | Path] = [DEV, "bazel", *([f"--output_base={scratch}/bazel"] if leave_no_build else [])]
    links = f"{scratch}/bazel-"
    try:
        _run(*bazel, "build", f"--symlink_prefix={links}", "//runtime/python:_C.so", CDYNAMO_PYTHON=HEADERS[python])
        yield Path(f"{links}bin/runtime/python/_C.so")
    finally:
        if leave_no_build:
            _run(*bazel, "clean", "--expunge", f"--symlink_prefix={links}")


def _stage(tree: Path, metadata: StandardMetadata, extension: Path, python: str) -> None:
    abi = python.replace(".", "")
    shutil.copytree(SOURCES / "cdynamo", tree / "cdynamo", ignore=shutil.ignore_patterns("__pycache__"))
    module = shutil.copyfile(extension, tree / f"cdynamo/_C.cpython-{abi}-x86_64-linux-gnu.so")
    _run("patchelf", "--remove-rpath", module)
    info = tree / f"{metadata.name}-{metadata.version}.dist-info"
    shutil.copytree(SOURCES / "cdynamo.dist-info", info)
    (info / "METADATA").write_bytes(bytes(metadata.as_rfc822()))
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp{abi}-cp{abi}-linux_x86_64\n")
    for name in metadata.license_files:
        (info / "licenses" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, info / "licenses" / name)


def _wheel(metadata: StandardMetadata, scratch: Path, python: str, leave_no_build: bool) -> Path:
    with _extension(python, scratch, leave_no_build) as extension:
        _stage(scratch / "tree", metadata, extension, python)
    _run(sys.executable, "-m", "wheel", "pack", "--dest-dir", scratch, scratch / "tree")
    # Our own oneTBB comes first. The one that we build against needs a newer libstdc++ than many systems have.
    libraries = f"{sys.prefix}/lib:{install('env')}/lib"
    repair = [sys.executable, "-m", "auditwheel", "repair", "--strip", "--wheel-dir", str(scratch / "repaired")]
    _run(*repair, *scratch.glob("*.whl"), AUDITWHEEL_LD_LIBRARY_PATH=libraries)
    (wheel,) = (scratch / "repaired").iterdir()
    return wheel


def _sdist(metadata: StandardMetadata, scratch: Path) -> Path:
    stem = f"{metadata.name}-{metadata.version}"
    description = bytes(metadata.as_rfc822())
    entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
    entry.size = len(description)
    with tarfile.open(scratch / f"{stem}.tar.gz", "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(description))
        for name in output_of("git", "ls-files").splitlines():
            archive.add(ROOT / name, f"{stem}/{name}")
    return scratch / f"{stem}.tar.gz"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev wheel", description=__doc__)
    parser.add_argument("--python", choices=HEADERS, default="3.12", help="the version that it is for (default: 3.12)")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="a directory (default: dist)")
    parser.add_argument("--leave-no-build", action="store_true", help="build afresh, and then delete Bazel's outputs")
    parser.add_argument("--sdist", action="store_true", help="make an archive of the sources instead")
    args = parser.parse_args()
    metadata = StandardMetadata.from_pyproject(tomllib.loads((ROOT / "pyproject.toml").read_text()), ROOT)
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        try:
            built = (
                _sdist(metadata, scratch) if args.sdist else _wheel(metadata, scratch, args.python, args.leave_no_build)
            )
        except subprocess.CalledProcessError as error:
            parser.exit(1, f"{error}\n")
        size = built.stat().st_size
        if size > MOST_BYTES:
            parser.exit(1, f"{built.name} would have {size / 1e6:.1f} MB, more than {MOST_BYTES / 1e6:.0f}\n")
        args.output.mkdir(parents=True, exist_ok=True)
        print(f"{shutil.move(built, args.output / built.name)} has {size / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
