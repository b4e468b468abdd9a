"""`cdynamo cache`."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cdynamo._explain.markup import counted
from cdynamo._storage.disk_cache import cache_directory

# The directory is the user's choice and may hold other things, so only these names count as ours.
_OWN_FILE = re.compile(r"code/\d\d/(?P<kind>[\w.-]+)-[0-9a-f]{16}|packages/[0-9a-f]{32}")


def _files(root: Path) -> Iterator[tuple[Path, str, int]]:
    """Each with its kind and its size. Other processes may be deleting them."""
    for path in [*root.glob("code/*/*"), *root.glob("packages/*")]:
        if name := _OWN_FILE.fullmatch(path.relative_to(root).as_posix()):
            with contextlib.suppress(FileNotFoundError):
                yield path, name["kind"] or "packages", path.lstat().st_size


def _amount(count: int, size: int) -> str:
    return f"{counted(count, 'file')}, {size / 1e6:.1f} MB"


def show() -> int:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for _, kind, size in _files(cache_directory()):
        counts[kind] += 1
        sizes[kind] += size
    print(f"{cache_directory()}: {_amount(counts.total(), sizes.total())}")
    for kind in sorted(counts):
        print(f"  {kind}: {_amount(counts[kind], sizes[kind])}")
    return 0


def clear() -> int:
    files = list(_files(cache_directory()))
    for path, _, _ in files:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            print(f"cdynamo: {path} cannot be removed: {error.strerror}", file=sys.stderr)
            return 1
    print(f"Removed {_amount(len(files), sum(size for _, _, size in files))} from {cache_directory()}")
    return 0
