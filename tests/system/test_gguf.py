"""GGUF files that llama.cpp's converter and quantizer wrote. The answers come from make_gguf.py."""

import json
import math
import shutil
import statistics
import struct

import pytest
from gguf_editor import Gguf, Tensor, floats
from harness import FIXTURES, MODELS, TINY, Cluster, cli, refusal, run
from pytest import approx

GGUF = FIXTURES / "gguf"
NAMES = sorted(folder.name for folder in GGUF.iterdir())
QUANTIZED = {  # and the numbers of ranks to compare with one
    "deepseek_q4_k_m": (2, 4),
    "deepseek_v4": (2,),
    "every_type": (3, 4, 8),
    "experts_q4_k_m": (3, 4, 8),
    "gemma4_q5_0": (4,),
    "gpt_oss_mxfp4": (3, 4, 8),
    "q4_k_m": (3, 4, 8),
    "qwen3_5_q4_k_m": (2, 5),
}
PARTS = [f"model-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
CHAT = {"messages": [{"role": "user", "content": "Once upon a time"}]}


def first_file(name):
    return min((GGUF / name).glob("*.gguf"))


def golden(name):
    return json.loads((GGUF / name / "golden.json").read_text())


def scores(model, case, **options):
    (answer,) = run(
        model, [{"prompt_ids": case["prompt_ids"]}], max_tokens=0, prompt_logprobs=True, **options
    )
    return answer["prompt_logprobs"]


def mean_error(found, case):
    return sum(abs(a - b) for a, b in zip(found, case["prompt_logprobs"], strict=True)) / len(found)


def with_keys(name, tmp_path, keys):
    file = Gguf(first_file(name))
    file.keys |= keys
    return file.save(tmp_path / "changed.gguf")


def saved_config(model, tmp_path):
    cli("reshard", model, tmp_path / "saved")
    return json.loads((tmp_path / "saved/config.json").read_text())


def assert_matches(file, name, tmp_path):
    case = golden(name)
    found = scores(file.save(tmp_path / "changed.gguf"), case, dtype="fp32", n=2)
    assert found == approx(case["prompt_logprobs"], abs=2e-4)


def take_rows(file, name, shares=1):
    """Removes a tensor of floats, and gives its rows, as lists of numbers, in so many equal shares."""
    tensor = file.tensors.pop(name)
    values = struct.unpack_from(f"<{math.prod(tensor.sizes)}{'fe'[tensor.type]}", tensor.data)
    return cut(cut(values, len(values) // tensor.sizes[0]), shares)


def cut(items, shares):
    size = len(items) // shares
    return [list(items[begin : begin + size]) for begin in range(0, len(items), size)]


def matrix(rows):
    tensor = floats([value for row in rows for value in row])
    tensor.sizes = [len(rows[0]), len(rows)]
    return tensor


# ---- Answers ----


@pytest.mark.parametrize("name", NAMES)
def test_fp32_matches_transformers(name):
    case = golden(name)
    assert scores(first_file(name), case, dtype="fp32", n=2) == approx(case["prompt_logprobs"], abs=2e-4)


def test_a_long_context_takes_the_long_factors():
    case = golden("phi3")["long"]
    found = scores(first_file("phi3"), case, dtype="fp32", max_context=len(case["prompt_ids"]))
    assert found == approx(case["prompt_logprobs"], abs=2e-4)


def test_one_fixture_has_every_type():
    found = {tensor.type for tensor in Gguf(first_file("every_type")).tensors.values()}
    assert found == {0, 1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 23, 30, 39}


@pytest.mark.parametrize("name", QUANTIZED)
def test_kept_blocks_give_the_same_bits_on_any_ranks_and_from_saved_shards(name, tmp_path):
    """Activations are rounded to 8 bits, which random models magnify."""
    case = golden(name)
    alone = scores(first_file(name), case, n=1)
    assert 1e-4 < mean_error(alone, case) < 0.015 * -statistics.fmean(case["prompt_logprobs"])
    for ranks in QUANTIZED[name]:
        assert scores(first_file(name), case, n=ranks) == alone, ranks
    cli("reshard", first_file(name), tmp_path / "saved", tp=3)
    assert scores(tmp_path / "saved", case) == alone


@pytest.mark.parametrize("name", ["gemma3", "glm_moe_dsa", "llama3", "nemotron_h_moe"])
def test_saved_shards_keep_what_the_converter_folded_into_tensors(name, tmp_path):
    case = golden(name)
    cli("reshard", first_file(name), tmp_path / "saved")
    assert scores(tmp_path / "saved", case, dtype="fp32") == approx(case["prompt_logprobs"], abs=2e-4)


def test_reordered_heads_keep_their_codes_and_scales(tmp_path):
    case, saved = golden("qwen3_5_q4_k_m"), tmp_path / "saved"
    cli("reshard", first_file("qwen3_5_q4_k_m"), saved, tp=2)
    forms = json.loads((saved / "shards.json").read_text())["forms"]
    assert forms["recurrent_output"] == {"dtype": "int4", "fine": "int8", "minimums": True}
    assert scores(saved, case, dtype="fp32") == approx(case["prompt_logprobs"], abs=2e-4)


def test_the_first_mixtral_files_have_a_tensor_for_each_expert(tmp_path):
    file, case = Gguf(first_file("mixtral")), golden("mixtral")
    for name in [name for name in file.tensors if "_exps" in name]:
        stack = file.tensors.pop(name)
        *sizes, experts = stack.sizes
        size = math.prod(sizes) * (4 if stack.type == 0 else 2)
        for expert in range(experts):
            data = stack.data[expert * size : (expert + 1) * size]
            file.tensors[name.replace("_exps", f".{expert}")] = Tensor(sizes, stack.type, data)
    found = scores(file.save(tmp_path / "old.gguf"), case, dtype="fp32", n=2)
    assert found == approx(case["prompt_logprobs"], abs=2e-4)


def test_the_first_deepseek_files_keep_keys_and_values_in_one_matrix(tmp_path):
    file, prefix = Gguf(first_file("deepseek_v3")), "deepseek2.attention."
    heads = file.keys[prefix + "head_count_kv"] = file.keys[prefix + "head_count"]
    for length in ("key_length", "value_length"):
        file.keys[prefix + length] = file.keys.pop(f"{prefix}{length}_mla")
    for layer in range(2):
        keys, values = (take_rows(file, f"blk.{layer}.attn_{kind}_b.weight", heads) for kind in "kv")
        rows = [row for head in range(heads) for row in [*zip(*keys[head], strict=True), *values[head]]]
        file.tensors[f"blk.{layer}.attn_kv_b.weight"] = matrix(rows)
    assert_matches(file, "deepseek_v3", tmp_path)


@pytest.mark.parametrize(
    ("experts", "facts"), [(256, (8, 4, None)), (384, (1, 1, 1))], ids=["DeepSeek V3", "Kimi K2"]
)
def test_early_files_get_their_model_s_groups_and_yarn(experts, facts, tmp_path):
    file = Gguf(first_file("deepseek_v3"))
    for key in ("expert_group_count", "expert_group_used_count", "rope.scaling.yarn_beta_fast"):
        del file.keys[f"deepseek2.{key}"]
    file.keys["deepseek2.expert_count"] = experts
    for name, tensor in file.tensors.items():
        if any(word in name for word in ("_exps", "ffn_gate_inp", "exp_probs_b")):
            tensor.sizes[-1] = experts
            tensor.data = bytes(4 * math.prod(tensor.sizes))
    config = saved_config(file.save(tmp_path / "early.gguf"), tmp_path)
    assert (config["n_group"], config["topk_group"], config["rope_parameters"].get("beta_fast")) == facts


def test_a_router_with_a_correction_needs_no_key_but_one_without_is_v2_s(tmp_path):
    file = Gguf(first_file("deepseek_v3"))
    del file.keys["deepseek2.expert_gating_func"]
    assert_matches(file, "deepseek_v3", tmp_path)
    del file.tensors["blk.1.exp_probs_b.bias"]
    assert "DeepSeek V2's routing" in refusal("inspect", file.save(tmp_path / "v2.gguf"))


def test_without_their_key_shared_indexers_show_in_the_tensors(tmp_path):
    file = Gguf(first_file("glm_moe_dsa"))
    assert file.keys.pop("glm-dsa.attention.indexer.types") == [True, False, True]
    assert_matches(file, "glm_moe_dsa", tmp_path)
    file.keys["glm-dsa.context_length"] = 2**20
    file.tensors["blk.1.indexer.proj.weight"] = file.tensors["blk.0.indexer.proj.weight"]
    assert "indexer.types is missing" in refusal("inspect", file.save(tmp_path / "copied.gguf"))


def test_a_claim_of_prediction_layers_does_not_cost_the_last_layer(tmp_path):
    path = with_keys("deepseek_v4", tmp_path, {"deepseek4.nextn_predict_layers": 1})
    assert cli("inspect", path, json=True).json["layers"] == 3


def test_qwen3_next_s_matrices_may_be_fused(tmp_path):
    """The first files fuse the delta rule's as transformers does, and --fuse-qkv stacks attention's."""
    file = Gguf(first_file("qwen3_next"))
    heads, size = (file.keys[f"qwen3next.ssm.{key}"] for key in ("group_count", "state_size"))
    (rows,) = take_rows(file, "blk.0.attn_qkv.weight")
    parts = [rows[: heads * size], rows[heads * size : 2 * heads * size], rows[2 * heads * size :]]
    parts = [*(cut(part, heads) for part in parts), take_rows(file, "blk.0.attn_gate.weight", heads)]
    file.tensors["blk.0.ssm_in.weight"] = matrix(
        [row for h in range(heads) for part in parts for row in part[h]]
    )
    for suffix in ("weight", "bias"):
        rows = [row for kind in "qkv" for row in take_rows(file, f"blk.1.attn_{kind}.{suffix}")[0]]
        file.tensors[f"blk.1.attn_qkv.{suffix}"] = (
            matrix(rows) if suffix == "weight" else floats(sum(rows, []))
        )
    assert_matches(file, "qwen3_next", tmp_path)


def test_a_yarn_factor_that_transformers_passes_over_changes_nothing(tmp_path):
    case = golden("gpt_oss")
    path = with_keys("gpt_oss", tmp_path, {"gpt-oss.rope.scaling.yarn_attn_factor": 0.878})
    assert scores(path, case, dtype="fp32") == approx(case["prompt_logprobs"], abs=2e-4)


def test_granite_4_without_mamba_layers_has_their_keys(tmp_path):
    file, case = Gguf(first_file("granite")), golden("granite")
    sizes = ["conv_kernel", "state_size", "group_count", "inner_size", "time_step_rank"]
    file.keys |= {f"granite.ssm.{size}": 4 for size in sizes} | {
        "granite.expert_count": 0,
        "granite.expert_used_count": 0,
        "granite.expert_shared_feed_forward_length": file.keys["granite.feed_forward_length"],
        "granite.rope.scaling.finetuned": True,
    }
    found = scores(file.save(tmp_path / "four.gguf"), case, dtype="fp32")
    assert found == approx(case["prompt_logprobs"], abs=2e-4)
    file.tensors["blk.0.ssm_a"] = floats([1.0])
    assert "holds blk.0.ssm_a" in refusal("inspect", file.save(tmp_path / "four.gguf"))


# ---- Commands and paths ----


def test_the_tokenizer_and_the_template_come_from_the_file_and_are_saved(tmp_path):
    text = "user said Once upon a time. Then"
    ids = cli("tokenize", TINY, stdin=text, json=True).json
    assert cli("tokenize", first_file("q4_k_m"), stdin=text, json=True).json == ids
    cli("reshard", first_file("q4_k_m"), tmp_path / "saved")
    with Cluster(first_file("q4_k_m")) as cluster:
        without_bos = {"prompt_ids": ids["token_ids"][1:]}
        chat, plain = cluster.generate([CHAT, without_bos], max_tokens=6)
    assert chat["text"] and chat["logprobs"] == plain["logprobs"]
    assert run(tmp_path / "saved", [CHAT], max_tokens=6) == [chat]


@pytest.mark.parametrize("name", ["deepseek_v32", "deepseek_v4"])
def test_a_file_without_a_template_gets_the_supplied_one(name, tmp_path):
    """The model has few ids, so its tokenizer has only the characters of the expected prompt."""
    with (FIXTURES / "chat/supplied.jsonl").open() as lines:
        row = json.loads(next(lines))
    vocabulary = {character: i for i, character in enumerate(sorted(set(row[name])))}
    source = shutil.copytree(GGUF / name, tmp_path / "model")
    (source / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary, "merges": []}}))
    requests = [row["request"], {"prompt_ids": [vocabulary[character] for character in row[name]]}]
    chat, ids = run(source, requests, max_tokens=4, top_logprobs=1)
    assert chat == ids
    assert saved_config(source, tmp_path)["num_hidden_layers"] > 1


