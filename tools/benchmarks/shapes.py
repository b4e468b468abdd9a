"""Times static kernels beside symbolic ones, which are compiled for other sizes than are timed."""

import argparse
import functools

import torch
import transformers

import cdynamo
from tools.benchmarks.models import MODELS, first_output
from tools.benchmarks.timing import medians


@torch.no_grad()
def measure(name: str, rounds: int) -> None:
    model = MODELS[name]()
    cdynamo.reset()
    static = cdynamo.compile(model.module, fullgraph=True, dynamic=False, isolate_recompiles=True)
    symbolic = cdynamo.compile(model.module, fullgraph=True, isolate_recompiles=True, recompile_limit=1)
    other, inputs = model.inputs(1), model.inputs(0)
    for tensor in other.values():
        cdynamo.mark_dynamic(tensor, model.changing_dims)
    symbolic(**other)
    expected = first_output(model.module(**inputs))
    for compiled in (static, symbolic):
        torch.testing.assert_close(first_output(compiled(**inputs)), expected, rtol=1e-3, atol=1e-3)
    times = medians([functools.partial(compiled, **inputs) for compiled in (static, symbolic)], rounds)
    print(f"{name:14}{times[0] * 1e3:10.2f}{times[1] * 1e3:10.2f}{times[1] / times[0]:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="run only this model")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    print(f"{'ms':14}{'static':>10}{'symbolic':>10}{'ratio':>10}")
    for name in [arguments.model] if arguments.model else MODELS:
        measure(name, rounds=40)


if __name__ == "__main__":
    main()
