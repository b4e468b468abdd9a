"""The compiler's own exceptions. One that the compiled program raises keeps its type."""

from cdynamo._C import (
    BackendCompilerFailed,
    ConstraintViolationError,
    FailOnRecompileLimitHit,
    ForbiddenCall,
    InternalTorchDynamoError,
    InvalidBackend,
    PackageError,
    RecompileError,
    TorchDynamoException,
    TorchRuntimeError,
    UncapturedHigherOrderOpError,
    Unsupported,
    UserError,
    VerificationError,
)

__all__ = [
    "BackendCompilerFailed",
    "ConstraintViolationError",
    "FailOnRecompileLimitHit",
    "ForbiddenCall",
    "InternalTorchDynamoError",
    "InvalidBackend",
    "PackageError",
    "RecompileError",
    "TorchDynamoException",
    "TorchRuntimeError",
    "UncapturedHigherOrderOpError",
    "Unsupported",
    "UserError",
    "VerificationError",
]
