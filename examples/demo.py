"""Compiles unmodified transformers and timm models, and compares their results and speed with eager PyTorch.

The weights are random, so nothing is downloaded.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers

import cdynamo

# The largest error that passes for rounding, as a share of the largest output.
TOLERANCE = 1e-4


def bert() -> tuple[torch.nn.Module, torch.Tensor]:
    config = transformers.BertConfig()
    return transformers.BertModel(config), torch.randint(config.vocab_size, (2, 64))


def resnet18() -> tuple[torch.nn.Module, torch.Tensor]:
    return timm.create_model("resnet18"), torch.randn(2, 3, 224, 224)


MODELS = {"bert": bert, "resnet18": resnet18}


def seconds(function: Callable[[torch.Tensor], Any], batch: torch.Tensor) -> float:
    start = time.perf_counter()
    function(batch)
    return time.perf_counter() - start


def relative_error(actual: Any, expected: Any) -> float:
    """The worst error in a tensor or in a transformers output."""
    pairs = [(actual, expected)] if torch.is_tensor(expected) else [(actual[key], expected[key]) for key in expected]
    return float(torch.stack([(a - e).abs().max() / e.abs().max() for a, e in pairs]).max())


def compare(name: str, calls: int) -> bool:
    """Prints a row of the table, and returns whether the results agree."""
    torch.manual_seed(0)
    model, batch = MODELS[name]()
    model.eval()
    compiled = cdynamo.compile(model, fullgraph=True)
    with torch.no_grad():
        expected = model(batch)
        first_call = seconds(compiled, batch)
        error = relative_error(compiled(batch), expected)
        # The two take turns, so that a change in the machine's load affects both.
        rounds = [(seconds(model, batch), seconds(compiled, batch)) for _ in range(calls)]
    eager, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    agrees = error <= TOLERANCE
    print(
        f"{name:<10}{'yes' if agrees else 'NO':>7}{error:>10.1e}{first_call:>11.2f} s"
        f"{eager * 1e3:>9.1f} ms{ours * 1e3:>9.1f} ms{eager / ours:>9.2f}x",
        flush=True,
    )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="run only this model")
    parser.add_argument("--calls", type=int, default=20, help="timed calls of each model (default: %(default)s)")
    args = parser.parse_args()
    if args.calls < 1:
        parser.error("--calls must be at least 1")

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads. The first call includes compilation.\n")
    print(f"{'model':<10}{'agrees':>7}{'error':>10}{'first call':>13}{'eager':>12}{'cdynamo':>12}{'speed-up':>10}")
    results = [compare(name, args.calls) for name in ([args.model] if args.model else MODELS)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
