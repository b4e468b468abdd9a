"""Loads a damaged file, and judges what happens."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

import cdynamo
from cdynamo.exc import PackageError, TorchRuntimeError, Unsupported
from cdynamo.package import DiskDynamoStore
from oracle.stored import samples
from oracle.stored.damage import Edit, Splice
from oracle.stored.files import File

_CAUSES = "not a cdynamo file|truncated|corrupt"


def _installed() -> int:
    functions = (value for value in vars(samples).values() if isinstance(value, FunctionType))
    return sum(len(cdynamo.cache_entries(function)) for function in functions)


def _load(file: File, path: Path) -> None:
    if file.kind == "compiled function":
        cdynamo.load_compiled_function(path)
    elif file.kind == "replay record":
        with contextlib.suppress(Unsupported, TorchRuntimeError):
            cdynamo.replay(path)
    else:
        package, backends = DiskDynamoStore().load_package(file.function, path.parent)
        package.install(backends)
        package.uninstall()


@contextlib.contextmanager
def _written(content: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "entry")
        path.write_bytes(content)
        yield path


def refusal(file: File, content: bytes) -> str | None:
    """The message of the `PackageError`, or `None` if `content` loads. Either way nothing may stay installed."""
    cdynamo.reset()
    message = None
    with _written(content) as path:
        try:
            _load(file, path)
        except PackageError as error:
            message = str(error)
    assert _installed() == 0, "entries are left installed"
    return message


def check_bytes(file: File, *splices: Splice) -> str:
    """A file whose bytes have changed must be refused, with its name and the cause."""
    content = file.content()
    for splice in splices:
        content = splice.apply(content)
    message = refusal(file, content)
    if content == file.content():
        assert message is None, message
        return "loaded"
    assert message is not None, "a damaged file was loaded"
    assert re.match(f"Cannot load a {file.kind} from .*entry: .*({_CAUSES})", message), message
    return "refused bytes"


def edited(file: File, *edits: Edit) -> bytes:
    parts = file.parts()
    for edit in edits:
        edit.apply(parts)
    return file.sealed(parts)


def check_structure(file: File, *edits: Edit) -> str:
    """A file with a valid checksum must load, or be refused with a `PackageError`."""
    return "loaded" if refusal(file, edited(file, *edits)) is None else "refused structure"
