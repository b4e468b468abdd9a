"""Functions compiled ahead of time: one graph behind its guards, in no cache, that can be saved as one file.

Such a file holds code. Load only one that you trust. See docs/stored_files.md.
"""

import dataclasses
import os
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, BinaryIO

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._storage import Data, container, entries, home_globals, pickling
from cdynamo._storage.naming import Namer
from cdynamo._storage.resolving import Resolver
from cdynamo._storage.scope import Namespace, Scope, function_of, namespace_if_present, uncompiled
from cdynamo.eval_frame import _regions, _Settings

__all__ = ["AOTCompiledFunction", "load_compiled_function"]

_CALL_MODULE = "lambda module, /, *args, **kwargs: module(*args, **kwargs)"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class AOTCompiledFunction:
    """Never traces: a call that fails a guard raises `RuntimeError` with the reason.

    That of a method or a module takes the instance as its first argument. Until it is saved, that may be left out.
    """

    _function: FunctionType
    _scope: Scope
    _globals: Namespace
    _entry: Data
    _graph: Data | None
    _runnable: object
    _instance: object = None
    _first_argument_type: type | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return native.run_entry(self._runnable, self._function, self._with_instance(args), kwargs)

    def __repr__(self) -> str:
        return f"<{self._function.__qualname__}, compiled ahead of time>"

    def _with_instance(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._instance is None:
            return args
        if args and type(self._instance) is type(args[0]) is not self._first_argument_type:
            return args
        return self._instance, *args

    def save_compiled_function(self, path: str | os.PathLike[str]) -> None:
        """Raises `PackageError` for a guard that cannot be saved. Any failure leaves the former file whole."""
        namer = Namer(self._scope)
        brought = {name: value for name, value in self._globals.items() if home_globals.is_definition(value)}
        summary = {
            "module": self._scope.home_name,
            "required": [name for name in self._globals if name not in brought],
            "brought": list(brought),
        }
        entry = entries.storable(self._entry, namer)
        body = {"function": self._function, "globals": brought, "entry": entry, "graph": self._graph}
        payload = pickling.join(summary, pickling.FunctionWriter(namer).write(body))
        container.write_atomically(path, container.seal("compiled function", payload))


def _function_and_instance(target: object) -> tuple[FunctionType, object]:
    if isinstance(target, FunctionType):
        return target, None
    if isinstance(target, MethodType) and isinstance(target.__func__, FunctionType):
        return target.__func__, target.__self__
    # The whole call is traced, so that a module's hooks are.
    code = compile(_CALL_MODULE, "<aot_compile>", "eval").co_consts[0]
    return FunctionType(code, function_of(target).__globals__), target


def _split_example(example_inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match example_inputs:
        case (tuple() | list() as args, dict() as kwargs):
            return tuple(args), kwargs
    raise TypeError("aot_compile takes one pair, (args, kwargs): a tuple and a dict.")


def _globals_read(home: FunctionType, entry: Data) -> Namespace:
    items = (source["object"] for source in entry["guards"]["sources"] if source["kind"] == "item")
    keys = {key for key in items if type(key) is str}
    mentioned = home_globals.mentioned(home, [entry["code"], *entry["inlined"]])
    return {name: value for name, value in mentioned.items() if name in keys}


def aot_compile(
    target: Callable[..., Any], settings: _Settings, example_inputs: tuple[tuple[Any, ...], dict[str, Any]]
) -> AOTCompiledFunction:
    """Compiles `target` for these arguments, without running it."""
    if not settings.fullgraph:
        raise RuntimeError("aot_compile allows no graph break. Compile with fullgraph=True.")
    args, kwargs = _split_example(example_inputs)
    function, instance = _function_and_instance(uncompiled(target))
    captured: list[tuple[Data, Data | None]] = []
    listener = native.new_listener(lambda entry, graph: captured.append((entry, graph)))
    options = dataclasses.replace(settings, listener=listener, region=next(_regions)).native()
    runnable = native.compile_call(options, function, args if instance is None else (instance, *args), kwargs)
    home = function_of(target)
    entry, graph = captured[-1]
    scope, first_type = Scope(home.__globals__), type(args[0]) if args else None
    return AOTCompiledFunction(
        function, scope, _globals_read(home, entry), entry, graph, runnable, instance, first_type
    )


def load_compiled_function(
    file: BinaryIO | str | os.PathLike[str], f_globals: Namespace | None = None
) -> AOTCompiledFunction:
    """Reads what `save_compiled_function` wrote. `f_globals` defaults to those of the function's module.

    Raises `PackageError`, a `RuntimeError`, that lists any missing globals or says what is wrong with the file.
    """
    content = container.read(file)
    with container.refusing("compiled function", file):
        summary, body = pickling.split(container.unseal("compiled function", content))
        given = namespace_if_present(summary["module"], may_import=True) if f_globals is None else f_globals
        home = home_globals.choose_home(given, summary["required"], summary["brought"])
        resolver = Resolver(scope := Scope(home, original=summary["module"]))
        data = pickling.read(body, resolver)
        if home is not given:
            home_globals.complete_home(home, data["globals"])
        entries.accept_equal_code(data["entry"], resolver)
        runnable = native.load_entry(data["entry"], data["graph"], None, [])
        if not isinstance(data["function"], FunctionType):
            raise PackageError("malformed data: expected a function")
        used = {name: home[name] for name in (*summary["required"], *summary["brought"])}
        return AOTCompiledFunction(data["function"], scope, used, data["entry"], data["graph"], runnable)
