"""Threads that call, compile and reset at once, and children forked meanwhile."""

import concurrent.futures
import faulthandler
import multiprocessing
import sys
import threading

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo.convert_frame import compile_lock
from runtime.python.tests.testing.samples import X, by_label, split_wave, wave

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
PATIENCE = 120  # Seconds after which a wait counts as a deadlock.


@pytest.fixture(autouse=True)
def _end_a_deadlock():
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def test_eight_threads_call_compile_and_reset():
    model = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.GELU(), torch.nn.Linear(64, 3)).requires_grad_(False)
    programs = [model, wave, split_wave, lambda x: by_label(model(x), "abc")]
    compiled = [cdynamo.compile(program, backend=backend) for backend in ("native", "eager") for program in programs]
    start = threading.Barrier(8)

    def work(seed):
        start.wait()
        for step in range(60):
            which, x = (seed + step) % len(compiled), X.repeat(1 + step % 3, 1) + seed
            assert_close(compiled[which](x), programs[which % len(programs)](x))
            if (step + 7 * seed) % 29 == 0:
                cdynamo.reset()
            elif step % 17 == 0:
                cdynamo.reset_code(split_wave)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert len(cdynamo.utils.get_compilation_metrics()) > len(compiled)


def test_the_compile_lock_is_reentrant_and_hits_do_not_take_it():
    f = cdynamo.compile(wave)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        with compile_lock, compile_lock:
            f(X)
            assert_close(pool.submit(f, X).result(PATIENCE), wave(X))
            assert not pool.submit(compile_lock.acquire, timeout=0.01).result(PATIENCE)
            waiting = [pool.submit(f, X.double()), pool.submit(cdynamo.reset)]
            assert not concurrent.futures.wait(waiting, timeout=0.2).done
        assert_close(waiting[0].result(PATIENCE), wave(X.double()))
    with pytest.raises(RuntimeError, match="does not hold"):
        compile_lock.release()


class Compiling(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 4

    def __getitem__(self, index):
        result = self.transform(torch.full((400 + index // 2, 400), float(index)))
        return result, len(cdynamo.cache_entries(self.transform))


def test_data_loader_workers_run_and_compile():
    def transform(x):
        return (x @ x.T).sin().sum(1)

    dataset = Compiling(cdynamo.compile(transform))
    dataset[0]
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=PATIENCE
    )
    results, entries = zip(*loader, strict=True)
    assert_close(list(results), [transform(torch.full((400 + i // 2, 400), float(i))) for i in range(4)])
    assert entries == (1, 1, 2, 2)


def compile_in_child():
    events = []
    cdynamo.on_compile_end(events.append)
    assert not torch.compiler.is_compiling()
    assert_close(cdynamo.compile(by_label)(X, "ab"), X + 2)
    assert len(events) == 1 and cdynamo.cache_entries(by_label)
    cdynamo.reset()


def test_a_child_forked_during_another_threads_compilation_compiles():
    inside, forked = threading.Event(), threading.Event()

    def waiting_backend(module, _example_inputs):
        inside.set()
        forked.wait(PATIENCE)
        return module

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        result = pool.submit(cdynamo.compile(wave, backend=waiting_backend), X)
        inside.wait(PATIENCE)
        child = multiprocessing.get_context("fork").Process(target=compile_in_child)
        child.start()
        forked.set()
        child.join(PATIENCE)
    assert child.exitcode == 0
    assert_close(result.result(), wave(X))
