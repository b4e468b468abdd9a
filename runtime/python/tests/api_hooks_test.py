"""Cache entries, frame callbacks, and the bytecode, guard-error and profiler hooks."""

import contextlib
import dis
import gc
import threading
import types
import weakref

import pytest
import torch
from torch.testing import assert_close

import cdynamo
from cdynamo import convert_frame, eval_frame, exc
from cdynamo.types import CompileId, ExtraState, GuardedCode
from runtime.python.tests.testing.samples import X, by_label, split_wave, wave


@contextlib.contextmanager
def frame_callback(callback):
    previous = eval_frame.set_frame_callback(callback)
    try:
        yield
    finally:
        eval_frame.set_frame_callback(previous)


def only(function, answer):
    """A frame callback that skips all other code."""
    return lambda frame, entry, state: answer(frame, entry, state) if frame.f_code is function.__code__ else None


def test_entries_are_listed_by_function_wrapper_module_and_code():
    module = torch.nn.Linear(3, 1)
    f, compiled_module = cdynamo.compile(by_label), cdynamo.compile(module)
    f(X, "a"), f(X, "bb"), f(X, "a"), compiled_module(X)
    entries = cdynamo.cache_entries(by_label)
    assert [entry.compile_id for entry in entries] == [CompileId(0, 0), CompileId(0, 1)]
    assert entries == cdynamo.cache_entries(f) == cdynamo.cache_entries(by_label.__code__)
    assert entries[1].trace_annotation == "Torch-Compiled Region: 0/1"
    assert cdynamo.cache_entries(compiled_module) == cdynamo.cache_entries(torch.nn.Linear.forward) != []
    assert (ExtraState(by_label.__code__).frame_id, ExtraState(wave.__code__).frame_id) == (0, None)
    with pytest.raises(TypeError, match="code object"):
        cdynamo.cache_entries(3)


def test_code_after_a_break_is_a_frame_of_its_own(counting):
    ids = []
    cdynamo.on_compile_start(lambda args: ids.append(args.compile_id))
    f = cdynamo.compile(split_wave, backend=counting)
    f(X), f(X.double())
    assert ids == ["0/0", "1/0", "0/1", "1/1"]
    cdynamo.reset_code(split_wave.__code__)
    f(X)
    assert counting.graphs == 6


def test_state_is_freed_with_the_code_object():
    class Backend:
        def __call__(self, module, _example_inputs):
            return module

    namespace, backend = {}, Backend()
    exec("def f(x):\n    y = x + 1\n    print(end='')\n    return y * 2", namespace)
    cdynamo.compile(namespace["f"], backend=backend)(X)
    assert cdynamo.cache_entries(namespace["f"])[0].code
    references = weakref.ref(namespace["f"].__code__), weakref.ref(backend)
    del namespace, backend
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def make_program(scale):
    def program(x, /, journal, *rest, shift=1, **named):
        journal.append(len(rest) + len(named))
        return (lambda: x * scale + shift)()

    return program


def test_an_entrys_code_is_real_and_outlives_it(counting):
    program, journal = make_program(3), []
    cdynamo.compile(program, backend=counting)(X, journal, 0, shift=2, a=0)
    code = cdynamo.cache_entries(program)[0].code
    assert (code.co_freevars, code.co_cellvars) == (program.__code__.co_freevars, program.__code__.co_cellvars)
    assert "CALL" in dis.Bytecode(code).dis()
    generated = types.FunctionType(code, globals(), closure=program.__closure__)
    assert_close(generated(-X, journal, 0, shift=2, a=0), -X * 3 + 2)
    assert_close(generated(X.double(), journal, shift=5), X.double() * 3 + 5)
    cdynamo.reset()
    assert_close(generated(X, journal, 0, shift=2, a=0), X * 3 + 2)
    assert (counting.runs, journal) == (2, [2, 2, 0, 2])


def test_bytecode_hooks_run_in_order_and_pass_on_replacements(counting):
    seen, program, journal = [], make_program(2), []

    def rename(code, new_code):
        return new_code.replace(co_name="renamed")

    def watch(code, new_code):
        seen.append((code, new_code.co_name, convert_frame.compiled_code_has_side_effects(new_code)))

    with convert_frame.register_bytecode_hook(rename), convert_frame.register_bytecode_hook(watch):
        cdynamo.reset()
        f = cdynamo.compile(program, backend=counting)
        assert_close([f(X, journal, 7, b=1), f(-X, journal, 7, b=1)], [X * 2 + 1, -X * 2 + 1])
    assert seen == [(program.__code__, "renamed", True)] and (counting.runs, journal) == (2, [2, 2])
    assert cdynamo.cache_entries(program)[0].code.co_name == "renamed"


def test_replaced_code_works_in_a_long_loop_with_a_break(counting):
    def loop(x):
        for _ in range(400):
            x = x + 1
            cdynamo.graph_break()
        return x

    with convert_frame.register_bytecode_hook(lambda code, new_code: new_code.replace()):
        assert_close(cdynamo.compile(loop, backend=counting)(X), X + 400)
    assert counting.runs > 20  # Each replacement calls the next, so the rest of the loop runs eagerly.


