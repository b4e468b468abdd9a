"""A compiler for PyTorch programs that does exactly what eager does.

Use `cdynamo.compile` where `torch.compile` stood.
"""

from cdynamo import _C, _logging, callback, eval_frame, exc
from cdynamo.callback import callback_handler, on_compile_end, on_compile_start
from cdynamo.eval_frame import OptimizedModule, compile, reset

__all__ = [
    "OptimizedModule",
    "callback",
    "callback_handler",
    "compile",
    "eval_frame",
    "exc",
    "on_compile_end",
    "on_compile_start",
    "reset",
]
__version__ = _C.version

_logging.enable_requested_topics()
