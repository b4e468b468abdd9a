"""Times greedy `generate` on pretrained models, beside eager, torch.compile and the bound that memory bandwidth sets.

It downloads the weights on its first run.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers

import cdynamo
from tools.benchmarks.peers import COMPILERS
from tools.benchmarks.timing import medians

MODELS = {
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
}
PROMPTS = [
    "translate English to German: The house is wonderful, and the garden behind it is full of old apple trees.",
    "summarize: It rained all day.",
    "translate English to French: A compiler turns one program into another that does the same, only faster.",
    "Hello",
]
Generate = Callable[[str], torch.Tensor]


def generator(model: Any, tokenizer: Any, compiler: str, cache: str, tokens: int) -> Generate:
    forward = COMPILERS[compiler](type(model).forward.__get__(model))
    options = {"cache_implementation": "static", "disable_compile": True} if cache == "static" else {}

    def generate(prompt: str) -> torch.Tensor:
        model.forward = forward
        inputs = tokenizer(prompt, return_tensors="pt")
        result: torch.Tensor = model.generate(**inputs, do_sample=False, max_new_tokens=tokens, **options)
        return result

    return generate


def bytes_per_token(model: Any) -> int:
    """The weights of the layers that one step multiplies by."""
    layers = [*(model.decoder if model.config.is_encoder_decoder else model.base_model).modules(), model.lm_head]
    return sum(layer.weight.nbytes for layer in layers if type(layer).__name__ in ("Linear", "Conv1D"))


def bound(model: Any, tokens: int) -> Callable[[], object]:
    """Does nothing but read that many bytes for each token."""
    memory = torch.ones(bytes_per_token(model) // 4)
    return lambda: [memory.sum() for _ in range(tokens)]


def measure(name: str, cache: str, arguments: argparse.Namespace) -> bool:
    """Prints a row of the table, and returns whether cdynamo gave eager's tokens."""
    model, tokenizer = MODELS[name].from_pretrained(name).eval(), transformers.AutoTokenizer.from_pretrained(name)
    model.generation_config.eos_token_id = None  # Every call makes as many tokens.
    cdynamo.reset()
    torch.compiler.reset()
    cdynamo.utils.counters.clear()
    contenders = {key: generator(model, tokenizer, key, cache, arguments.tokens) for key in arguments.compilers}
    results = {key: [generate(prompt).tolist() for prompt in PROMPTS] for key, generate in contenders.items()}
    timed: list[Callable[[], object]] = [functools.partial(generate, PROMPTS[0]) for generate in contenders.values()]
    timed.append(bound(model, arguments.tokens))
    rates = "".join(f"{arguments.tokens / time:10.1f}" for time in medians(timed, arguments.rounds))
    agrees = results["cdynamo"] == results["eager"]
    graphs = cdynamo.utils.counters["stats"]["unique_graphs"]
    print(f"{name:24}{cache:9}{rates}{graphs:8}{'yes' if agrees else 'NO':>13}", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, help="run only this model")
    parser.add_argument("--tokens", type=int, default=64, help="new tokens in each call (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=9, help="timed calls of each contender (default: %(default)s)")
    parser.add_argument("--no-inductor", action="store_true", help="leave out torch.compile, which takes minutes")
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.rounds) < 1:
        parser.error("--tokens and --rounds must be at least 1")
    arguments.compilers = [key for key in COMPILERS if key != "inductor" or not arguments.no_inductor]

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    columns = "".join(f"{key:>10}" for key in [*arguments.compilers, "bound"])
    print(f"{'tokens per second':24}{'cache':9}{columns}{'graphs':>8}{'same tokens':>13}")
    names = [arguments.model] if arguments.model else MODELS
    results = [measure(name, cache, arguments) for name in names for cache in ("default", "static")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