def test_a_named_template_is_saved_in_its_folder(tmp_path):
    folder = shutil.copytree(GGUF / "q4_k_m", tmp_path / "model")
    file = Gguf(folder / PARTS[0])
    file.keys["tokenizer.chat_template.tool_use"] = "tools"
    cli("reshard", file.save(folder / PARTS[0]), tmp_path / "saved")
    assert (tmp_path / "saved/additional_chat_templates/tool_use.jinja").read_text() == "tools"


def test_a_folder_stands_for_its_one_model(tmp_path):
    for name in PARTS:  # as links, which is how the Hugging Face cache holds them
        shutil.copy(GGUF / "q4_k_m" / name, tmp_path / f"blob{name[10]}")
        (tmp_path / name).symlink_to(f"blob{name[10]}")
    for other in ("mmproj-F16.gguf", "mtp-model.gguf", "config.json"):
        (tmp_path / other).write_text("{}")
    for model in (tmp_path, PARTS[0]):
        found = cli("inspect", model, json=True, cwd=tmp_path).json
        assert (found["layout"], found["files"], found["has_tokenizer"]) == ("gguf", 3, True)
    assert f"Give the first, {tmp_path / PARTS[0]}" in refusal("inspect", tmp_path / PARTS[1])
    shutil.copy(first_file("llama"), tmp_path / "another.gguf")
    for command in ("inspect", "plan", "tokenize"):
        assert f"several models, such as another.gguf and {PARTS[0]}" in refusal(command, tmp_path)


