"""The CUDA plug-in that is shipped, executed by gpusim."""

import json
import os
import re
import signal
import sys
from collections import Counter
from itertools import groupby

import pytest
from folders import FAMILIES, golden
from harness import (
    BUILD,
    FIXTURES,
    MODELS,
    ROOT,
    TINY,
    Cluster,
    Process,
    cli,
    refusal,
    run,
    start,
    wait_for,
)
from pytest import approx
from simulated import (
    BF16_TOLERANCE,
    NEW_TOKENS,
    TOLERANCE,
    answers,
    check_tokens,
    gpus,
    mean_error,
    needs_gpusim,
)

pytestmark = needs_gpusim

# These magnify rounding. In fp16, transformers itself is 0.029 and 0.028 from its fp32.
SENSITIVE = {"kimi_k25": 0.03, "qwen3_next": 0.03}


@pytest.mark.parametrize("shape", [{"n": 1}, {"n": 4, "pp": 2}], ids=["1", "2x2"])
@pytest.mark.parametrize("name", FAMILIES)
def test_fp16_matches_transformers(name, shape):
    cases = golden(name)["cases"]
    found = answers(MODELS / name, cases, dtype="fp16", **shape, **gpus(shape["n"]))
    for answer, case in zip(found, cases, strict=True):
        assert answer["prompt_logprobs"] == approx(
            case["prompt_logprobs"], abs=SENSITIVE.get(name, TOLERANCE)
        )
        check_tokens(answer, case)


def test_a_constraint_binds_on_a_gpu():
    request = {"prompt": "Once upon a time", "regex": "[0-9]{3}"}
    found = run(
        TINY, [request, request | {"temperature": 1, "seed": 1}], device="cuda", max_requests=2, **gpus(1)
    )
    assert all(re.fullmatch("[0-9]{3}", one["text"]) and one["finish_reason"] == "eos_token" for one in found)


def test_a_cached_prefix_brings_its_recurrent_state(tmp_path):
    case, trace = golden("qwen3_5")["cases"][-1], tmp_path / "trace"
    options = {"dtype": "fp16", "max_requests": 1, "prompt_logprobs": False, "trace": trace}
    for answer in answers(MODELS / "qwen3_5", [case, case], n=2, pp=2, **options, **gpus(2)):
        check_tokens(answer, case)
    events = json.loads(trace.read_text())["traceEvents"]
    spans = [event for event in events if event["pid"] == 1 and event["name"] in ("compute", "send")]
    turns = groupby(spans, lambda span: span["name"])  # a wait may cut a span in two
    rows = sum(next(turn)["args"]["rows"] for kind, turn in turns if kind == "send")
    assert rows == 2 * (len(case["prompt_ids"]) + NEW_TOKENS - 1) - 32  # two pages are skipped


def test_a_shared_choice_crosses_stages():
    """Each layer is a stage, so those without an indexer get the choice from another GPU."""
    case = golden("glm_moe_dsa")["cases"][-1]
    (answer,) = answers(MODELS / "glm_moe_dsa", [case], dtype="fp16", n=4, pp=4, **gpus(4))
    assert answer["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=TOLERANCE)
    check_tokens(answer, case)


@pytest.mark.parametrize(("dtype", "ranks", "tolerance"), [("bf16", 2, BF16_TOLERANCE), ("int8", 1, 0.2)])
@pytest.mark.parametrize("name", FAMILIES)
def test_smaller_types_stay_near(name, dtype, ranks, tolerance):
    """Two ranks add up their outputs in 16 bits."""
    case = golden(name)["cases"][-1]
    (answer,) = answers(MODELS / name, [case], dtype=dtype, n=ranks, **gpus(ranks))
    assert mean_error(answer["prompt_logprobs"], case["prompt_logprobs"]) < tolerance


STORED = sorted(folder for kind in ("quantized", "minifloats") for folder in (FIXTURES / kind).iterdir())


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_stored_codes_match_the_tool_s_own_weights(folder):
    case = json.loads((folder / "golden.json").read_text())
    (answer,) = answers(folder, [case], n=3, max_tokens=2, **gpus(3))
    in_bf16 = re.search('dtype": "bfloat16"', (folder / "config.json").read_text())
    error = mean_error(answer["prompt_logprobs"], case["prompt_logprobs"])
    assert error < (BF16_TOLERANCE if in_bf16 else TOLERANCE)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("every_type", 1),
        ("every_type", 4),
        ("experts_q4_k_m", 1),
        ("gpt_oss_mxfp4", 4),
        ("deepseek_q4_k_m", 2),
        ("qwen3_5_q4_k_m", 2),
    ],
)
def test_gguf_blocks_match_the_tool_s_own_weights(name, ranks):
    folder = FIXTURES / "gguf" / name
    case = json.loads((folder / "golden.json").read_text())
    (answer,) = answers(min(folder.glob("*.gguf")), [case], n=ranks, max_tokens=3, **gpus(ranks))
    assert mean_error(answer["prompt_logprobs"], case["prompt_logprobs"]) < BF16_TOLERANCE


def test_one_layout_gives_the_same_bits_in_any_order_of_blocks():
    case = golden("qwen2")["cases"][-1]
    options = {"n": 3, "dtype": "int8", "temperature": 1, "top_p": 0.9, "seed": 5}
    first, second = (answers(MODELS / "qwen2", [case], **options, **gpus(3, f"--seed={s}")) for s in (1, 2))
    assert first == second


