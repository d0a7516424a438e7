"""Mixers that keep recurrent state, latents, an indexer's keys or compressed entries. Whether that state is
built in other chunks, lost and rebuilt, taken from the prefix cache or replayed on another replica, no bit of
an answer changes."""

import functools
import itertools
import json
import math
import random
import re

import pytest
from folders import copy_model, read_tensors, write_tensors
from harness import MODELS, SANITIZE, Cluster, cli, run
from midway import kill_after_the_first_answer
from simulated import gpus, needs_gpusim
from test_windows import short_of_memory

RECURRENT = ["nemotron_h", "qwen3_5", "qwen3_5_moe", "qwen3_next"]
PAGED = ["deepseek_v3", "deepseek_v32", "deepseek_v4", "glm_moe_dsa", "kimi_k25"]
# Sanitized ranks start slowly, so they take one family with each kind of state.
every_family = pytest.mark.parametrize(
    "name", ["qwen3_5", "glm_moe_dsa", "deepseek_v4"] if SANITIZE else RECURRENT + PAGED
)

REPLICA = {"dtype": "fp16", "device": "cpu", "threads": 1}
PIPELINE = REPLICA | {"n": 2, "pp": 2}
ANSWER = 40
OPTIONS = {"max_tokens": ANSWER, "ignore_eos": True, "top_logprobs": 2}


def words(seed, count):
    return random.Random(seed).choices(range(3, 60), k=count)


def requests_for(prompts):
    return [{"prompt_ids": prompt} for prompt in prompts]


def from_scratch(name, prompts):
    """A prompt that is scored skips nothing."""
    return run(
        MODELS / name, requests_for(prompts), prompt_logprobs=True, max_requests=1, **REPLICA, **OPTIONS
    )


@functools.cache
def conversation(name):
    """Prompts that begin alike, and their answers."""
    first = words(0, 145)
    (answer,) = from_scratch(name, [first])
    later = [
        first + answer["token_ids"] + words(1, 9),  # the next turn
        first[:-2] + [60] + words(2, 20),  # the same, where the template drops "<think>\n" and the answer
        first[:70] + [61] + words(3, 30),  # two others with the same system prompt
        first[:70] + [62] + words(4, 30),
    ]
    return [first, *later], [answer, *from_scratch(name, later)]


def rows_saved(name, trace, **options):
    """Checks a pipeline's answers to the conversation. Returns its tokens less the rows that it computed."""
    prompts, expected = conversation(name)
    answers = run(MODELS / name, requests_for(prompts), trace=trace, speculate="off", **OPTIONS, **options)
    for answer, own in zip(answers, expected, strict=True):
        unasked = () if options.get("prompt_logprobs") else ("prompt_logprobs", "prompt_top_logprobs")
        assert answer == {key: value for key, value in own.items() if key not in unasked}
    events = json.loads(trace.read_text())["traceEvents"]
    spans = [event for event in events if event["pid"] == 1 and event["name"] in ("compute", "send")]
    turns = itertools.groupby(spans, lambda span: span["name"])  # a wait may cut a span in two
    rows = sum(next(turn)["args"]["rows"] for kind, turn in turns if kind == "send")
    return sum(len(prompt) + ANSWER - 1 for prompt in prompts) - rows


@every_family
def test_earlier_turns_are_not_computed_again(name, tmp_path):
    saved = rows_saved(name, tmp_path / "trace", max_requests=1, max_batch_tokens=13, **PIPELINE)
    # Whole pages of 16 are skipped. The first to part after the system prompt leaves a snapshot for the next.
    assert saved == 176 + 128 + (0 if name in RECURRENT else 64) + 64


@every_family
def test_a_preempted_request_loses_nothing(name, tmp_path):
    """The last two prompts start together with 7 pages each, and each will need 9."""
    options = {"kv_tokens": 15 * 16, "max_batch_tokens": 64, "prompt_logprobs": True}
    assert rows_saved(name, tmp_path / "trace", **options, **PIPELINE) < 0


def test_compressed_attention_with_a_small_pool_of_windows(tmp_path):
    """That pool also holds what the positions of an unfinished group will give to its entry."""
    layout = short_of_memory("deepseek_v4", 3, max_batch_tokens=33, **PIPELINE)
    rows_saved("deepseek_v4", tmp_path / "together", **layout)
    assert rows_saved("deepseek_v4", tmp_path / "in-turn", max_requests=1, **layout) >= 176


