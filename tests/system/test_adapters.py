"""LoRA adapters. make_adapters.py had PEFT write each fixture, and score a prompt with it."""

import json
import shutil
import struct

import layouts
import numpy
import pytest
import torch_files
from folders import copy_model, read_tensors, write_tensors
from harness import FIXTURES, MODELS, TINY, Cluster, cli, refusal, run, wait_for
from pytest import approx

ADAPTERS = FIXTURES / "adapters"
CONFIG, TENSORS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."


def golden(name):
    return json.loads((ADAPTERS / name / "golden.json").read_text())


def scores(model, prompt_ids, **options):
    return run(model, [{"prompt_ids": prompt_ids}], max_tokens=1, prompt_logprobs=True, **options)[0][
        "prompt_logprobs"
    ]


def check_against_peft(name, model, **options):
    found = scores(model, golden(name)["prompt_ids"], dtype="fp32", **options)
    assert found == approx(golden(name)["prompt_logprobs"], abs=2e-4)


def copy_adapter(name, folder, **config):
    shutil.copytree(ADAPTERS / name, folder, dirs_exist_ok=True)
    base = {"base_model_name_or_path": str(MODELS / golden(name)["base"])}
    layouts.write_json(folder / CONFIG, json.loads((folder / CONFIG).read_text()) | base | config)
    return folder


def merged(model, out, **options):
    """The bytes of all its weights, which needs no MPI job."""
    cli("reshard", model, out, **{"dtype": "fp32"} | options)
    return [path.read_bytes() for path in sorted(out.glob("*.safetensors"))]


def write_adapter(folder, shapes, rank, seed=0):
    """With a scale of 2. Returns the factors for each module in `shapes`, which gives outputs and inputs."""
    dice = numpy.random.default_rng(seed)
    factors = {
        name: [0.03 * dice.standard_normal(size, "float32") for size in [(rank, inputs), (outputs, rank)]]
        for name, (outputs, inputs) in shapes.items()
    }
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": list(shapes)}
    layouts.write_json(folder / CONFIG, config | {"base_model_name_or_path": str(TINY)})
    tensors = {
        f"{PREFIX}{name}.lora_{letter}.weight": factor
        for name, pair in factors.items()
        for letter, factor in zip("AB", pair, strict=True)
    }
    layouts.write_safetensors(tensors, folder / TENSORS)
    return factors


def tiny_adapter(folder, seed=0):
    write_adapter(folder, {"model.layers.1.mlp.down_proj": (128, 320)}, 4, seed)
    return folder


# ---- The maths ----


@pytest.mark.parametrize("name", sorted(folder.name for folder in ADAPTERS.iterdir()))
def test_fp32_matches_peft(name):
    check_against_peft(name, ADAPTERS / name, n=2)


def test_wide_matrices_in_another_layout_match_numpy_with_the_same_bits_on_any_ranks(tmp_path):
    """The rank, the rows and the columns each take more than one patch of the merge."""
    model = layouts.random_model("llama", 80, 5, 601, 1, 50, kv_heads=1, dtype="float32")
    layouts.write_meta(model, tmp_path / "meta")
    shapes = {f"model.{name[:-7]}": value.shape for name, value in model.tensors.items() if "_proj" in name}
    for name, (a, b) in write_adapter(tmp_path / "adapter", shapes, 67).items():
        model.tensors[name.removeprefix("model.") + ".weight"] += 2 * b @ a
    layouts.write_huggingface(model, tmp_path / "numpy")

    ids, options = list(range(3, 40)), {"adapter": tmp_path / "adapter", "dtype": "fp32"}
    alone = scores(tmp_path / "meta", ids, **options)
    assert alone == approx(scores(tmp_path / "numpy", ids, dtype="fp32"), abs=2e-4)
    for ranks in (3, 4, 8):
        assert scores(tmp_path / "meta", ids, n=ranks, **options) == alone, ranks


