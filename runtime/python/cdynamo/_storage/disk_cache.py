"""`config.caching_precompile`: loads a function's entries when it is wrapped, and saves them as they are compiled.

A cache is only a convenience, so whatever goes wrong here is logged, and the function is compiled as usual.
"""

import dataclasses
import hashlib
import logging
import os
import stat
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, MethodType

from cdynamo._C import PackageError
from cdynamo._C import storage as native
from cdynamo._C.reports import counters
from cdynamo._storage import Data, container
from cdynamo._storage.collection import Collection
from cdynamo._storage.scope import Scope, function_of
from cdynamo._storage.signatures import fingerprint
from cdynamo.eval_frame import _Settings, cache_entries

_MOST_ENTRIES = 256
_log = logging.getLogger("cdynamo.cache")


def cache_directory() -> Path:
    if chosen := os.environ.get("CDYNAMO_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cdynamo"


def _name_of_filter(guard_filter: object) -> object:
    """Entries that lack guards are only for the filter that dropped them, so this must tell any two filters apart."""
    if type(guard_filter) is not FunctionType:
        raise TypeError("its guard_filter_fn is not a plain function, so another process cannot recognize it")
    if guard_filter.__closure__ or guard_filter.__defaults__ or guard_filter.__kwdefaults__:
        raise TypeError("its guard_filter_fn has a closure or defaults, so another process cannot recognize it")
    return guard_filter.__code__.co_filename, fingerprint(guard_filter.__code__)


def _path_for(target: object, settings: _Settings) -> Path:
    code = function_of(target).__code__
    owner = type(target.__self__ if isinstance(target, MethodType) else target)
    parts = owner, settings.backend, settings.guard_filter_fn
    names = [getattr(part, "__qualname__", type(part).__qualname__) for part in parts]
    key = [code.co_filename, code.co_qualname, code.co_firstlineno, settings.fullgraph, *names]
    if settings.guard_filter_fn is not None:
        key.append(_name_of_filter(settings.guard_filter_fn))
    return cache_directory() / "packages" / hashlib.sha256(ascii(tuple(key)).encode()).hexdigest()[:32]


def _read_private(path: Path) -> bytes:
    """The file holds code, so nobody else may have been able to write it."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PackageError("another user owns it or may write to it")
        return file.read()


@dataclasses.dataclass
class _CacheFile:
    """All the wrappers of one function share one, so that none overwrites what another has compiled."""

    path: Path
    collection: Collection
    loaded_for: tuple[object, ...] = ()

    def load(self, target: object, settings: _Settings) -> None:
        wanted = settings.backend, settings.backend_keywords, settings.region, settings.guard_filter_fn
        if wanted == self.loaded_for and any(cache_entries(entry["code"]) for entry in self.collection.entries):
            return
        self.loaded_for = wanted
        self.collection = Collection(self.collection.code)
        outcome = "miss"
        try:
            if self.path.exists():
                with container.refusing("package", self.path):
                    loaded = Collection.from_bytes(_read_private(self.path), self.collection.code, Scope.around(target))
                    native.install(loaded.prepare(loaded.graphs, settings.native()))
                self.collection, outcome = loaded, "hit"
        except (PackageError, OSError) as error:
            outcome = "error"
            _log.warning("%s. It is compiled anew.", error)
        _log.info("Disk cache %s for %s: %s", outcome, self.collection.code.co_qualname, self.path)
        counters["dynamo_cache"][f"dynamo_cache_{outcome}"] += 1

    def save(self, scope: Scope, entry: Data, graph: Data | None) -> None:
        self.collection.add(entry, graph)
        if len(self.collection.entries) > _MOST_ENTRIES:
            self.collection.drop(0)
        try:
            content = self.collection.to_bytes(scope)
        except Exception as error:
            self.collection.drop(-1)
            _log.warning("A compilation is left out of the disk cache. %s", error)
            return
        try:
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            container.write_atomically(self.path, content, private=True)
        except OSError as error:
            _log.warning("The disk cache cannot be written: %s", error)


_files: dict[Path, _CacheFile] = {}


def attach(target: object, settings: _Settings) -> _Settings:
    try:
        path, code = _path_for(target, settings), function_of(target).__code__
        weak: Callable[[], object] = (
            weakref.WeakMethod(target) if isinstance(target, MethodType) else weakref.ref(target)
        )
    except (TypeError, RuntimeError) as error:
        _log.warning("caching_precompile is ignored for this callable: %s", error)
        return settings
    file = _files.get(path)
    if file is None or file.collection.code is not code:
        file = _files[path] = _CacheFile(path, Collection(code))

    def save(entry: Data, graph: Data | None) -> None:
        if (alive := weak()) is not None:
            file.save(Scope.around(alive), entry, graph)

    settings = dataclasses.replace(settings, listener=native.new_listener(save))
    file.load(target, settings)
    return settings
