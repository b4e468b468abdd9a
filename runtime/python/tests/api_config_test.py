"""Settings, the limits on recompiling, and what happens to errors."""

import logging
import os
import random
import subprocess
import sys
import unittest
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo import config, exc
from runtime.python.tests.testing.compare import CountingBackend
from runtime.python.tests.testing.samples import X, by_label, failing_backend, split_wave, wave


@pytest.mark.parametrize(
    "patch",
    [config.patch(recompile_limit=3), config.patch({"cache_size_limit": 3}), config.patch("recompile_limit", 3)],
)
def test_patch_is_a_context_manager_and_a_decorator(patch):
    with patch, patch:
        assert (config.recompile_limit, config.cache_size_limit) == (3, 3)
    assert config.recompile_limit == 8
    assert patch(lambda: config.recompile_limit)() == 3
    assert config.recompile_limit == 8


def test_patch_covers_the_tests_of_a_class():
    seen = []

    @config.patch(verbose=True)
    class Case(unittest.TestCase):
        def test_it(self):
            seen.append(config.verbose)

    Case("test_it").run()
    assert seen == [True] and not config.verbose


def test_a_bad_patch_changes_nothing():
    with pytest.raises(AttributeError, match="recompile_limit"), config.patch(verbose=True, recompile_limt=1):
        pass
    with pytest.raises(TypeError, match="recompile_limit"), config.patch(verbose=True, recompile_limit="many"):
        pass
    with pytest.raises(ValueError, match="negative"):
        config.recompile_limit = -1
    assert (config.verbose, config.recompile_limit) == (False, 8)


def test_mock_can_patch_a_setting_and_its_alias():
    for name in ("recompile_limit", "cache_size_limit"):
        with mock.patch.object(config, name, sys.maxsize):
            assert config.recompile_limit == sys.maxsize
        assert config.recompile_limit == 8


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_setting_of_pytorch_is_accepted_and_logged_as_ignored(caplog):
    import torch._dynamo.config as theirs

    for name in theirs._config:
        with config.patch({name: getattr(config, name)}):
            pass
    with caplog.at_level(logging.INFO, "cdynamo"), config.patch(verify_correctness=True):
        assert config.verify_correctness and not theirs.verify_correctness
    assert "verify_correctness = True is ignored" in caplog.text


def test_environment_variables_turn_settings_on():
    program = """
import sys, torch, cdynamo
graphs = []
def backend(module, _): graphs.append(module); return module
def chosen(x): return x + 1
def other(x): return chosen(x) * 2
c = cdynamo.config
assert c.disable and c.verbose and c.suppress_errors and c.replay_record_enabled and c.capture_scalar_outputs
cdynamo.compile(other, backend=backend)(torch.ones(1))
assert not graphs
c.disable = False
cdynamo.compile(other, backend=backend)(torch.ones(1))
assert len(graphs) == 1 and "mul" not in graphs[0].code and "torch._dynamo" not in sys.modules
"""
    on = "TORCH_COMPILE_DISABLE TORCHDYNAMO_VERBOSE TORCHDYNAMO_SUPPRESS_ERRORS TORCH_COMPILE_REPLAY_RECORD".split()
    variables = dict.fromkeys([*on, "TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS"], "1")
    subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, **variables, "TORCHDYNAMO_DEBUG_FUNCTION": "chosen"},
        check=True,
    )


def call_with_labels(f, count):
    for length in range(count):
        assert_close(f(X, "a" * length), X + length)


