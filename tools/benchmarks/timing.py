"""Times contenders side by side."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(functions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The seconds per call of each. They take turns, so that a change in the machine's load affects them all."""
    times = [[seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]
