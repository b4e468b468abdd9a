"""`export`: a call as one `torch.fx.GraphModule` that takes and returns the same structures."""

import enum
import inspect
import itertools
import keyword
import logging
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.fx.graph import _PyTreeCodeGen, _PyTreeInfo
from torch.utils import _pytree as pytree

from cdynamo import _C, _capture
from cdynamo.guards import Guard

_log = logging.getLogger("cdynamo")

_CONSTANT_TYPES = (
    *(type(None), bool, int, float, complex, str, bytes),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
)

# PyTorch's further options, each with the value that it has if it is not given.
_IGNORED_OPTIONS: dict[str, object] = {
    "pre_dispatch": False,
    "decomposition_table": None,
    "tracing_mode": "symbolic",
    "specialize_float": True,
    "assume_static_by_default": False,
    "same_signature": True,
    "disable_constraint_solver": False,
    "prefer_deferred_runtime_asserts_over_guards": False,
    "_log_export_usage": True,
    "constraints": None,
}


class ExportResult(NamedTuple):
    graph_module: torch.fx.GraphModule
    guards: list[Guard]


def _refusal(reason: str) -> Exception:
    return _C.UserError(f"The call cannot be exported: {reason}")


def _is_constant(leaf: object) -> bool:
    return type(leaf) in _CONSTANT_TYPES


def _fresh_alias(leaf: Any) -> Any:
    """Another object for a tensor, so that the trace cannot take it for another argument or for a global."""
    if type(leaf) not in (torch.Tensor, torch.nn.Parameter) or leaf.layout is not torch.strided or leaf.is_nested:
        return leaf
    if isinstance(leaf, torch.nn.Parameter):
        alias = torch.nn.Parameter(leaf.detach(), leaf.requires_grad)
    elif leaf.is_leaf:
        alias = leaf.detach().requires_grad_() if leaf.requires_grad else leaf.detach()
    else:
        with torch.enable_grad():
            alias = torch.ops.aten.alias(leaf)
    vars(alias).update(vars(leaf))
    return alias


def _check_inputs_are_leaves(handle: object, leaves: Sequence[object]) -> None:
    """Refuses a value that would become part of the module although it differs from call to call."""
    opaque = {id(leaf): leaf for leaf in leaves if not _is_constant(leaf) and not isinstance(leaf, type | enum.Enum)}
    for name, (value, *holders), is_computed in _C.capture.paths(handle):
        holder = next((opaque[id(holder)] for holder in holders if id(holder) in opaque), None)
        if holder is not None and any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(value)):
            raise _refusal(
                f"`{name}` lies in an argument of type {type(holder).__name__}. "
                "Pass the tensor itself, or register the type with torch.utils._pytree."
            )
        if is_computed:
            raise _refusal(f"`{name}` is computed by Python on each call.")


def _parameter_names(target: Callable[..., Any], count: int, keywords: Mapping[str, object]) -> list[str]:
    """Names for `count` positional arguments, as `target` has them, and then the keywords."""
    for name in keywords:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "self":
            raise _refusal(f"{name!r} cannot be the name of a parameter.")
    try:
        parameters = inspect.signature(target.forward if isinstance(target, torch.nn.Module) else target).parameters
    except ValueError:
        parameters = inspect.Signature().parameters
    own = [p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    own = [f"{name}_" if name == "self" or name in keywords else name for name in own[:count]]
    spare = (name for name in map("args_{}".format, itertools.count()) if name not in own and name not in keywords)
    return [*own, *itertools.islice(spare, count - len(own)), *keywords]


def _state_names(target: object) -> dict[int, str]:
    """The qualified names of a module's parameters and buffers, by their identity."""
    module = getattr(target, "__self__", target) if inspect.ismethod(target) else target
    if not isinstance(module, torch.nn.Module):
        return {}
    return {id(tensor): name for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers())}


