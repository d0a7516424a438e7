"""Checkpoints in fp8, MXFP4 and NVFP4. make_minifloats.py says who wrote and dequantized each."""

import functools
import json
import re
import shutil
import struct

import numpy as np
import pytest
from folders import read_tensors, write_tensors
from harness import FIXTURES, MODELS, cli, refusal, run, thinned
from pytest import approx

MINIFLOATS = FIXTURES / "minifloats"
NAMES = sorted(folder.name for folder in MINIFLOATS.iterdir())
NAN = struct.pack("<f", float("nan"))


def golden(name):
    return json.loads((MINIFLOATS / name / "golden.json").read_text())


def scores(name, folder=None, **options):
    request = {"prompt_ids": golden(name)["prompt_ids"], "max_tokens": 0}
    (answer,) = run(folder or MINIFLOATS / name, [request], device="cpu", prompt_logprobs=True, **options)
    return answer["prompt_logprobs"]


@functools.cache
def kept_scores(name):
    return scores(name, n=1)


def mean_error(name, found):
    return np.abs(np.subtract(found, golden(name)["prompt_logprobs"])).mean()


def copy(name, tmp_path, change=None, **settings):
    """Calls `change` on the copy's tensors, and sets `settings` in its quantization_config."""
    folder = shutil.copytree(MINIFLOATS / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    if change:
        tensors = read_tensors(folder / "model.safetensors")
        change(tensors)
        write_tensors(folder / "model.safetensors", tensors)
    return folder


def without_quantization_config(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def version(saved):
    return json.loads((saved / "shards.json").read_text())["version"]


@pytest.mark.parametrize("name", NAMES)
def test_dequantized_weights_are_the_tool_s_own(name):
    assert scores(name, dtype="fp32", n=3) == approx(golden(name)["prompt_logprobs"], abs=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_kept_codes_give_the_same_bits_on_any_number_of_ranks_and_once_saved(name, tmp_path):
    # fp4 rounds its activations to 8 bits, which random models magnify.
    assert mean_error(name, kept_scores(name)) < (0.06 if "fp4" in name else 0.003)
    for ranks in thinned((3, 8), 2):
        assert scores(name, n=ranks) == kept_scores(name), ranks
    cli("reshard", MINIFLOATS / name, tmp_path / "first", tp=3)
    cli("reshard", tmp_path / "first", tmp_path / "second", tp=5)
    assert version(tmp_path / "second") == 2
    assert scores(name, tmp_path / "second", n=4) == kept_scores(name)


@pytest.mark.parametrize("name", ["ct_fp4_llama", "modelopt_fp8_llama"])
def test_version_2_still_opens(name):
    """These files are never written again: a later format gets fixtures of its own."""
    folder = FIXTURES / "shards-v2" / name
    assert scores(name, folder, dtype="fp32") == approx(golden(name)["prompt_logprobs"], abs=2e-4)


def test_version_2_still_opens_with_gguf_s_types():
    case = json.loads((FIXTURES / "gguf/every_type/golden.json").read_text())
    request = {"prompt_ids": case["prompt_ids"], "prompt_logprobs": True}
    (answer,) = run(FIXTURES / "shards-v2/every_type", [request], max_tokens=0, dtype="fp32")
    assert answer["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=2e-4)


# ---- Other spellings of the same weights ----


def stack_experts(tensors):
    """transformers 5 names a stacked matrix's scales after it."""
    first = [name for name in tensors if re.search(r"experts\.0\.(gate|down)_proj", name)]
    for name in first:
        start, matrix, suffix = re.fullmatch(r"(.*)0\.(\w+)_proj\.(\w+)", name).groups()
        halves = ["gate", "up"] if matrix == "gate" else ["down"]
        parts = [tensors.pop(f"{start}{e}.{half}_proj.{suffix}") for e in range(3) for half in halves]
        rows, *rest = parts[0]["shape"] or [1]
        ending = {"weight": "", "scale": "_scale_inv"}.get(suffix, f"_{suffix}")
        tensors[f"{start}{'_'.join(halves)}_proj{ending}"] = {
            "dtype": parts[0]["dtype"],
            "shape": [3, len(halves) * rows, *rest],
            "data": b"".join(part["data"] for part in parts),
        }


def widen_exponents(tensors, only=""):
    for name, tensor in tensors.items():
        if tensor["dtype"] == "F8_E8M0" and only in name:
            exponents = np.frombuffer(tensor["data"], np.uint8).astype(np.uint16)
            tensor |= {"dtype": "BF16", "data": (exponents << 7).tobytes()}


def rename_as_mistral(tensors):
    for name in list(tensors):
        new_name = name.replace("weight_scale", "qscale_weight").replace("input_scale", "qscale_act")
        tensors[new_name] = tensors.pop(name)


def add_unit_dimensions(tensors):
    for name, tensor in tensors.items():
        if name.endswith("scale_inv"):
            tensor["shape"] = [tensor["shape"][0], 1, tensor["shape"][1], 1]
    for name in list(tensors):
        tensors[name.removesuffix("_inv")] = tensors.pop(name)


@pytest.mark.parametrize(
    ("name", "change", "settings"),
    [
        ("fp8_fp4_qwen3_moe", stack_experts, {}),
        ("modelopt_fp4_qwen3_moe", stack_experts, {}),
        ("fp8_fp4_qwen3_moe", functools.partial(widen_exponents, only="self_attn"), {}),
        ("modelopt_fp8_llama", rename_as_mistral, {"quant_method": "fp8"}),
        ("modelopt_fp8_llama", None, {"quant_method": "fbgemm_fp8"}),
        ("mxfp8_granitemoe", None, {"weight_block_size": None}),
        ("fp8_ragged_minimax_m2", None, {"fmt": "float8_e4m3fn"}),
        ("fp8_ragged_minimax_m2", add_unit_dimensions, {"quant_method": None, "quant_algo": "FP8_PB_WO"}),
    ],
)
def test_other_spellings_give_the_same_bits(tmp_path, name, change, settings):
    assert scores(name, copy(name, tmp_path, change, **settings)) == kept_scores(name)


def test_a_stacked_gate_and_up_keep_their_own_global_scales(tmp_path):
    def double_ups(tensors):
        for name, tensor in tensors.items():
            if name.endswith("up_proj.weight_scale_2"):
                tensor["data"] = (np.frombuffer(tensor["data"], np.float32) * 2).tobytes()

    name = "modelopt_fp4_qwen3_moe"
    apart = scores(name, copy(name, tmp_path / "apart", double_ups))
    stacked = copy(name, tmp_path, lambda tensors: (double_ups(tensors), stack_experts(tensors)))
    assert scores(name, stacked) == apart != kept_scores(name)


def test_fp4_with_float_scales(tmp_path):
    name = "fp8_fp4_qwen3_moe"
    assert mean_error(name, scores(name, copy(name, tmp_path, widen_exponents), n=2)) < 0.003


def test_one_checkpoint_may_mix_integers_and_floats_and_have_an_fp8_embedding(tmp_path):
    folder = shutil.copytree(FIXTURES / "quantized/ct_mixed_llama", tmp_path / "mixed")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"]["config_groups"]["fp8"] = {
        "format": "float-quantized",
        "weights": {"type": "float", "strategy": "channel"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    tensors = read_tensors(folder / "model.safetensors")
    donor = read_tensors(MINIFLOATS / "ct_fp8_qwen3/model.safetensors")
    tensors |= {f"model.embed_tokens.{end}": donor[f"lm_head.{end}"] for end in ("weight", "weight_scale")}
    write_tensors(folder / "model.safetensors", tensors)
    kept, widened = (scores("ct_fp8_qwen3", folder, dtype=dtype) for dtype in ("auto", "fp32"))
    assert np.abs(np.subtract(kept, widened)).mean() < 0.06


def test_modelopt_s_own_config_file_is_enough(tmp_path):
    name = "modelopt_fp4_qwen3_moe"
    assert scores(name, without_quantization_config(copy(name, tmp_path))) == kept_scores(name)


# ---- What the commands say ----


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("fp8_fused_phi3", "fp8"),
        ("fp8_fp4_qwen3_moe", "mxfp4"),
        ("mxfp8_granitemoe", "fp8"),
        ("mxfp4_gpt_oss", "mxfp4"),
        ("modelopt_fp4_qwen3_moe", "nvfp4"),
        ("fp8_qwen3_5_moe", "fp8"),
        ("modelopt_fp4_nemotron_h", "nvfp4"),
    ],
)
def test_the_config_alone_gives_the_plan(tmp_path, name, dtype):
    assert cli("inspect", MINIFLOATS / name, json=True).json["dtype"] == dtype
    shutil.copy(MINIFLOATS / name / "config.json", tmp_path)
    plans = [cli("plan", folder, n=3, json=True).json for folder in (MINIFLOATS / name, tmp_path)]
    from_files, from_config = ([rank["weight_bytes"] for rank in plan["ranks"]] for plan in plans)
    assert (plans[1]["dtype"], from_config) == (dtype, from_files)


@pytest.mark.parametrize(
    ("settings", "widened"),
    [
        ({"modules_to_not_convert": ["gate", "e_score_correction_bias", "lm_head", "re:("]}, False),
        ({"modules_to_not_convert": ["o_proj"]}, True),
        ({"modules_to_not_convert": None, "ignore": ["re:.*\\.(o|x)_proj$"]}, True),
        ({"modules_to_not_convert": None, "exclude_modules": ["*self_attn.o*"]}, True),
    ],
)
def test_a_plan_from_the_config_counts_what_was_left_in_floats(tmp_path, settings, widened):
    name = "fp8_ragged_minimax_m2"
    folder = copy(name, tmp_path, **settings)
    (folder / "model.safetensors").unlink()
    stored, planned = (
        cli("plan", at, json=True).json["ranks"][0]["weight_bytes"] for at in (MINIFLOATS / name, folder)
    )
    assert planned > stored if widened else planned == stored


def test_a_leftover_modelopt_config_matters_only_beside_quantized_weights(tmp_path):
    plain = shutil.copytree(MODELS / "llama", tmp_path / "plain")
    quantized = without_quantization_config(copy("modelopt_fp8_llama", tmp_path))
    for folder in (plain, quantized):
        (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "W4A16_AWQ"}}')
    assert cli("inspect", plain, json=True).json["damage"] is None
    assert '"W4A16_AWQ" is not supported' in refusal("inspect", quantized)


def test_another_quantized_type_is_logged_as_a_requantization(tmp_path):
    name, words = "fp8_fused_phi3", "--dtype int8 requantizes a checkpoint that is stored in fp8"
    options = {"prompt_ids": [1], "max_tokens": 1}
    assert words in cli("run", MINIFLOATS / name, dtype="int8", **options).stderr
    assert "requantizes" not in cli("run", MINIFLOATS / name, dtype="fp8", **options).stderr
    assert words in cli("reshard", MINIFLOATS / name, tmp_path / "saved", dtype="int8", tp=3).stderr
    assert version(tmp_path / "saved") == 1
    found = scores(name, tmp_path / "saved")
    assert found == scores(name, dtype="int8") and mean_error(name, found) < 0.06


def test_quantizing_while_loading_rounds_to_the_nearest(tmp_path):
    cli("reshard", MODELS / "qwen2", tmp_path / "saved", dtype="fp8", group_size=32)
    arrays = read_tensors(tmp_path / "saved/shard-0000.safetensors")
    codes, scales = (
        np.frombuffer(array["data"], dtype).reshape(array["shape"])
        for kind, dtype in (("codes", np.uint8), ("scales", np.float32))
        for name, array in arrays.items()
        if name.startswith(f"layers.0.up.{kind}")
    )
    source = read_tensors(MODELS / "qwen2/model.safetensors")["model.layers.0.mlp.up_proj.weight"]
    weights = (np.frombuffer(source["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
    weights = weights.reshape(source["shape"])
    starts = range(0, weights.shape[1], 32)
    assert (scales == np.maximum.reduceat(abs(weights), starts, axis=1) / np.float32(448)).all()
    levels = np.nan_to_num(np.loadtxt(FIXTURES / "e4m3.txt")[:256, 0], nan=np.inf)
    wanted = weights / scales[:, np.arange(weights.shape[1]) // 32]
    assert abs(levels[codes] - wanted) == approx(abs(levels - wanted[..., None]).min(-1), abs=1e-3)


def test_quantizing_while_loading_gives_the_same_bits_on_any_number_of_ranks():
    name, folder = "fp8_stacked_mixtral", MODELS / "qwen3_moe"
    assert scores(name, folder, dtype="fp8", n=1) == scores(name, folder, dtype="fp8", n=3)


# ---- Bad input ----


def group(format, **weights):
    return {"config_groups": {"group_0": {"format": format, "weights": {"type": "float", **weights}}}}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("fp8_fused_phi3", {"weight_block_size": [48, 32]}, "but the block in config.json makes it [4, 3]"),
        ("fp8_fused_phi3", {"weight_block_size": None}, "model.safetensors has the shape [6, 2]"),
        ("fp8_fused_phi3", {"weight_block_size": [32, 0]}, '"weight_block_size" must list two integers'),
        ("fp8_fused_phi3", {"fmt": "e5m2"}, '"e5m2" is not supported'),
        ("fp8_fused_phi3", {"scale_fmt": "e4m3"}, '"scale_fmt" "e4m3" is not supported'),
        ("fp8_fp4_qwen3_moe", {"expert_dtype": "int4"}, '"int4" is not supported'),
        ("modelopt_fp8_llama", {"quant_algo": "NVFP4_AWQ"}, '"NVFP4_AWQ" is not supported'),
        ("modelopt_fp8_llama", {"quant_algo": "NVFP4", "group_size": 32}, "groups of 32"),
        ("modelopt_fp8_llama", {"quant_method": "fp8", "weight_block_size": [16, 16]}, "has the shape []"),
        ("ct_fp8_qwen3", group("float-quantized", symmetric=False), "zero points"),
        ("ct_fp8_qwen3", group("mxfp6-pack-quantized", num_bits=6), "float6 are not supported"),
        ("ct_fp4_llama", group("nvfp4-pack-quantized", num_bits=4, strategy="group"), "groups of 0"),
    ],
)
def test_configs_that_do_not_fit_are_refused(tmp_path, name, settings, words):
    assert words in refusal("inspect", copy(name, tmp_path, **settings))


def test_scales_that_two_blocks_would_read_differently_are_refused(tmp_path):
    folder = copy("ct_fp8_qwen3", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"]["config_groups"]["other"] = {
        "format": "float-quantized",
        "weights": {"type": "float", "strategy": "block", "block_structure": [21, 36]},
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert "fits blocks of both 21 x 36 and 20 x 36" in refusal("inspect", folder)


def test_fp8_needs_its_config(tmp_path):
    folder = without_quantization_config(copy("fp8_fused_phi3", tmp_path))
    assert 'config.json has a "quantization_config"' in refusal("inspect", folder)


@pytest.mark.parametrize(
    ("name", "suffix", "damage", "words"),
    [
        ("fp8_fused_phi3", "o_proj.weight", b"\xff", "holds NaN"),
        ("fp8_fused_phi3", "o_proj.weight_scale_inv", NAN, "holds NaN"),
        ("fp8_fused_phi3", "o_proj.weight_scale_inv", None, "o_proj.weight in"),
        ("fp8_fused_phi3", "o_proj.weight", None, "lack its codes"),
        ("fp8_fused_phi3", "o_proj.weight", "F8_E5M2", "the type F8_E5M2, which is not supported"),
        ("fp8_fused_phi3", "o_proj.weight", "F8_E4M3FNUZ", "the type F8_E4M3FNUZ, which is not supported"),
        ("fp8_stacked_mixtral", "gate_up_proj", b"\x7f", "holds NaN"),
        ("mxfp8_granitemoe", "input_linear.weight_scale_inv", b"\xff", "holds NaN"),
        ("mxfp8_granitemoe", "input_linear.weight_scale_inv", b"\xfe", "has a scale of"),
        ("mxfp4_gpt_oss", "down_proj_scales", b"\xff", "a scale that is NaN"),
        ("mxfp4_gpt_oss", "down_proj_scales", None, "lack its scales"),
        ("ct_fp4_llama", "up_proj.weight_scale", b"\x7f", "a scale that is NaN"),
        ("ct_fp4_llama", "up_proj.weight_global_scale", bytes(4), "a scale that is"),
        ("ct_fp4_llama", "up_proj.weight_global_scale", None, "lack"),
        ("modelopt_fp4_qwen3_moe", "1.up_proj.weight_scale_2", NAN, "holds NaN"),
    ],
)
def test_damage_names_its_file(tmp_path, name, suffix, damage, words):
    """`damage` is the tensor's first bytes, or its type, or None to remove it."""

    def change(tensors):
        damaged = next(tensor for tensor in tensors if tensor.endswith(suffix))
        if damage is None:
            del tensors[damaged]
        elif isinstance(damage, str):
            tensors[damaged]["dtype"] = damage
        else:
            tensors[damaged]["data"][: len(damage)] = damage

    folder = copy(name, tmp_path, change)
    message = cli("inspect", folder, expect=2).stderr
    assert words in message
    assert damage is None or f"{suffix} in {folder}/model.safetensors" in message


def test_a_nan_code_stops_every_rank(tmp_path):
    def change(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"]["data"][-1] = 0x7F

    folder = copy("modelopt_fp8_llama", tmp_path, change)
    assert f"{folder}/model.safetensors holds NaN" in refusal("run", folder, prompt_ids=[1], n=3)
