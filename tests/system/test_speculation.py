"""Guesses change no token and no log-probability. The cases also show that some were right and some wrong."""

import functools
import json
import os
import random
import re
import signal
import time

import pytest
from harness import FIXTURES, MODELS, TINY, run, thinned, wait_for
from midway import kill_after_the_first_answer
from simulated import TOLERANCE, gpus, needs_gpusim
from web import Site

CPU = {"device": "cpu", "threads": 1}
OPTIONS = {"max_tokens": 48, "top_logprobs": 2}
SAMPLED = {"temperature": 0.9, "top_k": 30, "top_p": 0.95, "seed": 7}
PENALIZED = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.2}
# Two tokens take turns by chance, so even with random weights a lookup is often right, and often wrong.
COIN = {"temperature": 2, "seed": 1, "logit_bias": {"5": 100, "6": 100}}

STORY = "Once upon a time, there was a little fox. The fox saw a big dog. Once upon a time, there was a"
PET = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "kind of animal": {"enum": ["fox", "dog"]}},
    "required": ["name", "kind of animal"],
    "additionalProperties": False,
}
PETS = {"type": "array", "items": PET, "minItems": 2, "maxItems": 3}
TEXTS = [
    {"prompt": STORY, "json_schema": PETS, "max_tokens": 120},
    {"prompt": "Tom saw", "json_schema": PETS, "max_tokens": 120} | SAMPLED | PENALIZED,
    {"prompt": STORY, "regex": r"( the (fox|dog) saw [a-z]{2,5}\.){4}"} | SAMPLED,
    {"prompt": STORY, "min_tokens": 20, "stop": ["dog"]},
]


def requests_for(model):
    """No two begin alike."""
    kinds = [{}, PENALIZED, SAMPLED, SAMPLED | PENALIZED, COIN, COIN | {"seed": 2}]
    prompts = [random.Random(seed).choices(range(3, 50), k=7) * 3 for seed in range(len(kinds))]
    requests = [
        {"prompt_ids": ids, "ignore_eos": True} | kind for ids, kind in zip(prompts, kinds, strict=True)
    ]
    return (TEXTS if model == TINY else []) + requests


@functools.cache
def without_guesses(model, dtype):
    return run(model, requests_for(model), dtype=dtype, speculate="off", **CPU, **OPTIONS)


def count_guesses(site):
    """Waits for the heartbeat that tells of right and wrong ones. Returns all of them, and the right."""

    def both_kinds():
        metrics = site.metrics()
        guesses, right = metrics["llm_draft_tokens_total"], metrics["llm_accepted_tokens_total"]
        return 0 < right < guesses and (guesses, right)

    return wait_for(both_kinds, "right and wrong guesses", timeout=20)


def draft_models_score(site):
    """Stops the last replica, which then logs the right guesses of its draft model, and all."""
    (mpirun,) = site.replicas[-1].pids("mpirun")
    os.kill(mpirun, signal.SIGUSR1)
    log = site.replicas[-1].wait(linger=10).stderr
    score = re.search(r"draft model was right in (\d+) of (\d+) guesses", log)
    assert score, log
    right, guesses = map(int, score.groups())
    assert guesses > 0
    return right, guesses


def check_answers(site, model, dtype):
    assert site.generate(requests_for(model), **OPTIONS) == without_guesses(model, dtype)
    return count_guesses(site)


LAYOUTS = [
    (TINY, {}),
    (TINY, {"n": 4, "pp": 4}),
    (MODELS / "qwen3_5", {"n": 2, "pp": 2}),  # recurrent
    (MODELS / "gemma3", {"n": 3, "pp": 2}),  # windowed
    (MODELS / "deepseek_v32", {"n": 2}),  # latents, with an indexer
    (MODELS / "deepseek_v4", {"n": 2, "pp": 2}),  # compressed entries
]
every_layout = pytest.mark.parametrize(
    ("model", "layout"), thinned(LAYOUTS, 2), ids=lambda value: getattr(value, "name", "")
)


