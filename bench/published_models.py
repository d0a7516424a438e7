#!/usr/bin/env python3
"""Writes a few layers of a large model with random weights, in its published names and encoding. Needs numpy.

  deepseek  one dense and two expert layers of DeepSeek-V3, with 32 of its 256 experts, in block fp8: 7.6 GB
  qwen      four layers of Qwen3.5-35B-A3B, with stacked experts in bf16: 8.8 GB

--set changes the config. With "model_type" deepseek_v32, each layer also has V3.2's indexer.
The same arguments always give the same bytes.

Example: bench/published_models.py deepseek /scratch/load/deepseek
"""

import argparse
import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

PERIOD = 4_194_319  # after which the weights repeat: a prime above any count of rows
BLOCK = 128
WEIGHT_SPREAD, CODE_SPREAD = 0.02, 64
SIZES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}

DEEPSEEK: dict[str, Any] = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 0,
    "n_routed_experts": 32,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "routed_scaling_factor": 2.5,
    "vocab_size": 129_280,
    "max_position_embeddings": 163_840,
    "rope_theta": 10_000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "tie_word_embeddings": False,
    "eos_token_id": 1,
    "torch_dtype": "bfloat16",
    "quantization_config": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK, BLOCK],
    },
}

QWEN: dict[str, Any] = {
    "architectures": ["Qwen3_5MoeForConditionalGeneration"],
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_moe_text",
        "num_hidden_layers": 4,
        "full_attention_interval": 4,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "vocab_size": 248_320,
        "max_position_embeddings": 262_144,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
        "eos_token_id": 248_044,
        "dtype": "bfloat16",
    },
}


@dataclass
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "BF16"
    constant: float | None = None  # or else it is random
    spread: float = WEIGHT_SPREAD

    @property
    def size(self) -> int:
        return math.prod(self.shape) * SIZES[self.dtype]


Tensors = dict[str, Tensor]


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def block_fp8(matrices: dict[str, tuple[int, int]]) -> Tensors:
    tensors = {}
    for name, (rows, columns) in matrices.items():
        tensors[f"{name}.weight"] = Tensor((rows, columns), "F8_E4M3", spread=CODE_SPREAD)
        blocks = math.ceil(rows / BLOCK), math.ceil(columns / BLOCK)
        tensors[f"{name}.weight_scale_inv"] = Tensor(blocks, "F32", WEIGHT_SPREAD / CODE_SPREAD)
    return tensors


def mlp_matrices(hidden: int, width: int) -> dict[str, tuple[int, int]]:
    return {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}


def ends(base: str, vocabulary: int, hidden: int, embedding_spread: float) -> Tensors:
    """The layers' outputs would swamp a small embedding, and all rows would choose the same experts."""
    return {
        f"{base}embed_tokens.weight": Tensor((vocabulary, hidden), spread=embedding_spread),
        f"{base}norm.weight": Tensor((hidden,), constant=1),
        "lm_head.weight": Tensor((vocabulary, hidden)),
    }


def deepseek_indexer(hidden: int, rank: int, heads: int = 64, size: int = 128) -> Tensors:
    return block_fp8({"wq_b": (heads * size, rank), "wk": (size, hidden)}) | {
        "k_norm.weight": Tensor((size,), "F32", 1),
        "k_norm.bias": Tensor((size,), "F32", 0),
        "weights_proj.weight": Tensor((heads, hidden)),
    }


def deepseek_layer(config: dict[str, Any], number: int) -> Tensors:
    hidden, heads, experts = config["hidden_size"], config["num_attention_heads"], config["n_routed_experts"]
    rank, latent, value = config["q_lora_rank"], config["kv_lora_rank"], config["v_head_dim"]
    still, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    attention = {
        "q_a_proj": (rank, hidden),
        "q_b_proj": (heads * (still + rotary), rank),
        "kv_a_proj_with_mqa": (latent + rotary, hidden),
        "kv_b_proj": (heads * (still + value), latent),
        "o_proj": (hidden, heads * value),
    }
    norms = {
        "input_layernorm": hidden,
        "post_attention_layernorm": hidden,
        "self_attn.q_a_layernorm": rank,
        "self_attn.kv_a_layernorm": latent,
    }
    tensors = {f"{name}.weight": Tensor((size,), constant=1) for name, size in norms.items()}
    tensors |= under("self_attn.", block_fp8(attention))
    if config["model_type"] == "deepseek_v32":
        tensors |= under("self_attn.indexer.", deepseek_indexer(hidden, rank))
    if number < config["first_k_dense_replace"]:
        return tensors | under("mlp.", block_fp8(mlp_matrices(hidden, config["intermediate_size"])))
    tensors["mlp.gate.weight"] = Tensor((experts, hidden))
    tensors["mlp.gate.e_score_correction_bias"] = Tensor((experts,), "F32", 0)
    for module in ["shared_experts", *(f"experts.{i}" for i in range(experts))]:
        tensors |= under(f"mlp.{module}.", block_fp8(mlp_matrices(hidden, config["moe_intermediate_size"])))
    return tensors