class _ModuleBuilder:
    """Puts the captured graph between placeholders for the arguments' leaves and an output of the result's."""

    def __init__(self, handle: object, target: object, leaves: Sequence[object]) -> None:
        self._handle = handle
        self._graph = torch.fx.Graph()
        self._attributes: dict[str, torch.Tensor] = {}
        self._state_names = _state_names(target)
        self._reserved = set(dir(torch.fx.GraphModule({}, torch.fx.Graph()))) | {"_in_spec", "_out_spec"}
        # Every tensor that existed before the call, with a name for it. Holding them keeps their ids apart.
        self._existing = {
            id(leaf): (name, leaf)
            for name, (value, *_), _ in _C.capture.paths(handle)
            for leaf in pytree.tree_leaves(value)
            if isinstance(leaf, torch.Tensor)
        }
        self._nodes = {id(leaf): self._graph.placeholder(f"arg{i}") for i, leaf in enumerate(leaves)}

    def build(self, names: list[str], in_spec: pytree.TreeSpec) -> torch.fx.GraphModule:
        outputs = self._copy_graph()
        tokens = tuple(torch.empty(0) for _ in outputs)
        self._nodes.update(zip(map(id, tokens), outputs, strict=True))
        result, leaves_out_effects = _C.capture.result(self._handle, tokens)
        if leaves_out_effects:
            _log.warning("export leaves out the call's warnings, log records, tensor hooks and use of iterators.")
        try:
            leaves, out_spec = pytree.tree_flatten(result)
        except RecursionError:
            raise _refusal("its result contains itself.") from None
        self._graph.output([self._output_for(leaf) for leaf in leaves])
        self._graph.set_codegen(_PyTreeCodeGen(_PyTreeInfo(names, in_spec, out_spec)))
        return torch.fx.GraphModule(self._attributes, self._graph)

    def _copy_graph(self) -> Sequence[torch.fx.Node]:
        captured = _C.capture.graph_module(self._handle, _capture.new_fake_mode())
        if captured is None:
            return ()
        copies: dict[torch.fx.Node, torch.fx.Node] = {}
        inputs = iter(_C.capture.example_inputs(self._handle))
        for node in captured.graph.nodes:
            if node.op == "placeholder":
                copies[node] = self._node_for(next(inputs))
            elif node.op == "get_attr":
                copies[node] = self._attribute(f"_{node.target}", getattr(captured, node.target))
            elif node.op == "call_function":
                copies[node] = self._graph.node_copy(node, copies.__getitem__)
            if "example_value" in node.meta:
                copies[node].meta.update(dict.fromkeys(("val", "example_value"), node.meta["example_value"]))
        self._restore_callers_grad_mode()
        outputs = cast(Sequence[torch.fx.Node], captured.graph.output_node().args[0])
        return [copies[node] for node in outputs]

    def _restore_callers_grad_mode(self) -> None:
        """The captured graph goes back to the mode of the capture, which need not be that of a later caller."""
        switches = self._graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if not switches:
            return
        with self._graph.inserting_before(switches[0]):
            callers = self._graph.call_function(torch.is_grad_enabled)
        for switch in switches:
            if switch.args == (torch.is_grad_enabled(),):
                switch.args = (callers,)

    def _node_for(self, tensor: torch.Tensor) -> torch.fx.Node:
        if id(tensor) not in self._nodes:
            source = re.sub(r"\W+", "_", self._existing[id(tensor)][0], flags=re.ASCII).strip("_")
            name = self._state_names.get(id(tensor)) or (source if source.isidentifier() else f"_{source}")
            self._nodes[id(tensor)] = self._attribute(name, tensor, is_state=id(tensor) in self._state_names)
        return self._nodes[id(tensor)]

    def _attribute(self, name: str, tensor: torch.Tensor, *, is_state: bool = False) -> torch.fx.Node:
        taken = self._reserved | (set() if is_state else {state.split(".")[0] for state in self._state_names.values()})
        head, dot, rest = name.partition(".")
        while head in taken or keyword.iskeyword(head) or head + dot + rest in self._attributes:
            head += "_"
        self._attributes[head + dot + rest] = tensor
        return self._graph.get_attr(head + dot + rest)

    def _output_for(self, leaf: object) -> Any:
        if isinstance(leaf, torch.Tensor) and (id(leaf) in self._nodes or id(leaf) in self._existing):
            return self._node_for(leaf)
        if _is_constant(leaf):
            return leaf
        if id(leaf) in self._nodes:  # An argument, handed back.
            return self._nodes[id(leaf)]
        raise _refusal(
            f"its result holds a {type(leaf).__name__}. Return tensors and plain values in tuples, lists and dicts, "
            "or register the type with torch.utils._pytree."
        )


def _export_call(target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> ExportResult:
    leaves, in_spec = pytree.tree_flatten((args, kwargs))
    leaves = [_fresh_alias(leaf) for leaf in leaves]
    args, kwargs = pytree.tree_unflatten(leaves, in_spec)
    function, bound = _capture.resolve(target)
    handle = _C.capture.trace(function, (*bound, *args), kwargs)
    _check_inputs_are_leaves(handle, leaves)
    module = _ModuleBuilder(handle, target, leaves).build(_parameter_names(target, len(args), kwargs), in_spec)
    return ExportResult(module, [Guard.described_by(guard) for guard in _C.capture.guard_descriptions(handle)])


def export(
    f: Callable[..., Any], *args: Any, aten_graph: bool = False, dynamic_shapes: Any = None, **options: Any
) -> Any:
    """Returns a function that captures `f` for the arguments that it is given, and returns an `ExportResult`.

    Nothing is run or cached. Arguments that are no tensors are constants of the graph, and the tensors that `f` reads
    from elsewhere are attributes of the module.

    Args:
        f: A function, a module or any other callable.
        *args: Deprecated: the arguments of the call, which is then captured at once.
        aten_graph: The graph has ATen ops either way.
        dynamic_shapes: Sizes are static, so this is logged as ignored.
        **options: PyTorch's other options, which are logged as ignored. Deprecated: keywords of the call.

    Raises:
        exc.Unsupported: At a graph break, or if the call would raise.
        exc.TorchRuntimeError: If an op rejects its inputs.
        exc.UserError: If a graph cannot express the call.
    """
    del aten_graph
    if dynamic_shapes is not None:
        _log.warning("export ignores `dynamic_shapes`: the graph is for the sizes that it is given.")
    for name, default in _IGNORED_OPTIONS.items():
        if options.pop(name, default) != default:
            _log.warning("export ignores `%s`.", name)
    target = vars(f).get("_modules", {}).get("_orig_mod", f) if isinstance(f, torch.nn.Module) else f
    if args or options:
        warnings.warn("export(f, *args) is deprecated: use export(f)(*args).", FutureWarning, stacklevel=2)
        return _export_call(target, args, options)
    return lambda *args, **kwargs: _export_call(target, args, kwargs)
