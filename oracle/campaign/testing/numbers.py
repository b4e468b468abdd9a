"""A subject whose cases are numbers. What happens depends on the hundreds digit, and only from 7 upward below it."""

import dataclasses
import os
import signal
import time


@dataclasses.dataclass(frozen=True)
class Number:
    value: int

    @property
    def text(self):
        return str(self.value)

    def smaller(self):
        rest = self.value % 100
        return map(Number, [rest, self.value - rest, self.value - 1] if rest else [])


def generate(seed):
    return Number(seed)


def run(text):
    kind, rest = divmod(int(text), 100)
    print("noise")
    if kind == 0 or rest < 7:
        return {"discarded": 1} if rest % 4 == 3 else {"sum": rest}
    if kind == 1:
        raise ValueError(f"{rest} is too large")
    if kind == 2:
        os.kill(os.getpid(), signal.SIGSEGV)
    time.sleep(600)