def test_other_weights_in_the_folder_come_first(tmp_path):
    folder = shutil.copytree(MODELS / "qwen2", tmp_path / "model")
    shutil.copy(first_file("llama"), folder)
    assert cli("inspect", folder, json=True).json["family"] == "qwen2"


def test_a_file_needs_no_suffix_but_must_exist(tmp_path):
    assert (
        cli("plan", shutil.copy(first_file("llama"), tmp_path / "blob"), json=True).json["max_context"] == 256
    )
    assert "absent.gguf: No such file" in refusal("plan", "absent.gguf")


@pytest.mark.parametrize("name", ["model.gguf.part1of2", "model.gguf-split-a"])
def test_a_file_that_was_cut_into_pieces_must_be_joined(name, tmp_path):
    (tmp_path / name).write_bytes(first_file("llama").read_bytes()[:20000])
    for model in (tmp_path / name, tmp_path):
        assert f"{tmp_path / name} is a piece of a GGUF file. Join" in refusal("inspect", model)


def test_quantize_says_what_it_takes(tmp_path):
    message = refusal("quantize", first_file("llama"), tmp_path / "out", calibration=FIXTURES / "tiny.txt")
    assert "is GGUF" in message


# ---- Keys ----


@pytest.mark.parametrize(
    ("tokens", "ends"),
    [
        ({5: "<|im_end|>", 6: "<|end|>", 7: "</s>", 8: "<|im_start|>"}, [3, 4, 5, 6, 7]),
        ({5: "<|return|>", 6: "<|end|>", 7: "<|call|>", 40: "</s>"}, [3, 4, 5, 7]),
    ],
)
def test_end_tokens_are_those_of_the_keys_and_of_known_texts(tokens, ends, tmp_path):
    keys = {
        "tokenizer.ggml.eos_token_id": 3,
        "tokenizer.ggml.eom_token_id": 4,
        "tokenizer.ggml.tokens": [tokens.get(number, f"t{number}") for number in range(47)],
        "tokenizer.ggml.token_type": [3] * 10 + [1] * 37,
    }
    assert sorted(saved_config(with_keys("llama", tmp_path, keys), tmp_path)["eos_token_id"]) == ends


