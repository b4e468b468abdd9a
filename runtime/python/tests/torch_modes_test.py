"""PyTorch's modes, entered and left inside compiled code."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

import cdynamo
from runtime.python.tests.testing.compare import outcome, program, traced


@program()
def test_inference_mode_makes_inference_tensors(compile):
    layer = nn.Linear(3, 3)

    def f(x):
        with torch.inference_mode():
            inside = layer(x)
            seen = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), inside.is_inference()
            view = x[1:]
        return inside, inside[1:], view, inside + 1, seen, torch.is_inference_mode_enabled()

    results = compile(f)(torch.randn(3))
    return results, [t.is_inference() for t in results[:4]], results[0][1:].data_ptr() == results[1].data_ptr()


@program()
def test_inference_mode_as_a_decorator_writes_to_inputs(compile):
    @torch.inference_mode()
    def step(x):
        return x.mul_(2) + 1

    x = torch.randn(3, requires_grad=True)
    y = compile(lambda t: step(t))(x)
    return x, x._version, y, y.is_inference(), torch.is_inference_mode_enabled()


@program()
def test_inference_mode_is_left_on_an_exception(compile):
    def f(x):
        try:
            with torch.inference_mode():
                with torch.inference_mode(False):
                    y = x * 2
                raise KeyError
        except KeyError:
            return y, x.sin()

    return [(t, t.is_inference(), t.requires_grad) for t in compile(f)(torch.randn(3, requires_grad=True))]


@program(fullgraph=False)
def test_inference_mode_spans_a_break(compile):
    def f(x):
        x = x + 1
        with torch.inference_mode():
            a = x * 2
            x.tolist()  # A break.
            b = a + 1
        return a, b, b * 2

    compiled = compile(f)
    return [(t, t.is_inference()) for _ in range(2) for t in compiled(torch.ones(3))], torch.is_inference_mode_enabled()


@pytest.mark.parametrize("misuse", [lambda y, w: y.add_(1), lambda y, w: y * w, lambda y, w: y.requires_grad_()])
def test_inference_tensors_keep_their_restrictions(misuse):
    def f(x, w):
        with torch.inference_mode():
            y = x + 1
        return misuse(y, w)

    with pytest.raises(RuntimeError, match="[iI]nference"):
        cdynamo.compile(f)(torch.ones(3), torch.ones(3, requires_grad=True))


@program()
def test_autocast_nests(compile):
    layer = nn.Linear(8, 8)

    def f(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = layer(x)
            with torch.autocast("cpu", enabled=False):
                full = layer(x)
            seen = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        return low, full, layer(x), seen

    with torch.no_grad():
        return compile(f)(torch.randn(2, 8)), torch.is_autocast_enabled("cpu")


@program(fullgraph=False, min_ops=4)
def test_autocast_spans_a_break(compile):
    def f(x):
        with torch.autocast("cpu", dtype=torch.float16):
            a = x @ x
            x.tolist()  # A break.
            b = x @ x.T
        return a, b, x @ x

    compiled = compile(f)
    results = [compiled(torch.eye(4) * k) for k in range(3)]
    depth = torch.autocast_increment_nesting()
    torch.autocast_decrement_nesting()
    return results, depth, torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")


@program()
def test_autocast_gradients(compile):
    layer = nn.Linear(4, 4)
    loss = compile(torch.autocast("cpu")(lambda x: layer(x).float().sum()))(torch.ones(2, 4))
    loss.backward()
    return loss, layer.weight.grad


def attention_switches():
    return torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.mem_efficient_sdp_enabled()


@program()
def test_choice_of_attention_kernel(compile):
    def f(q):
        with sdpa_kernel(SDPBackend.MATH):
            inside = F.scaled_dot_product_attention(q, q, q), attention_switches()
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return inside, F.scaled_dot_product_attention(q, q, q), attention_switches()

    return compile(f)(torch.randn(1, 2, 4, 8)), attention_switches()


@program(fullgraph=False)
def test_no_attention_kernel_raises(compile):
    def f(q):
        q = q + 1
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, q, q)

    return type(outcome(compile(f), torch.randn(1, 2, 4, 8))), attention_switches()


@program(fullgraph=False)
def test_flag_context_managers(compile):
    def f(x):
        x = x + 1
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), torch.device("cpu"), torch.random.fork_rng():
            return x @ x + torch.rand(3), torch.backends.mkldnn.enabled

    return compile(f)(torch.randn(3, 3)), torch.backends.mkldnn.enabled


@program(fullgraph=False)
def test_torch_function_mode_sees_every_call(compile):
    seen = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))

    def f(x):
        x = x.cos()
        with Watch():
            x = torch.sin(x) + 1
        return x * 2

    compiled = compile(f)
    return compiled(torch.ones(3)), compiled(torch.ones(3)), seen


@traced()
def test_checks_that_hold(x):
    torch._check(x.shape[0] == 3, lambda: "unused")
    torch._check_value(x.ndim == 1)
    torch._assert(x.ndim == 1, "unused")
    return x.expand(torch.broadcast_shapes(x.shape, (2, 1)))


@program(min_ops=0)
def test_checks_that_fail(compile):
    failing = [
        lambda x: torch._check(x.shape[0] == 4, lambda: f"got {x.shape[0]}"),
        lambda x: torch._assert(x.ndim == 2, "flat"),
        lambda x: torch.broadcast_shapes(x.shape, (2,)),
    ]
    return [outcome(compile(f), torch.ones(3)) for f in failing]


@program(fullgraph=False)
def test_write_to_views_of_an_inference_tensor(compile):
    @compile
    def f(x):
        return x * 2, outcome(x.data.sub_, 1), outcome(x.detach().sub_, 1), outcome(x[None].squeeze_, 0)

    with torch.inference_mode():
        x = torch.ones(3)
    return f(x), x
