"""The names, configs and refusals of Qwen3-Next, Qwen3.5 and Nemotron-H. test_golden.py has their maths."""

import json
import re
import shutil

import layouts
import numpy
import pytest
from folders import copy_model, read_tensors, write_tensors
from harness import FIXTURES, MODELS, cli, refusal

ZERO = {"dtype": "BF16", "shape": [1], "data": bytes(2)}


def saved(folder, out, **options):
    """The bytes of all its weights, which needs no MPI job."""
    cli("reshard", folder, out, **options)
    return [path.read_bytes() for path in sorted(out.glob("*.safetensors"))]


def rewritten(name, tmp_path, change, **config):
    path = copy_model(name, tmp_path, **config) / "model.safetensors"
    write_tensors(path, change(read_tensors(path)))
    return path.parent


def stack_experts(tensors):
    for name in [name for name in tensors if re.search(r"experts\.0\.(up|down)_proj", name)]:
        start, matrix = re.fullmatch(r"(.*)0\.(\w+)_proj\.weight", name).groups()
        halves = ["gate", "up"] if matrix == "up" and f"{start}0.gate_proj.weight" in tensors else [matrix]
        count = sum(each.startswith(start) and each.endswith(f"{matrix}_proj.weight") for each in tensors)
        parts = [tensors.pop(f"{start}{e}.{half}_proj.weight") for e in range(count) for half in halves]
        rows, columns = parts[0]["shape"]
        tensors[f"{start}{'_'.join(halves)}_proj"] = {
            "dtype": "BF16",
            "shape": [count, len(halves) * rows, columns],
            "data": b"".join(part["data"] for part in parts),
        }
    assert any(name.endswith("experts.down_proj") for name in tensors)
    return tensors


def with_prefix(old, new):
    def change(tensors):
        assert any(name.startswith(old) for name in tensors)
        return {re.sub(f"^{re.escape(old)}", new, name): tensor for name, tensor in tensors.items()}

    return change


AS_A_LIST = {
    "hybrid_override_pattern": None,
    "num_hidden_layers": None,
    "layers_block_type": ["linear_attention", "mlp", "full_attention", "mamba", "moe"],
    "time_step_limit": [0.0, {"__float__": "Infinity"}],
}


@pytest.mark.parametrize(
    ("name", "change", "config"),
    [
        ("qwen3_5_moe", stack_experts, {}),
        ("qwen3_5", with_prefix("model.", "model.language_model."), {}),
        ("nemotron_h", stack_experts, {"time_step_limit": [0, float("inf")]}),
        ("nemotron_h", with_prefix("backbone.", "model."), AS_A_LIST),
        ("nemotron_h", with_prefix("backbone.embeddings.", "backbone.embedding."), {}),
    ],
)
def test_other_spellings_hold_the_same_weights(name, change, config, tmp_path):
    folder = rewritten(name, tmp_path, change, **config)
    assert saved(folder, tmp_path / "found") == saved(MODELS / name, tmp_path / "expected")


