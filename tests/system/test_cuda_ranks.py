"""What happens between GPUs: the memory that NCCL takes, and sums in 16 bits."""

import json
import re

import pytest
from folders import golden
from harness import BUILD, MODELS, TINY, Cluster, Process, cli, refusal
from simulated import answers, gpus, mean_error, needs_gpusim

pytestmark = needs_gpusim


def test_the_cache_leaves_room_for_every_connection():
    """So many requests would fill any memory. NCCL takes 2.7 times 110 MiB, with no connection to a peer."""
    machine = gpus(3, "--memory=512M", "--nccl-memory=110M")
    options = {"prompt": "Once", "max_tokens": 2, "max_requests": 1024, "max_batch_tokens": 512}
    result = cli("run", TINY, device="cuda", n=3, **options, **machine)
    assert len(re.findall(r"with NCCL 2\.\d+\.\d+", result.stderr)) == 1


def test_what_fits_only_until_the_stages_connect_is_refused():
    """Joining leaves 212 MiB of 400, and the way to the other stage 24."""
    machine = gpus(2, "--memory=400M", "--nccl-memory=188M")
    assert "GPU" in refusal("run", TINY, prompt="Once", device="cuda", n=2, pp=2, **machine)


def test_no_room_for_a_connection_gives_one_message():
    machine = gpus(2, "--memory=400M", "--nccl-memory=300M")
    result = cli("run", TINY, prompt="Once", device="cuda", n=2, quiet=True, expect=1, **machine)
    (message,) = result.stderr.splitlines()
    assert "NCCL failed while" in message and "out of memory" in message


def test_a_rank_that_cannot_join_ends_the_job_with_its_own_reason():
    """Rank 1 refuses its environment, so rank 0 is left inside NCCL."""
    shell = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 1 ] && export NCCL_COMM_BLOCKING=0; exec "$@"', "sh"]
    options = {"device": "cuda", "quiet": True, "step_timeout": 300}
    cluster = Cluster(None)
    try:
        result = cluster.add_replica(TINY, n=2, wrapper=shell, **options, **gpus(2)).wait(linger=10)
    finally:
        cluster.close()
    (message,) = result.stderr.splitlines()
    assert result.status == 1 and "rank 1" in message and "NCCL_COMM_BLOCKING=0" in message


def test_eight_ranks_sum_in_bf16_and_stay_as_near_as_one_rank_must(tmp_path):
    case, config = golden("llama")["cases"][1], json.loads((MODELS / "llama" / "config.json").read_text())
    options = {"dtype": "bf16", "max_batch_tokens": 16, "max_requests": 1, "max_tokens": 2}
    (answer,) = answers(MODELS / "llama", [case], n=8, **options, **gpus(8, f"--counts={tmp_path}"))
    assert mean_error(answer["prompt_logprobs"], case["prompt_logprobs"]) < 0.06

    work = [json.loads(line) for line in max(tmp_path.iterdir(), key=lambda path: path.stat().st_size).open()]
    decode = [item for item in work if item["step"] == work[-1]["step"]]
    sums = [item["written"] for item in decode if item["name"] == "ncclAllReduce"]
    padded_row = -(-config["hidden_size"] // 16) * 16
    assert sums == [2 * padded_row] * (1 + 2 * config["num_hidden_layers"])


@pytest.mark.parametrize(("count", "words"), [(1, "1 GPU, between two processes"), (5, "5 GPUs")])
def test_the_check_tries_nccl(count, words):
    machine = gpus(count)
    check = [*machine["under"], BUILD / "bin" / "gpu-check", "--small", "nccl"]
    result = Process(check, env=machine["env"]).wait(120)
    assert result.status == 0, result.stdout + result.stderr
    assert f"gather and send on {words}" in result.stdout and "ok: abort" in result.stdout


def test_one_product_makes_the_logits_of_over_64_rows(tmp_path):
    """They are still gathered and sampled 64 at a time. Scoring a prompt is a quick way to have 110 rows."""
    case = {"prompt_ids": list(range(5, 115))}
    options = {"max_tokens": 1, "max_batch_tokens": 1024, "kv_tokens": 256}
    (exact,) = answers(TINY, [case], device="cpu", dtype="fp32", **options)
    (found,) = answers(TINY, [case], n=3, **options, **gpus(3, f"--counts={tmp_path}"))
    assert found["prompt_logprobs"] == pytest.approx(exact["prompt_logprobs"], abs=0.1)

    works = [[json.loads(line) for line in path.open()] for path in tmp_path.iterdir()]
    (work,) = (work for work in works if any(item["name"] == "sample" for item in work))
    step = [item for item in work if item["step"] == work[-1]["step"]]
    names = [item["name"] for item in step]
    after_the_head = step[names.index("ncclAllGather") :]
    assert [item["blocks"] for item in after_the_head if item["name"] == "sample"] == [64, 46]
    assert not [item for item in after_the_head if item["kind"] == "cublas" or "product" in item["name"]]