def calls_of_each_rank(folder, tokens):
    """How often each function was called. A run of polls counts as one wait."""
    folder.mkdir()
    case = {"prompt_ids": [5, 6, 7]}
    answers(MODELS / "llama", [case], n=2, max_tokens=tokens, **gpus(2, f"--calls={folder}"))
    polls = {"cudaStreamQuery", "ncclCommGetAsyncError", "cudaGetLastError"}
    lists = [
        ["wait" if name in polls else name for name in path.read_text().split()] for path in folder.iterdir()
    ]
    steps = [
        names[names.index("cudaGraphInstantiate") :] for names in lists if "cudaGraphInstantiate" in names
    ]
    counts = [
        Counter(name for name, run in groupby(names) for _ in ([0] if name == "wait" else run))
        for names in steps
    ]
    return sorted(counts, key=lambda count: count["cudaMemcpyAsync"])


def test_a_decode_step_is_one_graph_and_one_wait(tmp_path):
    short, long = (calls_of_each_rank(tmp_path / str(tokens), tokens) for tokens in (3, 13))
    follower, leader = (more - fewer for more, fewer in zip(long, short, strict=True))
    assert follower == {"cudaMemcpyAsync": 10, "cudaGraphLaunch": 10, "wait": 10}
    assert leader == {"cudaMemcpyAsync": 20, "cudaGraphLaunch": 10, "wait": 10}


def test_auto_takes_the_gpus_that_are_visible():
    result = cli("run", TINY, prompt="Once", max_tokens=1, max_context=64, **gpus(4, visible="3,1"))
    assert re.search(r"2 ranks.*cuda", result.stderr), result.stderr


@pytest.mark.parametrize(
    ("machine", "options", "words"),
    [
        (gpus(2), {"n": 3}, "3 ranks but 2 visible GPUs"),
        (gpus(2, visible="1"), {"n": 2}, "2 ranks but 1 visible GPU,"),
        (gpus(2, visible=""), {}, "has no GPU to use"),
        (gpus(1), {"dtype": "fp32"}, "is for the CPU alone"),
        (gpus(1, "--memory=32M"), {}, "GPU 0"),
    ],
)
def test_what_cannot_run_is_refused(machine, options, words):
    assert words in refusal("run", TINY, prompt="Once", device="cuda", **options, **machine)


def test_running_out_of_gpu_memory_gives_one_message():
    result = cli("run", TINY, prompt="Once", device="cuda", quiet=True, expect=1, **gpus(1, "--memory=2M"))
    (message,) = result.stderr.splitlines()
    assert "GPU 0 failed while allocating" in message and "out of memory" in message


@pytest.mark.parametrize(
    ("nccl", "number", "words"),
    [
        ("error", signal.SIGKILL, "NCCL failed while"),
        ("stall", signal.SIGKILL, "did not finish on GPU 0 within 8 s"),
        ("error", signal.SIGSTOP, "did not finish on GPU 0 within 8 s"),
    ],
)
def test_a_lost_peer_ends_the_job_with_one_message(nccl, number, words):
    """The victim's shell outlives it, or mpirun would end the job before NCCL could tell."""
    machine = gpus(2, f"--dead-peer={nccl}")
    cluster = Cluster(None)
    try:
        options = {"device": "cuda", "quiet": True, "step_timeout": 8, "silence_timeout": 100}
        shell = ["sh", "-c", '"$@" || { [ $? = 137 ] && sleep 100; exit 1; }', "sh"]
        job = cluster.add_replica(TINY, n=2, wrapper=shell, **options, **machine)
        cluster.wait_until_ready()
        client = start("generate", coordinator=cluster.endpoint, prompt="Once", ignore_eos=True)
        wait_for(lambda: client.stdout, "the first token")
        os.kill(cluster.status()["replicas"][0]["ranks"][1]["pid"], number)
        result = job.wait(linger=10)
    finally:
        cluster.close()
    (message,) = [line for line in result.stderr.splitlines() if line != "Killed"]
    assert result.status == 1 and words in message and "Another rank" in message


def test_no_kernel_spills_registers():
    logs = [path.read_text() for path in (BUILD / "kernels" / "cuda").glob("*.cu.log")]
    assert len(logs) == len(list((ROOT / "kernels" / "cuda" / "device").glob("*.cu")))
    for log in logs:
        assert set(re.findall(r"(\d+) bytes spill (?:stores|loads)", log)) == {"0"}


# Stands in front of a compiler, and copies the object if the main build has made it from the same source.
REUSE_OBJECTS = """#!/bin/sh
for word; do
    [ "$previous" = -o ] && object=$word
    previous=$word
done
cp "$MAIN_BUILD/${object#"$OWN_BUILD"/}" "$object" 2>/dev/null || exec "$@"
"""


def test_gpu_check_builds_and_passes(tmp_path):
    """From a folder of its own, with no library but NVIDIA's. --load-all decodes every kernel."""
    launcher, folder = tmp_path / "reuse-objects", tmp_path / "build"
    launcher.write_text(REUSE_OBJECTS)
    launcher.chmod(0o755)
    machine = gpus(2, "--load-all")
    script = [ROOT / "tests" / "gpu-check.sh", "--small", "--build", folder]
    script += ["--programs", BUILD / "bin", "--python", sys.executable]
    env = machine["env"] | {"MAIN_BUILD": str(BUILD), "OWN_BUILD": str(folder)}
    result = Process([*machine["under"], *script, f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}"], env=env).wait(
        600
    )
    assert result.status == 0, result.stdout + result.stderr
    assert "all-reduce, gather and send on 2 GPUs" in result.stdout
    assert "ok: serve logprobs bf16 gpus=2" in result.stdout
    assert result.stdout.endswith("Passed\n")
    results = json.loads((folder / "gpu-check.json").read_text())
    assert {each["part"] for each in results if each["status"] == "ok"} >= {"ops", "speed", "nccl", "serve"}
