from collections.abc import Callable
from typing import Any

from cdynamo._C import capture as capture
from cdynamo._C import directives as directives
from cdynamo._C import entries as entries
from cdynamo._C import frames as frames
from cdynamo._C import guards as guards
from cdynamo._C import reports as reports
from cdynamo._C import storage as storage

version: str

class TorchDynamoException(RuntimeError): ...
class Unsupported(TorchDynamoException): ...
class UncapturedHigherOrderOpError(TorchDynamoException): ...
class InvalidBackend(TorchDynamoException): ...
class ForbiddenCall(Unsupported, AssertionError): ...
class ConstraintViolationError(TorchDynamoException): ...
class VerificationError(TorchDynamoException): ...
class UserError(TorchDynamoException): ...
class TorchRuntimeError(TorchDynamoException): ...
class RecompileError(TorchDynamoException): ...
class PackageError(TorchDynamoException): ...
class FailOnRecompileLimitHit(Exception): ...

class InternalTorchDynamoError(TorchDynamoException):
    inner_exception: Exception

class BackendCompilerFailed(TorchDynamoException):
    inner_exception: Exception

class CallbackHandler:
    """`run(callbacks, trigger, compile_id)` is given `start` or `end`."""

    def __new__(
        cls, of_compiler: bool, start: list[Any], end: list[Any], run: Callable[[list[Any], int, str], None], /
    ) -> CallbackHandler: ...
    def clear(self) -> None: ...
    def bracket(self, at_end: bool, trigger: int, compile_id: str, /) -> None:
        """Begins or ends a compilation, and runs the callbacks if no other is under way."""

def reset() -> None: ...
def graph_summaries() -> tuple[tuple[int, tuple[str, ...], str], ...]:
    """For each cached graph: its generated kernels, its ATen calls, and why it runs wholly through ATen, if it does."""

def start_profile() -> None:
    """Times each launch of the cached graphs from now on."""

def take_profile() -> tuple[tuple[str, bool, float], ...]:
    """Ends the profile. For each launch: its name, whether it is an ATen call, and its total seconds."""

def profile_new_code(enabled: bool, /) -> None:
    """Whether the code that is generated from now on times its launches."""

def take_graph_reports() -> tuple[
    tuple[str, tuple[int, tuple[str, ...], str], tuple[tuple[str, bool, float, int, tuple[int, ...]], ...]], ...
]:
    """Ends the profile. For each cached graph: its compile id, its summary and its launches.

    A launch is as in `take_profile`, with its number of runs and how far before it those are whose results it reads.
    """

def machine(with_cuda: bool, /) -> dict[str, str]:
    """What the compiler finds here, for people to read."""
