"""Runs the product on gpusim's GPUs. Any diagnostic of the simulator's fails a test."""

import pytest
from harness import BUILD, GPUSIM, run
from pytest import approx

HAS_PLUGIN = (BUILD / "lib" / "libllm_cuda.so").exists()
needs_gpusim = pytest.mark.skipif(
    not (HAS_PLUGIN and (BUILD / "tests" / "bin" / "gpusim_cases").exists()),
    reason="this needs the CUDA Toolkit 13 and NCCL, and a build without sanitizers",
)

NEW_TOKENS = 4
TOLERANCE = 0.02  # of each log-probability, in fp16
BF16_TOLERANCE = 0.06  # of their mean error, in bf16


def gpus(count, *options, visible=None):
    visible = ",".join(map(str, range(count))) if visible is None else visible
    return {"under": [GPUSIM, f"--gpus={count}", *options], "env": {"CUDA_VISIBLE_DEVICES": visible}}


def answers(folder, cases, device="cuda", **options):
    requests = [{"prompt_ids": case["prompt_ids"]} for case in cases]
    options = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "prompt_logprobs": True} | options
    return run(folder, requests, device=device, **{"max_requests": 4} | options)


def mean_error(found, expected):
    return sum(abs(a - b) for a, b in zip(found, expected, strict=True)) / len(found)


def check_tokens(answer, case):
    assert answer["token_ids"] == case["token_ids"][:NEW_TOKENS]
    assert answer["logprobs"] == approx(case["logprobs"][:NEW_TOKENS], abs=TOLERANCE)
