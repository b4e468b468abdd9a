"""Compares compiled code with its references on random cases, and prints each failure shrunk to a test."""

import argparse
import contextlib
import math
import os
import secrets
import sys

from oracle.campaign.driver import Campaign, Result

# Each subject's module, and its share of the time.
SUBJECTS = {
    "programs": ("oracle.programs.subject", 8),
    "graphs": ("oracle.ops.subject", 8),
    "primitives": ("oracle.campaign.primitives", 3),
    "cuda": ("oracle.campaign.cuda_primitives", 2),
    "stored": ("oracle.stored.subject", 1),
}


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be positive")
    return float(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev fuzz", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=_positive, help="how long to start new cases for (default: 1)")
    length.add_argument("--seconds", type=_positive, help="the same, in seconds")
    parser.add_argument("--cases", type=_positive, help="stop after this many cases of each subject")
    parser.add_argument("--seed", type=int, help="of each subject's first case; each next one adds 1 (default: fresh)")
    parser.add_argument("--only", action="append", choices=SUBJECTS, help="a subject; may be repeated (default: all)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="cases that run at once")
    parser.add_argument("--max-failures", type=_positive, default=5, help="stop after this many (default: 5)")
    parser.add_argument("--shrink-seconds", type=float, default=60, help="for each failure (default: 60)")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or not 0 <= (arguments.seed or 0) < 2**63:
        parser.error("--jobs must be positive, and --seed from 0 to 2**63 - 1")
    return arguments


def _summary(name: str, result: Result) -> str:
    tallies = "".join(f", {count} {what}" for what, count in sorted(result.tallies.items()))
    return f"{name}: {result.passed} passed, {len(result.failures)} failed in {result.seconds:.0f} s{tallies}"


def main() -> int:
    arguments = _parse_arguments()
    chosen = {name: SUBJECTS[name] for name in arguments.only or SUBJECTS}
    seconds = arguments.minutes * 60 if arguments.minutes else arguments.seconds
    campaign = Campaign(
        dict(chosen.values()),
        seed=secrets.randbits(40) if arguments.seed is None else arguments.seed,
        seconds=seconds or (math.inf if arguments.cases else 60),
        cases=arguments.cases or math.inf,
        max_failures=arguments.max_failures,
        jobs=arguments.jobs,
        shrink_seconds=arguments.shrink_seconds,
        on_failure=lambda failure: print(f"\n{failure}\n", flush=True),
    )
    print(f"Starting at --seed {campaign.seed}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        campaign.run()
    for name, (module, _) in chosen.items():
        print(_summary(name, campaign.results[module]))
    passed = sum(result.passed for result in campaign.results.values())
    failed = sum(len(result.failures) for result in campaign.results.values())
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
