"""64 requests on a model of real widths, whose messages take tens of megabytes, over every transport."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest
from harness import FIXTURES, ROOT, SANITIZE, run
from hosts import two_hosts
from pytest import approx

pytestmark = pytest.mark.skipif(bool(SANITIZE), reason="sanitizers make it slow")

GOLDEN = json.loads((FIXTURES / "wide.json").read_text())
TRANSPORTS = runpy.run_path(str(ROOT / "bench/engines.py"))["TRANSPORTS"]

# Stages get whole chunks only while over 8,192 tokens wait. So most prompts repeat the opening, which the
# prefix cache makes cheap.
ANSWERED = {case["ending"] for case in GOLDEN["greedy"]}
REQUESTS = [
    {"prompt_ids": GOLDEN["opening"] * (1 if i in ANSWERED else 3) + ending}
    for i, ending in enumerate(GOLDEN["endings"])
] + [{"prompt_ids": GOLDEN["scored"]["prompt_ids"], "prompt_logprobs": True, "temperature": 1, "seed": 1}]
OPTIONS = {"device": "cpu", "max_tokens": 3, "ignore_eos": True, "top_logprobs": 2, "kv_tokens": 32768}
OPTIONS["max_token_gap"] = 3600  # so that chunks are whole however slow the host is


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    try:
        subprocess.run(
            [sys.executable, ROOT / "bench/random_model.py", *GOLDEN["arguments"], folder], check=True
        )
        yield folder
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def one_rank(model):
    return run(model, REQUESTS, n=1, dtype="int8", **OPTIONS)


def test_fp16_matches_transformers(model):
    answers = run(model, REQUESTS, tp=2, dtype="fp16", **OPTIONS)
    for case in GOLDEN["greedy"]:
        assert answers[case["ending"]]["token_ids"] == case["token_ids"]
        assert answers[case["ending"]]["logprobs"] == approx(case["logprobs"], abs=0.01)
    assert answers[-1]["prompt_logprobs"] == approx(GOLDEN["scored"]["logprobs"], abs=0.01)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_tensor_ranks_and_stages_give_the_bits_of_one_rank(model, one_rank, transport, tmp_path):
    options = {"tp": 2, "pp": 2, "dtype": "int8", "trace": tmp_path / "trace", "env": TRANSPORTS[transport]}
    assert run(model, REQUESTS, **options, **OPTIONS) == one_rank
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert max(event["args"]["rows"] for event in events if event["name"] == "send") == 512


def test_a_sum_across_hosts_gives_the_bits_of_one_rank(model, one_rank, tmp_path):
    (tmp_path / "input").write_text("".join(json.dumps(request) + "\n" for request in REQUESTS))
    with two_hosts() as hosts:
        options = {"hostfile": hosts.hostfile(1, 1), "tp": 2, "dtype": "int8", "input": tmp_path / "input"}
        result = hosts.start("node-a", "run", model, json=True, **options, **OPTIONS).wait(linger=10)
    assert result.lines == one_rank, result.stderr
