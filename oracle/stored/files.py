"""Saves each sample once, takes the file apart into plain data, and puts it together again."""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any

import cdynamo
from cdynamo._storage import container, pickling
from cdynamo._storage.naming import Namer
from cdynamo._storage.resolving import Resolver
from cdynamo._storage.scope import Scope
from cdynamo.package import CompilePackage, DiskDynamoStore
from oracle.stored import samples

_WRITERS = {
    "package": pickling.Writer,
    "compiled function": pickling.FunctionWriter,
    "replay record": pickling.RecordWriter,
}


@dataclasses.dataclass(frozen=True)
class File:
    kind: container.Kind
    sample: str

    @property
    def function(self) -> Any:
        return getattr(samples, self.sample)

    def arguments(self) -> tuple[Any, ...]:
        return samples.ARGUMENTS[self.function]()

    def content(self) -> bytes:
        return _saved(self)

    def parts(self) -> dict[str, Any]:
        """A fresh copy of the `summary` and the `body`."""
        summary, body = pickling.split(container.unseal(self.kind, self.content()))
        return {"summary": summary, "body": pickling.read(body, Resolver(Scope.around(self.function)))}

    def sealed(self, parts: dict[str, Any]) -> bytes:
        """A file with these parts and a valid checksum."""
        body = _WRITERS[self.kind](Namer(Scope.around(self.function))).write(parts["body"])
        return container.seal(self.kind, pickling.join(parts["summary"], body))


FILES = [
    *(File("package", sample.__name__) for sample in samples.ARGUMENTS if sample is not samples.stops_late),
    *(File("compiled function", name) for name in ("views_and_writes", "effects", "control_flow")),
    *(File("replay record", name) for name in ("breaks", "stops_late")),
]


def _save_package(file: File, directory: Path) -> Path:
    package = CompilePackage(file.function)
    cdynamo.optimize("native", package=package)(file.function)(*file.arguments())
    # Graphs have random ids, and a case must mean the same in every process.
    graphs = package.cached_backends
    for number, entry in enumerate(package._contents().entries):
        if "graph" in entry:
            graphs[f"graph{number}"] = graphs.pop(entry["graph"])
            entry["graph"] = f"graph{number}"
    DiskDynamoStore().save_package(package, directory)
    return directory / "entry"


def _save_function(file: File, directory: Path) -> Path:
    compiled: Any = cdynamo.compile(file.function, fullgraph=True)
    compiled.aot_compile((file.arguments(), {})).save_compiled_function(directory / "entry")
    return directory / "entry"


def _save_record(file: File, directory: Path) -> Path:
    with cdynamo.config.patch(replay_record_enabled=True, debug_dir_root=str(directory)):
        try:
            cdynamo.compile(file.function, fullgraph=file.sample == "breaks")(*file.arguments())
        except RuntimeError:
            return next(directory.glob("*/*.rec"))
    raise AssertionError(f"{file.sample} was to fail")


@functools.cache
def _saved(file: File) -> bytes:
    save = {"package": _save_package, "compiled function": _save_function, "replay record": _save_record}[file.kind]
    with tempfile.TemporaryDirectory() as directory:
        cdynamo.reset()
        try:
            return save(file, Path(directory)).read_bytes()
        finally:
            cdynamo.reset()
