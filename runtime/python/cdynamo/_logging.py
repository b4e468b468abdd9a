"""Makes the loggers `cdynamo` and `cdynamo.<topic>` follow `TORCH_LOGS` and `torch._logging.set_logs`.

PyTorch parses both, and tells nobody of a change. So each logger looks for one whenever it is asked if it is enabled.
"""

import functools
import logging
import os
import sys
from typing import Any

from torch._logging import _internal as torch_logs

# The level at which each artifact says all that it has. `dynamo` shows those at INFO, and `+dynamo` the others too.
_ARTIFACTS = {
    "graph_breaks": logging.INFO,
    "guards": logging.INFO,
    "recompiles": logging.INFO,
    "bytecode": logging.DEBUG,
    "ddp_graphs": logging.DEBUG,
    "graph": logging.DEBUG,
    "graph_code": logging.DEBUG,
    "graph_sizes": logging.DEBUG,
    "output_code": logging.DEBUG,
    "recompiles_verbose": logging.DEBUG,
    "side_effects": logging.DEBUG,
    "trace_bytecode": logging.DEBUG,
    "trace_source": logging.DEBUG,
}
TOPICS = ("dynamo", *_ARTIFACTS)

_log = logging.getLogger("cdynamo")
_applied: dict[str, int] = {}  # The level that each logger has been given, by its name.
_handlers: list[logging.Handler] = []


class _Stderr:
    """Whatever `sys.stderr` is at the time of writing."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


class _TopicFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"[{record.name.partition('.')[2] or 'dynamo'}] {super().format(record)}"


def _new_handlers() -> list[logging.Handler]:
    handlers: list[logging.Handler] = [logging.StreamHandler(_Stderr())]
    if path := os.environ.get("TORCH_LOGS_OUT"):
        handlers.append(logging.FileHandler(path, delay=True))
    layout = os.environ.get("TORCH_LOGS_FORMAT", "")
    for handler in handlers:
        handler.setFormatter(logging.Formatter(layout) if "%(" in layout else _TopicFormatter())
    return handlers


@functools.cache
def _parse(setting: str) -> Any:
    try:
        return torch_logs._parse_log_settings(setting)
    except ValueError:  # Importing PyTorch reports it.
        return None


def _requested_levels() -> dict[str, int]:
    state = _parse(os.environ.get("TORCH_LOGS", "")) or torch_logs._get_log_state()
    levels = getattr(state, "log_qname_to_level", {})
    general = levels.get("torch._dynamo") or levels.get("torch")
    requested = {
        f"cdynamo.{name}": min(_ARTIFACTS[name], general or logging.INFO)
        for name in _ARTIFACTS.keys() & getattr(state, "artifact_names", ())
    }
    return requested | {"cdynamo": general} if general else requested


def _follow_request() -> None:
    """Changes only the loggers that are or were requested, so the others stay as the user has set them."""
    global _applied, _handlers
    requested = _requested_levels()
    if requested == _applied:
        return
    former, _applied = _applied, requested
    closing, _handlers = _handlers, _new_handlers() if requested else []
    for name in {*former, *requested}:
        logger = logging.getLogger(name)
        logger.setLevel(requested.get(name, logging.NOTSET))
        logger.propagate = name not in requested
        for handler in closing:
            logger.removeHandler(handler)
        for handler in _handlers if name in requested else ():
            logger.addHandler(handler)
    for handler in closing:
        handler.close()


def _is_enabled(logger: logging.Logger, level: int) -> bool:
    _follow_request()
    return type(logger).isEnabledFor(logger, level)


def enable_requested_topics() -> None:
    """From now on, prints on stderr what `TORCH_LOGS` or the latest call of `set_logs` asks for."""
    for logger in (_log, *map(_log.getChild, TOPICS)):
        vars(logger)["isEnabledFor"] = functools.partial(_is_enabled, logger)
    _follow_request()
