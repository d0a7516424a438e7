"""DeepSeek, Kimi and GLM-5. The golden, same-bits and CUDA tests hold them to what any family must do."""

import json
import shutil
import struct
import sys

import numpy
import pytest
from folders import copy_model, golden, read_tensors, write_tensors
from harness import BIN, FIXTURES, MODELS, ROOT, SANITIZE, Process, refusal, run
from layouts import write_json
from pytest import approx

YARN = {"rope_type": "yarn", "factor": 40, "original_max_position_embeddings": 64, "beta_fast": 3}
V4_AS_TRANSFORMERS_SAVES_IT = {
    "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 21},
    "mlp_layer_types": ["hash_moe", "hash_moe", "moe"],
    "partial_rotary_factor": 6 / 19,
    "rope_parameters": {
        "main": {"rope_type": "default", "rope_theta": 70},
        "compress": YARN | {"rope_theta": 400, "attention_factor": 1.0},
    },
} | dict.fromkeys(
    ["compress_ratios", "compress_rate_hca", "num_hash_layers", "qk_rope_head_dim", "rope_scaling"]
)
NO_PERIOD = {"index_topk_freq": None, "index_skip_topk_offset": None}


def scores(folder, name, **options):
    request = {"prompt_ids": golden(name)["cases"][-1]["prompt_ids"], "max_tokens": 0}
    return run(folder, [request], dtype="fp32", prompt_logprobs=True, **options)[0]["prompt_logprobs"]


def check_against_transformers(folder, name, **options):
    assert scores(folder, name, **options) == approx(golden(name)["cases"][-1]["prompt_logprobs"], abs=2e-4)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("glm_moe_dsa", NO_PERIOD | {"index_topk_pattern": "FSSF", "layer_types": ["indexed_attention"] * 4}),
        ("glm_moe_dsa", NO_PERIOD | {"indexer_types": ["full", "shared", "shared", "full"]}),
        ("deepseek_v4", V4_AS_TRANSFORMERS_SAVES_IT),
    ],
)
def test_other_spellings_of_a_config(name, changes, tmp_path):
    check_against_transformers(copy_model(name, tmp_path, **changes), name)


def test_channels_may_rotate_in_halves(tmp_path):
    """With each head's last six rows reordered to suit, it is the same model."""
    path = copy_model("deepseek_v3", tmp_path, rope_interleave=False) / "model.safetensors"
    tensors = read_tensors(path)
    for name, tensor in tensors.items():
        if name.endswith(("q_proj.weight", "with_mqa.weight")):
            heads = 7 if "q_proj" in name else 1
            rows = numpy.frombuffer(tensor["data"], numpy.uint16).reshape(heads, -1, tensor["shape"][1])
            rows[:, -6:] = rows[:, [-6, -4, -2, -5, -3, -1]]
    write_tensors(path, tensors)
    check_against_transformers(path.parent, "deepseek_v3")


def test_a_shared_choice_crosses_two_boundaries_between_stages():
    alone = scores(MODELS / "glm_moe_dsa", "glm_moe_dsa")
    assert scores(MODELS / "glm_moe_dsa", "glm_moe_dsa", n=5, pp=4, max_batch_tokens=13) == alone


V4_MODULES = {
    ".indexer.compressor.": ".compressor.indexer.",
    ".indexer.wq_b": ".compressor.indexer.q_b_proj",
    ".indexer.weights_proj": ".compressor.indexer.scorer.weights_proj",
    "attn.norm.": "attn.kv_norm.",
    "compressor.norm.": "compressor.kv_norm.",
    "indexer.norm.": "indexer.kv_norm.",
    ".attn.": ".self_attn.",
    ".ffn.": ".mlp.",
    "head.weight": "lm_head.weight",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "hc_attn_": "attn_hc.",
    "hc_ffn_": "ffn_hc.",
    "attn_sink": "sinks",
    ".ape": ".position_bias",
    "wq_a": "q_a_proj",
    "wq_b": "q_b_proj",
    "wkv": "kv_proj",
    "wgate": "gate_proj",
    "wo_a": "o_a_proj",
    "wo_b": "o_b_proj",
    "q_norm": "q_a_norm",
    "gate.bias": "gate.e_score_correction_bias",
    "shared_experts.w1": "shared_experts.gate_proj",
    "shared_experts.w2": "shared_experts.down_proj",
    "shared_experts.w3": "shared_experts.up_proj",
}
TABLE = "model.layers.1.ffn.gate.tid2eid"


