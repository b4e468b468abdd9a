"""Unmodified models of transformers and timm, with random weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers

Inputs = dict[str, torch.Tensor]


@dataclasses.dataclass
class Model:
    module: torch.nn.Module
    inputs: Callable[[int], Inputs]  # At step 0 they have the usual sizes, and each step changes batch and length.
    changing_dims: list[int]


def text(kind: str, head: str, batch: int, length: int, **sizes: Any) -> Model:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)

    def inputs(step: int) -> Inputs:
        ids = torch.randint(5, config.vocab_size, (batch + step, length - 7 * step))
        mask = torch.ones_like(ids)
        mask[1:, -length // 4 :] = 0
        decoder = {"decoder_input_ids": ids.flip(1)} if config.is_encoder_decoder else {}
        return {"input_ids": ids, "attention_mask": mask, **decoder}

    return Model(getattr(transformers, head).from_config(config).eval(), inputs, [0, 1])


def image(name: str) -> Model:
    return Model(timm.create_model(name).eval(), lambda step: {"x": torch.randn(2 + step, 3, 224, 224)}, [0])


LLAMA = {"hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8, "num_key_value_heads": 4}
MINILM = {"hidden_size": 384, "intermediate_size": 1536}

MODELS: dict[str, Callable[[], Model]] = {
    "gpt2": functools.partial(text, "gpt2", "AutoModelForCausalLM", 2, 64, n_layer=6, vocab_size=8000),
    "bert": functools.partial(text, "bert", "AutoModel", 2, 64),
    "minilm": functools.partial(text, "bert", "AutoModel", 4, 32, num_hidden_layers=6, **MINILM),
    "llama": functools.partial(
        text, "llama", "AutoModelForCausalLM", 2, 64, num_hidden_layers=6, vocab_size=8000, **LLAMA
    ),
    "t5": functools.partial(text, "t5", "AutoModel", 2, 48),
    "vit": functools.partial(image, "vit_tiny_patch16_224"),
    "resnet18": functools.partial(image, "resnet18"),
    "mobilenetv3": functools.partial(image, "mobilenetv3_large_100"),
    "convnext": functools.partial(image, "convnext_atto"),
}


def first_output(result: Any) -> torch.Tensor:
    output: torch.Tensor = result if torch.is_tensor(result) else result[0]
    return output