@pytest.mark.parametrize("name", ["nemotron_h", "deepseek_v4"])
def test_a_request_that_overflows_leaves_nothing_behind(name, tmp_path):
    """The next takes over its slots and buffers. It also has the same first two pages, whose last rows were
    computed together with the token that overflows."""
    path = copy_model(name, tmp_path) / "model.safetensors"
    tensors = read_tensors(path)
    (embedding,) = [tensor for key, tensor in tensors.items() if "embed" in key]
    embedding["data"][-2:] = b"\x00\x7f"  # 2^127 in bf16
    write_tensors(path, tensors)
    good = words(0, 60)
    bad = good[:33] + [embedding["shape"][0] - 1] + good[34:]
    lines = "".join(json.dumps(request) + "\n" for request in requests_for([bad, good]))
    options = REPLICA | {"dtype": "bf16", "max_requests": 1, "max_batch_tokens": 15, "max_tokens": 8}
    failed, answer = cli("run", path.parent, input="-", stdin=lines, json=True, expect=1, **options).lines
    assert "overflowed" in failed["error"]
    assert [answer] == run(MODELS / name, requests_for([good]), **options)


def test_a_model_with_no_attention_has_a_prefix_cache(tmp_path):
    folder = copy_model("nemotron_h", tmp_path, num_hidden_layers=2, hybrid_override_pattern="M-")
    tensors = read_tensors(folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not re.search(r"layers\.[2-9]", name)}
    write_tensors(folder / "model.safetensors", kept)
    assert rows_saved(folder, tmp_path / "trace", max_requests=1, **PIPELINE) == 176 + 128 + 64


def test_a_replica_with_room_for_two_slots(tmp_path):
    name = "qwen3_5"
    layout = PIPELINE | {"kv_tokens": 256, "max_batch_tokens": 16}
    least = cli("plan", MODELS / name, json=True, memory="1K", **layout).json["ranks"]
    memory = max(sum(size for key, size in rank.items() if key.endswith("_bytes")) for rank in least)
    layout["memory"] = f"{math.ceil(memory / 1024)}K"
    rows_saved(name, tmp_path / "trace", **layout)
    with Cluster(MODELS / name, **layout) as cluster:
        (replica,) = cluster.status()["replicas"]
        table = cli("status", coordinator=cluster.endpoint).stdout
        log = cluster.replicas[0].stderr
    assert replica["max_requests"] == 1 and "KV cache      state  host" in table
    assert [rank.get("state_bytes", 0) for rank in replica["ranks"]] == [
        rank["state_bytes"] for rank in least
    ]
    assert "lowers --max-requests to 1" in log and "2 slots: 1 for requests and 1 for the prefix cache" in log


@every_family
def test_answers_continue_on_another_replica(name):
    """The short answer shows that the long one is under way."""
    requests = [
        {"prompt_ids": words(5, 30), "max_tokens": 40},
        {"prompt_ids": words(6, 30), "max_tokens": 1500, "temperature": 1, "seed": 1},
    ]
    with Cluster(MODELS / name, **PIPELINE) as cluster:
        client = kill_after_the_first_answer(cluster, requests, ignore_eos=True)
        doomed = cluster.replicas.pop()
        cluster.add_replica(MODELS / name, max_batch_tokens=50, **REPLICA)
        answers = client.wait().lines
        doomed.close()
        assert cluster.status()["failovers"] > 0
        assert answers == cluster.generate(requests, ignore_eos=True)


@needs_gpusim
@pytest.mark.parametrize("name", ["nemotron_h", "qwen3_5"])
def test_a_gpu_goes_on_from_a_snapshot(name, tmp_path):
    """A GPU's bits depend on the chunks, so the second prompt is scored as a control, within a tolerance."""
    first = words(0, 28)
    second = {"prompt_ids": first[:20] + [60]}
    requests = [{"prompt_ids": first}, second, second | {"prompt_logprobs": True}]
    layout = {"dtype": "fp16", "device": "cuda", "max_requests": 1, "trace": tmp_path / "trace"}
    _, cached, control = run(MODELS / name, requests, max_tokens=1, **layout, **gpus(1))
    assert cached["token_ids"] == control["token_ids"]
    assert cached["logprobs"] == pytest.approx(control["logprobs"], abs=0.005)
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert [event["args"]["rows"] for event in events if event["name"] == "compute"] == [28, 21 - 16, 21]
