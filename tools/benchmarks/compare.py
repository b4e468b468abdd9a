"""Times models and fused kernels beside eager and torch.compile, and draws the speed-ups and a roofline."""

import argparse
import functools
import re
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import cdynamo
from tools.benchmarks import charts
from tools.benchmarks.kernels import KERNELS
from tools.benchmarks.models import MODELS, first_output
from tools.benchmarks.peers import COMPILERS
from tools.benchmarks.timing import medians, seconds
from tools.checks.workspace import DEV, ROOT

TOLERANCE = 2e-4


def measure_limits() -> charts.Limits:
    """The multiply-add peak is that of the templates' own benchmark, which prints a speed and its share of the peak."""
    command = [str(DEV), "bazel", "run", "//codegen/cpu/templates:benchmark", "--", "linear"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    peaks = [1e11 * int(speed) / int(share) for speed, share in re.findall(r"(\d+) GFLOP/s +(\d\d+)%", lines)]
    memory = torch.ones(1 << 27)
    # A core reads faster from several places at once, so the best of a few readers counts.
    add_up = cdynamo.compile(lambda parts: sum(parts[1:], parts[0]).sum())
    readers: list[Callable[[], object]] = [
        memory.sum,
        *(functools.partial(add_up, memory.chunk(count)) for count in (2, 4)),
    ]
    least = min(seconds(reader) for reader in readers * 8)
    return charts.Limits(statistics.median(peaks), memory.nbytes / least)


def workload(name: str) -> tuple[Callable[..., Any], list[torch.Tensor], dict[str, torch.Tensor]]:
    if name in KERNELS:
        function, shapes = KERNELS[name]
        return function, [torch.randn(shape) for shape in shapes], {}
    model = MODELS[name]()
    return model.module, [], model.inputs(0)


def _bytes_of_weights(function: object) -> int:
    """A call reads only a few rows of an embedding."""
    modules = function.modules() if isinstance(function, torch.nn.Module) else ()
    layers = [module for module in modules if not isinstance(module, torch.nn.Embedding)]
    return sum(parameter.nbytes for layer in layers for parameter in layer.parameters(recurse=False))


def measure(name: str, compilers: list[str], options: dict[str, bool], rounds: int) -> charts.Result:
    function, args, kwargs = workload(name)
    with FlopCounterMode(display=False) as counter:
        want = first_output(function(*args, **kwargs))
    calls = [functools.partial(COMPILERS[each](function, options=options), *args, **kwargs) for each in compilers]
    for compiler, call in zip(compilers, calls, strict=True):
        if not (first_output(call()) - want).norm() < TOLERANCE * want.norm():
            raise SystemExit(f"{compiler} is wrong on {name}")
    times = dict(zip(compilers, medians(calls, rounds), strict=True))
    cdynamo.reset()
    inputs = [*args, *kwargs.values()]
    operations = counter.get_total_flops() or sum(tensor.numel() for tensor in inputs)
    return charts.Result(name, times, operations, _bytes_of_weights(function) + sum(x.nbytes for x in [*inputs, want]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MODELS, *KERNELS], metavar="NAME", help="some workloads")
    parser.add_argument("--no-peer", action="store_true", help="leave out torch.compile, which takes most of the time")
    parser.add_argument("--freeze", action="store_true", help="both compilers may take weights for constants")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path, default=ROOT / "dist/benchmarks.png")
    arguments = parser.parse_args()
    compilers = [name for name in COMPILERS if name != "inductor" or not arguments.no_peer]
    torch.set_grad_enabled(False)
    limits = measure_limits()
    print(
        f"The limits are {limits.operations_per_second / 1e9:.0f} GFLOP/s and {limits.bytes_per_second / 1e9:.1f} GB/s."
    )
    print(f"{'ms':12}", *(f"{name:>10}" for name in compilers), "  share of the limit")
    results = []
    for name in arguments.only or [*MODELS, *KERNELS]:
        results.append(result := measure(name, compilers, {"freezing": arguments.freeze}, arguments.rounds))
        cells = (f"{time * 1e3:10.2f}" for time in result.seconds.values())
        print(f"{name:12}", *cells, f"{limits.share(result, 'cdynamo'):8.0%}", flush=True)
    charts.draw(results, limits, arguments.chart)
    print(f"The chart is {arguments.chart}")
    for peer in compilers[:-1]:
        mean = statistics.geometric_mean(result.seconds[peer] / result.seconds["cdynamo"] for result in results)
        print(f"cdynamo is {mean:.2f} times as fast as {peer}")


if __name__ == "__main__":
    main()
