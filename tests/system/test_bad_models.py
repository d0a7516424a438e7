"""A model that cannot be served gets one message that names the cause, and exit status 2."""

import json
import shutil
import struct

import numpy
import pytest
from folders import copy_model, golden, read_tensors, write_tensors
from harness import MODELS, cli, refusal, run


def refuse(folder, **options):
    return refusal("run", folder, prompt_ids=[1], **options)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("llama", {"model_type": "dbrx"}, '"dbrx" is not supported'),
        ("llama", {"model_type": None}, '"model_type" is missing'),
        ("llama", {"hidden_size": None}, '"hidden_size" is missing'),
        ("llama", {"num_hidden_layers": 10**12}, '"num_hidden_layers" must be a whole number'),
        ("llama", {"rms_norm_eps": "small"}, '"rms_norm_eps" must be a finite number'),
        ("llama", {"num_key_value_heads": 2}, "not a multiple"),
        ("llama", {"hidden_act": "mish"}, '"mish" is not supported'),
        ("llama", {"rope_scaling": {"rope_type": "ntk", "factor": 4}}, '"ntk" is not supported'),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, '"factor" is missing'),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ("llama", {"eos_token_id": "</s>"}, "eos_token_id"),
        ("llama", {"num_hidden_layers": 4}, "lack model.layers.3."),
        ("llama", {"num_hidden_layers": 2}, "holds model.layers.2."),
        ("llama", {"mlp_bias": False}, "gate_proj.bias"),
        ("llama", {"intermediate_size": 300}, "[301, 35], but config.json makes it [300, 35]"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("bloom", {"apply_residual_connection_post_layernorm": True}, "apply_residual_connection"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("codegen", {"rotary_dim": 1000}, "rotate"),
        ("codegen", {"rope_scaling": {"rope_type": "yarn", "factor": 4}}, '"rope_scaling" is not supported'),
        ("mixtral", {"num_experts_per_tok": 5}, '"num_experts_per_tok" must be a whole number from 1 to 4'),
        ("mixtral", {"num_local_experts": 2000}, '"num_local_experts" must be a whole number from 1 to 1024'),
        ("mixtral", {"scoring_func": "sigmoid"}, '"scoring_func"'),
        ("granitemoe", {"intermediate_size": 36}, "[9, 74, 28], but config.json makes it [9, 72, 28]"),
        ("phi3", {"layer_types": ["full_attention", "sliding_attention"]}, "to every layer"),
        ("granite", {"logits_scaling": 0}, '"logits_scaling"'),
        ("qwen3_moe", {"mlp_only_layers": []}, "lack model.layers.3.mlp.gate.weight"),
        ("qwen3_moe", {"mlp_only_layers": "3"}, '"mlp_only_layers"'),
        ("glm4_moe", {"n_group": 5}, "not a multiple"),
        ("glm4_moe", {"n_group": 6, "topk_group": 1}, '"topk_group" leaves fewer'),
        ("glm4_moe", {"use_qk_norm": False}, "_norm.weight, which config.json leaves no place for"),
        ("glm4_moe", {"n_shared_experts": 0}, "shared_experts"),
        ("minimax_m2", {"qk_norm_type": "per_head"}, '"qk_norm_type"'),
        ("gpt_oss", {"swiglu_alpha": 1.0}, '"swiglu_alpha"'),
        ("gpt_oss", {"quantization_config": {"quant_method": "quark"}}, "quark"),
        ("phi3", {"partial_rotary_factor": 1.0}, '"short_factor" must list 4 numbers'),
        ("gemma3", {"attn_logit_softcapping": 50.0}, '"attn_logit_softcapping"'),
        ("gemma3", {"use_bidirectional_attention": True}, '"use_bidirectional_attention"'),
        ("gemma4", {"hidden_size_per_layer_input": 256}, '"hidden_size_per_layer_input"'),
        ("gemma4", {"num_kv_shared_layers": 1}, '"num_kv_shared_layers"'),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, '"per_layer_config"'),
        ("gemma4_moe", {"enable_moe_block": False}, "leaves no place for"),
        ("mistral3", {"model_type": "ministral3"}, '"ministral3" is not supported'),
        ("mistral3", {"rope_parameters": {"llama_4_scaling_beta": 0.1}}, '"llama_4_scaling_beta"'),
    ],
)
def test_configs(tmp_path, name, changes, words):
    assert words in refuse(copy_model(name, tmp_path, **changes))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda raw: None, "No such file"),
        (lambda raw: b"", "incomplete"),
        (lambda raw: raw[:100], "incomplete"),
        (lambda raw: raw[:-1], "incomplete"),
        (lambda raw: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (lambda raw: b"<!DOCTYPE html><html></html>", "web page"),
        (lambda raw: struct.pack("<Q", 2**63) + raw[8:], "limit"),
        (lambda raw: raw.replace(b'"shape":[36]', b'"shape":[37]', 1), "do not agree"),
        (lambda raw: raw.replace(b'"dtype"', b"'dtype'", 1), "JSON"),
    ],
)
def test_damaged_shards(tmp_path, damage, words):
    shard = copy_model("llama3", tmp_path) / "model-00002-of-00003.safetensors"
    damaged = damage(shard.read_bytes())
    shard.unlink()
    if damaged is not None:
        shard.write_bytes(damaged)
    message = refuse(shard.parent, n=2)
    assert words in message and shard.name in message


