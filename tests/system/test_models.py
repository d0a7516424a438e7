"""One coordinator serves two models by name, each from a replica that was started by hand."""

import json
import re
import shutil
from urllib.parse import quote

import pytest
from harness import MODELS, TINY, cli, refusal
from web import STORY, Site

FIRST, SECOND = "team/tiny", 'a "lama"\\ é'
OTHER = MODELS / "llama"
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = shutil.copytree(TINY, tmp_path_factory.mktemp("models") / "tiny")
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with Site(folder, served_model_name=FIRST, threads=1) as site:
        site.add_replica(OTHER, served_model_name=SECOND, max_context=48, threads=1)
        site.wait_until_ready()
        yield site


def test_each_name_gets_its_own_model(site):
    body = {"prompt": STORY["prompt"], "max_tokens": 8, "temperature": 0}
    for name in [FIRST, None]:
        reply = site.post("/v1/completions", body | {"model": name}).json
        assert reply["model"] == FIRST and reply["usage"]["completion_tokens"] == 8
        assert STORY["text"].startswith(reply["choices"][0]["text"])
    assert site.post("/v1/completions", body | {"model": SECOND, "prompt": [1, 2]}).json["model"] == SECOND
    too_long = {"prompt": [1, 2], "max_tokens": 47}
    assert "context of 48" in site.post("/v1/completions", too_long | {"model": SECOND}).openai_error(400)
    assert (
        site.post("/v1/responses", {"model": FIRST, "input": "Hi", "max_output_tokens": 16}).json["model"]
        == FIRST
    )
    assert site.post("/v1/messages", CHAT | {"model": FIRST, "max_tokens": 1}).json["model"] == FIRST
    assert site.post("/tokenize", {"model": FIRST, "prompt": "Hi"}).json["count"] > 0
    assert "no tokenizer" in site.post("/tokenize", {"model": SECOND, "prompt": "Hi"}).openai_error(400)


def test_tgi_goes_to_the_first(site):
    body = {"inputs": STORY["prompt"], "model": SECOND, "parameters": {"max_new_tokens": 8}}
    text = site.post("/generate", body).json["generated_text"]
    assert text and STORY["text"].startswith(text)


@pytest.mark.parametrize("name", ["other", str(OTHER), FIRST + "\0", 7, "x" * 20000], ids=range(5))
def test_another_name_is_not_found(site, name):
    for path, body in [
        ("/v1/completions", {"prompt": "Hi"}),
        ("/v1/chat/completions", CHAT | {"stream": True}),
        ("/invocations", CHAT),
        ("/v1/responses", {"input": "Hi"}),
        ("/tokenize", {"prompt": "Hi"}),
        ("/detokenize", {"tokens": [1]}),
    ]:
        reply = site.post(path, body | {"model": name})
        assert "is not served here" in reply.openai_error(404)
        error = json.loads(reply.text)["error"]
        assert (error["code"], error["param"]) == ("model_not_found", "model")
    for path, body in [("/v1/messages", CHAT | {"max_tokens": 1}), ("/v1/messages/count_tokens", CHAT)]:
        reply = site.post(path, body | {"model": name})
        assert (reply.status, json.loads(reply.text)["error"]["type"]) == (404, "not_found_error")


def test_the_pages_name_the_models_and_no_path(site):
    listed = site.get("/v1/models").json["data"]
    assert [model["id"] for model in listed] == [FIRST, SECOND] and listed[1]["max_model_len"] == 48
    assert [site.get("/v1/models/" + quote(model["id"])).json for model in listed] == listed
    site.get("/v1/models/other").openai_error(404)
    info = site.get("/info").json
    assert (info["model_id"], info["served_models"]) == (FIRST, [FIRST, SECOND])
    paths = [replica["model"] for replica in site.status()["replicas"]]
    assert not any(
        path in site.get(page).text for path in paths for page in ["/v1/models", "/info", "/metrics"]
    )


def test_metrics_are_kept_by_model_and_by_replica(site):
    before = site.metrics()
    assert site.post(
        "/v1/completions", {"model": SECOND, "prompt": [1], "max_tokens": 3, "ignore_eos": True}
    ).json
    grown = {name: value - before.get(name, 0) for name, value in site.metrics().items()}
    label = r'model="a \"lama\"\\ é"'
    assert grown["llm_generated_tokens_total"] == grown[f"llm_model_generated_tokens_total{{{label}}}"] == 3
    assert grown[f'llm_replica_generated_tokens_total{{{label},replica="2"}}'] == 3
    assert grown[f'llm_model_requests_total{{{label},outcome="done"}}'] == 1
    assert grown[f"llm_model_request_seconds_count{{{label}}}"] == 1
    assert grown[f'llm_model_generated_tokens_total{{model="{FIRST}"}}'] == 0
    pair = r'\w+="([^"\\]|\\["\\])*"'
    assert all(re.fullmatch(rf"\w+(\{{{pair}(,{pair})*\}})?", name) for name in grown)


def test_the_commands_name_a_model(site):
    def finished():
        return {model["id"]: model["finished_requests"] for model in site.status()["models"]}

    before = finished()
    site.generate([{"prompt_ids": [1, 2], "max_tokens": 2}], served_model_name=SECOND)
    assert finished() == before | {SECOND: before[SECOND] + 1}
    assert "is not served here" in refusal(
        "generate", coordinator=site.endpoint, served_model_name="other", prompt="Hi"
    )
    text = cli("status", coordinator=site.endpoint).stdout
    assert f"model {FIRST}, the default: 0 running" in text and f"  serves {SECOND}\n" in text