def test_sampling_defaults_come_from_the_keys(tmp_path):
    path = with_keys("llama", tmp_path, {"general.sampling.temp": 1.7, "general.sampling.top_k": 9})
    defaults, given = {"prompt_ids": [5]}, {"prompt_ids": [5], "temperature": 1.7, "top_k": 9}
    requests = [defaults, given, given | {"temperature": 0}]
    found = run(path, requests, sampling_defaults="model", seed=1, max_tokens=12, ignore_eos=True)
    assert found[0]["token_ids"] == found[1]["token_ids"] != found[2]["token_ids"]


def test_suppressed_tokens_are_a_sampling_default(tmp_path):
    cli(
        "reshard",
        with_keys("llama", tmp_path, {"tokenizer.ggml.suppress_tokens": [7, 9]}),
        tmp_path / "saved",
    )
    assert json.loads((tmp_path / "saved/generation_config.json").read_text()) == {"suppress_tokens": [7, 9]}


def test_keys_that_ask_for_nothing_and_lists_of_one_value_are_taken(tmp_path):
    keys = {
        "qwen3moe.expert_shared_feed_forward_length": 0,
        "qwen3moe.expert_group_count": 1,
        "qwen3moe.attention.causal": True,
        "qwen3moe.attention.head_count_kv": [2, 2],
    }
    assert cli("inspect", with_keys("qwen3_moe", tmp_path, keys), json=True).json["kv_heads"] == 2