@every_layout
def test_lookups_change_nothing(model, layout):
    with Site(model, dtype="int4", max_requests=2, **CPU, **layout) as site:
        check_answers(site, model, "int4")


@every_layout
def test_a_draft_model_that_errs_changes_nothing(model, layout):
    """The replica has 4 bits, and its draft model 8."""
    with Site(model, dtype="int4", max_requests=2, draft_model=model, **CPU, **layout) as site:
        check_answers(site, model, "int4")
        draft_models_score(site)


def test_sixteen_ranks():
    with Site(TINY, n=16, pp=2, dtype="int4", draft_model=TINY, **CPU) as site:
        check_answers(site, TINY, "int4")
        right, _ = draft_models_score(site)
    assert right > 0


@pytest.mark.parametrize("model", [TINY, MODELS / "qwen3_5"], ids=["grammars", "recurrent"])
def test_a_model_that_drafts_for_itself_is_never_wrong(model):
    """So it samples just as the request does, and takes back the lookups that it has read."""
    with Site(model, n=3, dtype="fp16", max_requests=2, draft_model=model, **CPU) as site:
        assert site.generate(requests_for(model), **OPTIONS) == without_guesses(model, "fp16")
        wait_for(lambda: site.metrics()["llm_accepted_tokens_total"], "right guesses", timeout=20)
        right, guesses = draft_models_score(site)
    assert right == guesses


@pytest.mark.parametrize(
    ("model", "draft"),
    [(MODELS / "qwen3_5", FIXTURES / "gguf" / "nemotron_h"), (MODELS / "gemma3", MODELS / "deepseek_v4")],
    ids=["recurrent", "windowed"],
)
def test_preempted_requests_and_a_draft_model_with_another_vocabulary(model, draft, tmp_path):
    """Three requests start with 2 pages each, and each will need 5."""
    with Site(
        model, dtype="fp16", kv_tokens=9 * 16, draft_model=draft, trace=tmp_path / "trace", **CPU
    ) as site:
        check_answers(site, model, "fp16")
        time.sleep(1)  # for the last heartbeat
        guesses, right = count_guesses(site)
        draft_models_score(site)
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    rows = sum(event["args"]["rows"] for event in events if event["name"] == "compute")
    inputs = sum(len(request["prompt_ids"]) + OPTIONS["max_tokens"] - 1 for request in requests_for(model))
    assert rows - (guesses - right) > inputs  # Some were computed twice.


def test_answers_go_on_where_a_replica_dies_among_its_guesses():
    long = {"max_tokens": 500, "ignore_eos": True}
    endless = {"prompt": STORY, "regex": r"( the (fox|dog) saw [a-z]{2,5}\.)+"}
    requests = [{"prompt": "Lily", "max_tokens": 20}] + [
        request | long for request in [{"prompt": STORY} | COIN, endless | SAMPLED, endless | PENALIZED] * 2
    ]
    with Site(TINY, n=2, pp=2, max_requests=2, **CPU) as site:
        client = kill_after_the_first_answer(site, requests, unfinished=3)  # of which one has not begun
        site.replicas.pop().wait(linger=10)
        site.add_replica(TINY, draft_model=TINY, **CPU)
        assert client.wait().lines == run(TINY, requests, speculate="off", **CPU)
        assert site.status()["failovers"] > 0
        count_guesses(site)
        draft_models_score(site)


@needs_gpusim
def test_on_a_gpu_a_draft_model_turns_guessing_on():
    """There the batch may change the last bits, but hardly the toss of a coin."""
    model = MODELS / "llama"
    requests = [request | {"max_tokens": 16} for request in requests_for(model)[-2:]]
    with Site(model, dtype="fp16", device="cuda", draft_model=MODELS / "gpt2", **gpus(1)) as site:
        answers = site.generate(requests)
        count_guesses(site)
        draft_models_score(site)
    for answer, expected in zip(answers, without_guesses(model, "fp16")[-2:], strict=True):
        assert answer["token_ids"] == expected["token_ids"][:16]
        assert answer["logprobs"] == pytest.approx(expected["logprobs"][:16], abs=TOLERANCE)
