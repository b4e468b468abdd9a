"""Counters, compilation metrics, recompile reasons and the compiler's profile."""

import contextlib
import cProfile
import gc
import pstats
import tempfile
import weakref

import pytest
import torch

import cdynamo
from cdynamo import utils
from cdynamo.types import CompileId

X = torch.ones(3)


@pytest.fixture(autouse=True)
def _start_from_nothing():
    utils.counters.clear()
    utils.clear_compilation_metrics()
    yield
    utils.reset_recompile_user_contexts()


def compiled(function, **settings):
    return cdynamo.compile(function, **{"backend": "eager", **settings})


def by_label(x, label):
    return x.sin() + len(label)


def split(x):
    y = x.sin()
    cdynamo.graph_break(msg="here")
    return y.cos()


def skipped(x):
    cdynamo.skip_frame()
    return x + 1


def failing_backend(module, examples):
    raise ZeroDivisionError("no graph today")


@pytest.mark.parametrize(
    ("compile_id", "text"), [(CompileId(0, 1), "0/1"), (CompileId(0, 1, 2), "!2/0/1"), (CompileId(None, None, 2), "!2")]
)
def test_compile_id_as_text(compile_id, text):
    assert str(compile_id) == text
    assert CompileId.from_string(text) == compile_id
    with pytest.raises(ValueError):
        CompileId.from_string(text + "/")


def test_counters_count_compilations_and_not_calls():
    f = compiled(split)
    f(X), f(X)
    assert utils.counters["frames"] == {"total": 2, "ok": 2}
    assert utils.counters["stats"] == {"unique_graphs": 2, "calls_captured": 2}
    ((reason, count),) = utils.counters["graph_break"].items()
    assert "here" in reason and count == 1


def test_empty_graph_is_not_counted():
    compiled(lambda x: x)(X)
    assert utils.counters["frames"]["ok"] == 1 and not utils.counters["stats"]


def test_metrics_of_a_compilation_and_a_recompilation():
    f = compiled(by_label, name="region")
    f(X, "a"), f(X, "a"), f(X, "bb")
    first, second = utils.get_compilation_metrics()
    code = by_label.__code__
    assert (first.co_name, first.co_filename, first.co_firstlineno) == ("by_label", __file__, code.co_firstlineno)
    assert (first.compile_id, first.cache_size, first.accumulated_cache_size) == ("0/0", 0, 0)
    assert (second.compile_id, second.cache_size, second.accumulated_cache_size) == ("0/1", 1, 1)
    assert (first.graph_op_count, first.graph_node_count, first.graph_input_count) == (2, 4, 1)
    assert second.guard_count == len(cdynamo.cache_entries(by_label)[0].guard_manager.code_parts)
    assert first.recompile_reason is None and "label" in second.recompile_reason
    assert (first.has_guarded_code, first.fail_type, first.restart_reasons) == (True, None, set())
    assert first.entire_frame_compile_time_s > first.backend_compile_time_s > 0
    assert first.compile_region_name == "region"


def test_op_count_is_that_of_the_backends_graph():
    graphs = []
    compiled(torch.nn.Linear(3, 2), backend=lambda module, _: graphs.append(module) or module)(X[None])
    (record,) = [record for record in utils.get_compilation_metrics() if record.graph_op_count]
    assert record.graph_node_count == len(graphs[0].graph.nodes)


def test_restart_reasons_name_the_break():
    compiled(split)(X)
    (reason,) = utils.get_compilation_metrics()[0].restart_reasons
    assert "here" in reason


@pytest.mark.parametrize(("function", "fullgraph", "line"), [(split, True, 2), (skipped, False, 1)])
def test_unsupported_frame_is_a_failure_at_the_users_line(function, fullgraph, line):
    with pytest.raises(cdynamo.exc.Unsupported) if fullgraph else contextlib.nullcontext():
        compiled(function, fullgraph=fullgraph)(X)
    (record,) = utils.get_compilation_metrics()
    assert (record.fail_type, record.has_guarded_code, record.guard_count) == ("Unsupported", False, None)
    assert record.fail_user_frame_filename == __file__
    assert record.fail_user_frame_lineno == function.__code__.co_firstlineno + line
    assert utils.counters["frames"] == {"total": 1}


