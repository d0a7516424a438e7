"""Every family against what transformers makes of the same random model."""

import json

import pytest
from folders import FAMILIES, copy_model, families_with, golden, read_tensors, write_tensors
from harness import MODELS, cli, refusal, run
from layouts import renamed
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


@pytest.mark.parametrize("name", [name for name in FAMILIES if "far" in golden(name)])
def test_a_prompt_of_2000_tokens_matches_transformers(name):
    case = golden(name)["far"]
    request = {"prompt_ids": list(bytes.fromhex(case["prompt"])), "max_tokens": 0}
    (answer,) = run(MODELS / name, [request], dtype="fp32", prompt_logprobs=True, max_batch_tokens=301)
    assert answer["prompt_logprobs"][:: case["stride"]] == approx(case["prompt_logprobs"], abs=2e-4)


# Random models magnify rounding: int8's scheme, simulated in torch, is off by 0.12 on llama3.
TOLERANCES = {"fp16": 0.005, "bf16": 0.03, "int8": 0.2}


@pytest.mark.parametrize(("name", "dtype"), families_with(TOLERANCES))
def test_smaller_types_stay_near(name, dtype):
    case = golden(name)["cases"][-1]
    (answer,) = answers(MODELS / name, [case], dtype=dtype)
    errors = [abs(a - b) for a, b in zip(answer["prompt_logprobs"], case["prompt_logprobs"], strict=True)]
    assert sum(errors) / len(errors) < TOLERANCES[dtype]


@pytest.mark.parametrize(("name", "unscaled"), [("mixtral", 112), ("phi3", 112)])
def test_a_longer_context_takes_that_length_s_frequencies_and_says_so(name, unscaled):
    """transformers takes them from the prompt's length, which here is the context's."""
    case = golden(name)["long"]
    request = {"prompt_ids": case["prompt_ids"], "max_tokens": 0, "prompt_logprobs": True, "dtype": "fp32"}
    assert cli("plan", MODELS / name, json=True).json["max_context"] == unscaled
    assert str(unscaled) in refusal("run", MODELS / name, prompt_ids=case["prompt_ids"])
    result = cli(
        "run", MODELS / name, json=True, max_context=len(case["prompt_ids"]), max_batch_tokens=37, **request
    )
    assert result.json["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=2e-4)
    assert "RoPE frequencies of that length" in result.stderr


def test_longrope_ends_at_the_context_that_its_config_states():
    assert "the model's 512 positions" in refusal("plan", MODELS / "phi3", max_context=513)
    assert "or raise --max-context" in refusal("plan", MODELS / "phi3", max_input_tokens=500)
    assert "raise" not in refusal("plan", MODELS / "phi3", max_input_tokens=513)


def test_a_linear_factor_that_may_be_counted_twice_gets_a_warning():
    for options, warns in [({}, True), ({"max_context": 256}, False)]:
        log = cli("run", MODELS / "codellama", prompt_ids=[5], max_tokens=1, json=True, **options).stderr
        assert ("give --max-context 256" in log) == warns


@pytest.mark.parametrize(
    ("name", "context"),
    [("codellama", 4 * 256), ("qwen3_moe", 4 * 256), ("granite", 256), ("gpt_oss", 256), ("gemma3", 256)],
)
def test_a_linear_or_yarn_factor_extends_the_context_unless_the_config_has(name, context):
    assert cli("plan", MODELS / name, json=True).json["max_context"] == context


GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "gemma3",
            {
                "rope_parameters": GEMMA3_ROPES,
                "rope_scaling": None,
                "rope_theta": None,
                "rope_local_base_freq": None,
            },
        ),
        (
            "qwen3_moe",
            {
                "rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 1000},
                "rope_scaling": None,
                "rope_theta": None,
            },
        ),
        (
            "phi3",
            {"rope_scaling": {"type": "su", "short_factor": [1.0, 1.3, 1.9], "long_factor": [1.2, 2.9, 4.4]}},
        ),
        ("minimax_m2", {"rotary_dim": None, "partial_rotary_factor": 0.6}),
        ("mistral3", {"model_type": "mistral"}),
    ],
)
def test_other_spellings_of_a_config(name, changes, tmp_path):
    check_exact(copy_model(name, tmp_path, **changes), name)


@pytest.mark.parametrize(
    ("name", "model_type"), [("gemma3", "gemma3"), ("gemma4_moe", "gemma4"), ("mistral3", "mistral3")]
)
def test_a_multimodal_folder_says_that_only_its_text_is_served(name, model_type):
    log = cli("run", MODELS / name, prompt_ids=[5], max_tokens=1, json=True).stderr
    assert f"{model_type} is multimodal: only its text model is served" in log
    assert cli("inspect", MODELS / name, json=True).json["text_model_of"] == model_type


def test_a_multimodal_folder_under_the_names_of_transformers_5(tmp_path):
    path = copy_model("mistral3", tmp_path) / "model.safetensors"
    renames = {"language_model.model.": "model.language_model.", "language_model.lm_head": "lm_head"}
    write_tensors(path, {renamed(name, renames): tensor for name, tensor in read_tensors(path).items()})
    check_exact(path.parent, "mistral3")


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
