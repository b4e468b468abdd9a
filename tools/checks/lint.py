"""Runs the formatters, the linters and the type checker."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tools.checks import clang_tidy
from tools.checks.workspace import ROOT, install

# Buildifier would load these names from rule sets that only later Bazels need.
_BUILT_INTO_BAZEL_7 = "-native-cc-common,-native-cc-info,-native-sh-binary"


def files_under(paths: list[Path]) -> list[Path]:
    """The files at or below `paths`, relative to the root. Hidden directories, `dist` and links are not entered."""
    files = {path for path in paths if path.is_file()}
    for path in paths:
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = [name for name in subdirectories if not name.startswith(".") and name != "dist"]
            files.update(Path(directory, name) for name in names)
    return sorted(file.relative_to(ROOT) for file in files)


def _is_test_code(path: Path) -> bool:
    return path.stem.endswith("_test") or path.stem == "conftest" or "testing" in path.parts


def _tool(*command: str | Path) -> Callable[[list[Path]], bool]:
    return lambda files: subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat and apply safe fixes; skip clang-tidy and mypy")
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or directories (default: all)")
    args = parser.parse_args()
    paths = [path.resolve() for path in args.paths]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not in the repository")

    files = files_under(paths)
    cpp = [file for file in files if file.suffix in (".cc", ".h")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    starlark = [file for file in files if file.suffix == ".bzl" or file.name in ("BUILD", "WORKSPACE")]
    buildifier = [str(install("bazel") / "bin" / "buildifier"), f"-warnings={_BUILT_INTO_BAZEL_7}"]
    if args.fix:
        checks = [
            ("clang-format", cpp, _tool("clang-format", "-i")),
            ("buildifier", starlark, _tool(*buildifier, "-lint=fix")),
            ("ruff check", python, _tool("ruff", "check", "--quiet", "--fix-only")),
            ("ruff format", python, _tool("ruff", "format", "--quiet")),
        ]
    else:
        checks = [
            ("clang-format", cpp, _tool("clang-format", "--dry-run", "--Werror", "--ferror-limit=1")),
            ("buildifier", starlark, _tool(*buildifier, "-mode=check", "-lint=warn")),
            ("ruff check", python, _tool("ruff", "check", "--quiet")),
            ("ruff format", python, _tool("ruff", "format", "--quiet", "--diff")),
            ("mypy", [file for file in python if not _is_test_code(file)], _tool("mypy", "--no-error-summary")),
            ("clang-tidy", [file for file in cpp if file.suffix == ".cc"], clang_tidy.check),
        ]

    clean = True
    for name, inputs, run in checks:
        if inputs:
            passed = run(inputs)
            clean &= passed
            print(f"{name}: {'ok' if passed else 'FAILED'} ({len(inputs)} files)", flush=True)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
