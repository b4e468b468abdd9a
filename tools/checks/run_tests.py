"""Runs Bazel's tests, and counts their cases."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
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


def main(arguments: list[str]) -> int:
    if all(argument.startswith("-") for argument in arguments):
        arguments = [*arguments, "//..."]
    with tempfile.NamedTemporaryFile() as file:
        status = subprocess.call(
            [DEV, "bazel", "test", "--keep_going", f"--build_event_json_file={file.name}", *arguments]
        )
        counts = count_cases(map(json.loads, Path(file.name).read_text().splitlines()))
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    failed = max(counts["failed"], int(status != 0))
    print(f"{counts['passed']} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
