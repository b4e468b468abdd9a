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


@pytest.mark.skipif(torch.__version__ < "2.11", reason="transformers reads the addresses of tensors there")
@torch.no_grad()
def test_mixture_of_experts_makes_the_grouped_matmuls_that_eager_makes():
    model, args, kwargs = text_model("mixtral", num_key_value_heads=2)
    got = cdynamo.compile(model.eval(), fullgraph=True)(*args, **kwargs)
    torch.testing.assert_close(got.last_hidden_state, model(*args, **kwargs).last_hidden_state)
    ((_, aten_calls, _),) = cdynamo._C.graph_summaries()
    grouped = [name for name in aten_calls if "grouped_mm" in name]
    assert len(grouped) == 2 * SIZES["num_hidden_layers"]
    assert not any("fallback" in name for name in grouped)


def decoder():
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model("gpt2", **SIZES))


def encoder_and_decoder():
    sizes = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.AutoConfig.for_model("t5", **sizes, decoder_start_token_id=0, initializer_factor=5.0)
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("make", [decoder, encoder_and_decoder])
def test_generation_takes_at_most_four_graphs(make, cache):
    torch.manual_seed(0)
    model = make().eval()
    prompts = [torch.randint(2, 50, (1, length)) for length in (11, 5, 2, 19)]
    options = {"cache_implementation": cache, "disable_compile": True, "max_new_tokens": 6, "min_new_tokens": 6}

    def generate():
        results = [model.generate(ids, output_logits=True, return_dict_in_generate=True, **options) for ids in prompts]
        return [(result.sequences, result.logits) for result in results]

    want = generate()
    model.forward = cdynamo.compile(model.forward, fullgraph=True)
    torch.testing.assert_close(generate(), want, rtol=1e-3, atol=1e-3)
    summaries = cdynamo._C.graph_summaries()
    assert 1 < len(summaries) <= 4
    assert all(kernels > 0 and not aten_calls for kernels, aten_calls, _ in summaries)


@torch.no_grad()
def test_static_cache_is_updated_in_place():
    model = decoder().eval()
    compiled = cdynamo.compile(model, fullgraph=True)
    ours, eagers = (transformers.StaticCache(config=model.config, max_cache_len=16) for _ in range(2))
    addresses = set()
    for ids in torch.randint(50, (1, 8)).split([4, 1, 1, 1, 1], dim=1):
        compiled(ids, past_key_values=ours)
        model(ids, past_key_values=eagers)
        addresses.add(tuple(x.data_ptr() for layer in ours.layers for x in (layer.keys, layer.values)))
    assert len(addresses) == 1
    torch.testing.assert_close(*([(layer.keys, layer.values) for layer in cache.layers] for cache in (ours, eagers)))


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_model_trains_on_generated_kernels(make):
    torch.manual_seed(0)
    model, args, kwargs = make()

    def gradients(forward):
        torch.manual_seed(1)
        output = forward(*args, **kwargs)
        loss = (output if torch.is_tensor(output) else output[0]).sin().mean()
        found = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
        return torch.cat([gradient.flatten() for gradient in found if gradient is not None])

    got, want = gradients(cdynamo.compile(model.train(), fullgraph=True)), gradients(model)
    assert (got - want).norm() < 1e-3 * want.norm()
    ((kernels, aten_calls, fallback),) = cdynamo._C.graph_summaries()
    assert kernels > 0 and not fallback
    assert all("bernoulli" in name for name in aten_calls)
