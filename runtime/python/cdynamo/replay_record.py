"""`config.replay_record_enabled`: saves a frame whose compilation fails, so that `replay` can make it fail again.

A record holds code. Replay only one that you trust. See docs/stored_files.md.
"""

import logging
import os
import re
import secrets
from pathlib import Path
from typing import Any

from cdynamo import config
from cdynamo._C import storage as native
from cdynamo._storage import Data, container, home_globals, pickling
from cdynamo._storage.naming import Namer
from cdynamo._storage.resolving import Resolver
from cdynamo._storage.scope import Scope, function_of
from cdynamo.backends.registry import lookup_backend

__all__ = ["replay"]

_log = logging.getLogger("cdynamo.replay")


def _to_bytes(frame: Data) -> bytes:
    home = function_of(frame["function"])
    scope = Scope(home.__globals__)
    codes = [frame["function"].__code__, *frame.pop("inlined")]
    body = frame | {"globals": home_globals.mentioned(home, codes)}
    summary = {"module": scope.home_name, "function": home.__qualname__}
    return container.seal("replay record", pickling.join(summary, pickling.RecordWriter(Namer(scope)).write(body)))


def record_failure(frame: Data, error: Any) -> None:
    """The compiler calls this. It only logs its own failures, since the user is to see `error`."""
    try:
        name = re.sub(r"\W", "", frame["function"].__code__.co_name)[:80]
        path = Path(
            config.debug_dir_root, "error_recordings", f"{name}_{type(error).__name__}_{secrets.token_hex(4)}.rec"
        )
        content = _to_bytes(frame)
        path.parent.mkdir(parents=True, exist_ok=True)
        container.write_atomically(path, content, private=True)
    except Exception as failure:
        _log.warning("The failed compilation cannot be recorded: %s", failure)
        return
    error.record_filename = str(path)
    error.add_note(f"To reproduce this failure alone, run cdynamo.replay({str(path)!r}).")


def replay(filename: str | os.PathLike[str]) -> None:
    """Traces the recorded frame again with the eager backend, and raises what that raises. Runs none of the frame."""
    content = container.read(filename)
    with container.refusing("replay record", filename):
        summary, body = pickling.split(container.unseal("replay record", content))
        scope = Scope({"__name__": summary["module"]}, original=summary["module"])
        frame = pickling.read(body, Resolver(scope))
        scope.home.update(frame["globals"])
    native.reproduce_failure(frame, lookup_backend("eager"))
