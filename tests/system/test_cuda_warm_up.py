"""A GPU replica is warm when it says that it is ready, and the rows that pad its steps change nothing."""

import json
import struct
from collections import Counter
from contextlib import closing

import pytest
from folders import copy_model, golden, read_tensors, write_tensors
from harness import MODELS, TINY, Cluster
from simulated import NEW_TOKENS, answers, gpus, mean_error, needs_gpusim

pytestmark = needs_gpusim

COLD_CALLS = {"cudaStreamBeginCapture", "cudaGraphInstantiate", "cudaMalloc", "loadKernel"}


def calls(folder):
    """Of each process that has run a kernel."""
    counts = {path.name: Counter(path.read_text().split()) for path in folder.iterdir()}
    return {process: count for process, count in counts.items() if count["loadKernel"]}


@pytest.mark.parametrize(
    ("settings", "graphs"),
    [
        # 1, 2, 4, 8 to 64 in eights, and 80 to 256 in sixteens.
        ({"n": 4, "pp": 2, "max_requests": 1000}, [23] * 4),
        # Each of two requests may have 15 guesses, so the sizes end at 32, for both models.
        ({"n": 1, "max_requests": 2, "draft_model": MODELS / "gpt2"}, [2 * 7]),
    ],
    ids=["2x2", "draft"],
)
def test_no_request_waits_for_a_graph_or_a_kernel(settings, graphs, tmp_path):
    """The requests end one after another, so steps have many numbers of rows."""
    requests = [{"prompt_ids": [5 + i, 6], "max_tokens": 2 + i // 2, "ignore_eos": True} for i in range(10)]
    machine = gpus(settings["n"], f"--calls={tmp_path}")
    with closing(Cluster(MODELS / "llama", device="cuda", kv_tokens=256, **settings, **machine)) as site:
        site.wait_until_ready()
        before = calls(tmp_path)
        site.generate(requests)
        since = [count - before[process] for process, count in calls(tmp_path).items()]
    for count in since:
        assert count["cudaGraphLaunch"] > 0 and not COLD_CALLS & set(count)
    assert [
        count["cudaGraphInstantiate"] - count["cudaGraphExecDestroy"] for count in before.values()
    ] == graphs


def test_cublas_has_run_before_it_is_captured(tmp_path):
    options = {"dtype": "fp16", "max_tokens": 1, "max_batch_tokens": 128}
    answers(MODELS / "llama", [{"prompt_ids": [5]}], **options, **gpus(1, f"--calls={tmp_path}"))
    names = max((path.read_text().split() for path in tmp_path.iterdir()), key=len)
    assert names.index("cublasGemmEx") < names.index("cudaStreamBeginCapture")


@pytest.mark.parametrize(
    ("broken", "shape"),
    [
        ("always", {"n": 2, "pp": 2}),
        ("transfers", {"n": 4, "pp": 2}),
        ("graphs", {"n": 2}),
        ("joining", {"n": 2}),
    ],
    ids=["stages", "2x2", "graphs", "joining"],
)
def test_a_broken_fabric_fails_the_start_with_one_message(broken, shape):
    """With no request to answer, nothing else would find it. Between stages, a rank is stuck in one of its
    two communicators, and must still get out of both."""
    with closing(Cluster(None)) as site:
        options = {"device": "cuda", "quiet": True, "step_timeout": 4, "silence_timeout": 100}
        machine = gpus(shape["n"], f"--stall={broken}")
        result = site.add_replica(TINY, **options, **shape, **machine).wait(linger=10)
    (message,) = result.stderr.splitlines()
    assert result.status == 1 and "within 4 s" in message and "Another rank" in message


def with_poisoned_padding(name, tmp_path):
    """Padding and the warm-up use token 0, which no golden case has. Here its embedding overflows."""
    folder = copy_model(name, tmp_path)
    tensors = read_tensors(folder / "model.safetensors")
    (table,) = (entry for key, entry in tensors.items() if "embed" in key)
    huge = {"F32": struct.pack("<f", 1e30), "BF16": struct.pack("<f", 1e30)[2:]}
    row = huge[table["dtype"]] * table["shape"][1]
    table["data"][: len(row)] = row
    write_tensors(folder / "model.safetensors", tensors)
    return folder


@pytest.mark.parametrize(
    ("name", "stages"),
    [("codellama", 1), ("gpt_oss", 1), ("deepseek_v32", 2), ("deepseek_v4", 1), ("qwen3_next", 1)],
)
def test_padding_that_is_not_finite_spoils_no_request(name, stages, tmp_path):
    """Five rows become eight. The later requests then get rows that have been padding."""
    one, seven, _ = golden(name)["cases"]
    cases = [one] * 4 + [seven, one, seven]
    options = {"dtype": "bf16", "max_requests": 5, "n": stages, "pp": stages}
    found = answers(with_poisoned_padding(name, tmp_path), cases, **options, **gpus(stages))
    for answer, case in zip(found, cases, strict=True):
        expected = case["prompt_logprobs"] + case["logprobs"][:NEW_TOKENS]
        assert mean_error(answer["prompt_logprobs"] + answer["logprobs"], expected) < 0.06


def score_five_tokens(folder, max_batch_tokens):
    """The launch that samples, and the bytes of weights that the step reads."""
    folder.mkdir()
    options = {"dtype": "fp16", "max_tokens": 1, "max_batch_tokens": max_batch_tokens}
    answers(MODELS / "qwen3_moe", [{"prompt_ids": [5] * 5}], **options, **gpus(1, f"--counts={folder}"))
    lines = [json.loads(line) for path in folder.iterdir() for line in path.read_text().splitlines()]
    step = [line for line in lines if line["step"] == lines[-1]["step"]]
    uses = [use for line in step if line["kind"] != "copy" for use in line.get("memory", [])]
    (sampling,) = (line for line in step if line["name"] == "sample")
    # What the sampler reads includes the step itself.
    no_weights = {use["address"] for use in uses if use["written"] or use in sampling["memory"]}
    return sampling, sum(use["read_distinct"] for use in uses if use["address"] not in no_weights)


def test_padding_samples_nothing_and_reads_no_expert(tmp_path):
    padded, padded_bytes = score_five_tokens(tmp_path / "padded", 8)
    exact, exact_bytes = score_five_tokens(tmp_path / "exact", 5)
    assert (padded["blocks"], exact["blocks"]) == (8, 5)
    assert padded["working_blocks"] == 5
    assert 0 <= padded_bytes - exact_bytes <= 64  # the embedding of token 0
