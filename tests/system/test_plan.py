"""`llm-cluster plan`, the check before loading, and the memory that loading takes."""

import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import latent_configs
import pytest
from folders import write_hollow
from harness import BIN, BUILD, MODELS, SANITIZE, TINY, Cluster, Process, cli, flags, refusal, run
from pytest import approx

MIB, GIB = 1 << 20, 1 << 30
NCCL_BYTES = 1280 * MIB  # in a stage of several ranks; a pipeline takes 640 MiB more

# The parameter counts are those that the models' makers publish.
BLOOM = {"model_type": "bloom", "n_layer": 70, "n_embed": 14336, "n_head": 112, "vocab_size": 250880}
BLOOM_PARAMETERS = 176_247_271_424
CODELLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 32016,
    "max_position_embeddings": 16384,
    "torch_dtype": "bfloat16",
}
CODELLAMA_PARAMETERS = 68_976_910_336
CODELLAMA_TOKEN_BYTES = 80 * 2 * 8 * 128 * 2
GEMMA_27B = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 62,
    "hidden_size": 5376,
    "intermediate_size": 21504,
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "head_dim": 128,
    "sliding_window": 1024,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
GEMMA_LAYER_BYTES = 2 * 16 * 128 * 2  # for a token. Every sixth layer keeps all tokens: 10 do, and 52 do not
QWEN_35B = {
    "model_type": "qwen3_5_moe_text",
    "vocab_size": 248320,
    "hidden_size": 2048,
    "num_hidden_layers": 40,
    "full_attention_interval": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144,
    "dtype": "bfloat16",
}
# In 30 layers: a matrix for each value head, and the last three inputs of the convolution.
QWEN_SLOT_BYTES = 30 * (32 * 128 * 128 + 3 * (2 * 16 + 32) * 128) * 4
QWEN_TOKEN_BYTES = 10 * 2 * 2 * 256 * 2
MAMBA = {
    "model_type": "nemotron_h",
    "vocab_size": 131072,
    "hidden_size": 4096,
    "num_hidden_layers": 48,
    "hybrid_override_pattern": "M-" * 24,
    "intermediate_size": 21504,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "mamba_num_heads": 128,
    "mamba_head_dim": 64,
    "n_groups": 8,
    "ssm_state_size": 128,
    "conv_kernel": 4,
    "max_position_embeddings": 131072,
}
MAMBA_LAYER_BYTES = (128 * 64 * 128 + 3 * (128 * 64 + 2 * 8 * 128)) * 4
FAKE_GPUS = {"LD_LIBRARY_PATH": BUILD / "tests" / "fakes", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}


