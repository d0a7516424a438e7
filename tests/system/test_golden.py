"""Every family against what transformers makes of the same random model."""

import json

import pytest
from folders import FAMILIES, copy_model, golden, read_tensors, write_tensors
from harness import MODELS, run
from pytest import approx


def answers(folder, cases, **options):
    requests = [{"prompt_ids": case["prompt_ids"], "max_tokens": len(case["token_ids"])} for case in cases]
    return run(folder, requests, ignore_eos=True, prompt_logprobs=True, top_logprobs=5, **options)


def check_exact(folder, name, **options):
    cases = golden(name)["cases"]
    for answer, case in zip(answers(folder, cases, dtype="fp32", **options), cases, strict=True):
        assert answer["token_ids"] == case["token_ids"]
        assert answer["logprobs"] == approx(case["logprobs"], abs=2e-4)
        assert answer["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=2e-4)
        assert [top["id"] for top in answer["top_logprobs"][0]] == case["top_ids"]
        assert [top["logprob"] for top in answer["top_logprobs"][0]] == approx(case["top_logprobs"], abs=2e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_fp32_matches_transformers(name):
    check_exact(MODELS / name, name, n=3)


# Random models magnify rounding: int8's scheme, simulated in torch, is off by 0.12 on llama3.
@pytest.mark.parametrize(("dtype", "tolerance"), [("fp16", 0.005), ("bf16", 0.03), ("int8", 0.2)])
@pytest.mark.parametrize("name", FAMILIES)
def test_smaller_types_stay_near(name, dtype, tolerance):
    case = golden(name)["cases"][-1]
    (answer,) = answers(MODELS / name, [case], dtype=dtype)
    errors = [abs(a - b) for a, b in zip(answer["prompt_logprobs"], case["prompt_logprobs"], strict=True)]
    assert sum(errors) / len(errors) < tolerance


def test_repetition_penalty_matches_transformers():
    case = golden("llama")["repetition_penalty"]
    request = {"prompt_ids": case["prompt_ids"], "max_tokens": len(case["token_ids"])}
    (answer,) = run(MODELS / "llama", [request], n=3, pp=2, dtype="fp32", repetition_penalty=case["penalty"])
    assert answer["token_ids"] == case["token_ids"]


def test_every_id_in_an_eos_list_stops(tmp_path):
    cases = golden("llama")["cases"]
    stops = [case["token_ids"][5] for case in cases]
    folder = copy_model("llama", tmp_path, eos_token_id=stops[0])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops[1:]}))
    requests = [{"prompt_ids": case["prompt_ids"]} for case in cases]
    for answer, case in zip(run(folder, requests, dtype="fp32"), cases, strict=True):
        end = min(index for index, token in enumerate(case["token_ids"]) if token in stops)
        assert (answer["token_ids"], answer["finish_reason"]) == (case["token_ids"][: end + 1], "eos_token")


def test_files_as_python_and_editors_save_them_load(tmp_path):
    folder = copy_model("llama3", tmp_path, time_step_limit=[0, float("inf")], model_max_length=int(1e30))
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2) + "\n\n"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    check_exact(folder, "llama3")


def test_a_stored_head_that_differs_is_used_though_the_config_ties_it(tmp_path):
    check_exact(copy_model("llama", tmp_path, tie_word_embeddings=True), "llama")


def test_a_tied_pair_may_be_stored_under_the_head_s_name(tmp_path):
    folder = copy_model("bloom", tmp_path)
    tensors = read_tensors(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors.pop(next(n for n in tensors if n.endswith("word_embeddings.weight")))
    write_tensors(folder / "model.safetensors", tensors)
    check_exact(folder, "bloom")
