"""tokenizer.model as model folders have it. unit.tokenizer compares SentencePiece's form text by text."""

import base64
import json
import shutil

import pytest
from harness import FIXTURES, TINY, cli, refusal, run

TOKENIZERS = FIXTURES / "tokenizers"
TEXTS = json.loads((TOKENIZERS / "texts.json").read_text())
PIECES = (TOKENIZERS / "sentencepiece/tokenizer.model").read_bytes()


def llama3(count=128000):
    """No UTF-8 has the byte that starts the filling."""
    lines = (TOKENIZERS / "tiktoken/start.txt").read_bytes().splitlines(keepends=True)
    lines += [b"%s %d\n" % (base64.b64encode(b"\xff%d" % i), i) for i in range(len(lines), count)]
    return b"".join(lines)


def tokenize(folder, text):
    return cli("tokenize", folder, stdin=text, json=True).json["token_ids"]


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf\r\n", b" \r\n\r\n")])
def test_llama3_s_form_gives_tiktoken_s_ids(tmp_path, start, newline):
    (tmp_path / "tokenizer.model").write_bytes(start + llama3().replace(b"\n", newline))
    expected = json.loads((TOKENIZERS / "tiktoken/expected.json").read_text())
    assert tokenize(tmp_path, "".join(TEXTS)) == [128000, *expected]


def test_a_config_names_llama3_s_special_tokens(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(llama3())
    added = {128000: {"content": "<first>"}, 128001: {"content": "<second>"}}
    config = {"added_tokens_decoder": added, "bos_token": "<second>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert tokenize(tmp_path, "<first>") == [128001, 128000]


@pytest.mark.parametrize("place", ["tokenizer.model", "tokenizer.model.v3", "../tokenizer.model"])
def test_where_meta_and_mistral_keep_it(tmp_path, place):
    folder = shutil.copytree(FIXTURES / "torch/meta", tmp_path / "7b")
    (folder / place).write_bytes(PIECES)
    expected = json.loads((TOKENIZERS / "sentencepiece/expected.json").read_text())
    assert tokenize(folder, TEXTS[3]) == [1, *expected["ids"][3]]


def test_it_reaches_the_coordinator(tmp_path):
    folder = shutil.copytree(FIXTURES / "torch/meta", tmp_path / "7b")
    (folder / "tokenizer.model").write_bytes(PIECES)
    by_text, by_ids = run(folder, [{"prompt": "[INST]</s>"}, {"prompt_ids": [1, 3, 2]}], max_tokens=3)
    assert by_text == by_ids


def test_kimi_s_list_reaches_the_coordinator_through_a_saved_copy(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    shutil.copytree(TOKENIZERS / "kimi", folder, dirs_exist_ok=True)
    cli("reshard", folder, tmp_path / "copy")
    expected = json.loads((TOKENIZERS / "kimi/expected.json").read_text())
    requests = [{"prompt": expected["more_texts"][-1]}, {"prompt_ids": expected["ids"][-1]}]
    by_text, by_ids = run(tmp_path / "copy", requests, max_tokens=3, top_logprobs=1)
    assert by_text == by_ids


def test_it_is_not_read_beside_a_tokenizer_json(tmp_path):
    folder = shutil.copytree(TOKENIZERS / "llama2", tmp_path / "model")
    (folder / "tokenizer.model").symlink_to("nowhere")
    (folder / "tiktoken.model").symlink_to("nowhere")
    assert tokenize(folder, "") == [1]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"", "incomplete"),
        (lambda: b"<!DOCTYPE html><html></html>", "neither"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda: PIECES[:-1], "incomplete"),
        (lambda: PIECES[:16], "incomplete"),  # after a whole piece
        (lambda: PIECES.replace(b"<0x42>", b"<0x41>"), '"<0x41>" twice'),
        (lambda: PIECES.replace(b"<0x42>", b"<0x4\xff>"), "malformed"),
        (lambda: PIECES + b"\x12\x02\x18\x01", "other than BPE"),
        (lambda: PIECES + b"\x1a\x03\x12\x01x", "normalization rule"),
        (lambda: PIECES + b"\x1a\x02\x20\x01", "remove_extra_whitespaces"),
        (lambda: b"\xef\xbb\xbf" + PIECES, "neither"),  # it is not text, so this is no byte-order mark
        (lambda: b"\x0a\x00" * 2**23, "more than 1048576 pieces"),
        (lambda: bytes(2**24 + 1), "limit of 16"),
        (lambda: llama3(1000), "lacks token 1000"),
        (lambda: llama3(128001), "more than Llama 3's"),
    ],
)
def test_damage_and_what_is_not_built(tmp_path, make, words):
    (tmp_path / "tokenizer.model").write_bytes(make())
    message = refusal("tokenize", tmp_path)
    assert words in message and "tokenizer.model" in message
