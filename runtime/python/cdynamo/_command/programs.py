"""`cdynamo run` and `cdynamo explain`."""

import os
import runpy
import sys
from pathlib import Path

import cdynamo
from cdynamo import eval_frame
from cdynamo._explain.collector import Collector
from cdynamo._explain.markup import counted
from cdynamo._explain.report import ExplainOutput


def run(argv: list[str], is_module: bool) -> int:
    """Does what `python` does with these arguments, under `install()`."""
    cdynamo.install()
    sys.argv = list(argv)
    home = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0]))
    if not sys.flags.safe_path:
        sys.path[0] = home
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(argv[0]), run_name="__main__")
    except Exception as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _summarize(report: ExplainOutput) -> str:
    if not report.compilations:
        return "Nothing was compiled. The program must call torch.compile or cdynamo.compile, and then the result."
    recompiled = [each for each in report.compilations if each.recompile_reasons]
    counts = {
        "graph": report.graph_count,
        "op": report.op_count,
        "break": len(report.break_reasons),
        "recompilation": len(recompiled),
    }
    return "\n".join(
        [
            ", ".join(counted(count, noun) for noun, count in counts.items()) + ".",
            *{reason.identity: f"Break: {reason}" for reason in report.break_reasons}.values(),
            *(f"Recompiled {each.function}: {each.recompile_reasons[0]}" for each in recompiled),
        ]
    )


def explain(argv: list[str], is_module: bool, output: Path) -> int:
    """Reports however the program ends, so that Ctrl-C is a way to stop a long one."""
    with Collector() as collector:
        eval_frame._observe = collector.observe
        try:
            status = run(argv, is_module)
        finally:
            eval_frame._observe = None
            is_saved = _deliver(collector.report(argv[0]), output)
    return status or int(not is_saved)


def _deliver(report: ExplainOutput, output: Path) -> bool:
    print(_summarize(report))
    try:
        report.save_html(output)
    except OSError as error:
        print(f"cdynamo: the report cannot be written to {output}: {error.strerror}", file=sys.stderr)
        return False
    print(f"The report is in {output}")
    return True
