"""Draws the results of `compare`."""

import dataclasses
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure


@dataclasses.dataclass
class Result:
    name: str
    seconds: dict[str, float]  # By compiler.
    operations: int  # Those of products, or else one for each element read.
    bytes: int  # Of the weights, the inputs and the outputs, each once.


@dataclasses.dataclass
class Limits:
    operations_per_second: float
    bytes_per_second: float

    def share(self, result: Result, compiler: str) -> float:
        """Of whichever limit is nearer."""
        least = max(result.operations / self.operations_per_second, result.bytes / self.bytes_per_second)
        return least / result.seconds[compiler]


def _draw_speed_ups(axes: Axes, results: list[Result], compilers: list[str]) -> None:
    height = 0.8 / len(compilers)
    for k, compiler in enumerate(compilers):
        ratios = [result.seconds["eager"] / result.seconds[compiler] for result in results]
        places = [row + (k + 0.5) * height - 0.4 for row in range(len(results))]
        axes.bar_label(axes.barh(places, ratios, height, label=compiler, color=f"C{k}"), fmt="%.1f", padding=2)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_yticks(range(len(results)), [f"{result.name} ({k + 1})" for k, result in enumerate(results)])
    axes.invert_yaxis()
    axes.set(title="Speed-up over eager", xlabel="Times as fast")
    axes.legend()


def _draw_roofline(axes: Axes, results: list[Result], compilers: list[str], limits: Limits) -> None:
    intensities = [result.operations / result.bytes for result in results]
    ridge = limits.operations_per_second / limits.bytes_per_second
    corners = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2]
    axes.loglog(corners, [min(x, ridge) * limits.bytes_per_second / 1e9 for x in corners], color="grey")
    for k, compiler in enumerate(compilers):
        rates = [result.operations / result.seconds[compiler] / 1e9 for result in results]
        axes.scatter(intensities, rates, label=compiler, color=f"C{k}")
    for k, place in enumerate(zip(intensities, rates, strict=True)):
        axes.annotate(str(k + 1), place, xytext=(5, -3), textcoords="offset points", fontsize=8)
    axes.margins(y=0.2)
    axes.set(title="Roofline", xlabel="Operations per byte", ylabel="Billions of operations per second")
    axes.legend(loc="lower right")


def draw(results: list[Result], limits: Limits, path: Path) -> None:
    compilers = [compiler for compiler in results[0].seconds if compiler != "eager"]
    figure = Figure(figsize=(13, max(5, 0.45 * len(results))), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_speed_ups(left, results, compilers)
    _draw_roofline(right, results, compilers, limits)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