@pytest.mark.parametrize("suppress", [False, True])
def test_backend_failure_is_recorded(suppress):
    with cdynamo.config.patch(suppress_errors=suppress), contextlib.suppress(cdynamo.exc.BackendCompilerFailed):
        compiled(by_label, backend=failing_backend)(X, "a")
    (record,) = utils.get_compilation_metrics()
    assert (record.fail_type, record.has_guarded_code) == ("BackendCompilerFailed", False)
    assert "no graph today" in record.fail_reason
    assert utils.counters["frames"]["ok"] == utils.counters["stats"]["unique_graphs"] == 0


def test_last_64_are_kept_through_resets():
    for count in range(66):
        compiled(lambda x: x, name=str(count))(X)
        cdynamo.reset()
    assert [record.compile_region_name for record in utils.get_compilation_metrics()] == list(map(str, range(2, 66)))
    assert utils.counters["frames"]["total"] == 66


def test_guard_failures_has_a_reason_for_each_entry_until_reset():
    f = compiled(by_label)
    f(X, "a")
    assert cdynamo.guard_failures[by_label.__code__] == [] and not cdynamo.guard_failures
    f(X, "bb"), f(X, "ccc")
    ((code, reasons),) = cdynamo.guard_failures.items()
    assert code is by_label.__code__ and all("label" in reason for reason in reasons)
    assert [reason[:3] for reason in reasons] == ["0/0", "0/1", "0/0"]
    assert by_label.__code__.replace() not in cdynamo.guard_failures
    cdynamo.reset()
    assert cdynamo.guard_failures == {}


def test_guard_failures_keeps_no_code_alive():
    function = eval("lambda x, label: x + len(label)", {})
    code = weakref.ref(function.__code__)
    compiled(function)(X, "a"), compiled(function)(X, "bb")
    assert len(cdynamo.guard_failures) == 1
    del function
    gc.collect()
    assert code() is None and not cdynamo.guard_failures


def test_user_contexts_are_cut_and_a_failing_hook_is_only_reported(monkeypatch):
    reported = []
    monkeypatch.setattr("sys.unraisablehook", lambda unraisable: reported.append(unraisable.exc_type))
    for hook in (lambda: "é" * 300, lambda: 1 / 0, lambda: "epoch 3"):
        cdynamo.register_hook_for_recompile_user_context(hook)
    compiled(by_label)(X, "a")
    assert utils.get_compilation_metrics()[0].recompile_user_contexts == {"é" * 256, "epoch 3"}
    assert reported == [ZeroDivisionError]


def test_compile_times_has_each_phase():
    def runs():
        return {phase: times.count(",") for phase, times in zip(*utils.compile_times(repr="csv"), strict=True)}

    compiled(by_label)(X, "a")
    before = runs()
    compiled(by_label)(X, "bb")
    for phase in ("trace", "backend", "entire_frame_compile"):
        assert runs()[phase] == before[phase] + 1
        assert f"\n{phase} " in utils.compile_times(aggregate=True)
    with pytest.raises(ValueError, match="csv"):
        utils.compile_times(repr="xml")


@pytest.mark.parametrize("user_profiles", [False, True])
def test_cprofile_writes_a_file_for_each_compilation(user_profiles, tmp_path, monkeypatch, caplog):
    def slow_backend(module, examples):
        return module

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with (
        cdynamo.config.patch(cprofile=True),
        cProfile.Profile() if user_profiles else contextlib.nullcontext() as users,
    ):
        compiled(split, backend=slow_backend)(X)
    paths = list(tmp_path.glob("*.profile"))
    assert len(paths) == 2
    for path in paths:
        assert str(path) in caplog.text
        functions = {name for _, _, name in pstats.Stats(str(path)).stats}
        assert functions >= {"compile", "trace", "guards", "backend"}
        assert ("slow_backend" in functions) != user_profiles
    assert not user_profiles or "slow_backend" in pstats.Stats(users).get_stats_profile().func_profiles
