"""Variants of a captured graph that can be run again and again, since they have no effect but on their inputs."""

import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


@dataclasses.dataclass
class TapedCall:
    """Copies of what an op that must not run twice was given, of those tensors afterwards, and of its result."""

    op: object
    before: list[Tensor]
    after: list[Tensor]
    result: Any


class UnmatchedCalls(Exception):
    """The run did not make exactly the graph's own calls of custom ops, as when one lies inside `torch.cond`."""


def operand_nodes(node: fx.Node) -> list[fx.Node]:
    return [leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, fx.Node)]


def is_op(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


class _Copier:
    def __init__(self, module: fx.GraphModule) -> None:
        self.graph = fx.Graph()
        self.values: dict[fx.Node, Any] = {}
        self._constants = {n.target: getattr(module, str(n.target)) for n in module.graph.nodes if n.op == "get_attr"}

    def copy(self, node: fx.Node) -> None:
        if node.target is operator.getitem and not isinstance(
            sequence := self.values[node.all_input_nodes[0]], fx.Node
        ):
            self.values[node] = sequence[node.args[1]]
        else:
            self.values[node] = self.graph.node_copy(node, self.values.__getitem__)

    def snapshot(self, node: fx.Node, origin: fx.Node | None = None) -> fx.Node:
        copy = self.graph.call_function(aten.clone.default, (node,))
        copy.meta["origin"] = origin
        return copy

    def constant(self, tensor: Tensor) -> fx.Node:
        name = f"taped{len(self._constants)}"
        self._constants[name] = tensor
        return self.snapshot(self.graph.get_attr(name))

    def finish(self, outputs: Iterable[fx.Node]) -> fx.GraphModule:
        self.graph.output(tuple(outputs))
        return fx.GraphModule(self._constants, self.graph)


def without_effects(
    module: fx.GraphModule,
    written: Sequence[int],
    tape: Sequence[TapedCall],
    is_taped: Callable[[object], bool],
    autograd_calls: Collection[object] = (),
) -> fx.GraphModule:
    """Answers calls from the tape, and leaves autograd out.

    The result returns all that can be seen of a run: the outputs, the written inputs, and the taped calls' operands.
    """
    copier, remaining, shown = _Copier(module), deque(tape), []
    for node in module.graph.nodes:
        if node.op == "output" or node.target is torch._C._set_grad_enabled:
            continue
        operands = [copier.values[operand] for operand in operand_nodes(node)]
        if any(node.target is call for call in autograd_calls):
            copier.values[node] = operands
        elif is_op(node) and is_taped(node.target):
            if not remaining or (call := remaining.popleft()).op is not node.target or len(call.after) != len(operands):
                raise UnmatchedCalls
            shown += [copier.snapshot(operand, origin=operand) for operand in operands]
            for operand, before, after in zip(operands, call.before, call.after, strict=True):
                if after is not before:
                    copier.graph.call_function(aten.copy_.default, (operand, copier.constant(after)))
            copier.values[node] = tree_map_only(Tensor, copier.constant, call.result)
        else:
            copier.copy(node)
    if remaining:
        raise UnmatchedCalls
    inputs = module.graph.find_nodes(op="placeholder")
    seen = [*operand_nodes(module.graph.output_node()), *(inputs[position] for position in written)]
    return copier.finish([*(copier.values[node] for node in seen), *shown])


@dataclasses.dataclass
class Probe:
    """Where among a probed graph's outputs an op's operands and results are."""

    node: fx.Node
    operands: dict[fx.Node, int]  # Inputs that nothing writes are left out.
    results: list[int]


def with_probes(module: fx.GraphModule, written: Sequence[int]) -> tuple[fx.GraphModule, list[Probe]]:
    """The result also returns, after the module's own outputs, copies of each op's operands and results."""
    copier, probes = _Copier(module), []
    own = operand_nodes(module.graph.output_node())
    unchanging = {n for i, n in enumerate(module.graph.find_nodes(op="placeholder")) if i not in written}
    shown: list[fx.Node] = []

    def show(node: fx.Node) -> int:
        shown.append(copier.snapshot(node))
        return len(own) + len(shown) - 1

    for node in module.graph.nodes:
        example = node.meta.get("example_value") if is_op(node) else None
        watched = [n for n in node.all_input_nodes if n not in unchanging] if example is not None else []
        operands = {operand: show(copier.values[operand]) for operand in watched}
        if node.op != "output":
            copier.copy(node)
        if isinstance(example, Tensor):
            probes.append(Probe(node, operands, [show(copier.values[node])]))
        elif example is not None:
            items = [(copier.values[node], i) for i, item in enumerate(example) if item is not None]
            results = [show(copier.graph.call_function(operator.getitem, item)) for item in items]
            probes.append(Probe(node, operands, results))
    return copier.finish([*(copier.values[node] for node in own), *shown]), probes


def producer(module: fx.GraphModule, output: int) -> fx.Node:
    """The op that last gave or wrote the value of an output."""
    node: fx.Node = operand_nodes(module.graph.output_node())[output]
    node = node.meta.get("origin") or node
    while writers := [user for user in node.users if _writes(user) and user.args[0] is node]:
        node = writers[-1]
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node if is_op(node) else next((n for n in reversed(module.graph.nodes) if _writes(n)), node)


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_uninitialised(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload) and "empty" in target.__name__


class FillingInterpreter(fx.Interpreter):
    """Gives uninitialised tensors a value, so that two runs with different ones show which elements are defined."""

    def __init__(self, module: fx.GraphModule, filler: int) -> None:
        super().__init__(module)
        self._filler = filler
        self.extra_traceback = False

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        return result.fill_(self._filler) if is_uninitialised(n.target) else result
