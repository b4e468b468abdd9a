"""What the process holds, and how much more of it some work leaves behind."""

import array
import ctypes
import gc
import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

_PARTS = 4
_SMALLEST_MALLOC_CHUNK = 32
_MALLINFO_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO_FIELDS.split())


_mallinfo = ctypes.CDLL(None).mallinfo2
_mallinfo.restype = _MallocInfo


def _malloc_bytes() -> int:
    info = _mallinfo()
    return int(info.uordblks + info.hblkhd)


def executable_bytes() -> int:
    """The size of the executable mappings that no file backs, which is where generated code lives."""
    total = 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, permissions, _, _, _, *name = line.split()
        if "x" in permissions and not name:
            start, end = addresses.split("-")
            total += int(end, 16) - int(start, 16)
    return total


def _measure(watched: Mapping[str, object]) -> dict[str, int]:
    sys._clear_type_cache()  # It holds the names that were last looked up.
    while gc.collect():
        pass
    return {
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "malloc bytes": _malloc_bytes(),
        "executable bytes": executable_bytes(),
    } | {f"references to {name}": sys.getrefcount(value) for name, value in watched.items()}


def find_leaks(
    step: Callable[[], object], *, count: int, warm_up: int, watched: Mapping[str, object]
) -> dict[str, int]:
    """Runs `step` `count` times after a warm-up, and returns by how much each measure that leaks has grown.

    The runs are measured in parts. A measure leaks if it grows in every part, by at least half of what the smallest
    leak in each step would add. A table that doubles now and then, or a cache that fills, does not do that.
    """
    for _ in range(warm_up):
        step()
    gc.freeze()  # Each collection would otherwise walk all of PyTorch.
    try:
        # Storing a reading must allocate nothing.
        readings = {measure: array.array("q", [0] * (_PARTS + 1)) for measure in _measure(watched)}
        for part in range(_PARTS + 1):
            for _ in range(count // _PARTS if part > 0 else 0):
                step()
            for measure, value in _measure(watched).items():
                readings[measure][part] = value
    finally:
        gc.unfreeze()

    def leaks(measure: str) -> bool:
        least = count // _PARTS * (_SMALLEST_MALLOC_CHUNK if measure == "malloc bytes" else 1)
        return all(2 * (after - before) >= least for before, after in itertools.pairwise(readings[measure]))

    return {measure: values[-1] - values[0] for measure, values in readings.items() if leaks(measure)}
