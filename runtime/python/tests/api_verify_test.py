"""`verify=True`."""

import pathlib
import re
import runpy

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo.exc import VerificationError
from runtime.python.tests.testing.samples import X, wave

aten = torch.ops.aten
CALLS = []


@torch.library.custom_op("verify_test::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    CALLS.append(x.clone())
    return torch.full_like(x, len(CALLS))


noted.register_fake(torch.empty_like)


@pytest.fixture(autouse=True)
def _debug_directory(tmp_path):
    CALLS.clear()
    with cdynamo.config.patch(debug_dir_root=str(tmp_path)):
        yield


def cosine_for_sine(module, _example_inputs):
    for node in module.graph.nodes:
        node.target = {aten.sin.default: aten.cos.default, aten.sin_.default: aten.cos_.default}.get(
            node.target, node.target
        )
    module.recompile()
    return module


def mismatch(function, *args, backend=cosine_for_sine):
    with pytest.raises(VerificationError) as caught:
        cdynamo.compile(function, backend=backend, verify=True)(*args)
    return str(caught.value)


def reproduce(message):
    runpy.run_path(re.search(r"python (\S+)$", message)[1])


def chain(x):
    y = x.exp() + torch.tensor([1.0, 2.0, float("inf")]).clamp(max=3)
    z = y.sin()
    return (z * 2).tanh()


def test_a_mismatch_names_the_first_wrong_op_and_its_line():
    message = mismatch(chain, X)
    assert "first at aten.sin.default" in message and "z = y.sin()" in message
    assert f'{pathlib.Path(__file__).name}", line {chain.__code__.co_firstlineno + 2}' in message
    with pytest.raises(VerificationError, match="aten.sin.default"):
        reproduce(message)


def test_the_script_passes_once_the_backend_is_right(capsys):
    script = pathlib.Path(re.search(r"python (\S+)$", mismatch(chain, X))[1])
    script.write_text(script.read_text().replace("backend=backend", 'backend="native"'))
    runpy.run_path(str(script))
    assert "agrees" in capsys.readouterr().out


def test_a_backend_that_cannot_be_imported_or_probed_is_still_reported():
    message = mismatch(chain, X, backend=lambda module, _: lambda *inputs: [module(*inputs)[0] + 1e-3])
    assert "first at aten.tanh.default" in message
    with pytest.raises(VerificationError):
        reproduce(message)


def test_a_mismatch_leaves_no_effect_and_is_raised_again():
    def f(x, journal):
        journal.append(1)
        x[1:].sin_().add_(torch.rand(2))

    x, journal, state = X.clone(), [], torch.get_rng_state()
    for _ in range(2):
        assert "aten.sin_.default" in mismatch(f, x, journal)
    assert torch.equal(x, X) and x._version == 0 and journal == [] and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("backend", ["native", "eager"])
@pytest.mark.parametrize("custom", [False, True])
def test_effects_happen_once(backend, custom, caplog):
    def f(x, journal):
        journal.append(1)
        return (noted(x * 2) if custom else x.add_(1)) + torch.rand(3)

    results = []
    for run in (f, cdynamo.compile(f, backend=backend, verify=True, fullgraph=True)):
        torch.manual_seed(0)
        CALLS.clear()
        x, journal = X.clone(), []
        results.append([run(x, journal), run(x, journal), x, x._version, journal, list(CALLS), torch.rand(1)])
    assert_close(*results)
    assert not caplog.records


def test_what_a_custom_op_is_given_is_checked():
    assert "aten.sin.default" in mismatch(lambda x: noted(x.sin()), X)
    assert len(CALLS) == 1


def test_control_flow_is_checked_and_its_script_runs():
    def f(x):
        return torch.cond(x.sum() > 0, lambda t: t + 1, lambda t: t - 1, (x,)).sin()

    assert_close(cdynamo.compile(f, verify=True)(X), (X + 1).sin())
    with pytest.raises(VerificationError, match="aten.sin.default"):
        reproduce(mismatch(f, X))


def test_gradients_and_hooks_are_untouched():
    def f(x):
        x.register_hook(lambda grad: grad * 2)
        return x.sin().sum()

    x = X.clone().requires_grad_()
    cdynamo.compile(f, backend="eager", verify=True, fullgraph=True)(x).backward()
    assert_close(x.grad, X.cos() * 2)


def test_only_the_first_run_is_checked_and_only_on_request(monkeypatch):
    errors = iter([0, 1])

    def wrong_later(module, _example_inputs):
        return lambda *inputs: [module(*inputs)[0] + next(errors)]

    f = cdynamo.compile(wave, backend=wrong_later, verify=True)
    assert_close([f(X), f(X)], [wave(X), wave(X) + 1])
    assert_close(cdynamo.compile(wave, backend=cosine_for_sine)(X), X.cos() + 1)
    monkeypatch.setenv("CDYNAMO_VERIFY", "1")
    with pytest.raises(VerificationError):
        cdynamo.compile(wave, backend=cosine_for_sine)(X)


def test_rounding_that_grows_is_no_mismatch():
    def f(x):
        return (x.sin() * 1e7).floor() % 2

    def one_bit_off(module, _example_inputs):
        for node in module.graph.find_nodes(op="call_function", target=aten.sin.default):
            node.target = lambda x: torch.nextafter(x.sin(), torch.ones(()))
        return torch.fx.Interpreter(module).run

    x = torch.linspace(0.6, 1.2, 50)
    assert not torch.equal(cdynamo.compile(f, backend=one_bit_off, verify=True)(x), f(x))


def test_uninitialised_elements_are_not_compared():
    def f(x):
        result = torch.empty(64)
        result[:3] = x.sin()
        return result

    assert_close(cdynamo.compile(f, verify=True)(X)[:3], X.sin())
    assert "aten.sin.default" in mismatch(f, X)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_transformer_layer_passes(dtype):
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dtype=dtype, activation="gelu").eval()
    x = torch.randn(9, 2, 64, dtype=dtype)
    with torch.no_grad():
        assert_close(cdynamo.compile(layer, verify=True)(x), cdynamo.compile(layer)(x), rtol=0, atol=0)


def test_a_directory_that_cannot_be_written_does_not_hide_the_mismatch(tmp_path):
    (tmp_path / "verification").write_text("")
    assert "No script could be saved" in mismatch(chain, X)
