"""Every stored tensor is used, refused by name, or listed as passed over."""

import json

import layouts
import numpy
import pytest
from folders import copy_model, golden, read_tensors, write_tensors
from harness import MODELS, cli, refusal

FOUR_FLOATS = {"dtype": "F32", "shape": [4], "data": bytes(16)}


def with_tensors(tmp_path, model, *names, **config):
    path = copy_model(model, tmp_path, **config) / "model.safetensors"
    write_tensors(path, read_tensors(path) | dict.fromkeys(names, FOUR_FLOATS))
    return path.parent


def refusals(folder):
    return refusal("run", folder, prompt_ids=[1], n=2), refusal("inspect", folder, json=True)


def test_qwen3_s_weights_are_no_llama(tmp_path):
    for message in refusals(copy_model("qwen3", tmp_path, model_type="llama")):
        assert "layers.0.self_attn.k_norm.weight" in message and "no place" in message


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("codellama", "model.layers.1.self_attn.sinks"),
        ("codellama", "model.layers.0.mlp.up_proj.weight_scale_inv"),
        ("codellama", "model.layers.0.mlp.up_proj.lora_A.weight"),
        ("codellama", "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"),
        ("codellama", "layers.0.post_feedforward_layernorm.weight"),
        ("codellama", "model.layers.7.input_layernorm.weight"),
        ("codellama", "model.embed_tokens.weight_scale"),
        ("codellama", "lm_head.bias"),
        ("gpt2", "transformer.h.0.crossattention.c_attn.weight"),
    ],
)
def test_a_tensor_inside_the_text_model_is_refused(tmp_path, model, name):
    for message in refusals(with_tensors(tmp_path, model, name)):
        assert name in message


def test_what_is_no_part_of_the_text_model_is_listed(tmp_path):
    names = [f"vision_tower.encoder.layers.{layer}.mlp.fc1.weight" for layer in (0, 1, 12)]
    names += ["v_head.summary.weight", "model.mtp_layers.0.input_proj.weight"]
    names += ["model.layers.0.self_attn.rotary_emb.inv_freq"]
    folder = with_tensors(tmp_path, "codellama", *names)
    assert sorted(cli("inspect", folder, json=True).json["passed_over"]) == sorted(names)
    assert "vision_tower.encoder.layers.*.mlp.fc1.weight (3)" in cli("inspect", folder).stdout

    expected = golden("codellama")["cases"][0]
    result = cli("run", folder, prompt_ids=expected["prompt_ids"], dtype="fp32", max_tokens=4, json=True)
    assert result.json["token_ids"] == expected["token_ids"][:4]


def test_prediction_heads_may_be_stored_as_further_layers(tmp_path):
    layers = json.loads((MODELS / "codellama/config.json").read_text())["num_hidden_layers"]
    head, beyond = (f"model.layers.{layer}.eh_proj.weight" for layer in (layers, layers + 1))
    folder = with_tensors(tmp_path / "a", "codellama", head, num_nextn_predict_layers=1)
    assert cli("inspect", folder, json=True).json["passed_over"] == [head]
    for message in refusals(
        with_tensors(tmp_path / "b", "codellama", head, beyond, num_nextn_predict_layers=1)
    ):
        assert beyond in message


def test_a_layer_too_many_is_no_prediction_head_where_those_are_stored_apart(tmp_path):
    folder = copy_model("deepseek_v4", tmp_path, num_hidden_layers=2, num_nextn_predict_layers=1)
    assert "holds model.layers.2." in refusal("inspect", folder)


@pytest.mark.parametrize(
    ("model", "dropped_prefix", "name"),
    [
        ("deepseek_v4", "model.", "layers.1.attn.wkv.weight"),
        ("deepseek_v4", "model.", "norm.weight"),
        ("qwen3_5_moe", "", "model.language_model.layers.0.linear_attn.A_log"),
        ("qwen3_5_moe", "", "lm_head.weight"),
        ("deepseek_v3", "", "model.layers.1.mlp.shared_experts.up_proj.weight"),
        ("deepseek_v3", "", "model.layers.0.self_attn.q_proj.weight"),
    ],
)
def test_a_missing_tensor_is_named_as_its_folder_would_have_it(tmp_path, model, dropped_prefix, name):
    path = copy_model(model, tmp_path) / "model.safetensors"
    tensors = {each.removeprefix(dropped_prefix): tensor for each, tensor in read_tensors(path).items()}
    del tensors[name]
    write_tensors(path, tensors)
    assert f"lack {name}, which" in refusal("inspect", path.parent)


def test_a_name_stays_text(tmp_path):
    listed = cli("inspect", with_tensors(tmp_path, "codellama", "head\x1b[2J\ndamage none")).stdout
    assert "\x1b" not in listed and "\ndamage none" not in listed


@pytest.mark.parametrize(
    ("family", "name", "write", "options"),
    [
        ("llama", "layers.1.input_layernorm.gate", layouts.write_bins, {"files": 2}),
        ("llama", "layers.1.input_layernorm.gate", layouts.write_meta, {"tp": 2}),
        ("bloom", "h.1.input_layernorm.gate", layouts.write_deepspeed, {"tp": 2}),
        ("bloom", "h.1.input_layernorm.gate", layouts.write_megatron_deepspeed, {"tp": 2}),
        ("llama", "layers.1.input_layernorm.gate", layouts.write_megatron, {"tp": 2, "pp": 2}),
        ("llama", "layers.1.input_layernorm.gate", layouts.write_megatron, {"tp": 1, "pp": 2, "core": True}),
    ],
)
def test_every_layout_accounts_for_its_layers(tmp_path, family, name, write, options):
    model = layouts.random_model(family, hidden=16, heads=2, mlp=64, layers=2, vocabulary=20)
    model.tensors[name] = numpy.ones(16, "float16")
    write(model, tmp_path, **options)
    message = refusal("run", tmp_path, prompt_ids=[1])
    assert "gate, which" in message and "no place" in message