@pytest.mark.parametrize("returned", [by_label.__code__, (lambda y: y).__code__, make_program(1).__code__, "code"])
def test_a_replacement_must_keep_the_variables(returned):
    with (
        convert_frame.register_bytecode_hook(lambda code, new_code: returned),
        pytest.raises(exc.UserError, match="hook"),
    ):
        cdynamo.compile(wave)(X)
    assert not cdynamo.cache_entries(wave)


def test_a_frame_callback_fills_the_cache():
    asked, offset = [], 10

    def plain(n, *, k=1):
        return n + k + offset

    def negated(n, *, k):
        return -n - k - offset

    def answer(frame, entry, state):
        asked.append((dict(frame.f_locals), entry and entry.code, state.setdefault("first", frame.f_locals["n"])))
        assert frame.f_globals is globals() and "len" in frame.f_builtins
        with pytest.raises(TypeError):
            frame.f_locals["n"] = 0
        parity = frame.f_locals["n"] % 2
        return GuardedCode((negated if parity else plain).__code__, lambda f_locals: f_locals["n"] % 2 == parity)

    with frame_callback(only(plain, answer)):
        results = [plain(1), plain(3), plain(2, k=5), plain(4)]
    assert results == [-12, -14, 17, 15] and plain(1) == 12
    assert asked == [({"n": 1, "k": 1, "offset": 10}, None, 1), ({"n": 2, "k": 5, "offset": 10}, negated.__code__, 1)]
    with frame_callback(False):
        result = plain(5)
    assert result == -16 and len(cdynamo.cache_entries(plain)) == 2


def test_declined_code_is_skipped_until_reset():
    asked = []
    for _ in range(2):
        with frame_callback(only(wave, lambda *_: asked.append(1))):
            wave(X), wave(X)
        assert ExtraState(wave.__code__).skipped
        cdynamo.reset()
    assert asked == [1, 1] and not ExtraState(wave.__code__).skipped


def test_the_frame_callback_is_per_thread_and_comes_back(counting):
    cdynamo.compile(wave, backend=counting)(X)
    seen = []

    def elsewhere():
        wave(X)
        seen.append(eval_frame.set_frame_callback(False))  # It ends with the thread.

    thread = threading.Thread(target=elsewhere)
    with frame_callback(False):
        wave(X), wave(X.double())
        thread.start()
        thread.join()
        seen.append(eval_frame.set_frame_callback(None))
    assert seen == [None, False] and (counting.graphs, counting.runs) == (1, 2)
    with pytest.raises(TypeError, match="frame callback"):
        eval_frame.set_frame_callback(True)


def test_compiled_code_can_switch_the_callback_off_and_on(counting):
    def pause(x):
        previous = eval_frame.set_frame_callback(None)
        y = wave(x)
        eval_frame.set_frame_callback(previous)
        return by_label(y, "a")

    paused = cdynamo.disable(pause, recursive=False)
    assert_close(cdynamo.compile(lambda x: paused(x), backend=counting)(X), wave(X) + 1)
    assert cdynamo.cache_entries(by_label) and not cdynamo.cache_entries(wave)


def test_errors_of_a_frame_callback_propagate():
    for answer, error in ((lambda *_: 1 / 0, ZeroDivisionError), (lambda *_: "code", TypeError)):
        with pytest.raises(error), frame_callback(only(wave, answer)):
            wave(X)


def test_the_guard_error_hook_hears_of_a_guard_that_raises():
    heard = []

    def guard(f_locals):
        return 1 / len(f_locals["label"]) > 0

    eval_frame.set_guard_error_hook(lambda *arguments: heard.append(arguments))
    callback = only(by_label, lambda frame, *_: GuardedCode(frame.f_code, check_fn=guard))
    try:
        with pytest.raises(ZeroDivisionError), frame_callback(callback):
            by_label(X, "a"), by_label(X, "bb"), by_label(X, "")
    finally:
        eval_frame.set_guard_error_hook(None)
    assert heard == [(guard, by_label.__code__, {"x": X, "label": ""}, 0, True)]


def test_profiler_hooks_are_paired_for_each_region_even_on_an_error():
    events = []

    def broken(module, _example_inputs):
        return lambda *inputs: 1 / 0

    eval_frame.set_profiler_hooks(lambda name: events.append(name) or len(events), events.append)
    try:
        cdynamo.compile(split_wave)(X)
        with pytest.raises(ZeroDivisionError):
            cdynamo.compile(wave, backend=broken)(X)
    finally:
        eval_frame.set_profiler_hooks(None, None)
    regions = [f"Torch-Compiled Region: {frame}/0" for frame in range(3)]
    assert events == [regions[0], 1, regions[1], 3, regions[2], 5]
    with pytest.raises(TypeError):
        eval_frame.set_profiler_hooks(print, None)


def test_torchs_profiler_shows_generated_code_as_a_region():
    f = cdynamo.compile(wave)
    f(X)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        f(X)
    names = [event.name for event in profile.events()]
    assert "Torch-Compiled Region: 0/0" in names and "aten::sin" not in names
