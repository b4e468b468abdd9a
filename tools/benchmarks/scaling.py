"""Shows how compile time and memory grow with the number of operations, in one fresh process for each size."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import cdynamo

OPERATIONS_PER_BLOCK = 5  # A layer norm, a transpose, a matmul, an activation and an addition.


class Block(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = torch.nn.LayerNorm(width)
        self.linear = torch.nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.tanh(self.linear(self.norm(x)))


def layers(operations: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Modules with parameters of their own, which all share their kernels."""
    return torch.nn.Sequential(*(Block(16) for _ in range(operations // OPERATIONS_PER_BLOCK)))


def chain(operations: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """One long expression, in which no two steps are alike."""

    def run(x: torch.Tensor) -> torch.Tensor:
        for step in range(operations // 2):
            x = x * 0.5 + step
        return x

    return run


PROGRAMS = {"layers": layers, "chain": chain}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@torch.no_grad()
def measure(name: str, operations: int) -> None:
    program, x = PROGRAMS[name](operations), torch.randn(4, 16)
    program(x)
    cdynamo.compile(Block(8), fullgraph=True)(torch.randn(2, 8))  # Pays what every process pays once.
    before, start = peak_megabytes(), time.perf_counter()
    cdynamo.compile(program, fullgraph=True)(x)
    print(f"{name:10}{operations:10}{time.perf_counter() - start:10.2f}{peak_megabytes() - before:10.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", type=int, default=[2_000, 20_000])
    parser.add_argument("--child", choices=PROGRAMS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        measure(args.child, args.operations[0])
        return
    print(f"{'program':10}{'operations':>10}{'seconds':>10}{'MB':>10}", flush=True)
    for name in PROGRAMS:
        for operations in args.operations:
            subprocess.run([sys.executable, __file__, "--child", name, str(operations)], check=True)


if __name__ == "__main__":
    main()