def deepseek_tensors(config: dict[str, Any]) -> Tensors:
    tensors = ends("model.", config["vocab_size"], config["hidden_size"], 20)
    for number in range(config["num_hidden_layers"]):
        tensors |= under(f"model.layers.{number}.", deepseek_layer(config, number))
    return tensors


def qwen_attention(config: dict[str, Any]) -> Tensors:
    hidden, size = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    return {
        "q_proj.weight": Tensor((2 * queries, hidden)),
        "k_proj.weight": Tensor((keys, hidden)),
        "v_proj.weight": Tensor((keys, hidden)),
        "o_proj.weight": Tensor((hidden, queries)),
        "q_norm.weight": Tensor((size,)),
        "k_norm.weight": Tensor((size,)),
    }


def qwen_delta(config: dict[str, Any]) -> Tensors:
    hidden, heads, size = (
        config["hidden_size"],
        config["linear_num_value_heads"],
        config["linear_value_head_dim"],
    )
    convolved = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
    return {
        "in_proj_qkv.weight": Tensor((convolved, hidden)),
        "in_proj_z.weight": Tensor((heads * size, hidden)),
        "in_proj_a.weight": Tensor((heads, hidden)),
        "in_proj_b.weight": Tensor((heads, hidden)),
        "conv1d.weight": Tensor((convolved, 1, config["linear_conv_kernel_dim"]), spread=0.5),
        "A_log": Tensor((heads,), "F32", -3),
        "dt_bias": Tensor((heads,)),
        "norm.weight": Tensor((size,), "F32", 1),
        "out_proj.weight": Tensor((hidden, heads * size)),
    }


def qwen_tensors(whole: dict[str, Any]) -> Tensors:
    config = whole["text_config"]
    hidden, experts, width = config["hidden_size"], config["num_experts"], config["moe_intermediate_size"]
    shared = mlp_matrices(hidden, config["shared_expert_intermediate_size"])
    common = {
        "input_layernorm.weight": Tensor((hidden,)),
        "post_attention_layernorm.weight": Tensor((hidden,)),
        "mlp.gate.weight": Tensor((experts, hidden)),
        "mlp.experts.gate_up_proj": Tensor((experts, 2 * width, hidden)),
        "mlp.experts.down_proj": Tensor((experts, hidden, width)),
        "mlp.shared_expert_gate.weight": Tensor((1, hidden)),
        **{f"mlp.shared_expert.{name}.weight": Tensor(shape) for name, shape in shared.items()},
    }
    tensors = ends("model.language_model.", config["vocab_size"], hidden, 1)
    for number in range(config["num_hidden_layers"]):
        attends = (number + 1) % config["full_attention_interval"] == 0
        mixer = (
            under("self_attn.", qwen_attention(config))
            if attends
            else under("linear_attn.", qwen_delta(config))
        )
        tensors |= under(f"model.language_model.layers.{number}.", common | mixer)
    return tensors


def encode(values: Any, dtype: str) -> Any:
    """Rounds toward zero, which is as good as any way for random weights."""
    if dtype == "F8_E4M3":  # with its exponent rebiased, an fp32 begins with the bits of an E4M3
        bits = (np.clip(values, -448, 448) * 2.0**-120).astype("<f4").view("<u4")
        return (bits >> 24 & 0x80 | bits >> 20 & 0x7F).astype("u1")
    bits = values.astype("<f4").view("<u4")
    return (bits >> 16).astype("<u2") if dtype == "BF16" else bits


def file_header(tensors: Tensors) -> bytes:
    """Of a safetensors file in which their data follows in order."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        begin, end = end, end + tensor.size
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write(config: dict[str, Any], tensors: Tensors, folder: Path) -> None:
    dice = np.random.RandomState(0)  # the one generator whose numbers numpy promises to keep
    noise = dice.normal(0, 1, PERIOD)
    periods = {
        form: encode(noise * form[1], form[0]) for form in {(t.dtype, t.spread) for t in tensors.values()}
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(file_header(tensors))
        for tensor in tensors.values():
            count = math.prod(tensor.shape)
            if tensor.constant is None:
                values = np.roll(periods[tensor.dtype, tensor.spread], dice.randint(PERIOD))
            else:
                values = encode(np.full(count, tensor.constant), tensor.dtype)
            for left in range(count, 0, -len(values)):
                file.write(values[:left].data)


def main() -> None:
    models = {"deepseek": (DEEPSEEK, deepseek_tensors), "qwen": (QWEN, qwen_tensors)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=models)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"))
    options = parser.parse_args()
    config, list_tensors = models[options.model]
    text_config = config.get("text_config", config)
    for key, value in options.set:
        if key not in text_config:
            parser.error(f"the config has no {key}")
        text_config[key] = int(value) if value.isdigit() else value
    write(config, list_tensors(config), options.folder)


if __name__ == "__main__":
    main()
