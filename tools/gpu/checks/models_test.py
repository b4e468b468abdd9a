"""Small, unmodified models of transformers and timm."""

import pytest
import timm
import torch
import transformers
from agreement import DEVICE, assert_agree, generated_kernels, tensors_in, with_gradients

import cdynamo

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 100}


def text(kind, **sizes):
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **SIZES, **sizes)
    ids = torch.randint(5, 100, (2, 12), device=DEVICE)
    mask = torch.ones_like(ids)
    mask[1, -3:] = 0
    decoder = {"decoder_input_ids": ids} if config.is_encoder_decoder else {}
    return transformers.AutoModel.from_config(config), {"input_ids": ids, "attention_mask": mask, **decoder}


def image(name, **sizes):
    return timm.create_model(name, num_classes=10, **sizes), {"x": torch.randn(4, 3, 64, 64).to(DEVICE)}


MODELS = {
    "bert": lambda: text("bert", intermediate_size=128),
    "gpt2": lambda: text("gpt2"),
    "llama": lambda: text("llama", intermediate_size=128, num_key_value_heads=2),
    "t5": lambda: text("t5", d_ff=128, d_kv=16, num_decoder_layers=1),
    "vit": lambda: image("test_vit", img_size=64),
    "resnet": lambda: image("test_resnet"),
    "efficientnet": lambda: image("test_efficientnet"),
    "convnext": lambda: image("test_convnext"),
}


@pytest.mark.parametrize("autocast", [False, True], ids=["plain", "autocast"])
@pytest.mark.parametrize("name", MODELS)
def test_inference(name, autocast):
    model, inputs = MODELS[name]()
    model.to(DEVICE).eval()
    with torch.no_grad(), torch.autocast(DEVICE, torch.float16, enabled=autocast):
        got, want = (tensors_in(each(**inputs))[0] for each in (cdynamo.compile(model, fullgraph=True), model))
    assert_agree(got, want, 2e-2 if autocast else 0)
    assert generated_kernels() > 0


@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    model, inputs = MODELS[name]()
    model.to(DEVICE).train()
    parameters = list(model.parameters())
    got = with_gradients(cdynamo.compile(model, fullgraph=True), parameters, **inputs)
    assert_agree(got, with_gradients(model, parameters, **inputs), 5e-3)
    assert generated_kernels() > 0