def test_an_index_may_not_point_outside_the_folder(tmp_path):
    folder = copy_model("llama3", tmp_path)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "../other"}}))
    assert "of this folder" in refuse(folder)


def with_last_weight(tmp_path, tensor, value):
    path = copy_model("codellama", tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    tensors[tensor]["data"][-4:] = struct.pack("<f", value)
    write_tensors(path, tensors)
    return path.parent


def test_a_nan_that_only_the_last_rank_reads(tmp_path):
    tensor = "model.layers.1.mlp.down_proj.weight"
    message = refuse(with_last_weight(tmp_path, tensor, float("nan")), n=4, pp=2, dtype="int8")
    assert "rank 3 on " in message and tensor in message and "NaN" in message


def test_a_weight_too_large_for_fp16_suggests_bf16(tmp_path):
    folder = with_last_weight(tmp_path, "lm_head.weight", 70000)
    assert "--dtype bf16" in refuse(folder)
    assert run(folder, [{"prompt_ids": [1]}], dtype="bf16", max_tokens=1)


def test_a_request_that_overflows_fails_alone(tmp_path):
    folder = with_last_weight(tmp_path, "model.embed_tokens.weight", 1e30)
    lines = '{"prompt_ids": [5, 130]}\n{"prompt_ids": [5, 6]}\n'
    options = {"n": 2, "dtype": "bf16", "max_tokens": 1}
    bad, good = cli("run", folder, input="-", stdin=lines, json=True, expect=1, **options).lines
    assert "overflowed" in bad["error"]
    assert [good] == run(MODELS / "codellama", [{"prompt_ids": [5, 6]}], **options)


def with_scaled(tmp_path, **factors):
    path = copy_model("codellama", tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    for name, factor in factors.items():
        (tensor,) = [entry for key, entry in tensors.items() if ".0." in key and name in key]
        tensor["data"] = (numpy.frombuffer(tensor["data"], "float32") * numpy.float32(factor)).tobytes()
    write_tensors(path, tensors)
    return path.parent


def overflow_of(folder, dtype):
    message = cli("run", folder, prompt_ids=[5, 6], dtype=dtype, quiet=True, expect=1).stderr
    assert "overflowed" in message
    return message


def test_an_overflow_of_the_cache_is_cured_as_advised(tmp_path):
    folder = with_scaled(tmp_path, v_proj=2**24, o_proj=2**-24)  # the same function
    assert "--dtype fp32" in overflow_of(folder, "bf16")
    expected = golden("codellama")["cases"][0]
    (answer,) = run(folder, [{"prompt_ids": expected["prompt_ids"]}], dtype="fp32", max_tokens=4)
    assert answer["token_ids"] == expected["token_ids"][:4]


def test_an_overflow_in_fp32_advises_no_dtype(tmp_path):
    assert "--dtype" not in overflow_of(with_scaled(tmp_path, post_attention_layernorm=1e6), "fp32")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 4, "pp": 4}, "outnumber the model's 3 layers"),
        ({"max_context": 257}, "the model's 256 positions"),
        ({"max_context": 100, "max_input_tokens": 101}, "--max-input-tokens 101"),
        ({"max_context": 100, "kv_tokens": 64}, "--kv-tokens 64"),
        ({"memory": "100K"}, "does not fit"),
        ({"memory": "1M", "kv_tokens": 100000}, "would fit"),
    ],
)
def test_settings_that_cannot_be_met(options, words):
    assert words in refuse(MODELS / "llama", **options)


@pytest.mark.parametrize(("name", "tool"), [("model.tar.gz", "tar -xf"), ("Model.ZIP", "unzip")])
def test_an_archive_is_to_be_unpacked(tmp_path, name, tool):
    (tmp_path / name).write_bytes(b"packed")
    advice = f"{tmp_path / name} is an archive: unpack it with `{tool}`"
    for model in (tmp_path / name, tmp_path):
        assert advice in refusal("run", model, prompt_ids=[1])
        assert advice in refusal("tokenize", model)
    shutil.copy(MODELS / "llama/config.json", tmp_path)
    assert advice in refusal("inspect", tmp_path)
    shutil.copy(MODELS / "llama/model.safetensors", tmp_path)
    cli("inspect", tmp_path)
