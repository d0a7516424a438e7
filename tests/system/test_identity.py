"""A model is all that decides its answers, and the replicas of one coordinator hold one model."""

import json
import shutil
import signal

import pytest
from folders import FAMILIES, read_tensors, write_tensors
from harness import FIXTURES, MODELS, TINY, Cluster, cli, run, thinned, wait_for


def setting(file, **changes):
    def change(folder):
        path = folder / file
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))

    return change


def swap_two_tokens(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def change_the_template(folder):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}?")


def change_one_weight(folder):
    """In the middle of a matrix, where no sample looks."""
    tensors = read_tensors(folder / "model.safetensors")
    data = tensors["model.layers.2.mlp.down_proj.weight"]["data"]
    data[len(data) // 2 + 201] ^= 0x80  # its sign
    write_tensors(folder / "model.safetensors", tensors)


def changed_tiny(tmp_path, change):
    folder = shutil.copytree(TINY, tmp_path / "changed")
    change(folder)
    return folder


@pytest.fixture(scope="module")
def serving():
    with Cluster(TINY) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (setting("config.json", hidden_act="relu"), "activation (relu against silu)"),
        (setting("config.json", rms_norm_eps=0.5), "norm (RMS, epsilon 0.5 against"),
        (setting("config.json", rope_parameters={"rope_theta": 77}), "positions (RoPE"),
        (setting("generation_config.json", eos_token_id=[9, 1]), "end tokens (1 9 against 1)"),
        (setting("tokenizer_config.json", eos_token="<s>"), "end tokens (0 1 against 1)"),
        (swap_two_tokens, "differ in tokenizer ("),
        (change_the_template, "differ in chat template ("),
        (change_one_weight, "differ in some weights"),
    ],
)
def test_a_replica_that_differs_is_told_how(serving, tmp_path, change, words):
    replica = serving.add_replica(changed_tiny(tmp_path, change), n=2)
    serving.replicas.remove(replica)
    wait_for(lambda: not replica.running or len(ready(serving)) > 1, "the coordinator's verdict")
    assert not replica.running
    result = replica.wait(linger=10)
    assert result.status == 2 and words in result.stderr, result.stderr
    assert len(ready(serving)) == 1


def ready(cluster):
    return [replica for replica in cluster.status()["replicas"] if replica["state"] == "ready"]


def test_what_changes_no_answer_makes_no_other_model(tmp_path):
    def save_again(folder):
        setting("config.json", transformers_version="9", initializer_range=0.5)(folder)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            text = json.dumps(json.loads((folder / name).read_text()), indent=5, sort_keys=True)
            (folder / name).write_text("\ufeff" + text, newline="\r\n")

    with Cluster(TINY) as cluster:
        cluster.add_replica(changed_tiny(tmp_path, save_again))
        cluster.wait_until_ready()
        assert len(ready(cluster)) == 2


QUANTIZED = sorted(path.parent for path in (FIXTURES / "quantized").glob("*/config.json"))
DTYPES = ["fp16", "int8", "int4", "nf4"]


@pytest.mark.parametrize(
    ("folder", "dtype"),
    thinned([(MODELS / name, DTYPES[i % 4]) for i, name in enumerate(FAMILIES)], 3)
    + [(each, None) for each in QUANTIZED],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_weights_are_the_same_in_any_layout(folder, dtype):
    cluster = Cluster(folder, dtype=dtype)
    cluster.add_replica(folder, n=5, dtype=dtype, max_requests=2)
    with cluster:
        assert len(ready(cluster)) == 2


def test_stages_and_saved_shards_hold_the_same_weights(tmp_path):
    cli("reshard", MODELS / "bloom", tmp_path / "saved", tp=3)  # its head is its embedding
    cluster = Cluster(MODELS / "bloom", n=2, pp=2, dtype="int8")
    cluster.add_replica(tmp_path / "saved", n=3, dtype="int8")
    with cluster:
        assert len(ready(cluster)) == 2


def test_other_weights_may_serve_once_the_first_have_gone(tmp_path):
    with Cluster(TINY) as cluster:
        first = cluster.replicas.pop()
        first.signal(signal.SIGUSR1)
        first.wait(linger=10)
        other = changed_tiny(tmp_path, change_one_weight)
        cluster.add_replica(other)
        cluster.wait_until_ready()
        request = [{"prompt": "Once"}]
        assert cluster.generate(request, max_tokens=4) == run(other, request, max_tokens=4)


def test_a_damaged_tokenizer_is_found_without_a_coordinator(tmp_path):
    folder = changed_tiny(tmp_path, lambda folder: (folder / "tokenizer.json").write_text("{"))
    with Cluster(None) as cluster:
        cluster.stop()
        result = cluster.add_replica(folder).wait(linger=10)
    assert result.status == 2 and "tokenizer.json" in result.stderr


def test_the_tokenizers_own_end_token_ends_an_answer(tmp_path):
    case = json.loads((FIXTURES / "tiny.json").read_text())["greedy"][0]
    ids = json.loads((TINY / "tokenizer.json").read_text())["model"]["vocab"]
    before_the_stop = case["token_ids"][: case["token_ids"].index(ids["."])]
    folder = changed_tiny(tmp_path, setting("tokenizer_config.json", eos_token="."))
    ended, unended = run(
        folder,
        [{"prompt_ids": case["prompt_ids"], "ignore_eos": each} for each in (False, True)],
        max_tokens=40,
    )
    assert (ended["token_ids"], ended["finish_reason"]) == ([*before_the_stop, ids["."]], "eos_token")
    assert unended["token_ids"] == case["token_ids"][:40]
