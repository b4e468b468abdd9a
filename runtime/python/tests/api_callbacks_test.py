"""The callback handler's lists, and its counter under threads and forks."""

import os
import signal
import threading
import time

import pytest
import torch

import cdynamo
from cdynamo.callback import CallbackArgs, CallbackTrigger, CompilationCallbackHandler

X = torch.ones(3)
BACKWARD = CallbackTrigger.LAZY_BACKWARD


def double(x):
    return x * 2


def test_lists_are_live():
    handler, seen = cdynamo.callback_handler, []
    starts = handler.start_callbacks
    cdynamo.on_compile_start(lambda: seen.append("registered"))
    starts.insert(0, lambda args: seen.append(args.compile_id))
    handler.end_callbacks = [lambda: seen.append("assigned")]
    cdynamo.compile(double, backend="eager")(X)
    assert seen == ["0/0", "registered", "assigned"]
    cdynamo.reset()
    assert starts is handler.start_callbacks
    assert starts == handler.end_callbacks == []


def test_callbacks_still_run_after_a_reset():
    seen = []
    cdynamo.reset()
    cdynamo.on_compile_end(seen.append)
    cdynamo.compile(double, backend="eager")(X)
    assert seen == [CallbackArgs(CallbackTrigger.DYNAMO, "0/0")]


@pytest.mark.parametrize("trigger", CallbackTrigger)
def test_each_trigger_reaches_the_callbacks(trigger):
    seen = []
    with CompilationCallbackHandler([seen.append], [seen.append]).install_callbacks(trigger, "1/2"):
        pass
    assert seen == [CallbackArgs(trigger, "1/2")] * 2


def test_signature_decides_whether_a_callback_gets_the_argument():
    seen, args = [], CallbackArgs(BACKWARD, "3/0")
    handler = CompilationCallbackHandler(
        [lambda *, flag="keyword": seen.append(flag), lambda given=None: seen.append(given), lambda *a: seen.extend(a)]
    )
    handler.run_start_callbacks(args)
    assert seen == ["keyword", args, args]


def test_callbacks_may_be_run_with_no_argument():
    seen = []
    CompilationCallbackHandler([], [lambda: seen.append("bare"), seen.append]).run_end_callbacks()
    assert seen == ["bare", CallbackArgs(CallbackTrigger.DYNAMO, "")]


def test_callback_that_removes_itself_skips_no_other():
    handler, seen = CompilationCallbackHandler(), []
    once = handler.register_start_callback(lambda: handler.remove_start_callback(once))
    handler.register_start_callback(lambda: seen.append("next"))
    handler.run_start_callbacks()
    assert seen == ["next"] and len(handler.start_callbacks) == 1


def test_bad_input_leaves_the_counter_alone():
    seen = []
    handler = CompilationCallbackHandler([seen.append])
    with pytest.raises(TypeError, match="callable"):
        handler.register_end_callback(3)
    with pytest.raises(ValueError), handler.install_callbacks("no trigger", "0/0"):
        pass
    with handler.install_callbacks(BACKWARD, "0/0"):
        assert len(seen) == 1


def test_starts_and_ends_alternate_across_threads():
    events = []

    def note(name):
        time.sleep(0.001)
        events.append(name)

    handler = CompilationCallbackHandler([lambda: note("start")], [lambda: note("end")])
    seen_inside = set()

    def work():
        for _ in range(20):
            with handler.install_callbacks(BACKWARD, "0/0"):
                seen_inside.add(events[-1] if events else None)
            time.sleep(0.0005)

    threads = [threading.Thread(target=work) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen_inside == {"start"}
    assert events == ["start", "end"] * (len(events) // 2)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("paused_in", ["callback", "backend"])
def test_child_forked_during_another_threads_compilation_runs_callbacks(paused_in):
    parent, paused, resume, events = os.getpid(), threading.Event(), threading.Event(), []

    def pause(place):
        if place == paused_in and os.getpid() == parent:
            paused.set()
            resume.wait()

    def backend(module, examples):
        pause("backend")
        return module

    cdynamo.on_compile_start(lambda: (pause("callback"), events.append("start")))
    cdynamo.on_compile_end(lambda: events.append("end"))
    thread = threading.Thread(target=cdynamo.compile(double, backend=backend), args=(X,))
    thread.start()
    assert paused.wait(60)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            events.clear()
            result = cdynamo.compile(lambda x: x + 1, backend="eager")(X)
            cdynamo.callback_handler.clear()
            os._exit(0 if events == ["start", "end"] and result.tolist() == [2, 2, 2] else 1)
        finally:
            os._exit(2)
    resume.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert events == ["start", "end"]
