"""`explain`."""

import pytest
import torch

import cdynamo

X = torch.ones(3)


def split(x, *, by=2):
    y = x.sin()
    cdynamo.graph_break(msg="here")
    return y.cos() * by


def test_every_field():
    report = cdynamo.explain(split)(X, by=3)
    aten = torch.ops.aten
    assert (report.graph_count, report.graph_break_count, report.op_count) == (2, 1, 3)
    assert report.ops_per_graph == [[aten.sin.default], [aten.cos.default, aten.mul.Tensor]]
    torch.testing.assert_close(report.graphs[0](X), (X.sin(),))
    (reason,) = report.break_reasons
    (frame,) = reason.user_stack
    assert "here" in reason.reason and (frame.name, frame.line) == ("split", 'cdynamo.graph_break(msg="here")')
    assert any("by" in guard.name for guard in report.out_guards)
    for text in ("Graph Count: 2", "Graph Break Count: 1", reason.reason, "cos.default", "by == 3", "backend"):
        assert text in str(report)


def test_no_graph_means_no_break():
    report = cdynamo.explain(lambda x: x)(X)
    assert (report.graph_count, report.graph_break_count, report.break_reasons) == (0, 0, [])


def test_break_in_a_callee_is_listed_once():
    report = cdynamo.explain(lambda x: split(x))(X)
    assert (report.graph_count, report.graph_break_count, len(report.break_reasons)) == (2, 1, 1)


def test_frame_that_runs_eagerly_has_a_reason():
    def skipped(x):
        cdynamo.skip_frame()
        return x + 1

    report = cdynamo.explain(skipped)(X)
    assert report.graph_count == 0 and report.break_reasons[0].user_stack[-1].name == "skipped"


@pytest.mark.parametrize("wrap", [lambda f: f, cdynamo.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize(("target", "graphs"), [(torch.nn.Linear(3, 2), 1), (split, 2)], ids=["module", "function"])
def test_targets(wrap, target, graphs):
    assert cdynamo.explain(wrap(target))(X).graph_count == graphs


def test_starts_clean_and_leaves_only_the_callbacks():
    cdynamo.compile(split, backend="eager")(X)
    callback = cdynamo.on_compile_start(lambda: None)
    explained = cdynamo.explain(split)
    reports = explained(X), explained(X)
    assert [report.graph_count for report in reports] == [2, 2]
    assert [line.split()[1] for line in reports[1].compile_times.splitlines() if line.startswith("trace")] == ["2"]
    with pytest.raises(AttributeError):
        explained("no tensor")
    assert not cdynamo.cache_entries(split)
    assert cdynamo.callback_handler.start_callbacks == [callback]


def test_older_form_calls_at_once():
    with pytest.warns(FutureWarning):
        assert cdynamo.explain(split, X).graph_count == 2
