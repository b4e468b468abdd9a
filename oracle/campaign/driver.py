"""Shares time between subjects, runs their cases on consecutive seeds, and shrinks each failure."""

import concurrent.futures
import contextlib
import dataclasses
import math
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping

from oracle.campaign.subject import DISCARDED
from oracle.campaign.worker import Outcome, Worker


@dataclasses.dataclass(frozen=True)
class Failure:
    subject: str
    seed: int
    outcome: Outcome  # Of the smallest case that was found.

    def __str__(self) -> str:
        heading = f"Seed {self.seed} of {self.subject} failed with {self.outcome.failure}.\n{self.outcome.details}"
        return textwrap.indent(heading.rstrip(), "# ", lambda _: True) + "\n" + self.outcome.text


@dataclasses.dataclass
class Result:
    """How one subject has fared."""

    started: int = 0
    passed: int = 0
    seconds: float = 0
    tallies: Counter[str] = dataclasses.field(default_factory=Counter)
    failures: list[Failure] = dataclasses.field(default_factory=list)


def shrink(worker: Worker, seed: int, outcome: Outcome, seconds: float) -> Outcome:
    """Takes the first smaller case that fails in the same way, until there is none."""
    deadline, path = time.monotonic() + seconds, [0]
    while time.monotonic() < deadline and (smaller := worker.run(seed, path)) is not None:
        if smaller.failure == outcome.failure:
            outcome, path = smaller, [*path, 0]
        else:
            path = [*path[:-1], path[-1] + 1]
    return outcome


@dataclasses.dataclass
class Campaign:
    """Ends at the first of its limits."""

    shares: Mapping[str, float]  # Of the time, by the name of each subject's module.
    seed: int = 0
    seconds: float = math.inf
    cases: float = math.inf  # For each subject. Discarded ones do not count.
    max_failures: int = 5
    jobs: int = 1
    shrink_seconds: float = 60
    seconds_per_case: float = 120  # After this, a case counts as hung.
    on_failure: Callable[[Failure], None] = lambda _: None

    def __post_init__(self) -> None:
        self.results = {subject: Result() for subject in self.shares}
        self._lock = threading.Lock()
        self._deadline = 0.0

    def run(self) -> dict[str, Result]:
        self._deadline = time.monotonic() + self.seconds
        with concurrent.futures.ThreadPoolExecutor(self.jobs) as pool:
            try:
                for job in concurrent.futures.as_completed([pool.submit(self._work) for _ in range(self.jobs)]):
                    job.result()
            finally:
                self._deadline = 0  # After Ctrl-C, each job ends with its present case.
        return self.results

    def _next_case(self) -> tuple[str, int] | None:
        with self._lock:
            results = self.results
            waiting = [
                name for name, result in results.items() if result.started - result.tallies[DISCARDED] < self.cases
            ]
            failed = sum(len(result.failures) for result in results.values())
            if not waiting or failed >= self.max_failures or time.monotonic() >= self._deadline:
                return None
            subject = min(waiting, key=lambda name: results[name].seconds / self.shares[name])
            results[subject].started += 1
            return subject, self.seed + results[subject].started - 1

    def _work(self) -> None:
        with contextlib.ExitStack() as cleanup:
            workers = {
                subject: cleanup.enter_context(contextlib.closing(Worker(subject, self.seconds_per_case)))
                for subject in self.shares
            }
            while case := self._next_case():
                self._try(workers[case[0]], *case)

    def _try(self, worker: Worker, subject: str, seed: int) -> None:
        began = time.monotonic()
        outcome = worker.run(seed, [])
        assert outcome is not None
        seconds = time.monotonic() - began
        if outcome.failure:
            outcome = shrink(worker, seed, outcome, self.shrink_seconds)
            worker.stop()  # A failure may have damaged the process.
        with self._lock:
            result = self.results[subject]
            result.seconds += seconds
            result.tallies.update(outcome.tallies)
            if outcome.failure:
                result.failures.append(Failure(subject, seed, outcome))
                self.on_failure(result.failures[-1])
            elif not outcome.tallies.get(DISCARDED):
                result.passed += 1


def run_campaign(
    subject: str, *, cases: int, seed: int = 0, max_failures: int = 1, shrink_seconds: float = 20
) -> Result:
    """Runs one subject on fixed seeds, for a test."""
    campaign = Campaign({subject: 1}, seed=seed, cases=cases, max_failures=max_failures, shrink_seconds=shrink_seconds)
    return campaign.run()[subject]
