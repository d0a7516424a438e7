"""Layers with a window give up their older pages where memory is short, and no bit of an answer changes."""

import functools
import json
import math
import random

import pytest
from harness import MODELS, Cluster, cli, run
from simulated import gpus, needs_gpusim

KV_TOKENS = 1024
OPTIONS = {"max_tokens": 24, "ignore_eos": True, "top_logprobs": 2}
START = random.Random(1).choices(range(3, 60), k=200)  # The models' windows have 9 to 23 tokens.
REQUESTS = [
    {"prompt_ids": START},
    {"prompt_ids": START[::-1][:150], "prompt_logprobs": True},
    {"prompt_ids": [5]},
    {"prompt_ids": START[:100] + START[:70]},
    {"prompt_ids": START[7:40]},
    {"prompt_ids": START + [8, 9]},
]


def short_of_memory(name, spare_pages, **layout):
    """Adds to a layout a --memory that leaves the windows only a few pages more than one request needs."""
    layout |= {"kv_tokens": KV_TOKENS}
    where = {"gpu_memory": "8G"} if layout["device"] == "cuda" else {}
    plan = functools.partial(cli, "plan", MODELS / name, json=True, **layout, **where)
    least, ample = plan(memory="1K").json, plan().json
    pages_saved = (KV_TOKENS - least["window_kv_tokens"]) // 16
    memory = max(
        rank["weight_bytes"]
        + rank["work_bytes"]
        + rank["kv_bytes"]
        + (whole["kv_bytes"] - rank["kv_bytes"]) // pages_saved * spare_pages
        for rank, whole in zip(least["ranks"], ample["ranks"], strict=True)
    )
    layout["memory"] = f"{math.ceil(memory / 1024)}K"
    planned = plan(memory=layout["memory"]).json
    assert planned["fits"] and planned["window_kv_tokens"] <= 192  # less than the longest prompt
    return layout


@functools.cache
def keeping_every_page(name):
    return run(MODELS / name, REQUESTS, dtype="fp16", device="cpu", threads=1, max_requests=1, **OPTIONS)


@pytest.mark.parametrize(
    ("name", "spare_pages", "layout"),
    [
        *((name, 0, {"max_batch_tokens": 7}) for name in ("gemma3", "gemma4", "gpt_oss", "mistral", "qwen2")),
        ("gemma3", 4, {"n": 2, "pp": 2, "max_batch_tokens": 33}),
        ("mistral", 4, {"n": 2, "pp": 2, "max_batch_tokens": 33}),
        ("qwen2", 4, {"n": 2, "pp": 2, "max_batch_tokens": 33}),
        ("gemma4", 2, {"n": 3, "max_batch_tokens": 64}),
        ("gpt_oss", 2, {"n": 3, "max_batch_tokens": 64}),
    ],
)
def test_the_same_bits_from_a_small_pool(name, spare_pages, layout):
    layout = short_of_memory(name, spare_pages, dtype="fp16", device="cpu", threads=1, **layout)
    assert run(MODELS / name, REQUESTS, **layout, **OPTIONS) == keeping_every_page(name)


def test_the_next_turn_skips_a_conversation_that_is_longer_than_the_pool(tmp_path):
    layout = short_of_memory("gemma3", 2, dtype="fp16", device="cpu", threads=1, max_batch_tokens=16)
    requests = [REQUESTS[0], REQUESTS[-1]]
    layout |= {"speculate": "off", "trace": tmp_path / "trace"}  # wrong guesses would add rows
    found = run(MODELS / "gemma3", requests, max_requests=1, **layout, **OPTIONS)
    assert found == [keeping_every_page("gemma3")[i] for i in (0, -1)]
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    rows = [event["args"]["rows"] for event in events if event["name"] == "compute"]
    assert sum(rows) == 200 + (202 - 192) + 2 * 23


def test_a_replica_holds_the_pool_that_was_planned():
    layout = short_of_memory("gemma3", 2, dtype="fp16", device="cpu", threads=1, max_batch_tokens=16)
    (planned,) = cli("plan", MODELS / "gemma3", json=True, **layout).json["ranks"]
    with Cluster(MODELS / "gemma3", **layout) as cluster:
        (replica,) = cluster.status()["replicas"]
    assert replica["ranks"][0]["kv_bytes"] == planned["kv_bytes"]


@needs_gpusim
@pytest.mark.parametrize("name", ["gemma4", "gpt_oss"])
def test_the_same_bits_on_a_gpu(name):
    """A GPU's bits depend on the batch, so both runs take the requests one at a time."""
    layout = {"dtype": "fp16", "device": "cuda", "threads": 1, "max_batch_tokens": 32, "max_requests": 1}
    requests = [{"prompt_ids": START[:90]}, {"prompt_ids": START[:99]}]
    answers = functools.partial(run, MODELS / name, requests, **OPTIONS | {"max_tokens": 8}, **gpus(1))
    assert answers(**short_of_memory(name, 0, **layout)) == answers(kv_tokens=KV_TOKENS, **layout)