@pytest.mark.parametrize("setting", ["recompile_limit", "accumulated_recompile_limit"])
def test_a_limit_warns_once_with_the_function_and_the_reason(counting, caplog, setting):
    with config.patch({setting: 2}):
        call_with_labels(cdynamo.compile(by_label, backend=counting), 5)
    (warning,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert counting.graphs == 2 and "by_label" in warning and "label ==" in warning and f"({setting})" in warning


def test_callees_run_eagerly_past_the_limit(counting):
    def outer(x, label):
        return wave(x) + len(label)

    f = cdynamo.compile(outer, backend=counting, recompile_limit=1)
    f(X, "a"), f(X, "bb")
    assert (counting.graphs, counting.runs) == (1, 1)


def test_isolated_wrappers_have_a_cache_and_a_limit_each(counting):
    for _ in range(2):
        call_with_labels(cdynamo.compile(by_label, backend=counting, recompile_limit=2, isolate_recompiles=True), 3)
    assert counting.graphs == 4
    call_with_labels(cdynamo.compile(by_label, backend=counting), 3)
    assert counting.graphs == 7


def test_failing_at_the_limit_excludes_suppressing_errors():
    assert not issubclass(exc.FailOnRecompileLimitHit, RuntimeError)
    with config.patch(fail_on_cache_limit_hit=True, suppress_errors=True), pytest.raises(AssertionError, match="both"):
        cdynamo.compile(wave)(X)


def test_error_on_recompile_names_the_variable():
    f = cdynamo.compile(by_label)
    with config.patch(error_on_recompile=True, suppress_errors=True):
        f(X, "a"), f(X, "a")
        with pytest.raises(exc.RecompileError, match="label"):
            f(X, "bb")
    assert_close(f(X, "bb"), X + 2)


def test_a_suppressed_failure_warns_once_and_runs_eagerly(caplog):
    f = cdynamo.compile(wave, backend=failing_backend)
    with config.patch(suppress_errors=True):
        assert_close([f(X), f(-X)], [wave(X), wave(-X)])
    assert caplog.text.count("no graph today") == 1
    assert cdynamo.utils.get_compilation_metrics()[-1].fail_reason and not cdynamo.cache_entries(wave)


def test_fullgraph_is_not_relaxed_by_suppress_errors():
    with config.patch(suppress_errors=True):
        with pytest.raises(exc.Unsupported):
            cdynamo.optimize_assert("eager")(split_wave)(X)
        with pytest.raises(exc.BackendCompilerFailed):
            cdynamo.optimize(failing_backend, nopython=True)(wave)(X)


def test_fullgraph_fails_if_nothing_was_compiled():
    def generator(x):
        yield x + 1

    with pytest.raises(RuntimeError, match="no compiled frames.*generator"):
        cdynamo.compile(generator, fullgraph=True)(X)
    with config.patch(disable=True), pytest.raises(RuntimeError, match="config.disable"):
        cdynamo.compile(wave, fullgraph=True)(X)
    with cdynamo.set_stance("force_eager"):
        assert_close(cdynamo.compile(wave, fullgraph=True)(X), wave(X))


def test_fullgraph_shares_only_entries_without_a_break(counting):
    for fullgraph in (False, True):
        cdynamo.compile(wave, backend=counting, fullgraph=fullgraph)(X)
    assert counting.graphs == 1
    cdynamo.compile(split_wave, backend=counting)(X)
    with pytest.raises(exc.Unsupported):
        cdynamo.compile(split_wave, backend=counting, fullgraph=True)(X)


def test_an_unexpected_error_is_wrapped_and_can_be_suppressed():
    f = cdynamo.optimize("eager", guard_export_fn=lambda guards: {}["missing"])(wave)
    with pytest.raises(exc.InternalTorchDynamoError, match="wave.*KeyError") as caught:
        f(X)
    assert isinstance(caught.value.__cause__, KeyError)
    with config.patch(suppress_errors=True):
        assert_close(f(X), wave(X))


@pytest.mark.parametrize("verbose", [False, True])
def test_errors_show_the_compilers_stack_only_if_verbose(verbose):
    with config.patch(verbose=verbose), pytest.raises(exc.Unsupported, match="in split_wave") as caught:
        cdynamo.compile(split_wave, fullgraph=True)(X)
    assert ("dynamo::runtime::" in str(caught.value)) == verbose


def global_state():
    return (
        random.getstate(),
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cudnn.deterministic,
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.matmul.fp32_precision,
        str(torch._C._dispatch_tls_local_include_set()),
        str(torch._C._dispatch_tls_local_exclude_set()),
        torch._C._len_torch_function_stack(),
        torch.compiler.is_compiling(),
    )


@pytest.mark.parametrize("fails", [False, True])
def test_a_backend_leaves_no_global_state_changed(fails):
    left_open = torch.inference_mode()

    def meddler(module, _example_inputs):
        assert torch.compiler.is_compiling()
        torch.rand(2), random.random()
        torch.set_default_dtype(torch.float64)
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.deterministic = True
        torch.set_float32_matmul_precision("medium")
        torch._C._dispatch_tls_set_dispatch_key_excluded(torch._C.DispatchKey.Conjugate, True)
        torch.overrides.BaseTorchFunctionMode().__enter__()
        left_open.__enter__()
        return failing_backend(module, []) if fails else module

    before = global_state()
    with config.patch(suppress_errors=True):
        cdynamo.compile(wave, backend=meddler)(X)
    after = global_state()
    with torch.inference_mode(False):  # PyTorch's guard writes the thread's state when it dies.
        left_open.__exit__(None, None, None)
    assert after == before


def test_overrides_pick_a_backend_and_settings_by_frame_id(counting):
    chosen, verbose = CountingBackend(), []

    @cdynamo.register_backend
    def overriding(module, example_inputs):
        verbose.append(config.verbose)
        return chosen(module, example_inputs)

    f = cdynamo.compile(split_wave, backend=counting)
    with config.patch(debug_backend_override=">0:overriding", debug_dynamo_config_override="1-3,9:verbose=true"):
        assert_close([f(X), f(X)], [X.sin().cos()] * 2)
    assert (counting.graphs, chosen.graphs, chosen.runs, verbose, config.verbose) == (1, 1, 2, [True], False)


@pytest.mark.parametrize(
    "setting, text",
    [
        ("debug_backend_override", "5:no_such_backend"),
        ("debug_backend_override", "eager"),
        ("debug_backend_override", "first:eager"),
        ("debug_backend_override", "0:eager;<3:aot_eager"),
        ("debug_dynamo_config_override", "5:no_such_setting=1"),
        ("debug_dynamo_config_override", "0:verbose"),
        ("debug_dynamo_config_override", "0:recompile_limit=many"),
        ("debug_dynamo_config_override", "0:verbose=True;<=0:verbose=False"),
    ],
)
def test_a_mistake_in_an_override_is_a_value_error(setting, text):
    with config.patch({setting: text}, suppress_errors=True), pytest.raises(ValueError, match=setting):
        cdynamo.compile(wave)(X)