@pytest.mark.parametrize("name", ["qwen3_next", "qwen3_5_moe", "nemotron_h"])
def test_prediction_layers_and_vision_are_passed_over(name, tmp_path):
    stored = read_tensors(MODELS / name / "model.safetensors")
    vision = {each for each in stored if each.startswith("model.visual.")}
    extras = {"mtp.fc.weight": ZERO, "mtp.layers.0.norm.weight": ZERO}
    if name == "nemotron_h":  # ModelOpt's scales for a KV cache in fp8
        extras |= {f"backbone.layers.2.mixer.{letter}_proj.{letter}_scale": ZERO for letter in "kv"}
    described = cli("inspect", rewritten(name, tmp_path, lambda tensors: tensors | extras), json=True).json
    assert set(described["passed_over"]) == vision | set(extras)
    assert described["parameters"] == sum(len(stored[each]["data"]) // 2 for each in set(stored) - vision)


def test_inspect_keeps_the_recurrent_heads_apart_from_attention_s():
    described = cli("inspect", MODELS / "qwen3_5_moe", json=True).json
    assert (described["heads"], described["kv_heads"]) == (4, 2)
    sizes = {"heads": 6, "key_heads": 2, "key_size": 9, "value_size": 11}
    assert described["recurrent"] == {"rule": "gated delta", "layers": 1, **sizes}
    text = cli("inspect", MODELS / "nemotron_h").stdout
    assert "MLP 135, 6 heads (2 KV)" in text and "Mamba-2 in 2 layers, with 6 heads (3 key)" in text


def test_small_matrices_in_floats_leave_the_codes_beside_them_as_they_are(tmp_path):
    folder = FIXTURES / "quantized/awq_qwen3_next"
    cli("reshard", folder, tmp_path / "out")
    names = " ".join(read_tensors(tmp_path / "out/shard-0000.safetensors"))
    assert "layers.0.recurrent_value.codes" in names and "layers.0.recurrent_step.weight" in names
    shutil.copy(folder / "config.json", tmp_path)
    from_files, from_config = (cli("plan", at, json=True).json["ranks"] for at in (folder, tmp_path))
    assert from_config == from_files


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "gptq", "bits": 4, "group_size": 32, "dynamic": {"-:.*linear_attn.*": {}}},
        {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["model.language_model.layers.0.lin*"]},
    ],
)
def test_a_plan_from_the_config_leaves_floats_only_in_the_layers_named(settings, tmp_path):
    def stage_bytes(**changes):
        config = json.loads((FIXTURES / "minifloats/fp8_qwen3_5_moe/config.json").read_text())
        layouts.write_json(tmp_path / "config.json", config | {"quantization_config": settings | changes})
        return [rank["weight_bytes"] for rank in cli("plan", tmp_path, n=2, pp=2, json=True).json["ranks"]]

    with_floats, without = stage_bytes(), stage_bytes(dynamic=None, ignore=None)
    assert with_floats[0] > without[0] and with_floats[1] == without[1]


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("qwen3_next", {"hidden_act": "gelu"}, '"hidden_act": "gelu" is not supported'),
        ("qwen3_next", {"linear_num_key_heads": 4}, 'not a multiple of the 4 in "linear_num_key_heads"'),
        ("qwen3_next", {"linear_key_head_dim": 257}, '"linear_key_head_dim" must be a whole number'),
        ("qwen3_next", {"linear_conv_kernel_dim": 9}, "from 2 to 8"),
        ("qwen3_next", {"linear_conv_kernel_dim": 3}, "[102, 1, 4], but config.json makes it [102, 1, 3]"),
        ("qwen3_next", {"full_attention_interval": 3}, "lack model.layers.1.linear_attn.in_proj_qkvz"),
        ("qwen3_5", {"output_gate_type": "sigmoid"}, '"output_gate_type"'),
        ("qwen3_5", {"attn_output_gate": False}, '"attn_output_gate"'),
        ("qwen3_5", {"layer_types": ["indexed_attention"] * 3}, '"indexed_attention"'),
        ("qwen3_5", {"layer_types": ["full_attention"]}, "must list the 3 layers"),
        ("qwen3_5_moe", {"norm_topk_prob": False}, '"norm_topk_prob"'),
        ("nemotron_h", {"hybrid_override_pattern": "M-*MG"}, "only the letters"),
        ("nemotron_h", {"hybrid_override_pattern": ""}, "must list from 1 to 1024 layers"),
        ("nemotron_h", {"hybrid_override_pattern": "M-*M"}, "holds backbone.layers.4."),
        ("nemotron_h", {"layers_block_type": ["mamba", "conv"]}, '"conv"'),
        ("nemotron_h", {"n_groups": 4}, 'not a multiple of the 4 in "n_groups"'),
        ("nemotron_h", {"time_step_limit": [0.001, 100]}, '"time_step_limit"'),
        ("nemotron_h", {"mamba_hidden_act": "relu"}, '"mamba_hidden_act"'),
        ("nemotron_h", {"n_shared_experts": 2}, '"n_shared_experts"'),
        ("nemotron_h", {"sliding_window": 64}, '"sliding_window"'),
        ("nemotron_h", {"use_conv_bias": False}, "conv1d.bias, which config.json leaves no place for"),
    ],
)
def test_configs_that_do_not_fit_are_refused(name, changes, words, tmp_path):
    assert words in refusal("inspect", copy_model(name, tmp_path, **changes))


@pytest.mark.parametrize(
    "model_type", ["qwen4_exp", "kimi_linear", "glm5_next", "minimax_m3_vl", "llama4", "deepseek_v41"]
)
def test_families_that_need_other_blocks_are_refused_with_the_whole_list(model_type, tmp_path):
    layouts.write_json(tmp_path / "config.json", {"model_type": model_type})
    message = refusal("plan", tmp_path)
    assert f'"{model_type}" is not supported' in message
    listed = set(message.partition("These are: ")[2].strip().split(", "))
    assert listed >= {json.loads(path.read_text())["model_type"] for path in MODELS.glob("*/config.json")}


def test_quantize_refuses_recurrent_layers(tmp_path):
    message = refusal("quantize", MODELS / "qwen3_5", tmp_path / "out", calibration=FIXTURES / "tiny.txt")
    assert "qwen3_5_text, which has recurrent layers" in message


def test_lora_on_a_convolution_is_refused(tmp_path):
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["conv1d"]}
    layouts.write_json(tmp_path / "adapter_config.json", config)
    module = "base_model.model.model.layers.0.linear_attn.conv1d"
    factors = {f"{module}.lora_{letter}.weight": numpy.ones((2, 1, 4), "float32") for letter in "AB"}
    layouts.write_safetensors(factors, tmp_path / "adapter_model.safetensors")
    assert "LoRA on a convolution" in refusal("inspect", MODELS / "qwen3_next", adapter=tmp_path)


@pytest.mark.parametrize("name", ["qwen3_5", "nemotron_h"])
@pytest.mark.parametrize(
    ("family", "write"),
    [
        ("llama", layouts.write_meta),
        ("llama", lambda model, folder: layouts.write_megatron(model, folder, 1, 1)),
        ("bloom", lambda model, folder: layouts.write_megatron_deepspeed(model, folder, 1)),
        ("bloom", lambda model, folder: layouts.write_deepspeed(model, folder, 1)),
    ],
)
def test_other_layouts_do_not_take_their_configs(name, family, write, tmp_path):
    """The embedding fits, so it is the layers that are refused."""
    write(layouts.random_model(family, 32, 4, 48, 3, 64), tmp_path)
    config = json.loads((MODELS / name / "config.json").read_text())
    sizes = {"hidden_size": 32, "vocab_size": 64, "hybrid_override_pattern": "M*-"}
    layouts.write_json(tmp_path / "config.json", config | sizes)
    assert re.search(f"{name}|no place for", refusal("inspect", tmp_path))