def test_the_layers_that_predict_further_tokens_are_passed_over():
    found = cli("inspect", first_file("glm4_moe"), json=True).json
    assert found["layers"] == 3 and "blk.3.nextn.eh_proj.weight" in found["passed_over"]


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("llama", "general.architecture", "mamba", '"mamba" is not supported. These are: bloom'),
        ("llama", "general.type", "adapter", "is no model"),
        ("llama", "llama.attention.clamp_kqv", 8.0, None),
        ("llama", "llama.attention.causal", False, None),
        ("llama", "llama.attention.head_count_kv", [1, 7], None),
        ("llama", "llama.attention.value_length", 4, None),
        ("llama", "llama.embedding_length", None, None),
        ("llama", "llama.embedding_length", "35", None),
        ("llama", "llama.block_count", 2**40, None),
        ("llama", "llama.rope.freq_base", math.nan, None),
        ("llama", "llama.rope.scaling.type", "ntk", None),
        ("llama", "llama.rope.dimension_count", 4, "partial_rotary_factor"),
        ("llama", "llama.block_count", 1, "holds blk.1."),
        ("llama", "llama.block_count", 3, "lacks blk.2."),
        ("llama", "llama.feed_forward_length", 20, "has the shape"),
        ("llama", "llama.attention.head_count_kv", 7, "attn_qkv.weight"),
        ("llama", "comment", [["a"]], "an array of arrays"),
        ("llama3", "llama.rope.scaling.factor", 2.0, "two ways"),
        ("deepseek_v3", "deepseek2.expert_gating_func", 1, "DeepSeek V2's routing"),
        ("deepseek_v3", "deepseek2.attention.key_length", 15, None),
        ("deepseek_v3", "deepseek2.attention.key_length_mla", 16, "attn_q.weight"),
        ("deepseek_v4", "deepseek4.swiglu_clamp_shexp", 3.0, None),
        ("nemotron_h", "nemotron_h.feed_forward_length", [0, 19, 0, 20], None),
        ("nemotron_h", "nemotron_h.rope.scaling.finetuned", True, None),
        ("qwen3_5", "qwen35.ssm.time_step_rank", 0, "linear_num_value_heads"),
        ("gemma4", "gemma4.attention.shared_kv_layers", 1, None),
        ("granite", "granite.rope.scaling.finetuned", False, None),
        ("mistral3", "mistral3.attention.temperature_scale", 0.1, None),
        ("mixtral", "llama.expert_gating_func", 2, "sigmoid"),
    ],
)
def test_a_key_that_is_not_built_or_does_not_fit_is_refused(name, key, value, words, tmp_path):
    message = refusal("inspect", with_keys(name, tmp_path, {key: value}))
    assert "changed.gguf" in message and (words or key) in message


# ---- Damage ----