def test_weights_are_merged_before_they_are_quantized(tmp_path):
    merged(ADAPTERS / "patterns", tmp_path / "floats")
    for dtype in ("bf16", "int4"):
        expected = merged(tmp_path / "floats", tmp_path / f"later-{dtype}", dtype=dtype, tp=3)
        assert merged(ADAPTERS / "patterns", tmp_path / dtype, dtype=dtype, tp=3) == expected


def expert_factors(tensors, module):
    """Removes them from `tensors`, and gives A as [expert][rank][inputs] and B as [outputs][rank][expert]."""
    a, b = (tensors.pop(f"{module}.lora_{letter}.weight") for letter in "AB")
    return a.reshape(5, -1, a.shape[1]), b.reshape(b.shape[0], -1, 5)


def by_module(tensors, experts):
    """As transformers 4 had them trained."""
    a, b = expert_factors(tensors, f"{experts}.base_layer")
    pairs = {"gate_proj": (a, b[: len(b) // 2]), "up_proj": (a, b[len(b) // 2 :])}
    for name, (a, b) in (pairs | {"down_proj": expert_factors(tensors, experts)}).items():
        for expert in range(5):
            tensors[f"{experts}.{expert}.{name}.lora_A.weight"] = a[expert]
            tensors[f"{experts}.{expert}.{name}.lora_B.weight"] = b[..., expert]


def exchanged(tensors, experts):
    """As PEFT saved them before 0.19."""
    for module in (f"{experts}.base_layer", experts):
        a, b = expert_factors(tensors, module)
        tensors[f"{module}.lora_A.weight"] = b.T.reshape(-1, len(b))
        tensors[f"{module}.lora_B.weight"] = a.T.reshape(a.shape[2], -1)


@pytest.mark.parametrize(
    ("rewrite", "config"),
    [
        (
            by_module,
            {"rank_pattern": {"gate_proj|up_proj": 2}, "alpha_pattern": {"down_proj": 3, "weight": 2}},
        ),
        (exchanged, {"peft_version": "0.18.1"}),
    ],
)
def test_older_forms_of_experts_give_the_same_weights(tmp_path, rewrite, config):
    folder = copy_adapter("experts", tmp_path / "adapter", **config)
    stored = read_tensors(folder / TENSORS)
    tensors = {name: numpy.frombuffer(t["data"], "uint16").reshape(t["shape"]) for name, t in stored.items()}
    for name in stored:
        if name.endswith("experts.lora_A.weight"):
            rewrite(tensors, name.removesuffix(".lora_A.weight"))
    layouts.write_safetensors(tensors, folder / TENSORS)
    assert merged(folder, tmp_path / "old") == merged(ADAPTERS / "experts", tmp_path / "new")


def test_the_names_of_any_multimodal_class_are_read_and_its_tower_is_passed_over(tmp_path):
    folder = copy_adapter("multimodal", tmp_path / "adapter")
    rules = {r"model\.language_model": "language_model.model", "lm_head": "language_model.lm_head"}
    tensors = read_tensors(folder / TENSORS)
    write_tensors(folder / TENSORS, {layouts.renamed(name, rules): value for name, value in tensors.items()})
    assert merged(folder, tmp_path / "old") == merged(ADAPTERS / "multimodal", tmp_path / "new")
    towers = {name for name in tensors if "vision_tower" in name}
    assert towers and towers < set(cli("inspect", folder, json=True).json["passed_over"])


def test_a_factor_may_be_a_view_of_a_torch_file(tmp_path):
    folder = tiny_adapter(tmp_path / "adapter")
    expected = merged(folder, tmp_path / "safetensors")
    tensors = {
        name: numpy.asfortranarray(numpy.frombuffer(entry["data"], "float32").reshape(entry["shape"]))
        for name, entry in read_tensors(folder / TENSORS).items()
    }
    (folder / TENSORS).unlink()
    torch_files.save(tensors, folder / "adapter_model.bin")
    assert merged(folder, tmp_path / "bin") == expected


# ---- Finding the adapter and its base ----


def test_an_adapter_beside_the_weights_is_used_unless_it_is_off(tmp_path):
    folder = copy_adapter("plain", copy_model("llama", tmp_path), base_model_name_or_path="gone/away")
    request = {"prompt_ids": golden("plain")["prompt_ids"], "max_tokens": 1, "prompt_logprobs": True}
    result = cli("run", folder, dtype="fp32", json=True, **request)
    assert result.json["prompt_logprobs"] == approx(golden("plain")["prompt_logprobs"], abs=2e-4)
    assert result.stderr.count(f"merging the adapter in {folder}") == 1
    assert cli("inspect", folder, json=True).json["adapter"] == str(folder)

    off = scores(folder, request["prompt_ids"], env={"LLM_ADAPTER": "OFF"})
    assert off == scores(MODELS / "llama", request["prompt_ids"])


@pytest.mark.parametrize(
    ("place", "config"),
    [
        ("here/base", {"base_model_name_or_path": "./base"}),
        ("base", {"base_model_name_or_path": "../base"}),
        ("cache/llm-cluster/models/org/name", {}),
        ("hub/models--org--name/snapshots/aaa", {}),
        ("hub/models--org--name/snapshots/bbb", {"revision": "v2"}),
        ("hub/models--org--name/snapshots/ccc", {"revision": "ccc"}),
    ],
)
def test_an_adapter_s_folder_finds_its_base(tmp_path, place, config):
    folder = copy_adapter("plain", tmp_path / "adapter", **{"base_model_name_or_path": "org/name"} | config)
    shutil.copy(MODELS / "llama/config.json", folder)  # some trainers leave one
    references = tmp_path / "hub/models--org--name/refs"
    references.mkdir(parents=True)
    (references / "main").write_text("aaa")
    (references / "v2").write_text("bbb")
    (tmp_path / "here/deep").mkdir(parents=True)
    options = {"env": {"HF_HUB_CACHE": tmp_path / "hub", "XDG_CACHE_HOME": tmp_path / "cache"}}
    options["cwd"] = tmp_path / ("here/deep" if place == "base" else "here")
    assert "neither a folder here nor in a local cache" in refusal("inspect", folder, **options)
    shutil.copytree(MODELS / "llama", tmp_path / place)
    assert f"into {tmp_path / place}\n" in cli("reshard", folder, tmp_path / "out", **options).stderr


def test_the_adapter_s_tokenizer_and_template_count_and_are_saved(tmp_path):
    folder = tiny_adapter(tmp_path / "adapter")
    a, b = (cli("tokenize", TINY, stdin=letter).stdout for letter in "ab")
    (folder / "chat_template.jinja").write_text("{{ bos_token }}The {{ messages[0].content }}")
    assert cli("tokenize", folder, stdin="a").stdout == a
    chat, plain = run(
        folder, [{"messages": [{"role": "user", "content": "fox"}]}, {"prompt": "The fox"}], max_tokens=2
    )
    assert chat["logprobs"] == plain["logprobs"]

    tokenizer = json.loads((TINY / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    layouts.write_json(folder / "tokenizer.json", tokenizer)
    assert cli("tokenize", TINY, adapter=folder, stdin="a").stdout == b
    merged(folder, tmp_path / "out")
    for name, origin in [
        ("tokenizer.json", folder),
        ("chat_template.jinja", folder),
        ("generation_config.json", TINY),
    ]:
        assert (tmp_path / "out" / name).read_bytes() == (origin / name).read_bytes()
    assert not (tmp_path / "out/tokenizer_config.json").exists()


# ---- The other commands ----


@pytest.mark.parametrize("name", ["multimodal", "copied_head"])
def test_saved_shards_hold_the_merged_model_and_no_adapter(tmp_path, name):
    merged(copy_adapter(name, copy_model(golden(name)["base"], tmp_path)), tmp_path / "out", tp=2)
    assert not list((tmp_path / "out").glob("adapter*"))
    check_against_peft(name, tmp_path / "out")


def test_plan_counts_an_untied_head():
    def weight_bytes(name, **options):
        return cli("plan", ADAPTERS / name, json=True, **options).json["ranks"][0]["weight_bytes"]

    assert weight_bytes("patterns") == weight_bytes("copied_head", adapter="off")
    assert weight_bytes("copied_head") - weight_bytes("patterns") >= 257 * 36 * 2


def test_quantize_takes_the_merged_weights(tmp_path):
    def quantized(model, out):
        cli("quantize", model, out, calibration=FIXTURES / "tiny.txt", calibration_tokens=128)
        return {path.name: path.read_bytes() for path in out.iterdir()}

    folder = tmp_path / "adapted"
    merged(TINY, folder)
    assert merged(TINY, tmp_path / "base") != merged(tiny_adapter(folder), tmp_path / "merged")
    assert quantized(folder, tmp_path / "a") == quantized(tmp_path / "merged", tmp_path / "b")


def test_a_replica_joins_only_with_the_same_adapter(tmp_path):
    first, other = tiny_adapter(tmp_path / "first"), tiny_adapter(tmp_path / "other")
    tensors = read_tensors(other / TENSORS)
    tensors[f"{PREFIX}model.layers.1.mlp.down_proj.lora_B.weight"]["data"][1003] ^= 0x80  # one sign
    write_tensors(other / TENSORS, tensors)
    with Cluster(first) as cluster:
        replica = cluster.add_replica(TINY, adapter=other)
        cluster.replicas.remove(replica)
        wait_for(lambda: not replica.running, "the coordinator's verdict", timeout=60)
        result = replica.wait(linger=10)
        assert result.status == 2 and "differ in some weights" in result.stderr, result.stderr
        cluster.add_replica(TINY, n=2, adapter=tiny_adapter(tmp_path / "same"))
        cluster.wait_until_ready()


def test_a_quantized_base_needs_a_float_dtype(tmp_path):
    base, adapter = tmp_path / "int8", ADAPTERS / "plain"
    merged(MODELS / "llama", base, dtype="int8")
    for command in (
        ["run", base, "--prompt-ids=1"],
        ["plan", base],
        ["reshard", base, tmp_path / "no", "--dtype=int8"],
    ):
        assert "stored quantized. Give --dtype bf16" in refusal(*command, adapter=adapter)
    cli("inspect", base, adapter=adapter)
    merged(base, tmp_path / "floats")
    assert merged(base, tmp_path / "a", adapter=adapter) == merged(
        tmp_path / "floats", tmp_path / "b", adapter=adapter
    )


def test_a_gguf_file_takes_an_adapter_as_its_floats_do(tmp_path):
    """The file has the rows of Q in another order than the adapter."""
    file, adapter = min((FIXTURES / "gguf/q4_k_m").glob("*.gguf")), tmp_path / "adapter"
    base = merged(file, tmp_path / "floats")
    config = json.loads((tmp_path / "floats/config.json").read_text())
    shape = (config["num_attention_heads"] * config["head_dim"], config["hidden_size"])
    write_adapter(adapter, {"model.layers.0.self_attn.q_proj": shape}, 2)
    shutil.copytree(file.parent, adapter, dirs_exist_ok=True)
    assert "stored quantized" in refusal("plan", adapter / file.name)
    expected = merged(tmp_path / "floats", tmp_path / "a", adapter=adapter)
    assert merged(adapter / file.name, tmp_path / "b") == expected != base


# ---- Bad input ----


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"use_dora": True}, 'DoRA ("use_dora") is not supported'),
        ({"peft_type": "IA3"}, '"IA3" is not supported'),
        ({"peft_type": None}, '"peft_type" is missing'),
        ({"task_type": "SEQ_CLS"}, '"SEQ_CLS" is not supported'),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4 belongs to changed base weights"),
        ({"lora_bias": True}, '"lora_bias" is not supported'),
        ({"layer_replication": [[0, 2], [1, 3]]}, '"layer_replication" is not supported'),
        ({"alora_invocation_tokens": [5]}, '"alora_invocation_tokens" is not supported'),
        ({"trainable_token_indices": [0]}, '"trainable_token_indices" is not supported'),
        ({"use_next_year_s_lora": True}, '"use_next_year_s_lora" is not supported'),
        ({"r": 0}, '"r" must be'),
        ({"r": 4}, "has the shape [3, 35]"),
        ({"lora_alpha": "5"}, '"lora_alpha" must be'),
        ({"rank_pattern": {"q_proj": 0.5}}, '"rank_pattern" must'),
        ({"alpha_pattern": {"q_(proj": 1}}, "is not a regular expression"),
        ({"alpha_pattern": {"(.*)*(.*)*(.*)*\\d": 1}}, "takes too long"),
        ({"alpha_pattern": {f"^{i}": 1 for i in range(1025)}}, "over 1024 regular expressions"),
        ({"target_modules": ["q_proj"]}, "k_proj, which adapter_config.json does not target"),
        ({"base_model_name_or_path": None}, "names no base model"),
    ],
)
def test_a_config_is_refused_by_name(tmp_path, config, words):
    message = refusal("plan", copy_adapter("plain", tmp_path, **config))
    assert words in message and CONFIG in message and str(tmp_path) in message


QUERY = f"{PREFIX}model.layers.1.self_attn.q_proj"


def without(part):
    def change(tensors):
        for name in [name for name in tensors if part in name]:
            del tensors[name]

    return change


def with_another(name):
    return lambda tensors: tensors.update({name: tensors[f"{QUERY}.lora_A.weight"]})


def ending_in(value):
    def change(tensors):
        for letter in "AB":
            tensors[f"{QUERY}.lora_{letter}.weight"]["data"][-4:] = struct.pack("<f", value)

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (without(f"{QUERY}.lora_B"), "without its other factor"),
        (without("layers.2."), "has no factors for model.layers.2."),
        (without(PREFIX), "holds nothing"),
        (with_another(f"{QUERY}.lora_magnitude_vector"), "lora_magnitude_vector, which has no place"),
        (with_another(f"{PREFIX}model.layers.3.mlp.up_proj.lora_A.weight"), "layers.3.mlp.up_proj"),
        (with_another(f"{PREFIX}score.weight"), "score.weight, which has no place"),
        (with_another(f"{PREFIX}model.norm.weight"), "the base model makes it [35]"),
        (with_another(f"{PREFIX}lm_head.weight"), "does not hold both the embedding and the head"),
        (lambda tensors: tensors[f"{QUERY}.lora_A.weight"].update(dtype="I32"), "has the type I32"),
        (ending_in(float("nan")), "holds NaN"),
        (ending_in(1e30), "too large for any type"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tmp_path, change, words):
    path = copy_adapter("plain", tmp_path) / TENSORS
    tensors = read_tensors(path)
    change(tensors)
    write_tensors(path, tensors)
    message = refusal("inspect", tmp_path)
    assert words in message and str(path) in message


def test_an_adapter_for_another_model_is_refused():
    message = refusal("run", MODELS / "codellama", adapter=ADAPTERS / "plain", prompt_ids=[1], n=2)
    assert str(ADAPTERS / "plain" / TENSORS) in message and "has the shape" in message


def test_experts_factors_need_their_parameter_in_the_config(tmp_path):
    folder = copy_adapter("experts_down", tmp_path, target_parameters=None)
    assert "experts.lora_A.weight, which has no place" in refusal("plan", folder)


def test_half_an_adapter_is_not_overlooked(tmp_path):
    folder = copy_adapter("plain", copy_model("llama", tmp_path))
    path = folder / TENSORS
    path.write_bytes(path.read_bytes()[:-1])
    assert f"{path} is" in refusal("plan", folder)
    (folder / CONFIG).rename(tmp_path / CONFIG)
    assert f"{CONFIG} is missing" in refusal("plan", folder)
    (tmp_path / CONFIG).rename(folder / CONFIG)
    path.unlink()
    assert f"no {TENSORS}" in refusal("plan", folder)


@pytest.mark.parametrize(
    ("model", "adapter", "words"),
    [
        (TINY, ADAPTERS / "absent", "neither a folder"),
        (TINY, ADAPTERS / "plain" / TENSORS, "is a file"),
        (TINY, MODELS, f"has no {CONFIG}"),
        (ADAPTERS / "fused", ADAPTERS / "plain", "only one can be merged"),
    ],
)
def test_the_setting_must_name_one_adapter(model, adapter, words):
    assert words in refusal("plan", model, adapter=adapter)
