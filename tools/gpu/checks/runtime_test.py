"""Streams, memory, flags and devices."""

import copy
import logging

import pytest
import torch
from agreement import DEVICE, assert_agree, generated_kernels, with_gradients
from torch import nn

import cdynamo

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="they are about CUDA")


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 64), nn.Tanh()).cuda()


def data(*sizes):
    return torch.randn(sizes).cuda()


def test_the_current_stream_is_used():
    model, stream = network(), torch.cuda.Stream()
    compiled = cdynamo.compile(model, fullgraph=True)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.no_grad():
        pairs = [(compiled(x), model(x)) for x in (data(128, 64) * k for k in range(4))]
    stream.synchronize()
    assert_agree(*zip(*pairs, strict=True))
    assert generated_kernels() > 0


def test_replays_leave_earlier_results_alone():
    model = network()
    compiled = cdynamo.compile(model, fullgraph=True, mode="reduce-overhead")
    x = data(128, 64)
    with torch.no_grad():
        first, want = compiled(x), model(x)
        for _ in range(8):
            assert_agree(compiled(x.mul_(0.9)), model(x))
    assert_agree(first, want)


def test_a_number_on_the_cpu_joins_a_graph_on_the_gpu():
    def function(x, scale, other):
        return (x * scale.exp()).sum(0), other.cuda() + x, x.cpu() + other

    compiled = cdynamo.compile(function, fullgraph=True)
    for scale in (1.0, 2.0):
        arguments = data(8, 8), torch.tensor(scale), torch.randn(8)
        assert_agree(compiled(*arguments), function(*arguments))
    assert generated_kernels() > 0


def test_tensors_on_two_devices_raise_as_in_eager():
    with pytest.raises(RuntimeError, match="same device"):
        cdynamo.compile(lambda x, y: x.sin() + y)(data(4), torch.randn(4))


def test_an_input_on_another_device_recompiles():
    compiled = cdynamo.compile(lambda x: x.sin() + torch.ones(4, device=x.device), fullgraph=True)
    for x in (data(4), torch.randn(4), data(4)):
        assert_agree(compiled(x), x.sin() + 1)
    assert len(cdynamo._C.graph_summaries()) == 2


def test_an_input_at_an_odd_address_is_written_in_place():
    x = data(1 << 19)
    want = x.clone()
    want[1:-3].mul_(2).add_(1)
    cdynamo.compile(lambda x: x.mul_(2).add_(1), fullgraph=True)(x[1:-3])
    assert_agree(x, want)


def test_tf32_follows_its_flag():
    x = torch.full((256, 256), 1 + 2**-12).cuda()
    compiled = cdynamo.compile(lambda x: x @ x, fullgraph=True)
    assert compiled(x)[0, 0] > 256
    torch.set_float32_matmul_precision("high")
    try:
        assert compiled(x)[0, 0] == 256
    finally:
        torch.set_float32_matmul_precision("highest")


def test_running_out_of_memory_raises_and_loses_nothing():
    x = data(4)
    with pytest.raises(torch.OutOfMemoryError):
        cdynamo.compile(lambda x: x.expand(1 << 40, 4) + 1)(x)
    assert_agree(cdynamo.compile(lambda x: x + 1)(x), x + 1)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_optimizer(kind):
    models = [network()]
    models.append(copy.deepcopy(models[0]))
    x = data(16, 64)
    for model, wrap in zip(models, (cdynamo.compile, lambda step: step), strict=True):
        optimizer = kind(model.parameters(), lr=0.01)
        step = wrap(optimizer.step)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            step()
    assert_agree(*(list(model.parameters()) for model in models), 1e-3)
    assert generated_kernels() > 0


def test_a_checked_first_run_has_its_effects_once(monkeypatch, caplog):
    monkeypatch.setattr(cdynamo.config, "verify_cuda", True)
    models = [nn.Sequential(network(), nn.BatchNorm1d(64), nn.Dropout()).cuda()]
    models.append(copy.deepcopy(models[0]))
    x = data(32, 64)
    for _ in range(2):
        got = with_gradients(cdynamo.compile(models[0], fullgraph=True), list(models[0].parameters()), x)
        assert_agree(got, with_gradients(models[1], list(models[1].parameters()), x), 1e-3)
    assert_agree(*(model.state_dict() for model in models))
    assert generated_kernels() > 0
    assert "differed" not in caplog.text


def test_the_source_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "cdynamo.output_code"):
        cdynamo.compile(lambda x: x.tanh())(data(4))
    assert "__global__" in caplog.text and "tanhf" in caplog.text