@pytest.fixture
def plan(tmp_path):
    """Plans a folder that holds nothing but a config."""

    def make(config, *words, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return cli("plan", tmp_path, *words, json=True, **options).json

    return make


def total(answer, key):
    return sum(rank[key] for rank in answer["ranks"])


def largest_need(answer):
    return max(sum(size for key, size in rank.items() if key.endswith("_bytes")) for rank in answer["ranks"])


def cures(reason):
    return reason.partition("would fit: ")[2].split("; ")


def changes_in(cure):
    changes = {flag.replace("-", "_"): value for flag, value in re.findall(r"-+([a-z-]+) (\w+)", cure)}
    if hosts := re.search(r"on (\d+) such hosts", cure):
        changes["hosts"] = hosts[1]
    return changes


def test_bloom_176b_on_two_hosts_of_eight_gpus(plan):
    answer = plan(BLOOM, n=16, hosts=2, gpu_memory="40G", dtype="fp16")
    assert (answer["fits"], answer["tp"], answer["pp"], answer["max_context"]) == (True, 8, 2, 2048)
    assert {(rank["layer_count"], rank["head_count"]) for rank in answer["ranks"]} == {(35, 14)}
    second_embedding = 250880 * 14336  # both end stages hold the tied pair
    assert total(answer, "weight_bytes") == approx(2 * (BLOOM_PARAMETERS + second_embedding), rel=0.002)
    assert total(answer, "kv_bytes") == answer["kv_tokens"] * 70 * 2 * 14336 * 2
    assert largest_need(answer) == approx(0.9 * (40 * GIB - 640 * MIB - NCCL_BYTES - 640 * MIB), rel=0.001)

    flat = plan(BLOOM, n=16, hosts=2, gpu_memory="40G", tp=16, dtype="int8")
    assert flat["fits"] and {(rank["layer_count"], rank["head_count"]) for rank in flat["ranks"]} == {(70, 7)}
    assert BLOOM_PARAMETERS < total(flat, "weight_bytes") < 1.06 * BLOOM_PARAMETERS

    small = plan(BLOOM, n=16, hosts=2, gpu_memory="16G", dtype="fp16")
    assert not small["fits"] and cures(small["reason"])[0].startswith("--dtype int8")


def test_codellama_70b_on_one_gpu_and_on_four(plan):
    one = plan(CODELLAMA, gpu_memory="80G")
    assert not one["fits"] and total(one, "weight_bytes") == approx(2 * CODELLAMA_PARAMETERS, rel=1e-4)
    assert "-n 2 on empty GPUs of 80.0 GiB" in one["reason"] and "--dtype int8" in one["reason"]

    small = plan(CODELLAMA, gpu_memory="80G", dtype="nf4")
    assert small["fits"] and small["max_context"] == 16384
    assert 0.5 < total(small, "weight_bytes") / CODELLAMA_PARAMETERS < 0.58

    four = plan(CODELLAMA, n=4, gpu_memory="80G")
    assert (four["fits"], four["tp"], four["pp"], four["max_context"]) == (True, 4, 1, 16384)
    for rank in four["ranks"]:
        assert rank["weight_bytes"] == approx(CODELLAMA_PARAMETERS / 2, rel=0.001)
        assert rank["kv_bytes"] == four["kv_tokens"] * CODELLAMA_TOKEN_BYTES / 4


FP8_BYTES = 1 + 4 / 128  # with its share of a scale
LATENT_BYTES, INDEX_KEY_BYTES = 2 * (512 + 64), 2 * 128


class WithLatents(NamedTuple):
    config: dict
    parameters: int  # as transformers counts them, without the prediction layers
    in_experts: int
    expert_bytes: float  # of a weight
    other_bytes: float
    copied: dict  # by their bytes, the weights that every rank of a stage has: routers, indexers and the like
    token_bytes: float  # in each such rank's cache, over all layers


# fmt: off
WITH_LATENTS = {
    "DeepSeek-V3": WithLatents(
        latent_configs.DEEPSEEK_V3, 671_026_419_200, 653_908_770_816, FP8_BYTES, FP8_BYTES,
        {FP8_BYTES: 61 * 7168 * (1536 + 576), 4: 58 * 7168 * 256}, 61 * LATENT_BYTES,
    ),
    "Kimi-K2": WithLatents(
        latent_configs.KIMI_K2, 1_026_408_232_448, 1_014_686_023_680, FP8_BYTES, FP8_BYTES,
        {FP8_BYTES: 61 * 7168 * (1536 + 576), 4: 60 * 7168 * 384}, 61 * LATENT_BYTES,
    ),
    "Kimi-K2.5": WithLatents(
        latent_configs.KIMI_K25, 1_026_408_232_448, 1_014_686_023_680, 0.5 + 4 / 32, 2,
        {2: 61 * 7168 * (1536 + 576), 4: 60 * 7168 * 384}, 61 * LATENT_BYTES,
    ),
    "GLM-5": WithLatents(
        latent_configs.GLM_5, 743_911_218_432, 724_775_731_200, FP8_BYTES, FP8_BYTES,
        {FP8_BYTES: 78 * (6144 * (2048 + 576 + 128) + 2048 * 4096), 4: 75 * 6144 * 256},
        78 * (LATENT_BYTES + INDEX_KEY_BYTES),
    ),
    # 21 layers keep an entry and a key for 4 tokens. The 20 that pool 128 have room for one in each page.
    "DeepSeek-V4-Flash": WithLatents(
        latent_configs.DEEPSEEK_V4_FLASH, 284_332_240_471, 277_025_390_592, 0.5 + 1 / 32, FP8_BYTES,
        {FP8_BYTES: 43 * 4096 * (1024 + 512) + 21 * 1024 * 8192, 4: 43 * 4096 * (256 + 2 * 24 * 4),
         2: 4096 * (21 * (2048 + 512 + 64) + 20 * 1024)},
        21 * (1024 + INDEX_KEY_BYTES) / 4 + 20 * 1024 / 16,
    ),
}
# fmt: on


@pytest.mark.parametrize("name", WITH_LATENTS)
def test_a_model_with_latents_on_two_hosts_of_eight_gpus_and_on_four(name, plan):
    model = WITH_LATENTS[name]
    text = model.config.get("text_config", model.config)
    assert total(plan(model.config, dtype="fp32"), "weight_bytes") == approx(4 * model.parameters, rel=1e-4)

    in_tables = 2 * text["vocab_size"] * text["hidden_size"]
    others = model.parameters - model.in_experts - in_tables - sum(model.copied.values())
    copied_bytes = sum(size * count for size, count in model.copied.items())
    dealt_bytes = model.in_experts * model.expert_bytes + others * model.other_bytes + 2 * in_tables
    for hosts in (2, 4):
        answer = plan(model.config, n=8 * hosts, hosts=hosts, gpu_memory="80G")
        assert (answer["fits"], answer["tp"], answer["pp"]) == (True, 8, hosts)
        assert answer["max_context"] == text["max_position_embeddings"]
        assert total(answer, "weight_bytes") == approx(dealt_bytes + 8 * copied_bytes, rel=0.005)
        assert largest_need(answer) <= 72 * GIB

        # In V4's windows, a token has its own entry and what it gives to the pooled ones.
        in_windows = answer.get("window_kv_tokens", 0) * 2 * (43 * 512 + 21 * (2048 + 512) + 20 * 1024)
        assert total(answer, "kv_bytes") == 8 * (answer["kv_tokens"] * model.token_bytes + in_windows)
    assert not plan(model.config, n=2, gpu_memory="80G")["fits"]


def room_for_the_cache(rank, gpu_gib, for_nccl=0):
    return 0.9 * (gpu_gib * GIB - 640 * MIB - for_nccl) - rank["weight_bytes"] - rank["work_bytes"]


def test_gemma_27b_keeps_only_its_windows(plan):
    answer = plan(GEMMA_27B, gpu_memory="80G", max_requests=8)
    (rank,) = answer["ranks"]
    room = room_for_the_cache(rank, 80)
    # A window and the page being filled for each request, a spare page for all but one, and a batch.
    windows = 8 * (1024 + 16) + 7 * 16 + answer["max_batch_tokens"]
    assert answer["window_kv_tokens"] == windows
    assert answer["kv_tokens"] == approx((room / GEMMA_LAYER_BYTES - 52 * windows) / 10, abs=16)
    assert rank["kv_bytes"] == (10 * answer["kv_tokens"] + 52 * windows) * GEMMA_LAYER_BYTES
    assert answer["max_context"] == 131072 > 2.9 * room / (62 * GEMMA_LAYER_BYTES)


def test_the_windows_of_many_requests_leave_half_the_room_to_the_context(plan):
    answer = plan(GEMMA_27B, gpu_memory="80G")
    half = room_for_the_cache(answer["ranks"][0], 80) / 2
    assert answer["window_kv_tokens"] == approx(half / (52 * GEMMA_LAYER_BYTES), abs=16)
    assert answer["kv_tokens"] == approx(half / (10 * GEMMA_LAYER_BYTES), abs=16 * 6)


@pytest.mark.parametrize("options", [{"kv_tokens": 16}, {"kv_tokens": 20000}, {"max_context": 1024}])
def test_windows_have_no_pool_of_their_own_where_it_would_not_help(plan, options):
    answer = plan(GEMMA_27B, gpu_memory="80G", **options)
    assert answer["fits"] and "window_kv_tokens" not in answer
    assert total(answer, "kv_bytes") == answer["kv_tokens"] * 62 * GEMMA_LAYER_BYTES


def test_a_model_with_only_windows_holds_more_than_its_memory_would(plan):
    answer = plan(CODELLAMA | {"model_type": "mistral", "sliding_window": 4096}, n=2, gpu_memory="75G")
    windows = 2 * room_for_the_cache(answer["ranks"][0], 75, NCCL_BYTES) / CODELLAMA_TOKEN_BYTES
    assert answer["window_kv_tokens"] == approx(windows, abs=16) and windows < answer["max_context"] == 16384
    assert answer["kv_tokens"] == 16384 * math.ceil(windows / (4096 + 16))
    assert total(answer, "kv_bytes") == answer["window_kv_tokens"] * CODELLAMA_TOKEN_BYTES


def test_a_refusal_counts_only_one_window(plan):
    options = {"gpu_memory": "64G", "max_context": 131072, "max_batch_tokens": 512}
    answer = plan(GEMMA_27B, **options)
    assert not answer["fits"]
    assert total(answer, "kv_bytes") == (10 * 131072 + 52 * (1024 + 16 + 512)) * GEMMA_LAYER_BYTES
    context = int(cures(answer["reason"])[0].removeprefix("--max-context "))
    assert context > 50000 and plan(GEMMA_27B, **options | {"max_context": context})["fits"]


def test_deepseek_v4_keeps_windows_and_tails_only_for_recent_tokens(plan):
    # 21 layers pool 4 positions into an entry and an index key. 20 pool 128, but have room for one a page.
    token_bytes = 2 * (21 * (512 + 128) // 4 + 20 * 512 // 16)
    # A tail has values and gates, twice over where groups overlap.
    recent_bytes = 2 * (43 * 512 + 21 * 4 * (512 + 128) + 20 * 2 * 512)
    answer = plan(latent_configs.DEEPSEEK_V4_FLASH, n=8, gpu_memory="80G", dtype="fp8")
    windows = 256 * (128 + 16) + 255 * 16 + 4096
    assert (answer["max_context"], answer["window_kv_tokens"]) == (1 << 20, windows)
    for rank in answer["ranks"]:  # All heads share the latent, so every rank holds it.
        assert rank["kv_bytes"] == answer["kv_tokens"] * token_bytes + windows * recent_bytes
    assert answer["ranks"][0]["kv_bytes"] == approx(
        room_for_the_cache(answer["ranks"][0], 80, NCCL_BYTES), rel=1e-4
    )


def test_recurrent_state_has_slots_for_requests_and_snapshots(plan):
    answer = plan(QWEN_35B, n=4, gpu_memory="80G")
    assert (answer["max_requests"], answer["state_slots"]) == (256, 5 * 256 + 8)
    assert total(answer, "state_bytes") == answer["state_slots"] * QWEN_SLOT_BYTES
    assert largest_need(answer) == approx(0.9 * (80 * GIB - 640 * MIB - NCCL_BYTES), rel=1e-4)
    assert plan(QWEN_35B, n=4, gpu_memory="80G", max_requests=2)["state_slots"] == 5 * 2 + 8
    assert "state_slots" not in plan(CODELLAMA, n=4, gpu_memory="80G")


def test_recurrent_state_shares_scarce_room_with_the_kv_cache(plan):
    options = {"gpu_memory": "48G", "dtype": "int8"}
    answer = plan(QWEN_35B, **options)
    room = room_for_the_cache(answer["ranks"][0], 48)
    assert answer["state_slots"] == room / 2 // QWEN_SLOT_BYTES
    assert answer["max_requests"] == answer["state_slots"] // 3 < 64
    assert answer["kv_tokens"] * QWEN_TOKEN_BYTES == approx(room / 2, abs=QWEN_SLOT_BYTES)

    answer = plan(QWEN_35B, kv_tokens=4096, max_context=4096, **options)
    room = room_for_the_cache(answer["ranks"][0], 48)
    assert answer["state_slots"] == (room - 4096 * QWEN_TOKEN_BYTES) // QWEN_SLOT_BYTES

    answer = plan(QWEN_35B, max_requests=100, **options)
    assert answer["fits"] and (answer["max_requests"], answer["state_slots"]) == (100, 101)
    answer = plan(QWEN_35B, max_context=262144, kv_tokens=400000, **options)
    assert answer["kv_tokens"] == 400000 and largest_need(answer) <= 0.9 * (48 * GIB - 640 * MIB)


@pytest.mark.parametrize(
    "limits",
    [{"max_requests": 200}, {"max_requests": 100, "max_context": 262144}],
    ids=["alone", "with-context"],
)
def test_too_many_requests_for_their_state_are_refused(plan, limits):
    options = {"gpu_memory": "48G", "dtype": "int8"} | limits
    reason = plan(QWEN_35B, **options)["reason"]
    assert f"GiB of recurrent state for {limits['max_requests']} requests" in reason
    assert sum(cure.startswith("--max-requests") for cure in cures(reason)) == 1
    for cure in cures(reason):
        assert plan(QWEN_35B, **options | changes_in(cure))["fits"], cure


def test_state_takes_all_the_room_where_there_is_no_kv_cache(plan):
    answer = plan(MAMBA, gpu_memory="24G", dtype="bf16")
    (rank,) = answer["ranks"]
    assert (rank["kv_bytes"], answer["max_context"]) == (0, 131072)
    assert answer["state_slots"] == room_for_the_cache(rank, 24) // (24 * MAMBA_LAYER_BYTES)

    pattern = {"hybrid_override_pattern": "M-" * 8 + "*-" * 16}
    answer = plan(MAMBA | pattern, n=2, pp=2, gpu_memory="12G", dtype="bf16")
    first, second = answer["ranks"]
    assert (
        first["state_bytes"] == answer["state_slots"] * 8 * MAMBA_LAYER_BYTES and second["state_bytes"] == 0
    )
    assert largest_need(answer) <= 0.9 * (12 * GIB - 640 * MIB)


def test_a_step_s_page_tables_and_histories_are_counted(plan):
    """A step has room for two integers for each token of the KV cache, even where that cache takes none."""
    options = {"gpu_memory": "24G", "dtype": "bf16", "max_context": 4096}
    small, large = (plan(MAMBA, kv_tokens=tokens, **options) for tokens in (4096, 1 << 24))
    assert large["state_slots"] < small["state_slots"] and largest_need(large) <= 0.9 * (24 * GIB - 640 * MIB)
    small, large = (plan(MAMBA, kv_tokens=tokens, max_requests=2, **options) for tokens in (4096, 1 << 24))
    assert total(large, "work_bytes") - total(small, "work_bytes") == 2 * 4 * ((1 << 24) - 4096)


def test_a_step_s_masks_and_biases_are_counted(plan):
    """Each request may bring a bit for each token of the vocabulary, and 1,024 biases of 8 bytes."""
    few, many = (
        plan(CODELLAMA, gpu_memory="80G", n=1, dtype="int4", kv_tokens=16384, max_requests=n)
        for n in (1, 101)
    )
    assert total(many, "work_bytes") - total(few, "work_bytes") >= 100 * (32000 // 8 + 1024 * 8)


def test_other_processes_on_the_gpu_are_named(plan):
    answer = plan(CODELLAMA, n=1, dtype="nf4", env=FAKE_GPUS)
    name = Path("/proc/self/comm").read_text().strip()
    assert not answer["fits"] and answer["device"] == "cuda"
    assert re.search(r"GPU 0 has 9\.\d GiB of its 80\.0 GiB free", answer["reason"])
    assert f"{name} (pid {os.getpid()}) holds 40.0 GiB, a process (pid 99999999) holds 30" in answer["reason"]
    assert "stopping the other processes" in cures(answer["reason"])

    for visible in ("2", "GPU-3"):
        assert plan(CODELLAMA, dtype="nf4", env=FAKE_GPUS | {"CUDA_VISIBLE_DEVICES": visible})["fits"]
    assert plan(CODELLAMA, dtype="nf4", env=FAKE_GPUS | {"CUDA_VISIBLE_DEVICES": "3,1,2"})["tp"] == 3


@pytest.mark.parametrize(
    "options",
    [
        {"host_memory": "100G"},
        {"host_memory": "40G", "n": 4, "hosts": 2},
        {"host_memory": "150G", "max_context": 16384, "kv_tokens": 1000000},
        {"host_memory": "300G", "n": 2, "replicas": 3},
        {"memory": "30G", "n": 3, "device": "cpu"},
        {"gpu_memory": "24G", "n": 2, "max_context": 16384},
    ],
)
def test_every_suggestion_fits(plan, options):
    answer = plan(CODELLAMA, **options)
    assert not answer["fits"]
    for cure in cures(answer["reason"]):
        changes = changes_in(cure)
        assert changes and plan(CODELLAMA, **options | changes)["fits"], cure


def test_layers_follow_each_hosts_memory(plan, tmp_path):
    (tmp_path / "hostfile").write_text("big slots=2\nsmall slots=2\n")
    answer = plan(CODELLAMA, hostfile=tmp_path / "hostfile", host_memory="120G,40G")
    assert answer["fits"]
    assert [(rank["host"], rank["layer_count"]) for rank in answer["ranks"][::2]] == [
        ("big", 60),
        ("small", 20),
    ]
    answer = plan(CODELLAMA, gpu_memory="41600M,123520M")  # 40 and 120 GiB once they are open
    assert [rank["layer_count"] for rank in answer["ranks"]] == [20, 60]


def test_memory_alone_is_taken_at_its_word(plan):
    assert plan(BLOOM, n=16, memory="80G")["fits"]
    assert not plan(BLOOM, n=16, memory="80G", host_memory="64G")["fits"]


def test_memory_that_asks_for_everything_leaves_a_little(plan):
    answer = plan(CODELLAMA, dtype="nf4", memory="80G", gpu_memory="80G")
    assert largest_need(answer) == approx(78 * GIB - 640 * MIB, abs=16 * CODELLAMA_TOKEN_BYTES)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpu_memory": "80G,40G", "hosts": 3}, "2 sizes for 3 hosts"),
        ({"host_memory": "64G,"}, "--host-memory"),
        ({"gpu_memory": "lots"}, "--gpu-memory"),
        ({"gpu_memory": "80G", "device": "cpu"}, "--device cpu is for the CPU"),
        ({"device": "cuda", "dtype": "fp32"}, "--dtype fp32 is for the CPU"),
        ({"hosts": 3, "n": 2}, "Raise -n"),
        ({"n": 5, "env": FAKE_GPUS}, "has 4 GPUs"),
        ({"n": 4, "tp": 3, "pp": 3}, "takes 9 ranks"),
        ({"tp": 4096, "pp": 4096}, "limit of 4096"),
    ],
)
def test_impossible_sites_are_refused(options, words):
    assert words in refusal("plan", TINY, **options)


def test_the_table_has_a_row_for_each_rank_and_a_verdict():
    lines = cli("plan", MODELS / "bloom", n=3, device="cpu").stdout.splitlines()
    assert [line.split()[3] for line in lines[3:6]] == ["0-2", "3-4", "5-6"]
    assert lines[-1].startswith("The model fits")
    assert "The model does not fit: rank 0" in cli("plan", TINY, memory="100K").stdout


def test_a_replica_holds_what_was_planned():
    options = {"n": 3, "pp": 2, "dtype": "int8", "memory": "4M", "device": "cpu", "threads": 1}
    planned = cli("plan", TINY, json=True, **options).json
    with Cluster(TINY, **options) as cluster:
        (replica,) = cluster.status()["replicas"]
    assert replica["max_context"] == planned["max_context"]
    for key in ("weight_bytes", "kv_bytes", "layer_count", "head_count"):
        assert [rank[key] for rank in replica["ranks"]] == [rank[key] for rank in planned["ranks"]]


def write_hollow_llama(folder, hidden, mlp, vocabulary):
    """One layer in fp32. Its zeros take no room on the disk."""
    shapes = {"embed_tokens": [vocabulary, hidden], "norm": [hidden]}
    shapes |= {f"layers.0.{name}_layernorm": [hidden] for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": [hidden, hidden] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [mlp, hidden] for name in ("gate", "up")}
    shapes["layers.0.mlp.down_proj"] = [hidden, mlp]
    end = write_hollow(
        folder / "model.safetensors", {f"model.{name}.weight": shape for name, shape in shapes.items()}
    )
    sizes = {"hidden_size": hidden, "intermediate_size": mlp, "vocab_size": vocabulary}
    config = (
        CODELLAMA | sizes | {"num_hidden_layers": 1, "num_key_value_heads": 64, "tie_word_embeddings": True}
    )
    (folder / "config.json").write_text(json.dumps(config))
    return end


def test_what_is_too_large_for_the_host_is_refused_before_it_is_read(tmp_path):
    write_hollow_llama(tmp_path, hidden=32768, mlp=1 << 20, vocabulary=1 << 22)  # nearly a terabyte
    options = {"n": 2, "device": "cpu", "dtype": "fp32", "kv_tokens": 1 << 24}  # and two more of cache
    message = refusal("run", tmp_path, prompt_ids=[1], **options)
    assert re.search(r"ranks 0 to 1 on \S+ need .* but the host has .* free", message)


def test_a_refused_run_works_as_it_advises():
    message = refusal("run", TINY, prompt="Once", memory="1M", dtype="fp32", device="cpu", threads=1)
    memory = re.search(r"--memory (\d+M)", message)[1]
    (answer,) = run(
        TINY, [{"prompt": "Once"}], memory=memory, dtype="fp32", device="cpu", threads=1, max_tokens=2
    )
    assert len(answer["token_ids"]) == 2


def test_a_replica_takes_only_its_share_of_a_host():
    def refused(host_ranks):
        words = flags(device="cpu", kv_tokens=1 << 20, host_ranks=host_ranks, coordinator="ipc://none")
        result = Process([BIN / "llm-worker", TINY, *words]).wait(linger=10)
        assert result.status == 2, result.stderr
        return result.stderr

    available = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    size, unit = re.search(r"has ([\d.]+) (\w+) free for this replica", refused(100000)).groups()
    assert float(size) * {"bytes": 1, "KiB": 1024, "MiB": MIB}[unit] < 10 * available / 100000
    for bad in ("0", "2,2", "2x", "9999999999"):
        assert "one number for each host" in refused(bad)


def test_serve_tells_replicas_that_they_share_a_host(tmp_path):
    write_hollow_llama(tmp_path, hidden=32768, mlp=1 << 20, vocabulary=1 << 22)
    options = {"replicas": 2, "device": "cpu", "dtype": "fp32", "kv_tokens": 1 << 24, "http": "off"}
    result = cli("serve", tmp_path, coordinator=f"ipc://{tmp_path}/s", expect=2, **options)
    assert "free for this replica" in result.stderr


def process_figure(pid, file, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers take memory of their own")
def test_a_rank_reads_its_share_within_its_bound(tmp_path):
    size = write_hollow_llama(tmp_path, hidden=1024, mlp=16384, vocabulary=160000)  # a matrix of 625 MiB
    with Cluster(tmp_path, n=2, dtype="int8", device="cpu", threads=2) as cluster:
        for rank in cluster.status()["replicas"][0]["ranks"]:
            assert process_figure(rank["pid"], "status", "VmHWM") * 1024 < rank["weight_bytes"] + 64 * MIB
            assert process_figure(rank["pid"], "io", "rchar") == approx(size / 2, rel=0.02)
