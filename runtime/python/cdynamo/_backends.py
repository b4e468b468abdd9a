"""From the `backend` argument to what the compiler takes."""

from cdynamo.backends import builtin
from cdynamo.backends.builtin import eager  # Pickles name it by this module.
from cdynamo.backends.registry import Backend, lookup_backend

__all__ = ["Backend", "eager", "needs_constant_sizes", "resolve"]


def resolve(backend: str | Backend) -> Backend | None:
    """None stands for the code generator, which takes the graph inside the compiler."""
    found = lookup_backend(backend)
    return None if found is builtin.native else found


def needs_constant_sizes(backend: Backend | None) -> bool:
    """PyTorch's backends take their sizes from the examples, unless its own tracer has made those."""
    if backend is builtin.aot_eager or backend is builtin.inductor:
        return True
    return str(getattr(getattr(backend, "func", backend), "__module__", "")).startswith(("torch.", "functorch."))
