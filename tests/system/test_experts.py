"""Mixtures of experts. The golden, same-bits and CUDA tests hold them to what any family must do."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from folders import WITH_EXPERTS, copy_model, golden, read_tensors, write_hollow, write_tensors
from harness import FIXTURES, MODELS, ROOT, SANITIZE, Cluster, cli, refusal, run
from layouts import renamed
from pytest import approx

GIB = 1 << 30


def scores(folder, name, **options):
    request = {"prompt_ids": golden(name)["cases"][-1]["prompt_ids"], "prompt_logprobs": True}
    return run(folder, [request], max_tokens=2, **options)


def stack_experts(tensors, gate, up, down):
    """[expert][gate, up][row][column] and [expert][row][column], as transformers 5 holds them."""
    for first in [name for name in tensors if name.endswith(f".experts.0.{down}.weight")]:
        module = first.partition(".0." + down)[0]
        count = sum(bool(re.fullmatch(rf"{module}\.\d+\.{down}\.weight", name)) for name in tensors)
        for stacked, parts in {"gate_up_proj": [gate, up], "down_proj": [down]}.items():
            pieces = [tensors.pop(f"{module}.{i}.{part}.weight") for i in range(count) for part in parts]
            rows, columns = pieces[0]["shape"]
            data = b"".join(piece["data"] for piece in pieces)
            tensors[f"{module}.{stacked}"] = pieces[0] | {
                "shape": [count, len(parts) * rows, columns],
                "data": data,
            }


MIXTRAL_NAMES = (("w1", "w3", "w2"), {"block_sparse_moe": "mlp"})
QWEN_NAMES = (("gate_proj", "up_proj", "down_proj"), {})
GRANITE_RENAMES = {
    "input_linear.weight": "experts.gate_up_proj",
    "output_linear.weight": "experts.down_proj",
    "router.layer": "router",
}


@pytest.mark.parametrize(
    ("name", "matrices", "renames"),
    [
        ("mixtral", *MIXTRAL_NAMES),
        ("minimax_m2", *MIXTRAL_NAMES),
        ("qwen3_moe", *QWEN_NAMES),
        ("glm4_moe", *QWEN_NAMES),
        ("granitemoe", None, GRANITE_RENAMES),
    ],
)
def test_the_names_that_transformers_5_holds_give_the_same_bits(name, matrices, renames, tmp_path):
    path = copy_model(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    if matrices:
        stack_experts(tensors, *matrices)
    tensors = {renamed(key, renames): tensor for key, tensor in tensors.items()}
    assert any(key.endswith("experts.gate_up_proj") for key in tensors)
    write_tensors(path, tensors)
    assert scores(path.parent, name, n=2, dtype="int4") == scores(MODELS / name, name, dtype="int4")


def test_gemma_s_experts_may_be_stored_one_by_one(tmp_path):
    path = copy_model("gemma4_moe", tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    for name in [name for name in tensors if ".experts." in name]:
        stacked, parts = tensors.pop(name), ["gate", "up"] if "gate_up" in name else ["down"]
        experts, rows, columns = stacked["shape"]
        pieces = numpy.frombuffer(stacked["data"], "<u2").reshape(experts * len(parts), -1)
        for piece, (expert, part) in zip(pieces, itertools.product(range(experts), parts), strict=True):
            own = f"{name.rpartition('.')[0]}.{expert}.{part}_proj.weight"
            tensors[own] = stacked | {"shape": [rows // len(parts), columns], "data": piece.tobytes()}
    write_tensors(path, tensors)
    assert scores(path.parent, "gemma4_moe", n=2) == scores(MODELS / "gemma4_moe", "gemma4_moe")


def write_packed_experts(folder, spared):
    """Gives the experts, but for `spared`, random int8 codes. Returns the same model in floats."""
    plain = shutil.copytree(folder, folder.with_name("plain"))
    packed, floats = read_tensors(folder / "model.safetensors"), read_tensors(plain / "model.safetensors")
    dice = numpy.random.default_rng(0)
    for name in [name for name in packed if ".experts." in name and spared not in name]:
        rows, columns = shape = packed[name]["shape"]
        codes = dice.integers(-127, 128, shape, "i1")
        scales = (dice.uniform(1, 2, (rows, 1)) / 100 / columns**0.5).astype("<f4")
        packed[name] = {"dtype": "I8", "shape": shape, "data": codes.tobytes()}
        packed[name + "_scale"] = {"dtype": "F32", "shape": [rows, 1], "data": scales.tobytes()}
        floats[name] = {"dtype": "F32", "shape": shape, "data": (codes * scales).tobytes()}
    write_tensors(folder / "model.safetensors", packed)
    write_tensors(plain / "model.safetensors", floats)
    return plain


@pytest.mark.parametrize("spared", ["none", "layers.1.mlp.experts.2.up"])
def test_experts_from_another_quantizer(spared, tmp_path):
    weights = {"num_bits": 8, "type": "int", "strategy": "channel", "symmetric": True}
    method = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }
    folder = copy_model("qwen3_moe", tmp_path)
    plain = write_packed_experts(folder, spared)
    (folder / "config.json").write_text(
        json.dumps(json.loads((plain / "config.json").read_text()) | {"quantization_config": method})
    )
    assert scores(folder, "qwen3_moe", n=3, dtype="fp32") == scores(plain, "qwen3_moe", dtype="fp32")
    assert scores(folder, "qwen3_moe", n=3) == scores(folder, "qwen3_moe")
    log = cli("run", folder, prompt_ids=[5], max_tokens=1, json=True).stderr
    assert "in int8" in log and ("the experts of layer 1, and of 0 more" in log) == (spared != "none")


@pytest.mark.parametrize(
    ("change", "words"), [("drop", "lack model.layers.1."), ("add", "leaves no place for")]
)
def test_an_expert_too_few_or_too_many_is_named(change, words, tmp_path):
    path = copy_model("mixtral", tmp_path) / "model.safetensors"
    tensors, name = read_tensors(path), "model.layers.1.block_sparse_moe.experts.{}.w3.weight"
    if change == "drop":
        del tensors[name.format(3)]
    else:
        tensors[name.format(4)] = tensors[name.format(3)]
    write_tensors(path, tensors)
    message = refusal("inspect", path.parent, quick=True)
    assert words in message and name.format(3 if change == "drop" else 4) in message


@pytest.mark.parametrize(
    "options", [{"n": 3, "dtype": "bf16"}, {"n": 1, "dtype": "int8"}], ids=["bf16", "int8"]
)
@pytest.mark.parametrize("name", ["mixtral", "glm4_moe"])
def test_a_router_that_overflows_fails_only_its_request(name, options, tmp_path):
    """The router's row is so large that it overflows on the larger of its inputs, and nothing else does."""
    path = copy_model(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    last = max(key for key in tensors if key.endswith(".gate.weight"))
    tensors[last]["data"][:6] = (numpy.array([3e38] * 3, "<f4").view("<u4") >> 16).astype("<u2").tobytes()
    write_tensors(path, tensors)
    requests = [{"prompt_ids": [token]} for token in range(3, 40)]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    answers = cli(
        "run", path.parent, input="-", stdin=lines, json=True, max_tokens=1, expect=1, **options
    ).lines
    failed = [answer for answer in answers if "error" in answer]
    assert 0 < len(failed) < len(answers) and all("overflowed" in answer["error"] for answer in failed)
    others = [request for request, answer in zip(requests, answers, strict=True) if "error" not in answer]
    assert run(path.parent, others, max_tokens=1, **options) == [
        answer for answer in answers if "error" not in answer
    ]


def test_a_router_stays_in_fp32_in_saved_shards(tmp_path):
    cli("reshard", MODELS / "gpt_oss", tmp_path / "out", dtype="int4", tp=2)
    tensors = {
        name: t for path in (tmp_path / "out").glob("*.safetensors") for name, t in read_tensors(path).items()
    }
    assert tensors["layers.1.router.weight[0:5,0:23]"]["dtype"] == "F32"
    assert tensors["layers.1.expert_down.4.codes[0:23,128:137]"]["dtype"] == "U8"


@pytest.mark.parametrize("name", WITH_EXPERTS)
def test_inspect_counts_the_parameters_that_the_files_hold(name):
    tensors = read_tensors(MODELS / name / "model.safetensors")
    described = cli("inspect", MODELS / name, json=True).json
    assert described["parameters"] == sum(len(tensor["data"]) // 2 for tensor in tensors.values())
    assert described["damage"] is None and described["active_parameters"] < described["parameters"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("qwen3_moe", "has experts"),
        ("gemma4", "norms after its blocks"),
        ("mistral3", "besides its text model"),
    ],
)
def test_quantize_refuses_by_name_what_it_cannot_do(name, words, tmp_path):
    message = refusal("quantize", MODELS / name, tmp_path / "out", calibration=FIXTURES / "tiny.txt")
    assert words in message and name in message and not (tmp_path / "out").exists()


# ---- Real sizes ----


def sizes(model_type, layers, hidden, heads, kv_heads, head_size, vocabulary, **more):
    keys = [
        "num_hidden_layers",
        "hidden_size",
        "num_attention_heads",
        "num_key_value_heads",
        "head_dim",
        "vocab_size",
    ]
    values = (layers, hidden, heads, kv_heads, head_size, vocabulary)
    return {
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        **dict(zip(keys, values, strict=True)),
        **more,
    }


GEMMA_TEXT = sizes("gemma3_text", 62, 5376, 32, 16, 128, 262208, intermediate_size=21504, sliding_window=1024)
# Each with the parameters that its makers publish.
LARGE_MODELS = {
    "Qwen3-235B": (
        sizes("qwen3_moe", 94, 4096, 64, 4, 128, 151936, num_experts=128, moe_intermediate_size=1536),
        235e9,
    ),
    "gpt-oss-120b": (
        sizes("gpt_oss", 36, 2880, 64, 8, 64, 201088, num_local_experts=128, intermediate_size=2880),
        116.8e9,
    ),
    "GLM-4.5": (
        sizes(
            "glm4_moe",
            92,
            5120,
            96,
            8,
            128,
            151552,
            n_routed_experts=160,
            moe_intermediate_size=1536,
            intermediate_size=12288,
            first_k_dense_replace=3,
        ),
        355e9,
    ),
    "Gemma-3-27B": ({"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": GEMMA_TEXT}, 27e9),
}


@pytest.mark.parametrize("name", LARGE_MODELS)
def test_a_large_model_on_two_hosts_of_eight_gpus(name, tmp_path):
    config, parameters = LARGE_MODELS[name]
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = cli("plan", tmp_path, n=16, hosts=2, gpu_memory="80G", json=True).json
    assert (plan["fits"], plan["tp"], plan["pp"]) == (True, 8, 2)
    weights = [rank["weight_bytes"] for rank in plan["ranks"]]
    # Ranks hold copies of the routers, in fp32, of some KV heads, and of Gemma's tied embedding.
    assert 0.99 < sum(weights) / (2 * parameters) < 1.06
    assert max(weights) < 1.04 * min(weights)
    assert (
        max(rank["weight_bytes"] + rank["kv_bytes"] + rank["work_bytes"] for rank in plan["ranks"])
        <= 72 * GIB
    )
    assert not cli("plan", tmp_path, gpu_memory="40G", json=True).json["fits"]


def test_a_checkpoint_of_100000_tensors_opens_and_is_saved_again(tmp_path):
    layers, experts, width = 34, 1000, 4
    config = sizes(
        "mixtral", layers, width, 1, 1, width, 8, num_local_experts=experts, intermediate_size=width
    )
    square = [f"self_attn.{name}_proj" for name in "qkvo"]
    square += [f"block_sparse_moe.experts.{i}.w{j}" for i in range(experts) for j in (1, 2, 3)]
    layer = dict.fromkeys(square, [width, width]) | {"block_sparse_moe.gate": [experts, width]}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], [width])
    shapes = {
        f"model.layers.{i}.{name}.weight": shape for i in range(layers) for name, shape in layer.items()
    }
    shapes |= {
        "model.norm.weight": [width],
        "model.embed_tokens.weight": [8, width],
        "lm_head.weight": [8, width],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    size = write_hollow(tmp_path / "model.safetensors", shapes)
    assert len(shapes) > 100_000
    cli("reshard", tmp_path, tmp_path / "saved", tp=2, threads=1)
    assert cli("inspect", tmp_path / "saved", quick=True, json=True).json["parameters"] == size // 4


WIDE = json.loads((FIXTURES / "wide_experts.json").read_text())


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """One layer of Qwen3-30B-A3B's shape."""
    if SANITIZE:
        pytest.skip("sanitizers make it slow, and take memory of their own")
    folder = tmp_path_factory.mktemp("wide")
    subprocess.run([sys.executable, ROOT / "bench/random_model.py", *WIDE["arguments"], folder], check=True)
    yield folder
    shutil.rmtree(folder)


def test_real_widths_match_transformers(wide):
    (answer,) = run(
        wide, [{"prompt_ids": WIDE["prompt_ids"]}], n=2, dtype="fp32", max_tokens=0, prompt_logprobs=True
    )
    assert answer["prompt_logprobs"] == approx(WIDE["prompt_logprobs"], abs=2e-4)


# The last repeats one token, so a few experts get hundreds of rows.
CROWD = [{"prompt_ids": WIDE["prompt_ids"][i : i + 9]} for i in range(63)] + [{"prompt_ids": [7] * 600}]
CROWD_OPTIONS = {"max_tokens": 3, "ignore_eos": True, "prompt_logprobs": True}


def test_real_widths_give_the_same_bits_to_64_requests(wide):
    options = {"dtype": "int4", "device": "cpu", **CROWD_OPTIONS}
    assert run(wide, CROWD, n=5, **options) == run(wide, CROWD, threads=7, max_batch_tokens=50, **options)


def test_ranks_take_the_memory_that_was_planned(wide):
    def peaks(cluster):
        ranks = cluster.status()["replicas"][0]["ranks"]
        return [
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{rank['pid']}/status").read_text())[1]) * 1024
            for rank in ranks
        ]

    options = {"n": 2, "dtype": "int8", "device": "cpu", "threads": 1, "kv_tokens": 1024}
    with Cluster(MODELS / "mixtral", **options) as cluster:
        program = max(peaks(cluster))
    planned = cli("plan", wide, json=True, **options).json["ranks"]
    with Cluster(wide, max_token_gap=3600, **options) as cluster:  # so that steps are as large as planned
        cluster.generate(CROWD, **CROWD_OPTIONS)
        for peak, rank in zip(peaks(cluster), planned, strict=True):
            assert peak - program == approx(
                rank["weight_bytes"] + rank["kv_bytes"] + rank["work_bytes"], rel=0.05
            )