def test_v4_under_the_names_of_transformers_modules_and_with_a_table_in_32_bits(tmp_path):
    path = copy_model("deepseek_v4", tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    ids = numpy.frombuffer(tensors[TABLE]["data"], numpy.int64)
    tensors[TABLE] |= {"dtype": "I32", "data": ids.astype(numpy.int32).tobytes()}
    for old, new in V4_MODULES.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    write_tensors(path, tensors)
    check_against_transformers(path.parent, "deepseek_v4")


def test_kimi_k2_is_the_text_model_of_k25(tmp_path):
    source, case = MODELS / "kimi_k25", golden("kimi_k25")["far"]
    write_json(tmp_path / "config.json", json.loads((source / "config.json").read_text())["text_config"])
    tensors = {
        name.removeprefix("language_model.").replace(".blocks.", ".layers."): tensor
        for name, tensor in read_tensors(source / "model.safetensors").items()
        if name.startswith("language_model.")
    }
    write_tensors(tmp_path / "model.safetensors", tensors)
    request = {"prompt_ids": list(bytes.fromhex(case["prompt"])), "max_tokens": 0}
    (answer,) = run(tmp_path, [request], dtype="fp32", prompt_logprobs=True)
    assert answer["prompt_logprobs"][:: case["stride"]] == approx(case["prompt_logprobs"], abs=2e-4)


def test_kimi_k25_as_transformers_saves_it(tmp_path):
    folder = shutil.copytree(FIXTURES / "quantized/ct_int4_kimi_k25", tmp_path / "copy")
    config, case = (json.loads((folder / name).read_text()) for name in ("config.json", "golden.json"))
    config["quantization_config"] = config["text_config"].pop("quantization_config")
    config["text_config"]["model_type"] = "deepseek_v3"
    write_json(folder / "config.json", config)
    path = folder / "model.safetensors"
    tensors = {name.replace(".layers.", ".blocks."): tensor for name, tensor in read_tensors(path).items()}
    write_tensors(path, tensors)
    (answer,) = run(
        folder, [{"prompt_ids": case["prompt_ids"]}], max_tokens=0, dtype="fp32", prompt_logprobs=True
    )
    assert answer["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=2e-4)

    surplus = "language_model.model.blocks.0.self_attn.q_norm.weight"
    write_tensors(path, tensors | {surplus: tensors["language_model.model.norm.weight"]})
    assert f"holds {surplus}, which" in refusal("inspect", folder)


@pytest.mark.parametrize(
    ("dtype", "last", "words"),
    [
        ("I64", 5, "names expert 5, but the layer has 5"),
        ("I64", -1, "names expert -1,"),
        ("I64", 1 << 32, "names expert 4294967296,"),
        ("F64", 0, "has the type F64"),
    ],
)
def test_a_bad_table_of_experts_is_refused(dtype, last, words, tmp_path):
    path = copy_model("deepseek_v4", tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    tensors[TABLE]["dtype"] = dtype
    tensors[TABLE]["data"][-8:] = struct.pack("<q", last)
    write_tensors(path, tensors)
    assert f"{TABLE} in {path} {words}" in refusal("inspect", path.parent)


@pytest.mark.parametrize(
    ("name", "surplus"),
    [
        ("deepseek_v3", "model.layers.1.mlp.gate.bias"),
        ("deepseek_v4", "model.layers.0.ffn.gate.bias"),
        ("deepseek_v4", "embed.bias_table"),
        ("glm_moe_dsa", "model.layers.1.self_attn.indexer.wk.weight"),
    ],
)
def test_a_tensor_that_the_config_has_no_place_for_is_refused(name, surplus, tmp_path):
    path = copy_model(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    write_tensors(path, tensors | {surplus: tensors["model.norm.weight"]})
    assert f"holds {surplus}, which" in refusal("inspect", path.parent)


REFUSED = {
    "deepseek_v3": {
        "attention_bias": True,
        "topk_method": "group_limited_greedy",
        "scoring_func": "softmax",
        "moe_layer_freq": 2,
        "norm_topk_prob": None,
        "rope_interleave": None,
        "num_key_value_heads": 1,
        "partial_rotary_factor": 0.5,
        "kv_lora_rank": 1019,
        "qk_nope_head_dim": 1019,
        "qk_rope_head_dim": 0,
    },
    "glm_moe_dsa": {
        "q_lora_rank": None,
        "index_topk": 8193,
        "index_n_heads": 129,
        "index_head_dim": 4,
        "index_topk_pattern": "FSS",
        "index_skip_topk_offset": 0,
        "indexer_types": ["full", "shared", "shared", "none"],
        "layer_types": ["linear_attention"] * 4,
        "mlp_layer_types": ["dense"],
    },
    "deepseek_v4": {
        "compress_ratios": [0, 4, 2],
        "compress_rate_hca": 1025,
        "compress_rates": 4,
        "head_dim": 1025,
        "index_head_dim": 257,
        "o_groups": 4,
        "hc_mult": 9,
        "hc_sinkhorn_iters": 101,
        "num_key_value_heads": 2,
        "n_shared_experts": 2,
        "norm_topk_prob": False,
        "mlp_bias": True,
        "sliding_window": None,
        "rope_parameters": {"main": {"rope_type": "default"}},
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_built_is_refused_by_name(name, tmp_path):
    for key, value in REFUSED[name].items():
        assert f'"{key}"' in refusal("plan", copy_model(name, tmp_path / key, **{key: value}))


def test_quantize_refuses_latents_even_without_experts(tmp_path):
    folder = copy_model("deepseek_v3", tmp_path, num_hidden_layers=1)  # the other is then for predictions
    message = refusal("quantize", folder, tmp_path / "out", calibration=FIXTURES / "tiny.txt")
    assert "does not handle deepseek_v3, which has latent attention" in message


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers make it slow")
def test_a_checkpoint_of_deepseek_v3_s_full_size_opens():
    result = Process([sys.executable, "-B", ROOT / "bench/open_deepseek.py", "--programs", BIN]).wait()
    assert "163 files, 91,991 tensors, 671,026,419,200 parameters" in result.stdout, result.stderr
