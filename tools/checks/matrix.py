"""Runs the tests that involve Python on each row of the matrix: a version of CPython with one of PyTorch."""

import argparse
import os
import sys
from collections import Counter

from tools.checks import run_tests
from tools.checks.workspace import ROOT, install, output_of

# Each is a component of the toolchain. The default comes last, so that its build is the one that stays.
ROWS = [*sorted(path.stem for path in (ROOT / "tools/toolchain").glob("python3*.txt")), "env"]
TARGETS = [
    *(f"//{library}/..." for library in ("bytecode", "bridge", "guards", "side_effects", "tracer", "runtime")),
    *(f"//oracle/{subject}/..." for subject in ("leaks", "ops", "programs", "stored")),
]
_VERSIONS = "import platform, torch; print(f'CPython {platform.python_version()}, PyTorch {torch.__version__}')"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev matrix", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    rows = parser.parse_args().rows or ROWS
    if unknown := set(rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    results: dict[str, Counter[str]] = {}
    for row in rows:
        versions = output_of(install(row) / "bin/python", "-I", "-c", _VERSIONS)
        # The libraries of other projects are installed for the default Python alone.
        results[versions] = run_tests.run(
            ["--build_tests_only", "--test_tag_filters=-projects", *TARGETS], os.environ | {"CDYNAMO_PYTHON": row}
        )
    for versions, counts in results.items():
        print(f"{versions}: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return run_tests.conclude(sum(results.values(), Counter()))


if __name__ == "__main__":
    sys.exit(main())
