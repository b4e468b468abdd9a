"""Shows that each measure catches a leak of its kind."""

import ctypes
import mmap

import pytest

from oracle.leaks.usage import find_leaks

TARGET = ["a value"]


def leak_reference(kept):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(TARGET))


def leak_object(kept):
    kept.append([])


def leak_string(kept):
    kept.append(f"number {len(kept)}")


def leak_memory(kept):
    ctypes.CDLL(None).malloc(1)


def leak_code(kept):
    kept.append(mmap.mmap(-1, 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC))


@pytest.mark.parametrize(
    ("leak", "measure"),
    [
        (leak_reference, "references to target"),
        (leak_object, "objects"),
        (leak_string, "blocks"),
        (leak_memory, "malloc bytes"),
        (leak_code, "executable bytes"),
    ],
)
def test_the_smallest_leak_is_found(leak, measure):
    kept = []
    assert measure in find_leaks(lambda: leak(kept), count=200, warm_up=10, watched={"target": TARGET})


def test_garbage_is_no_leak():
    def make_cycle():
        cycle = [TARGET, bytes(1000)]
        cycle.append(cycle)

    assert find_leaks(make_cycle, count=200, warm_up=10, watched={"target": TARGET}) == {}
