"""Runs cases in forked processes, so that a crash or a hang fails one case."""

import collections
import multiprocessing
import signal
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import TypeAlias

import torch

from oracle.op_db import trial
from oracle.op_db.cases import Case
from oracle.op_db.trial import Outcome

Run: TypeAlias = Callable[[Case], Outcome]


def _serve(connection: Connection, run: Run, timeout: int) -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        case = connection.recv()
        signal.alarm(timeout)
        try:
            outcome = run(case)
        except Exception:
            outcome = Outcome(case, traceback.format_exc())
        signal.alarm(0)
        connection.send(outcome)


class _Worker:
    """Runs its `queue` from the left, one case at a time."""

    def __init__(self, run: Run, timeout: int) -> None:
        self._arguments = run, timeout
        self.queue: collections.deque[Case] = collections.deque()
        self._start()

    def _start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()

    def receive(self) -> Outcome:
        case = self.queue.popleft()
        try:
            outcome: Outcome = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode or 0
            self._start()
            cause = signal.Signals(-code).name if code < 0 else f"status {code}"
            return Outcome(case, "it hangs" if code == -signal.SIGALRM else f"the process died with {cause}")
        return outcome

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def outcomes(batches: Iterable[list[Case]], jobs: int, run: Run = trial.run, timeout: int = 120) -> Iterator[Outcome]:
    """Gives each batch to one process. The caller's process must not have compiled anything or started threads."""
    torch.set_num_threads(1)
    pending = filter(None, batches)
    workers = [_Worker(run, timeout) for _ in range(jobs)]
    idle = list(workers)
    try:
        while True:
            for worker in idle:
                worker.queue.extend([] if worker.queue else next(pending, []))
                if worker.queue:
                    worker.connection.send(worker.queue[0])
            busy = [worker for worker in workers if worker.queue]
            if not busy:
                return
            ready = wait([worker.connection for worker in busy])
            idle = [worker for worker in busy if worker.connection in ready]
            yield from [worker.receive() for worker in idle]
    finally:
        for worker in workers:
            worker.stop()
