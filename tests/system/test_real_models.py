"""Trained models give transformers' token ids, greedy text and perplexity.

The expected values come from fixtures/make_answers.py. Models from the hub are looked for where
deploy/fetch-model.sh puts them.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import FIXTURES, SANITIZE, TINY, cli, run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llm-cluster/models"
HUB_MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
}


@dataclass
class Model:
    folder: Path
    answers: Path

    def expected(self, section):
        return json.loads(self.answers.read_text(encoding="utf-8"))[section]

    @property
    def scored_text(self):
        return self.answers.with_name(self.expected("perplexity")["file"])

    def perplexity_change(self, dtype, folder=None, **options):
        """As a fraction of transformers' perplexity in fp32."""
        expected = self.expected("perplexity")
        options |= {"text": self.scored_text, "context": expected["context"], "dtype": dtype}
        score = cli("perplexity", folder or self.folder, json=True, **options).json
        assert score["tokens"] == expected["tokens"]
        return score["perplexity"] / expected["perplexity"] - 1


@pytest.fixture(params=["tiny", *HUB_MODELS])
def model(request):
    if request.param == "tiny":
        return Model(TINY, FIXTURES / "tiny.json")
    name = HUB_MODELS[request.param]
    if SANITIZE:
        pytest.skip(f"{name} is too slow under sanitizers")
    if not (CACHE / name).is_dir():
        pytest.skip(f"{name} is not in {CACHE}; run deploy/fetch-model.sh {name}")
    return Model(CACHE / name, FIXTURES / "real" / f"{request.param}.json")


# Granite would take minutes in fp32, and `quantize` refuses its experts.
dense_models = pytest.mark.parametrize("model", ["tiny", "gpt2", "smollm2"], indirect=True)


def test_token_ids(model):
    long_case = {"text": model.scored_text.read_bytes(), **model.expected("perplexity")}
    for case in [*model.expected("tokenize"), long_case]:
        ids = cli("tokenize", model.folder, stdin=case["text"], json=True).json["token_ids"]
        assert ids == case["token_ids"], case["text"][:80]


@pytest.mark.parametrize(("dtype", "ranks", "tolerance"), [("fp32", 1, 2e-4), ("fp16", 2, 2e-2)])
def test_greedy_text(model, dtype, ranks, tolerance):
    cases = model.expected("greedy")
    requests = [{"prompt": case["prompt"]} for case in cases]
    answers = run(model.folder, requests, n=ranks, dtype=dtype, max_tokens=cases[0]["max_tokens"])
    for case, answer in zip(cases, answers, strict=True):
        assert answer["prompt_tokens"] == len(case["prompt_ids"])
        assert answer["text"] == case["text"]
        assert answer["token_ids"] == case["token_ids"]
        assert answer["logprobs"] == pytest.approx(case["logprobs"], abs=tolerance)


@dense_models
def test_fp32_perplexity(model):
    assert abs(model.perplexity_change("fp32")) < 1e-4


def test_int8_changes_perplexity_little(model):
    """With experts, rounding also changes which are chosen."""
    assert abs(model.perplexity_change("int8")) < (0.01 if "granite" in model.folder.name else 0.005)


@dense_models
def test_awq_beats_plain_int4_on_other_text(model, tmp_path):
    """The tiny model knows only its own stories, so it is calibrated on some that it is not scored on."""
    text = Path("/usr/share/common-licenses/GPL-3")
    if model.folder != TINY and not text.exists():
        pytest.skip(f"{text}, the calibration text, is missing")
    if model.folder == TINY:
        text = tmp_path / "stories.txt"
        requests = [{"prompt": "Once", "temperature": 1, "seed": seed} for seed in range(24)]
        text.write_text("\n".join("Once" + story["text"] for story in run(TINY, requests, max_tokens=200)))
    cli("quantize", model.folder, tmp_path / "awq", calibration=text, calibration_tokens=2048, group_size=64)
    assert model.perplexity_change("auto", tmp_path / "awq") < model.perplexity_change("int4", group_size=64)
