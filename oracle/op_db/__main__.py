"""Runs the samples and error inputs of PyTorch's operator database compiled, and compares with eager."""

import argparse
import collections
import fnmatch
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from oracle.op_db import database, page, workers
from oracle.op_db.cases import VARIANTS, Case, Selection
from oracle.op_db.classification import Kind, classify


def _count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m oracle.op_db", description=__doc__)
    add = parser.add_argument
    add("--op", nargs="+", default=["*"], help="names, or patterns such as 'linalg.*'")
    add("--dtype", nargs="+", default=[], help="such as bfloat16")
    add("--variant", nargs="+", default=[], choices=VARIANTS)
    add("--samples", type=_count, help="a cap on each op's float32 samples, and on its error inputs (default: all)")
    add("--others", type=_count, default=Selection.others, help="cases per op from the other dtypes and variants")
    add("--seed", type=int, default=Selection.seed)
    add("--case", nargs="+", default=[], help="run just these, named as a failure names them")
    add("--jobs", type=_count, default=0, help="processes (default: one per core)")
    add("--write", type=Path, metavar="PAGE", help="write the page of classes; with --op, update those ops in it")
    return parser


def _batches(args: argparse.Namespace) -> Iterable[list[Case]]:
    """Raises ValueError for arguments that name nothing or do not go together."""
    if args.write and (args.samples is not None or args.dtype or args.variant or args.case):
        raise ValueError("--write needs every sample of an op")
    if args.case:
        return [[Case.parse(text)] for text in args.case]
    ops = database.ops()
    known = {dtype for op in ops.values() for dtype in database.dtypes(op)}
    unknown = [pattern for pattern in args.op if not fnmatch.filter(ops, pattern)] + sorted(set(args.dtype) - known)
    if unknown:
        raise ValueError(f"op_db has no {', '.join(unknown)}")
    selection = Selection(args.seed, args.samples, args.others, tuple(args.dtype), tuple(args.variant))
    return (selection.cases(op) for op in ops if any(fnmatch.fnmatch(op, pattern) for pattern in args.op))


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        batches = _batches(args)
        kept = page.parse(args.write.read_text()) if args.write and args.op != ["*"] else {}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    outcomes = []
    for outcome in workers.outcomes(batches, args.jobs or len(os.sched_getaffinity(0))):
        outcomes.append(outcome)
        if outcome.failure:
            print(f"FAILED {outcome.case}: {outcome.failure}", flush=True)
    entries = classify(outcomes)
    counts = collections.Counter(entry.kind for entry in entries.values())
    for kind in filter(counts.get, Kind):
        print(f"{kind.value}: {counts[kind]} ops")
    if args.write:
        args.write.write_text(page.render(dict(sorted((kept | entries).items()))))
    failed = sum(bool(outcome.failure) for outcome in outcomes)
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    return 1 if failed or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
