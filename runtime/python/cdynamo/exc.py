"""The compiler's own exceptions. One that the compiled program raises keeps its type."""

from cdynamo._C import (
    BackendCompilerFailed,
    FailOnRecompileLimitHit,
    InvalidBackend,
    TorchDynamoException,
    UncapturedHigherOrderOpError,
    Unsupported,
)

__all__ = [
    "BackendCompilerFailed",
    "FailOnRecompileLimitHit",
    "InvalidBackend",
    "TorchDynamoException",
    "UncapturedHigherOrderOpError",
    "Unsupported",
]
