"""Runs Bazel's tests, and counts their cases."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from tools.checks.workspace import DEV


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None or case.get("status") == "notrun" else "passed"


def _count_run(result: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            try:
                report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
            except (OSError, ElementTree.ParseError):
                counts["failed"] += 1
            else:
                counts.update(map(_outcome, report.iter("testcase")))
    # A program can fail after all its cases have passed.
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def count_cases(events: Iterable[dict[str, Any]]) -> Counter[str]:
    """Counts the outcomes in a Bazel build event stream. A target that does not build is one failure."""
    counts: Counter[str] = Counter()
    unbuilt = set()
    for event in events:
        if "testResult" in event:
            counts += _count_run(event["testResult"])
        elif (target := event["id"].get("targetCompleted")) and not event.get("completed", {}).get("success"):
            unbuilt.add(target["label"])
    counts["failed"] += len(unbuilt)
    return counts


def run(arguments: list[str], environment: Mapping[str, str] | None = None) -> Counter[str]:
    """Runs `bazel test`. If that fails, at least one case counts as failed."""
    with tempfile.NamedTemporaryFile() as file:
        status = subprocess.call(
            [DEV, "bazel", "test", "--keep_going", f"--build_event_json_file={file.name}", *arguments], env=environment
        )
        counts = count_cases(map(json.loads, Path(file.name).read_text().splitlines()))
    counts["failed"] = max(counts["failed"], int(status != 0))
    return counts


def conclude(counts: Counter[str]) -> int:
    """Prints the last lines, and returns the exit status."""
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return int(counts["failed"] > 0)


def main(arguments: list[str]) -> int:
    has_targets = not all(argument.startswith("-") for argument in arguments)
    return conclude(run(arguments if has_targets else [*arguments, "//..."]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
