"""Which draft models are taken, and what room they get. test_speculation.py has the answers."""

import json
import math
import shutil

import pytest
from folders import read_tensors, write_tensors
from harness import FIXTURES, MODELS, TINY, cli, refusal, run


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def plan(*words, **options):
    return cli("plan", *words, json=True, threads=1, **options).json


@pytest.mark.parametrize("command", ["run", "plan"])
def test_another_tokenizer_is_refused_by_its_first_difference(command, tmp_path):
    def swap(tokenizer):
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["x"], vocabulary["y"] = vocabulary["y"], vocabulary["x"]

    draft = shutil.copytree(TINY, tmp_path / "draft")
    edit_json(draft / "tokenizer.json", swap)
    first = json.loads((TINY / "tokenizer.json").read_text())["model"]["vocab"]["x"]
    options = {"prompt": "Once", "n": 2} if command == "run" else {}
    message = refusal(command, TINY, draft_model=draft, **options)
    assert f'{draft}: its tokenizer differs: id {first} is "y" there and "x" in the model' in message


def test_other_refusals(tmp_path):
    assert "it has no tokenizer" in refusal("plan", TINY, draft_model=MODELS / "llama")
    assert "--draft-model" in refusal("run", TINY, prompt="Once", draft_model=tmp_path / "missing")
    assert "--speculate off" in refusal("run", TINY, prompt="Once", draft_model=TINY, speculate="off")


def test_padding_an_end_token_and_a_template_may_differ(tmp_path):
    """Each drafts for the other, and ids that only one of them has are in the prompt and in the biases."""
    padded = shutil.copytree(TINY, tmp_path / "padded")
    tensors = read_tensors(padded / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    size, hidden = embedding["shape"]
    embedding["data"] += embedding["data"][-100 * hidden * 2 :]
    embedding["shape"][0] += 100
    write_tensors(padded / "model.safetensors", tensors)
    edit_json(padded / "config.json", lambda config: config.update(vocab_size=size + 100, eos_token_id=0))
    edit_json(padded / "tokenizer_config.json", lambda config: config.update(chat_template="{{ messages }}"))
    options = {"max_tokens": 30, "ignore_eos": True, "temperature": 2, "seed": 1, "repetition_penalty": 1.1}
    for model, draft, last in [(TINY, padded, size - 1), (padded, TINY, size + 99)]:
        requests = [{"prompt_ids": [5, last, 9], "logit_bias": {last: 3}, "min_tokens": 10}]
        assert run(model, requests, draft_model=draft, **options) == run(
            model, requests, speculate="off", **options
        )


def test_plan_charges_it_to_rank_0():
    tensors = read_tensors(TINY / "model.safetensors").values()
    stored = sum(len(tensor["data"]) for tensor in tensors)
    planned = plan(TINY, n=2, draft_model=TINY, kv_tokens=2048)
    assert planned["draft_model"] == {
        "dtype": "fp16",
        "kv_tokens": 2048,
        "weight_bytes": pytest.approx(stored, rel=0.01),
    }
    cache = 2048 * 4 * 2 * 2 * 32 * 2  # tokens, layers, keys and values, heads, channels, bytes
    first, second = planned["ranks"]
    assert stored + cache < first["draft_bytes"] < stored + cache + 2**21 and second["draft_bytes"] == 0
    assert "The draft model has" in cli("plan", TINY, draft_model=TINY).stdout
    assert "draft_model" not in plan(TINY)


def test_its_dtype_follows_the_replicas_down_to_8_bits_unless_it_is_stored_quantized():
    model = MODELS / "llama"
    for dtype, expected in [("fp32", "fp32"), ("bf16", "bf16"), ("int4", "int8")]:
        assert plan(model, draft_model=model, dtype=dtype)["draft_model"]["dtype"] == expected
    quantized = FIXTURES / "gguf" / "gemma4_q5_0"
    assert (
        plan(quantized, draft_model=quantized, dtype="fp16")["draft_model"]["dtype"]
        == plan(quantized)["dtype"]
    )


@pytest.mark.parametrize(("device", "mebibytes"), [("cpu", 12), ("cuda", 350)])
def test_the_two_caches_share_what_is_left(device, mebibytes):
    planned = plan(TINY, draft_model=TINY, max_batch_tokens=16, device=device, memory=f"{mebibytes}M")
    (rank,) = planned["ranks"]
    total = sum(rank[f"{part}_bytes"] for part in ("weight", "kv", "work", "draft"))
    assert mebibytes - 0.1 < total / 2**20 <= mebibytes
    assert 0.9 * planned["kv_tokens"] < planned["draft_model"]["kv_tokens"] <= planned["kv_tokens"]


def test_a_refusal_names_it_and_offers_to_do_without():
    (rank,) = plan(TINY, memory="1K")["ranks"]
    memory = f"{math.ceil(sum(rank[f'{part}_bytes'] for part in ('weight', 'kv', 'work')) / 1024)}K"
    message = refusal("run", TINY, prompt="Once", threads=1, draft_model=TINY, memory=memory)
    assert "for the draft model" in message and "no --draft-model" in message