def test_bad_tensors_are_refused_by_name(tmp_path):
    def message(name, **changes):
        file = Gguf(first_file("every_type"))
        vars(file.tensors.setdefault(name, floats([1.0]))).update(changes)
        found = refusal("plan", file.save(tmp_path / "changed.gguf"))
        assert "changed.gguf" in found
        return found

    assert "holds blk.0.attn_q.scale" in message("blk.0.attn_q.scale")
    assert "holds cls.weight" in message("cls.weight")
    assert "type IQ2_XXS" in message("blk.0.attn_q.weight", type=16)
    assert "type I32" in message("blk.0.attn_norm.weight", type=26)
    assert "a vector must be" in message("blk.0.attn_norm.weight", type=8)
    assert "blocks of 256" in message("blk.0.attn_q.weight", sizes=[128, 512])
    assert "overlap" in message("blk.0.attn_q.weight", offset=32)
    assert "not aligned" in message("blk.0.attn_q.weight", offset=33)
    assert "incomplete" in message("blk.0.attn_q.weight", offset=2**40)
    assert "more than the limit" in message("blk.0.attn_q.weight", sizes=[2**32, 2**32])


@pytest.mark.parametrize(
    ("name", "place", "nan"),
    [("blk.0.ffn_down.weight", 144 * 70, b"\x00\x7e"), ("blk.1.ffn_gate.weight", 17 * 70, b"\xff")],
)
def test_a_nan_scale_is_refused(name, place, nan, tmp_path):
    file = Gguf(first_file("every_type"))
    file.tensors[name].data[place : place + len(nan)] = nan
    path = file.save(tmp_path / "changed.gguf")
    for message in (refusal("run", path, prompt_ids=[1]), refusal("inspect", path)):
        assert f"{name} in {path}" in message


@pytest.mark.parametrize(
    ("name", "tensor", "value", "words"),
    [
        ("qwen3_5_moe", "blk.0.ssm_a", struct.pack("<f", 0.5), "nothing above 0"),
        ("deepseek_v4", "blk.0.ffn_gate_tid2eid.weight", struct.pack("<i", 3), "names expert 3"),
    ],
    ids=["a rate of decay", "an expert's number"],
)
def test_a_value_out_of_its_range_is_refused(name, tensor, value, words, tmp_path):
    file = Gguf(first_file(name))
    file.tensors[tensor].data[:4] = value
    message = refusal("inspect", file.save(tmp_path / "changed.gguf"))
    assert tensor in message and words in message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda raw: b"", "is empty"),
        (lambda raw: raw[:500], "ends inside its header"),
        (lambda raw: raw[:-100], "incomplete"),
        (lambda raw: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda raw: b"GGML" + raw[4:], "not a GGUF file"),
        (lambda raw: raw[:4] + struct.pack(">I", 3) + raw[8:], "big-endian"),
        (lambda raw: raw[:4] + struct.pack("<I", 1) + raw[8:], "version 1"),
        (lambda raw: raw[:8] + struct.pack("<Q", 65537) + raw[16:], "tensors, and the limit is 65536"),
        (lambda raw: raw[:16] + struct.pack("<Q", 2**63) + raw[24:], "keys, and the limit is 4096"),
        (lambda raw: raw[:24] + struct.pack("<Q", 256) + raw[32:], "in a name, and the limit is 255"),
        (lambda raw: raw[:56] + struct.pack("<Q", 2**64 - 1) + raw[64:], "in a string, and the limit"),
    ],
)
def test_a_damaged_file_is_refused(change, words, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(change(first_file("llama").read_bytes()))
    message = refusal("inspect", tmp_path / "bad.gguf")
    assert "bad.gguf" in message and words in message


def test_a_split_set_must_be_whole_and_of_one_model(tmp_path):
    folder = shutil.copytree(GGUF / "q4_k_m", tmp_path / "model")
    first, second, third = (folder / name for name in PARTS)
    sound, part = third.read_bytes(), Gguf(third)
    third.write_bytes(sound[:-100])
    assert f"{third} is" in refusal("run", first, prompt_ids=[1], n=2)
    third.unlink()
    assert f"cannot open {third}" in refusal("plan", folder)
    shutil.copy(second, third)
    assert f"{third} is part 2 of 3" in refusal("inspect", first)
    part.tensors.popitem()
    part.save(third)
    assert "but its parts hold" in refusal("inspect", first)
    part.keys["split.tensors.count"] -= 1
    part.save(third)
    assert f"{third} is not of the same set" in refusal("inspect", first)
    third.write_bytes(sound)
    assert "is part 1 of 3" in refusal("inspect", shutil.copy(first, tmp_path / "alone.gguf"))
    first.unlink()
    assert f"cannot open {first}" in refusal("inspect", folder)
