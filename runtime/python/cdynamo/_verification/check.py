"""The check of one run, as `runtime/backends/verified_graph.h` drives it."""

import contextlib
import copy
import dataclasses
import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

import cdynamo
from cdynamo._verification import graphs, script
from cdynamo._verification.closeness import difference, op_difference
from cdynamo.exc import VerificationError

_log = logging.getLogger("cdynamo")


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _copy_with_layout(tensor: Tensor) -> Tensor:
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _tape(op: object, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, graphs.TapedCall]:
    operands = _tensors_in((args, kwargs))
    before = [_copy(operand) for operand in operands]
    result = function(*args, **kwargs)
    after = [old if torch.equal(old, now) else _copy(now) for old, now in zip(before, operands, strict=True)]
    return result, graphs.TapedCall(op, before, after, tree_map_only(Tensor, _copy, result))


@dataclasses.dataclass
class Check:
    backend: Callable[..., Any] | None
    backend_keywords: dict[str, Any]
    module: fx.GraphModule
    inputs: Sequence[Tensor]
    written: Sequence[int]
    custom_ops: Sequence[object]
    autograd_calls: Sequence[object]

    def __post_init__(self) -> None:
        self._tape: list[graphs.TapedCall] = []
        self._random_state = torch.get_rng_state()
        self._originals = self._protect([tensor.detach() for tensor in self.inputs])

    def call_custom_op(self, op: object, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result, call = _tape(op, function, args, kwargs or {})
        self._tape.append(call)
        return result

    def finish(self, outputs: Sequence[object]) -> None:
        try:
            plain = graphs.without_effects(
                self.module, self.written, self._tape, self.custom_ops.__contains__, self.autograd_calls
            )
        except graphs.UnmatchedCalls:
            _log.warning("A graph is not verified, since that would run a custom op in its control flow twice.")
            return
        operands = [operand for call in self._tape for operand in call.before]
        got = [*outputs, *(self.inputs[position] for position in self.written), *operands]
        got = tree_map_only(Tensor, Tensor.detach, got)
        if fault := self._find_fault(plain, got):
            raise VerificationError(self._report(plain, got, *fault))

    def _protect(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [_copy_with_layout(tensor) if i in self.written else tensor for i, tensor in enumerate(inputs)]

    @contextlib.contextmanager
    def _as_before(self) -> Iterator[list[Tensor]]:
        """Gives the inputs and the random state that the run had."""
        with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.autocast("cpu", enabled=False):
            torch.set_rng_state(self._random_state)
            yield self._protect(self._originals)

    def _reference(self, module: fx.GraphModule) -> tuple[list[Tensor], list[Tensor | None]]:
        """ATen's outputs, and for each the elements that do not come from uninitialised memory, or None for all."""
        runs = []
        for filler in range(1 + any(graphs.is_uninitialised(node.target) for node in module.graph.nodes)):
            with self._as_before() as inputs:
                runs.append(list(graphs.FillingInterpreter(module, filler).run(*inputs)))
        masks = [None if a is b else (a == b) | (a.isnan() & b.isnan()) for a, b in zip(runs[0], runs[-1], strict=True)]
        return runs[0], masks

    def _find_fault(self, plain: fx.GraphModule, got: list[Any]) -> tuple[fx.Node, str] | None:
        try:
            wanted, defined = self._reference(plain)
        except (RuntimeError, IndexError) as error:
            return self._failing_op(plain), f"it succeeds, where ATen raises {type(error).__name__}: {error}"
        differences = [difference(*pair, defined=mask) for *pair, mask in zip(got, wanted, defined, strict=True)]
        first = next((i for i, text in enumerate(differences) if text), None)
        if first is None:
            return None
        at_output = graphs.producer(plain, first), str(differences[first])
        probed, probes = graphs.with_probes(plain, self.written)
        try:
            seen = self._run_compiled(probed)
        except Exception:  # A backend may only work on the graph that it was given first.
            _log.info("The graph could not be compiled again with each op's result as an output.", exc_info=True)
            return at_output
        # Rounding can grow, as through `argmax`. That is no fault if each op is right on the operands that it had.
        repeats = not any(difference(a, b, defined=mask) for a, b, mask in zip(got, seen, defined, strict=False))
        fault, has_drifted = self._first_wrong_op(plain, probed, probes, seen)
        return fault or (None if repeats and has_drifted else at_output)

    def _run_compiled(self, module: fx.GraphModule) -> list[Tensor]:
        count = len(graphs.operand_nodes(module.graph.output_node()))
        with self._as_before() as inputs:
            own = fx.GraphModule(module, copy.deepcopy(module.graph))  # A backend may edit it.
            if self.backend is None:
                compiled = cdynamo.compile(own.forward, verify=False, isolate_recompiles=True)
            else:
                compiled = self.backend(own, inputs, **self.backend_keywords)
        with self._as_before() as inputs:
            results = list(compiled(*inputs))
        if len(results) != count or not all(isinstance(result, Tensor) for result in results):
            raise TypeError(f"expected {count} tensors")
        return results

    def _first_wrong_op(
        self, plain: fx.GraphModule, probed: fx.GraphModule, probes: list[graphs.Probe], seen: list[Tensor]
    ) -> tuple[tuple[fx.Node, str] | None, bool]:
        """Also says whether rounding alone has moved some result away from ATen's."""
        wanted, defined = self._reference(probed)
        inputs = dict(zip(plain.graph.find_nodes(op="placeholder"), self._originals, strict=True))
        has_drifted = False
        for probe in probes:
            found = next(
                filter(None, (difference(seen[i], wanted[i], defined=defined[i]) for i in probe.results)), None
            )
            op = probe.node.target
            if found and _depends_only_on_values(op):
                operands = {**inputs, **{node: seen[i] for node, i in probe.operands.items()}}
                args, kwargs = fx.map_arg((probe.node.args, probe.node.kwargs), operands.__getitem__)
                with self._as_before():
                    found = op_difference(op, args, kwargs, [seen[i] for i in probe.results])  # type: ignore[arg-type]
                has_drifted = True
            elif has_drifted:
                continue
            if found:
                return (probe.node, found), has_drifted
        return None, has_drifted

    def _failing_op(self, plain: fx.GraphModule) -> fx.Node:
        interpreter = fx.Interpreter(plain, garbage_collect_values=False)
        with self._as_before() as inputs, contextlib.suppress(RuntimeError, IndexError):
            interpreter.run(*inputs)
        nodes: list[fx.Node] = list(plain.graph.nodes)
        return next((node for node in nodes if node not in interpreter.env), nodes[-1])

    def _report(self, plain: fx.GraphModule, got: list[Any], node: fx.Node, text: str) -> str:
        name = getattr(node.target, "__name__", node.name)
        name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else name
        try:
            path = script.save(self._aten_only(plain), self.backend, self._originals, self._random_state, got)
            saved = f"To reproduce it: python {path}"
        except (OSError, RuntimeError) as error:
            saved = f"No script could be saved: {error}"
        return f"Compiled code differs from ATen, first at {name}: {text}.\n{node.stack_trace or ''}{saved}"

    def _aten_only(self, plain: fx.GraphModule) -> fx.GraphModule:
        """Control flow cannot be written as text, so its results are put in its place."""
        tape = []

        class Taping(fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                if not _is_control_flow(target):
                    return target(*args, **kwargs)
                result, call = _tape(target, target, args, kwargs)
                tape.append(call)
                return result

        if not any(graphs.is_op(node) and _is_control_flow(node.target) for node in plain.graph.nodes):
            return plain
        with self._as_before() as inputs:
            Taping(plain).run(*inputs)
        return graphs.without_effects(plain, (), tape, _is_control_flow)


def _is_control_flow(target: object) -> bool:
    return target is not operator.getitem and not isinstance(target, torch._ops.OpOverload)


def _depends_only_on_values(op: object) -> bool:
    if not isinstance(op, torch._ops.OpOverload):
        return True
    return not (op.is_view or graphs.is_uninitialised(op) or torch.Tag.nondeterministic_seeded in op.tags)
