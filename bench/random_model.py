#!/usr/bin/env python3
"""Writes a model with random 16-bit weights and no tokenizer, for benchmarks and tests. Needs numpy.

  1.1b  the shape of TinyLlama-1.1B: 2.2 GB
  wide  two layers of Llama-70B's shape, with a tied vocabulary of 250,000: 7.5 GB
  moe   eight layers of Qwen3-30B-A3B's shape, with 128 experts in each: 11.2 GB
  8b    the shape of Llama-3-8B, in bf16 where the others are fp16: 16.1 GB

The same arguments always give the same bytes.

Example: bench/random_model.py 1.1b /models/random --vocabulary 152000
"""

import argparse
import json
import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

# Drawing billions of numbers would take minutes, so the weights repeat. The period is a prime above any
# count of rows, so no two rows of a matrix are equal.
PERIOD = 4_194_319


@dataclass
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int
    tied: bool
    experts: int = 0  # with any, it is a Qwen3 and `mlp` is the width of each; otherwise a Llama
    bf16: bool = False

    @property
    def head_size(self) -> int:
        return 128 if self.experts else self.hidden // self.heads

    def config(self) -> dict[str, Any]:
        qwen = {
            "model_type": "qwen3_moe",
            "head_dim": self.head_size,
            "num_experts": self.experts,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": self.mlp,
            "norm_topk_prob": True,
        }
        return self.llama_config() | (qwen if self.experts else {})

    def llama_config(self) -> dict[str, Any]:
        return {
            "model_type": "llama",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.mlp,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
            "eos_token_id": 2,
            "torch_dtype": "bfloat16" if self.bf16 else "float16",
        }

    def tensors(self) -> dict[str, tuple[int, ...]]:
        queries, keys = self.head_size * self.heads, self.head_size * self.kv_heads
        layer = {
            "input_layernorm": (self.hidden,),
            "self_attn.q_proj": (queries, self.hidden),
            "self_attn.k_proj": (keys, self.hidden),
            "self_attn.v_proj": (keys, self.hidden),
            "self_attn.o_proj": (self.hidden, queries),
            "post_attention_layernorm": (self.hidden,),
        }
        for module in [f"mlp.experts.{i}" for i in range(self.experts)] or ["mlp"]:
            layer[f"{module}.gate_proj"] = layer[f"{module}.up_proj"] = (self.mlp, self.hidden)
            layer[f"{module}.down_proj"] = (self.hidden, self.mlp)
        if self.experts:
            layer["self_attn.q_norm"] = layer["self_attn.k_norm"] = (self.head_size,)
            layer["mlp.gate"] = (self.experts, self.hidden)
        sizes = {f"model.layers.{i}.{name}": size for i in range(self.layers) for name, size in layer.items()}
        sizes["model.norm"] = (self.hidden,)
        for name in ["model.embed_tokens"] + ["lm_head"] * (not self.tied):
            sizes[name] = (self.vocabulary, self.hidden)
        return {f"{name}.weight": size for name, size in sizes.items()}


SHAPES = {
    "1.1b": Shape(layers=22, hidden=2048, heads=32, kv_heads=4, mlp=5632, vocabulary=32_000, tied=False),
    "wide": Shape(layers=2, hidden=8192, heads=64, kv_heads=8, mlp=28_672, vocabulary=250_000, tied=True),
    "moe": Shape(
        layers=8, hidden=2048, heads=32, kv_heads=4, mlp=768, vocabulary=151_936, tied=False, experts=128
    ),
    "8b": Shape(
        layers=32, hidden=4096, heads=32, kv_heads=8, mlp=14_336, vocabulary=128_256, tied=False, bf16=True
    ),
}


def stored(values: Any, shape: Shape) -> Any:
    """numpy has no bf16, so that comes as the upper bits of fp32."""
    return (values.astype("<f4").view("<u4") >> 16).astype("<u2") if shape.bf16 else values.astype("<f2")


def write(shape: Shape, folder: Path) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, size in shape.tensors().items():
        begin, end = end, end + 2 * math.prod(size)
        header[name] = {"dtype": "BF16" if shape.bf16 else "F16", "shape": size, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    dice = np.random.RandomState(0)  # the one generator whose numbers numpy promises to keep
    period = stored(dice.normal(0, 0.02, PERIOD), shape)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(shape.config(), indent=2) + "\n")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, size in shape.tensors().items():
            values = np.roll(period, dice.randint(PERIOD)) if len(size) == 2 else stored(np.ones(size), shape)
            if shape.experts and name == "model.embed_tokens.weight":
                values = (
                    values * 50
                )  # or attention's output swamps the token, and all rows choose the same few experts
            for left in range(math.prod(size), 0, -len(values)):
                file.write(values[:left].tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vocabulary", type=int, metavar="TOKENS", help="in place of the shape's")
    parser.add_argument("--mlp", type=int, metavar="WIDTH", help="in place of the shape's")
    parser.add_argument("--layers", type=int, metavar="COUNT", help="in place of the shape's")
    options = parser.parse_args()
    sizes = {
        name: size for name in ("vocabulary", "mlp", "layers") if (size := getattr(options, name)) is not None
    }
    if any(size < 1 for size in sizes.values()):
        parser.error("a size is 1 at least")
    write(replace(SHAPES[options.shape], **sizes), options.folder)


if __name__ == "__main__":
    main()
