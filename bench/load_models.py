#!/usr/bin/env python3
"""Writes the large checkpoints that bench/load.py reads: 22 GB, with 5 GB of memory. It needs torch.

Their weights repeat one block of random numbers, whose length is prime so that no two rows are alike.

Example: bench/load_models.py /scratch/load
"""

import argparse
import json
import math
import os
import random
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

BLOCK = 1_000_003
SHORT_LAYERS = 10  # of Mistral's 32, which come to 4.5 GiB
MISTRAL = {
    "model_type": "mistral",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
    "torch_dtype": "bfloat16",
}

torch.manual_seed(0)
NOISE = torch.randn(BLOCK)


def repeated(name: str, shape: list[int], dtype: Any, spread: float = 0.02) -> Any:
    """The same name always gives the same tensor."""
    block = (NOISE.roll(random.Random(name).randrange(BLOCK)) * spread).clamp(-127, 127).to(dtype)
    out = torch.empty(math.prod(shape), dtype=dtype)
    for part in out.split(BLOCK):
        part.copy_(block[: len(part)])
    return out.view(shape)


def mistral_file(number: int, hidden: int = 4096, mlp: int = 14336) -> dict[str, Any]:
    """File 0 has what is outside the layers, and each other has a layer."""
    shapes = {"model.embed_tokens": [32000, hidden], "model.norm": [hidden], "lm_head": [32000, hidden]}
    if number:
        layer = {
            "input_layernorm": [hidden],
            "post_attention_layernorm": [hidden],
            "mlp.down_proj": [hidden, mlp],
        }
        layer |= {f"self_attn.{name}_proj": [hidden // (1 if name in "qo" else 4), hidden] for name in "qkvo"}
        layer |= {f"mlp.{name}_proj": [mlp, hidden] for name in ("gate", "up")}
        shapes = {f"model.layers.{number - 1}.{name}": shape for name, shape in layer.items()}
    return {
        f"{name}.weight": repeated(name, shape, torch.bfloat16, 0.02 if len(shape) > 1 else 1)
        for name, shape in shapes.items()
    }


def write_safetensors(path: Path, tensors: dict[str, Any]) -> None:
    header, end = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            file.write(tensor.view(torch.int16).numpy().data)


def write_mistral(folder: Path) -> Any:
    places: dict[str, str] = {}
    for number in range(33):
        tensors = mistral_file(number)
        write_safetensors(folder / f"model-{number:02}.safetensors", tensors)
        places |= dict.fromkeys(tensors, f"model-{number:02}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return MISTRAL | {"num_hidden_layers": 32}


def link_short(folder: Path) -> Any:
    whole = folder.with_name("mistral-7b")
    files = [f"model-{number:02}.safetensors" for number in range(SHORT_LAYERS + 1)]
    for name in files:
        (folder / name).unlink(missing_ok=True)
        os.link(whole / name, folder / name)
    places = json.loads((whole / "model.safetensors.index.json").read_text())["weight_map"]
    places = {tensor: name for tensor, name in places.items() if name in files}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return MISTRAL | {"num_hidden_layers": SHORT_LAYERS}


def write_short_as_torch(folder: Path) -> Any:
    tensors = {name: tensor for i in range(SHORT_LAYERS + 1) for name, tensor in mistral_file(i).items()}
    torch.save(tensors, folder / "pytorch_model.bin")
    return MISTRAL | {"num_hidden_layers": SHORT_LAYERS}


def write_narrow(folder: Path) -> Any:
    tensors = {name: tensor for i in range(33) for name, tensor in mistral_file(i, 512, 2048).items()}
    write_safetensors(folder / "model.safetensors", tensors)
    sizes = {
        "hidden_size": 512,
        "intermediate_size": 2048,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
    }
    return MISTRAL | sizes | {"num_hidden_layers": 32}


def write_bloom_layer(folder: Path) -> Any:
    """As Microsoft's int8 BLOOM is: four shards, with 32 scales in each matrix."""
    hidden, shards, vocabulary = 14336, 4, 1024

    def vector(name: str, size: int = hidden) -> Any:
        return repeated(name, [size], torch.float16, 1 if name.endswith(("w", "weight")) else 0.02)

    ends = {f"{norm}.{kind}" for norm in ("word_embeddings_layernorm", "ln_f") for kind in ("weight", "bias")}
    tensors = {f"transformer.{name}": vector(name) for name in sorted(ends)}
    tensors["transformer.word_embeddings.weight"] = repeated("embedding", [vocabulary, hidden], torch.float16)
    torch.save(tensors, folder / "non-tp.pt")

    qkv, mlp = 3 * hidden // shards, 4 * hidden // shards
    matrices = {"attention.attn_qkvw": [qkv, hidden], "attention.attn_ow": [hidden, hidden // shards]}
    matrices |= {"mlp.inter_w": [mlp, hidden], "mlp.output_w": [hidden, mlp]}
    copied = ["norm_w", "norm_b", "mlp.attn_nw", "mlp.attn_nb", "attention.attn_ob", "mlp.output_b"]
    files = [f"tp_{shard:02}_00.pt" for shard in range(shards)]
    for file in files:
        layer = {name: vector(name) for name in copied}
        layer |= {
            "attention.attn_qkvb": vector(f"{file} qkv", qkv),
            "mlp.inter_b": vector(f"{file} mlp", mlp),
        }
        for name, shape in matrices.items():
            scales = 2e-4 + repeated(f"{file} {name} scales", [32, 3], torch.float32, 5e-5).abs()
            layer[name] = [repeated(f"{file} {name}", shape, torch.int8, 32), scales]
        torch.save({f"transformer.h.0.{name}": value for name, value in layer.items()}, folder / file)
    manifest = {"type": "BLOOM", "version": 1.0, "parallelization": "tp", "tp_size": shards, "dtype": "int8"}
    manifest["checkpoints"] = {"non_tp": ["non-tp.pt"], "tp": files}
    (folder / "ds_inference_config.json").write_text(json.dumps(manifest))
    return {
        "model_type": "bloom",
        "n_layer": 1,
        "hidden_size": hidden,
        "n_head": 112,
        "vocab_size": vocabulary,
    }


WRITERS: dict[str, Callable[[Path], Any]] = {
    "mistral-7b": write_mistral,
    "short": link_short,
    "short-torch": write_short_as_torch,
    "narrow": write_narrow,
    "bloom-layer": write_bloom_layer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for name, write in WRITERS.items():
        config = root / name / "config.json"
        if not config.exists():
            config.parent.mkdir(parents=True, exist_ok=True)
            config.write_text(json.dumps(write(config.parent)))
            print(f"wrote {config.parent}", flush=True)


if __name__ == "__main__":
    main()
