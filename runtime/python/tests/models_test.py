"""Small instances of real architectures are one graph each, and run on generated code."""

import pytest
import timm
import torch
import transformers

import cdynamo
from runtime.python.tests.testing.observations import assert_same, facts_of

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}


def text_model(name, **sizes):
    config = transformers.AutoConfig.for_model(name, **SIZES, **sizes)
    mask = torch.ones(2, 8, dtype=torch.long)
    mask[1, 6:] = 0
    return transformers.AutoModel.from_config(config), (torch.randint(50, (2, 8)),), {"attention_mask": mask}


def image_model(name, **sizes):
    return timm.create_model(name, num_classes=5, **sizes), (torch.randn(2, 3, 32, 32),), {}


MODELS = {
    "bert": lambda: text_model("bert"),
    "gpt2": lambda: text_model("gpt2"),
    "llama": lambda: text_model("llama", num_key_value_heads=2),
    "vit": lambda: image_model("vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=2),
    "resnet": lambda: image_model("resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16)),
    "convnext": lambda: image_model("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@torch.no_grad()
def test_model_is_one_graph_of_generated_kernels(make):
    torch.manual_seed(0)
    model, args, kwargs = make()
    compiled = cdynamo.compile(model.eval(), fullgraph=True)
    want = facts_of(model(*args, **kwargs), "output")
    for _ in range(2):
        assert_same(facts_of(compiled(*args, **kwargs), "output"), want)
    ((kernels, aten_calls, fallback),) = cdynamo._C.graph_summaries()
    assert (kernels > 0, aten_calls, fallback) == (True, (), "")


@torch.no_grad()
def test_mixture_of_experts_makes_the_grouped_matmuls_that_eager_makes():
    model, args, kwargs = text_model("mixtral", num_key_value_heads=2)
    got = cdynamo.compile(model.eval(), fullgraph=True)(*args, **kwargs)
    torch.testing.assert_close(got.last_hidden_state, model(*args, **kwargs).last_hidden_state)
    ((_, aten_calls, _),) = cdynamo._C.graph_summaries()
    grouped = [name for name in aten_calls if "grouped_mm" in name]
    assert len(grouped) == 2 * SIZES["num_hidden_layers"]
    assert not any("fallback" in name for name in grouped)
