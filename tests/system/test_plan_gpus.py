"""`llm-cluster plan` on GPUs: how many there are, which they are, what NCCL takes, and their own defaults."""

import json
import re

import pytest
from harness import BUILD, GPUSIM, TINY, cli, refusal
from simulated import needs_gpusim

MIB, GIB = 1 << 20, 1 << 30
LLAMA_8B = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}
LLAMA_70B = LLAMA_8B | {
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "max_position_embeddings": 131072,
}
NVML = {"LD_LIBRARY_PATH": BUILD / "tests" / "fakes"}


@pytest.fixture
def plan(tmp_path):
    def make(config, text=False, slots=None, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        if slots:
            options["hostfile"] = tmp_path / "hostfile"
            options["hostfile"].write_text("".join(f"node-{i} slots={n}\n" for i, n in enumerate(slots)))
        result = cli("plan", tmp_path, json=not text, **options)
        return result if text else result.json

    return make


def places(answer):
    return [
        [(host["host"], host["first_gpu"], host["ranks"]) for host in replica["hosts"]]
        for replica in answer["replicas"]
    ]


def held(rank):
    return sum(size for key, size in rank.items() if key.endswith("_bytes"))


@pytest.mark.parametrize(
    ("site", "cures"),
    [
        ({"slots": [8, 8]}, "--replicas 1; -n 8; --gpus-per-host 16"),
        ({"hosts": 2, "gpus_per_host": 8}, "--replicas 1; -n 8; --hosts 4; --gpus-per-host 16"),
    ],
)
def test_two_replicas_of_16_ranks_do_not_fit_16_gpus(plan, site, cures):
    options = {"n": 16, "replicas": 2, "gpu_memory": "80G"} | site
    answer = plan(LLAMA_70B, **options)
    assert not answer["fits"] and (answer["gpus_needed"], answer["gpus_available"]) == (32, 16)
    assert "would have 16 ranks on 8 GPUs" in answer["reason"]
    if "slots" in site:  # The second replica would meet the first on node-1, however many GPUs that had.
        cures = cures.removesuffix("; --gpus-per-host 16")
    assert answer["reason"].endswith(f"Each of these would fit: {cures}")
    for flag, value in re.findall(r"-+([a-z-]+) (\d+)", cures):
        assert plan(LLAMA_70B, **options | {flag.replace("-", "_"): value})["fits"], flag


def test_a_count_that_is_not_known_is_said_and_questioned(plan):
    result = plan(LLAMA_70B, text=True, n=16, replicas=2, hosts=2, gpu_memory="80G")
    assert "2 replicas of 16 ranks take 32 GPUs, up to 16 on a host.\n" in result.stdout
    assert "16 GPUs on one host" in result.stderr and "--gpus-per-host" in result.stderr


def test_replicas_get_gpus_of_their_own(plan):
    options = {"replicas": 3, "gpus_per_host": "8,4", "gpu_memory": "80G"}
    answer = plan(LLAMA_70B, **options)
    assert answer["fits"] and len(answer["ranks"]) == 4
    assert places(answer) == [[("host-0", 0, 4)], [("host-0", 4, 4)], [("host-1", 0, 4)]]
    assert re.search(
        r"\n +1 +4 +1 +131072 +\d+  host-0 \(GPUs 4-7\)\n", plan(LLAMA_70B, True, **options).stdout
    )


def test_every_replica_must_fit(plan):
    answer = plan(LLAMA_70B, n=4, replicas=2, gpu_memory="80G,24G")
    assert [replica["fits"] for replica in answer["replicas"]] == [True, False]
    assert not answer["fits"] and answer["reason"].startswith(
        "in replica 1: the model does not fit: rank 0 on host-1"
    )


def test_replicas_that_would_share_gpus_are_refused_by_plan_and_serve(plan, tmp_path):
    options = {"n": 2, "replicas": 2, "device": "cuda"}
    answer = plan(LLAMA_8B, slots=[1, 1], gpus_per_host=2, gpu_memory="80G", **options)
    assert not answer["fits"] and "two would share the GPUs of node-1" in answer["reason"]
    assert "two would share the GPUs of node-1" in refusal(
        "serve", TINY, hostfile=tmp_path / "hostfile", **options
    )


def test_all_gpus_are_taken_unless_tp_is_given(plan):
    options = {"gpus_per_host": 8, "gpu_memory": "80G"}
    assert [plan(LLAMA_8B, **options, **given)["gpus_needed"] for given in ({}, {"pp": 2}, {"tp": 2})] == [
        8,
        8,
        2,
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpus_per_host": "8,8", "hosts": 3, "gpu_memory": "80G"}, "2 numbers for 3 hosts"),
        ({"gpus_per_host": 0, "gpu_memory": "80G"}, "--gpus-per-host"),
        ({"gpus_per_host": 8, "device": "cpu"}, "--gpus-per-host asks for GPUs"),
        ({"gpus_per_host": 8}, "--gpu-memory 80G"),
    ],
)
def test_impossible_counts_are_refused(options, words):
    assert words in refusal("plan", TINY, **options)


@needs_gpusim
def test_gpus_are_numbered_as_cuda_numbers_them(plan):
    """The busy GPU is NVML's first, and the simulator's last."""

    def on(visible):
        return plan(LLAMA_8B, under=[GPUSIM, "--gpus=4"], env=NVML | {"CUDA_VISIBLE_DEVICES": visible})

    assert on("0")["fits"]
    assert "GPU 0 has 9.4 GiB of its 80.0 GiB free" in on("3")["reason"]
    assert "GPU 1 has" in on("0,3")["reason"]


def test_room_is_left_for_nccl_and_graphs(plan):
    options = {"gpu_memory": "80G", "memory": "80G"}
    left = [
        80 * GIB - held(plan(LLAMA_70B, dtype="int8", **options, **layout)["ranks"][0])
        for layout in ({"n": 1}, {"n": 8})
    ]
    assert left[1] > 3.5 * GIB
    assert left[1] - left[0] > (288 + 256) * MIB  # the ring's buffers and NVLS's, in NCCL's source


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({"gpu_memory": "80G"}, (4096, 256)),
        ({"gpu_memory": "24G", "dtype": "int8"}, (2048, 256)),
        ({"gpu_memory": "12G", "dtype": "int4"}, (1024, 128)),
        ({"gpu_memory": "80G", "memory": "20G", "dtype": "int4"}, (2048, 256)),
        ({"gpu_memory": "80G", "max_batch_tokens": 100, "max_requests": 3}, (100, 3)),
        ({"gpu_memory": "80G", "kv_tokens": 16384}, (4096, 64)),
        ({"host_memory": "80G"}, (512, 64)),
    ],
)
def test_a_gpu_has_defaults_of_its_own(plan, options, limits):
    answer = plan(LLAMA_8B, **options)
    assert (answer["max_batch_tokens"], answer["max_requests"]) == limits


def test_those_defaults_cost_no_context_and_little_cache(plan):
    batches = set()
    for size in (18600, 19000, 26000, 80000):
        small = plan(LLAMA_8B, gpu_memory=f"{size}M", max_batch_tokens=512, max_requests=64)
        usual = plan(LLAMA_8B, gpu_memory=f"{size}M")
        assert usual["max_context"] == small["max_context"] and usual["kv_tokens"] > 0.9 * small["kv_tokens"]
        batches.add(usual["max_batch_tokens"])
    assert batches >= {512, 2048, 4096}
