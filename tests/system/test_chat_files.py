"""Templates are read wherever transformers saves them, identify the model, and go along with a saved copy."""

import json
import shutil

import pytest
from harness import FIXTURES, TINY, Cluster, cli, refusal, run, wait_for

PLAIN, FOR_TOOLS, UNUSED = (
    "{{ bos_token }}" + word + " {{ messages[0].content }}" for word in ("Once", "The", "Never")
)
LISTED = [{"name": "default", "template": PLAIN}, {"name": "tool_use", "template": FOR_TOOLS}]
TOOL_FILE = "additional_chat_templates/tool_use.jinja"
MESSAGES = [{"role": "user", "content": "there"}]
REQUESTS = [{"messages": MESSAGES}, {"messages": MESSAGES, "tools": [{"name": "f"}]}]
PLACES = {
    "files": {"chat_template.jinja": PLAIN, TOOL_FILE: FOR_TOOLS, "tokenizer_config.json": UNUSED},
    "named files": {
        "additional_chat_templates/default.jinja": PLAIN,
        TOOL_FILE: "\ufeff" + FOR_TOOLS + "\r\n",
        "chat_template.jinja": UNUSED,
    },
    "config's list": {"tokenizer_config.json": LISTED, "chat_template.json": UNUSED},
    "config's map": {"tokenizer_config.json": {"default": PLAIN, "tool_use": FOR_TOOLS, "rag": UNUSED}},
    "processor's file": {"chat_template.json": PLAIN, "processor_config.json": None, TOOL_FILE: FOR_TOOLS},
    "processor's config": {"processor_config.json": LISTED, "chat_template.json": UNUSED},
}


def model_with(folder, files):
    shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("*.jinja"))
    for name, template in ({"tokenizer_config.json": None} | files).items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".json"):
            template = json.dumps(
                (json.loads(path.read_text()) if path.exists() else {}) | {"chat_template": template}
            )
        path.write_text(template)
    return folder


def assert_both_templates_serve(folder):
    answers = run(
        folder, [*REQUESTS, {"prompt": "Once there"}, {"prompt": "The there"}], max_tokens=4, top_logprobs=1
    )
    assert answers[:2] == answers[2:] and answers[0] != answers[1]


@pytest.mark.parametrize("place", PLACES)
def test_a_template_reaches_the_coordinator(tmp_path, place):
    assert_both_templates_serve(model_with(tmp_path / "model", PLACES[place]))


@pytest.mark.parametrize("family", ["gemma3", "gemma4", "mistral3"])
def test_a_multimodal_folder_chats_with_one_bos_and_ends_its_turn(tmp_path, family):
    """The template is the processor's, and only generation_config.json names the end of a turn."""
    folder = shutil.copytree(FIXTURES / "models" / family, tmp_path / "model")
    tokenizer = json.loads((FIXTURES / "tokenizers/gemma3/tokenizer.json").read_text())
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *"Once▁thr"]
    tokenizer["model"] |= {"vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": []}
    tokenizer["added_tokens"] = []
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<bos>"}))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": PLAIN}))
    prompt_ids = [pieces.index(piece) for piece in ["<bos>", *"Once▁there"]]
    requests = [REQUESTS[0], {"prompt": "Once there"}, {"prompt_ids": prompt_ids}]
    chat, plain, ids = run(folder, requests, max_tokens=4, top_logprobs=1)
    assert chat == plain == ids and chat["finish_reason"] == "length"

    end = chat["token_ids"][-1]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, end]}))
    (ended,) = run(folder, REQUESTS[:1], max_tokens=8)
    assert ended["token_ids"] == chat["token_ids"][: chat["token_ids"].index(end) + 1]
    assert ended["finish_reason"] == "eos_token"


def test_the_place_makes_no_other_model_but_the_text_does(tmp_path):
    with Cluster(model_with(tmp_path / "first", PLACES["files"])) as cluster:
        cluster.add_replica(model_with(tmp_path / "same", PLACES["processor's config"]))
        cluster.wait_until_ready()
        other = cluster.add_replica(model_with(tmp_path / "other", PLACES["files"] | {TOOL_FILE: UNUSED}))
        cluster.replicas.remove(other)
        wait_for(
            lambda: not other.running or len(cluster.status()["replicas"]) > 2, "the coordinator's verdict"
        )
        assert not other.running
        assert "differ in chat template" in other.wait(linger=10).stderr


def test_a_damaged_file_fails_only_conversations(tmp_path):
    folder = model_with(tmp_path / "model", {})
    (folder / "chat_template.json").write_text("{")
    assert run(folder, [{"prompt": "Once"}], max_tokens=1)[0]["text"]
    assert "chat_template.json is not valid JSON" in refusal(
        "run", folder, input="-", stdin=json.dumps(REQUESTS[0])
    )


@pytest.mark.parametrize("command", ["reshard", "quantize"])
def test_a_saved_copy_has_them_all(tmp_path, command):
    files = PLACES["processor's file"] | {"additional_chat_templates/rag.jinja": UNUSED}
    source = model_with(tmp_path / "model", files)
    calibration = {"method": "awq", "calibration": FIXTURES / "tiny.txt", "calibration_tokens": 512}
    options = calibration if command == "quantize" else {}
    cli(command, source, tmp_path / "copy", **options)
    for name in files:
        assert (tmp_path / "copy" / name).read_bytes() == (source / name).read_bytes()
    assert_both_templates_serve(tmp_path / "copy")


def test_a_saved_copy_of_deepseek_v4_gets_the_supplied_template(tmp_path):
    """The model has few ids, so its tokenizer has only the characters of the expected prompt."""
    with (FIXTURES / "chat/supplied.jsonl").open() as rows:
        row = json.loads(next(rows))
    prompt = row["deepseek_v4"]
    vocabulary = {character: i for i, character in enumerate(sorted(set(prompt)))}
    source = shutil.copytree(FIXTURES / "models/deepseek_v4", tmp_path / "model")
    (source / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary, "merges": []}}))
    cli("reshard", source, tmp_path / "copy")
    requests = [row["request"], {"prompt_ids": [vocabulary[character] for character in prompt]}]
    chat, ids = run(tmp_path / "copy", requests, max_tokens=4, top_logprobs=1)
    assert chat == ids


def test_a_failed_save_leaves_no_template(tmp_path):
    source = model_with(tmp_path / "model", PLACES["named files"])
    (source / "additional_chat_templates/rag.jinja").symlink_to("nowhere")
    assert "rag.jinja" in refusal("reshard", source, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("place", ["tokenizer.model.v3", "../tokenizer.model"])
def test_a_saved_copy_has_the_tokenizer_of_meta_and_mistral(tmp_path, place):
    source = shutil.copytree(FIXTURES / "torch/meta", tmp_path / "downloads/7b")
    shutil.copy(FIXTURES / "tokenizers/sentencepiece/tokenizer.model", source / place)
    cli("reshard", source, tmp_path / "copy")
    assert (tmp_path / "copy/tokenizer.model").read_bytes() == (source / place).read_bytes()


def test_the_log_names_what_a_template_leaves_out_once(tmp_path):
    request = {"messages": [*MESSAGES, {"role": "tool", "content": "2 m"}]}
    folder = model_with(tmp_path / "model", {"chat_template.jinja": PLAIN})
    result = cli("run", folder, input="-", stdin=f"{json.dumps(request)}\n" * 2, max_tokens=1)
    assert result.stderr.count("leaves a tool's result out of the prompt") == 1
