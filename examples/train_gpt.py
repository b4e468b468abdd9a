"""Trains a small GPT twice from one seed, compiled and in eager PyTorch, and plots the two losses.

The model predicts the next byte of Python's own source files, so nothing is downloaded.
"""

import argparse
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import cdynamo

WIDTH, HEADS, LAYERS, CONTEXT, BATCH = 128, 4, 4, 64, 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.05)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        x = x + self.mlp(x)
        return x


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each byte from those before it."""
        logits = self.layers(self.tokens(text[:, :-1]) + self.positions)
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


@dataclasses.dataclass
class Run:
    name: str
    losses: list[float] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)

    def summary(self) -> str:
        return f"{self.name}: {statistics.median(self.seconds) * 1e3:.1f} ms per step"


def corpus() -> Tensor:
    files = sorted(Path(argparse.__file__).parent.glob("*.py"))
    return torch.frombuffer(bytearray(b"".join(file.read_bytes() for file in files)), dtype=torch.uint8)


def train(name: str, compile: Callable[[Any], Any], text: Tensor, steps: int) -> Run:
    torch.manual_seed(0)
    model = Gpt()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    loss_of, update = compile(model), compile(optimizer.step)  # All that differs between the two runs.

    run = Run(name)
    for _ in (bar := trange(steps, desc=f"{name:8}", unit="step")):
        batch = text[torch.randint(len(text) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT + 1)].long()
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        update()
        schedule.step()
        run.seconds.append(time.perf_counter() - start)
        run.losses.append(loss.item())
        bar.set_postfix(loss=f"{run.losses[-1]:.3f}", refresh=False)
    return run


def plot(eager: Run, compiled: Run, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    by_step, by_time = figure.subplots(1, 2, sharey=True)
    for run, width in ((eager, 3), (compiled, 1)):
        by_step.plot(run.losses, linewidth=width, label=run.summary())
        by_time.plot(torch.tensor(run.seconds).cumsum(0), run.losses, linewidth=1)
    by_step.set(xlabel="step", ylabel="loss, nats per byte")
    by_time.set(xlabel="seconds, compilation included")
    by_step.legend()
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default=Path("loss.png"), help="default: %(default)s")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if not args.plot.parent.is_dir() or args.plot.suffix not in (".png", ".svg", ".pdf"):
        parser.error("--plot must name a .png, .svg or .pdf file in a directory that exists")

    text = corpus()
    eager, compiled = train("eager", lambda f: f, text, args.steps), train("cdynamo", cdynamo.compile, text, args.steps)
    plot(eager, compiled, args.plot)
    for run in (eager, compiled):
        print(f"{run.summary()}, last loss {run.losses[-1]:.4f}")
    print(f"The plot is in {args.plot}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
