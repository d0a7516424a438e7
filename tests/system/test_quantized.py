"""Other tools' quantized checkpoints. make_quantized.py says who wrote and dequantized each."""

import json
import shutil
import struct

import pytest
from folders import read_tensors, write_tensors
from harness import FIXTURES, refusal, run, thinned
from pytest import approx

QUANTIZED = FIXTURES / "quantized"
NAMES = sorted(folder.name for folder in QUANTIZED.iterdir())

# The others round their activations to 8 bits, which random models magnify.
FLOAT_KERNEL = [name for name in NAMES if "f4" in name or "fp4" in name or "act_order" in name]


def golden(name):
    return json.loads((QUANTIZED / name / "golden.json").read_text())


def scores(name, folder=None, **options):
    request = {"prompt_ids": golden(name)["prompt_ids"]}
    (answer,) = run(folder or QUANTIZED / name, [request], max_tokens=1, prompt_logprobs=True, **options)
    return answer["prompt_logprobs"]


def mean_error(name, found):
    return sum(abs(a - b) for a, b in zip(found, golden(name)["prompt_logprobs"], strict=True)) / len(found)


@pytest.mark.parametrize("name", NAMES)
def test_dequantized_weights_are_the_tool_s_own(name):
    assert scores(name, dtype="fp32", n=3) == approx(golden(name)["prompt_logprobs"], abs=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_kept_codes_give_the_same_bits_on_any_number_of_ranks(name):
    alone = scores(name, n=1)
    assert mean_error(name, alone) < (0.002 if name in FLOAT_KERNEL else 0.06)
    for ranks in thinned((3, 4, 8), 3):
        assert scores(name, n=ranks) == alone, ranks


def copy(name, tmp_path, **settings):
    """Sets `settings` in the copy's quantization_config."""
    folder = shutil.copytree(QUANTIZED / name, tmp_path / name)
    if settings:
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] |= settings
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_the_mlp_of_one_fixture_has_86_groups():
    tensors = read_tensors(QUANTIZED / "awq_llama/model.safetensors")
    assert tensors["model.layers.0.mlp.down_proj.scales"]["shape"][0] == 86


def test_the_file_names_of_older_tools(tmp_path):
    name = "gptq4_act_order_mistral"
    folder = copy(name, tmp_path)
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-32g.safetensors")
    assert mean_error(name, scores(name, folder)) < 0.002

    folder = copy("awq_llama", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 16, "version": "GEMM"}')
    assert mean_error("awq_llama", scores("awq_llama", folder, dtype="fp32")) < 2e-4


@pytest.mark.parametrize(("label", "size"), [("BF16", 2), ("F32", 4), ("I8", 1)])
def test_bitsandbytes_packed_bytes_may_have_any_label(tmp_path, label, size):
    name = "bnb_fp4_bloom"
    path = copy(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    for key, entry in tensors.items():
        if f"{key}.absmax" in tensors:
            entry.update(dtype=label, shape=[len(entry["data"]) // size, 1])
    write_tensors(path, tensors)
    assert scores(name, path.parent, dtype="fp32", n=2) == approx(golden(name)["prompt_logprobs"], abs=2e-4)


def group(**weights):
    return {"config_groups": {"group_0": {"weights": weights}}}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("awq_llama", {"version": "gemv"}, '"gemv" is not supported'),
        ("awq_llama", {"bits": 8}, "AWQ of 8 bits"),
        ("awq_llama", {"group_size": 32}, "qzeros in"),
        ("awq_llama", {"quant_method": "hqq"}, "(hqq) is not supported"),
        ("gptq8_codegen", {"bits": 3}, "GPTQ of 3 bits"),
        ("gptq8_codegen", {"bits": 4}, "qweight in"),
        ("gptq8_codegen", {"checkpoint_format": "marlin"}, '"marlin" is not supported'),
        ("bnb_fp4_bloom", {"bnb_4bit_quant_type": "af4"}, '"af4" is not supported'),
        ("ct_int8_qwen2", {"format": "float-quantized", **group()}, '"float-quantized" is not supported'),
        ("ct_int8_qwen2", group(strategy="block"), '"block" is not supported'),
        ("ct_int4_qwen3", group(type="float", num_bits=4), "not supported for float4"),
        ("ct_int4_qwen3", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_other_variants_are_refused_by_name(tmp_path, name, settings, words):
    assert words in refusal("run", copy(name, tmp_path, **settings), prompt_ids=[1])


@pytest.mark.parametrize(
    ("name", "suffix", "start", "words"),
    [
        ("awq_llama", "up_proj.scales", struct.pack("<e", float("nan")), "holds NaN"),
        ("awq_llama", "v_proj.qzeros", None, "lack"),
        ("awq_bloom", "gelu_impl.scales", bytes(2), "a scale of 0"),
        (
            "gptq4_act_order_mistral",
            "down_proj.g_idx",
            struct.pack("<i", 9),
            "names group 9, but there are 9",
        ),
        ("gptq4_act_order_mistral", "o_proj.g_idx", None, "lack"),
        ("gptq4_act_order_mistral", "o_proj.bias", struct.pack("<e", 1), "leaves no place"),
        ("bnb_int8_codegen", "fc_in.weight_format", b"\2", "a tiling for GPUs"),
        ("bnb_fp4_bloom", "dense.weight.quant_state.bitsandbytes__fp4", b"?", "model.safetensors"),
        ("bnb_nf4_double_gpt2", "c_fc.weight.nested_absmax", struct.pack("<f", float("inf")), "an infinity"),
    ],
)
def test_damage_names_its_tensor(tmp_path, name, suffix, start, words):
    path = copy(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    damaged = next(tensor for tensor in tensors if tensor.endswith(suffix))
    if start:
        tensors[damaged]["data"][: len(start)] = start
    else:
        del tensors[damaged]
    write_tensors(path, tensors)
    message = refusal("run", path.parent, prompt_ids=[1])
    assert damaged in message
    assert words in message


def test_stored_groups_cannot_be_changed():
    assert "keeps its own groups" in refusal("run", QUANTIZED / "awq_llama", prompt_ids=[1], group_size=32)
