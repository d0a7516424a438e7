"""The mixers other than plain attention, on gpusim."""

import struct

from folders import copy_model, golden, read_tensors, write_tensors
from simulated import answers, gpus, mean_error, needs_gpusim

pytestmark = needs_gpusim


def scale_bf16(tensor, factor):
    """By a power of two, which is exact."""
    assert tensor["dtype"] == "BF16"
    data = tensor["data"]
    for at in range(0, len(data), 2):
        (value,) = struct.unpack("<f", b"\0\0" + data[at : at + 2])
        data[at : at + 2] = struct.pack("<f", value * factor)[2:]


def test_cached_entries_have_the_range_of_bf16(tmp_path):
    """The copy is the same function, with latents that fp16 cannot hold and queries that it rounds to 0."""
    folder = copy_model("deepseek_v3", tmp_path)
    tensors = read_tensors(folder / "model.safetensors")
    scale_bf16(tensors["model.layers.0.self_attn.kv_a_layernorm.weight"], 2**24)
    scale_bf16(tensors["model.layers.0.self_attn.kv_b_proj.weight"], 2**-24)
    write_tensors(folder / "model.safetensors", tensors)
    case = golden("deepseek_v3")["cases"][-1]
    (answer,) = answers(folder, [case], dtype="bf16", **gpus(1))
    assert mean_error(answer["prompt_logprobs"], case["prompt_logprobs"]) < 0.06
