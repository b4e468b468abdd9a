"""Runs a subject's cases in a process of its own, so that a crash or a hang ends only that process.

A case is named by its seed and by the path of choices among `smaller()` that leads to it. For each name on its input
the process answers with two lines of JSON: the case's text, and then its outcome.
"""

import contextlib
import dataclasses
import faulthandler
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from typing import Any, cast

from oracle.campaign.subject import Case, Subject

_SHOWN_OUTPUT = 4000  # Bytes of what a process printed before it died.


@dataclasses.dataclass(frozen=True)
class Outcome:
    text: str
    tallies: dict[str, int] = dataclasses.field(default_factory=dict)
    failure: str = ""  # Its kind, such as "AssertionError" or "SIGSEGV". Shrinking keeps it.
    details: str = ""


class Worker:
    """The driver's end. The process starts on first need, and again after it has died."""

    def __init__(self, subject: str, seconds_per_case: float) -> None:
        self._command = [sys.executable, "-m", "oracle.campaign.worker", subject, str(seconds_per_case)]
        self._process: subprocess.Popen[str] | None = None
        self._output = tempfile.TemporaryFile("a+b")

    def run(self, seed: int, path: list[int]) -> Outcome | None:
        """None if there is no such case."""
        if self._process is None:
            pipe = subprocess.PIPE
            # A fixed hash seed makes the order of sets, and so every case, repeatable.
            variables = {"PYTHONHASHSEED": "0", **os.environ}
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=self._output, text=True, env=variables
            )
        assert self._process.stdin and self._process.stdout
        self._output.seek(0)
        self._output.truncate()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([seed, path]), file=self._process.stdin, flush=True)
        announced = self._process.stdout.readline()
        text = json.loads(announced) if announced else "# The process died before it had generated this case."
        if text is None:
            return None
        answer = self._process.stdout.readline()
        return Outcome(text, **json.loads(answer)) if answer else self._autopsy(text)

    def _autopsy(self, text: str) -> Outcome:
        assert self._process
        status = self._process.wait()
        self.stop()
        self._output.seek(0)
        printed = self._output.read()[:_SHOWN_OUTPUT].decode(errors="replace")
        death = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        return Outcome(text, failure="a hang" if "Timeout (" in printed else death, details=printed)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def close(self) -> None:
        self.stop()
        self._output.close()


class _Descent:
    """Finds cases by their paths. Shrinking asks for siblings in order, so the last step is kept open."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._name: tuple[int, list[int]] | None = None
        self._case: Case | None = None
        self._later_siblings: Iterator[Case] = iter(())

    def find(self, seed: int, path: list[int]) -> Case | None:
        if path and self._name == (seed, [*path[:-1], path[-1] - 1]):
            self._case = next(self._later_siblings, None)
        elif path:
            parent = self._case if self._name == (seed, path[:-1]) else self.find(seed, path[:-1])
            self._later_siblings = itertools.islice(parent.smaller() if parent else (), path[-1], None)
            self._case = next(self._later_siblings, None)
        else:
            self._case = self._subject.generate(seed)
        self._name = (seed, path)
        return self._case


def _judge(subject: Subject, text: str) -> dict[str, Any]:
    try:
        return {"tallies": dict(subject.run(text))}
    except Exception as error:
        return {"failure": type(error).__name__, "details": traceback.format_exc(limit=-3)}


def _serve(subject_name: str, seconds_per_case: float) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a case prints stays out of the answers.
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver ends this process.
    subject = cast(Subject, importlib.import_module(subject_name))
    descent = _Descent(subject)
    for request in sys.stdin:
        faulthandler.dump_traceback_later(seconds_per_case, exit=True)
        case = descent.find(*json.loads(request))
        print(json.dumps(case and case.text), file=answers)
        if case is not None:
            print(json.dumps(_judge(subject, case.text)), file=answers)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
