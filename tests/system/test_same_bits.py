"""The layout never changes the answer. Nine digits identify a float, so equal JSON means equal bits."""

import functools
import itertools
import json
import random
from pathlib import Path

import pytest
from folders import FAMILIES, families_with
from harness import MODELS, SANITIZE, run, thinned

PROCESSOR = Path("/proc/cpuinfo").read_text().split()
NEEDS = {"portable": None, "avx2": "avx2", "avx512": "avx512_vnni"}

LAYOUTS = [
    {"n": 1, "threads": 3, "max_batch_tokens": 7},
    {"n": 2, "threads": 2},
    {"n": 2, "pp": 2, "max_batch_tokens": 33},
    {"n": 3, "max_requests": 2},
    {"n": 3, "pp": 3, "kv_tokens": 112, "max_batch_tokens": 20},  # too few pages, so requests are preempted
    {"n": 5},
    {"n": 5, "pp": 2, "threads": 2, "kv_tokens": 160},
    {"n": 5, "tp": 4},
    {"n": 16},
    {"n": 16, "pp": 3, "max_batch_tokens": 48},
]


def answers(name, dtype, **layout):
    config = json.loads((MODELS / name / "config.json").read_text())
    vocabulary = config.get("text_config", config)["vocab_size"]
    dice = random.Random(1)
    requests = [
        {"prompt_ids": dice.choices(range(vocabulary), k=length), "seed": length, **sampling}
        for length, sampling in [
            (1, {}),
            (70, {"temperature": 1}),
            (17, {"temperature": 0.7, "top_k": 9, "repetition_penalty": 1.3}),
            (33, {"temperature": 1.2, "top_p": 0.8, "frequency_penalty": 0.5, "presence_penalty": 0.2}),
            (6, {}),
            (9, {"temperature": 0.9, "typical_p": 0.6}),
        ]
    ]
    options = {"max_tokens": 20, "ignore_eos": True, "prompt_logprobs": True, "top_logprobs": 2}
    return run(MODELS / name, requests, dtype=dtype, device="cpu", **options, **layout)


@functools.cache
def alone(name, dtype):
    return answers(name, dtype, n=1, threads=1, max_requests=1, cpu_isa="portable")


# qwen2 has 2 KV heads, and bloom 7 heads and a tied head.
@pytest.mark.parametrize(
    ("name", "dtype"), thinned(list(itertools.product(["qwen2", "bloom"], ["fp16", "int8"])), 3)
)
def test_ranks_splits_threads_and_batches(name, dtype):
    expected = alone(name, dtype)
    for layout in LAYOUTS:
        assert answers(name, dtype, **layout) == expected, layout


@pytest.mark.parametrize(("name", "dtype"), families_with(["fp16", "int8"]))
def test_every_family(name, dtype):
    assert answers(name, dtype, n=5, pp=2, max_batch_tokens=29) == alone(name, dtype)


@pytest.mark.parametrize(
    "name", ["gpt_oss", "minimax_m2"] if SANITIZE else FAMILIES
)  # sanitized ranks start slowly
def test_every_family_on_one_stage_of_many_ranks(name):
    for layout in [{"n": 3, "threads": 2}, {"n": 5, "max_batch_tokens": 11}, {"n": 16}]:
        assert answers(name, "int8", **layout) == alone(name, "int8"), layout


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", "int8"])
@pytest.mark.parametrize("isa", NEEDS)
def test_every_instruction_set(isa, dtype):
    if NEEDS[isa] and NEEDS[isa] not in PROCESSOR:
        pytest.skip(f"this processor lacks {NEEDS[isa]}")
    assert answers("qwen3", dtype, n=2, cpu_isa=isa) == alone("qwen3", dtype)


@pytest.mark.parametrize("name", ["mistral", "bloom"])
def test_the_prefix_cache(name, tmp_path):
    start = list(range(3, 60))
    requests = [{"prompt_ids": start + [7]}, {"prompt_ids": start + [8, 9]}, {"prompt_ids": start[:33]}]
    options = {"dtype": "int8", "device": "cpu", "max_tokens": 8, "ignore_eos": True, "speculate": "off"}
    in_turn = run(MODELS / name, requests, n=3, pp=2, max_requests=1, trace=tmp_path / "trace", **options)
    assert in_turn == [run(MODELS / name, [request], **options)[0] for request in requests]

    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    spans = [event for event in events if event["pid"] == 1 and event["name"] in ("compute", "send")]
    turns = itertools.groupby(spans, lambda span: span["name"])  # a wait may cut a span in two
    rows = [next(turn)["args"]["rows"] for name, turn in turns if name == "send"]
    # The cache holds whole pages of 16 tokens: three of the second prompt, and two of the third.
    assert sum(rows) == 58 + (59 - 48) + (33 - 32) + 3 * 7


FOUR_BITS = [("int4", None), ("nf4", None), ("int4", 32), ("fp4", 16)]


@pytest.mark.parametrize(
    ("name", "form"), thinned(list(zip(FAMILIES, itertools.cycle(FOUR_BITS), strict=False)), 3)
)
def test_four_bits(name, form):
    dtype, group_size = form
    expected = answers(name, dtype, group_size=group_size, n=1, threads=1)
    assert answers(name, dtype, group_size=group_size, n=3, max_batch_tokens=29) == expected
