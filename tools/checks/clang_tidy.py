"""Runs clang-tidy in parallel, skipping files that have passed since they and their headers last changed."""

import functools
import hashlib
import os
import re
import runpy
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.checks.workspace import DEV, ROOT, install, output_of

_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
_DIAGNOSTIC_START = re.compile(r"^(?=\S+:\d+:\d+: (?:warning|error))", re.MULTILINE)
_COMMON_HEADERS = "tools/bazel/common_headers.bzl"
_SETTINGS = [Path(".clang-tidy"), Path("tools/toolchain/env.txt"), Path("tools/toolchain/tidy.txt")]


@functools.cache
def _read(path: Path) -> str:
    return path.read_text() if path.is_file() else ""


def included_files(root: Path, source: Path) -> list[Path]:
    """`source` and all that it includes in quotes, relative to `root`. Files that are not there are listed too."""
    found = [source]
    for file in found:
        found += [path for path in map(Path, dict.fromkeys(_INCLUDE.findall(_read(root / file)))) if path not in found]
    return found


def fingerprint(root: Path, source: Path, command: list[str]) -> str:
    """Changes whenever clang-tidy's verdict on `source` might."""
    texts = [_read(root / path) for path in _SETTINGS + included_files(root, source)]
    return hashlib.sha256(repr((command, texts)).encode()).hexdigest()


def _compiler_flags() -> list[str]:
    flags = ["-std=c++20", "-Wall", "-I.", "-isystem", "bazel-bin", f'-DDYNAMO_PYTHON_EXECUTABLE="{sys.executable}"']
    flags += ["-isystem", f"{sys.prefix}/include", "-isystem", sysconfig.get_path("include")]
    if stem := output_of(ROOT / "tools" / "toolchain" / "fallback_compiler.sh"):
        prefix, target = Path(stem).parents[1], Path(stem).name.removesuffix("-")
        flags += [f"--target={target}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix}/{target}/sysroot"]
    return flags


def _precompile(prefix: Path, flags: list[str], list_name: str) -> list[str]:
    """Flags that spare parsing one of the build's lists of common headers. Empty if that fails."""
    text = "".join(f"#include <{name}>\n" for name in runpy.run_path(str(ROOT / _COMMON_HEADERS))[list_name])
    header, precompiled = prefix / f"{list_name}.h", prefix / f"{list_name}.pch"
    header.write_text(text)
    command = [f"{prefix}/bin/clang-22", *flags, "-fpch-instantiate-templates", "-x", "c++-header", str(header)]
    done = subprocess.run([*command, "-o", precompiled], cwd=ROOT, capture_output=True)
    return ["-include-pch", str(precompiled)] if done.returncode == 0 else []


def _generate_headers(sources: list[Path]) -> None:
    included = {path for source in sources for path in included_files(ROOT, source)}
    if targets := [f"//{path.parent}:version_header" for path in included if path.name == "version.h"]:
        output_of(DEV, "bazel", "build", "--noshow_progress", "--ui_event_filters=-info", *targets)


def check(sources: list[Path]) -> bool:
    """Prints the findings in `sources`, and in the headers of their own libraries. Returns whether there are none."""
    prefix = install("tidy")
    passed = prefix / "passed"
    passed.mkdir(exist_ok=True)
    flags = _compiler_flags()

    pending = []
    for source in sources:
        own_headers = f"--header-filter=^(\\./)?{source.parts[0]}/"
        command = [str(prefix / "bin" / "clang-tidy"), "--quiet", own_headers, str(source), "--", *flags]
        stamp = passed / fingerprint(ROOT, source, command)
        if not stamp.exists():
            pending.append((source, command, stamp))
    _generate_headers([source for source, _, _ in pending])
    lists = {source: "TEST_HEADERS" if source.stem.endswith("_test") else "COMMON_HEADERS" for source, _, _ in pending}
    shortcuts = {name: _precompile(prefix, flags, name) for name in set(lists.values())}

    def run(job: tuple[Path, list[str], Path]) -> str:
        source, command, stamp = job
        result = subprocess.run(command + shortcuts[lists[source]], cwd=ROOT, capture_output=True, text=True)
        if result.returncode != 0:
            return result.stdout or f"clang-tidy failed on {source}:\n{result.stderr}"
        stamp.touch()
        return ""

    # A finding in a header comes once from each file that includes it.
    findings: set[str] = set()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for report in pool.map(run, pending):
            for finding in _DIAGNOSTIC_START.split(report):
                if finding and finding not in findings:
                    findings.add(finding)
                    print(finding, end="", flush=True)
    return not findings
