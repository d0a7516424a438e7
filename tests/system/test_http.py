"""What the HTTP routes take and give, around a replica that repeats the prompt's ids."""

import json
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TINY, wait_for
from web import EOS_ID, FAILING_ID, GOLDEN, STORY, Site, echo_site, read_reply

PROMPT, PROMPT_IDS = STORY["prompt"], STORY["prompt_ids"]  # "<s>", "Once", " upon", " a", " time"
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(scope="module")
def site():
    with echo_site("--context", 4096) as site:
        yield site


def tgi(inputs=PROMPT, **parameters):
    return {"inputs": inputs, "parameters": {"max_new_tokens": 5} | parameters}


def test_generate(site):
    assert site.post("/generate", tgi()).json == {"generated_text": PROMPT}
    texts = ["<s>", "Once", " upon", " a", " time"]
    tokens = [
        {"id": PROMPT_IDS[i], "text": texts[i], "logprob": -(5 + i) / 8, "special": i == 0} for i in range(5)
    ]
    details = {
        "finish_reason": "length",
        "generated_tokens": 5,
        "seed": None,
        "prefill": [],
        "tokens": tokens,
    }
    assert site.post("/generate", tgi(details=True)).json == {"generated_text": PROMPT, "details": details}

    *events, last = site.post("/generate_stream", tgi(details=True)).events
    assert events == [
        {"index": i + 1, "token": tokens[i], "generated_text": None, "details": None} for i in range(4)
    ]
    assert (last["token"], last["generated_text"]) == (tokens[4], PROMPT)
    assert last["details"] == {
        "finish_reason": "length",
        "generated_tokens": 5,
        "seed": None,
        "input_length": 5,
    }


@pytest.mark.parametrize("path", ["/", "/invocations"])
def test_the_root_answers_with_a_list_and_the_full_text(site, path):
    assert site.post(path, tgi()).json == [{"generated_text": PROMPT * 2}]
    assert site.post(path, tgi(return_full_text=False)).json == [{"generated_text": PROMPT}]
    assert site.post(path, tgi() | {"stream": True}).events[-1]["generated_text"] == PROMPT * 2


@pytest.mark.parametrize("path", ["/", "/invocations"])
def test_a_list_of_inputs_gets_a_list_of_answers(site, path):
    inputs = [PROMPT, "Once upon", PROMPT]
    body = tgi(inputs, details=True, return_full_text=False, stop_sequences=[" a"])
    answers = site.post(path, body).json
    assert [answer["generated_text"] for answer in answers] == ["Once upon a", "Once uponOnce", "Once upon a"]
    assert answers == [site.post(path, body | {"inputs": text}).json[0] for text in inputs]
    assert "alone" in site.post(path, body | {"stream": True}).tgi_error(422, "validation")
    for bad in [[], ["a", 1], ["a", ""]]:
        assert "inputs must be" in site.post(path, tgi(bad)).tgi_error(422, "validation")


def test_tgi_names_the_fields_that_it_passes_over():
    with echo_site() as site:
        assert "X-Ignored-Fields" not in site.post("/generate", tgi(absent=None)).headers
        for path in ["/generate", "/generate_stream", "/", "/invocations", "/tokenize"]:
            reply = site.post(path, tgi(max_length=9, pad_token_id=2) | {"odd": {}})
            assert (reply.status, reply.headers["X-Ignored-Fields"]) == (200, "odd, max_length, pad_token_id")

        reply = site.post("/generate", tgi() | {"a\r\nSet-Cookie: é,%s": 1, "": 1, "b" * 999: 1})
        assert reply.headers["X-Ignored-Fields"] == 'a%0D%0ASet-Cookie%3A%20%C3%A9%2C%25s, "", ' + "b" * 62
        assert "Set-Cookie" not in reply.headers

        for first in range(10):
            reply = site.post("/generate", tgi() | {f"key_{first}_{i}": 1 for i in range(5000)})
            assert reply.status == 200 and reply.headers["X-Ignored-Fields"].endswith(", ...")
            assert len(reply.headers["X-Ignored-Fields"]) < 512

        site.coordinator.signal(signal.SIGINT)  # A thread writes the log, and no reply waits long for it.
        result = site.coordinator.wait()
    assert result.status == 0 and "\nSet-Cookie" not in result.stderr
    assert (result.stderr.count("max_length"), result.stderr.count("which is passed over")) == (1, 100)


def test_invocations_takes_openai_bodies(site):
    answer = site.post("/invocations", {"prompt": PROMPT, "max_tokens": 5}).json
    assert (answer["object"], answer["choices"][0]["text"]) == ("text_completion", PROMPT)
    assert "template" in site.post("/invocations", CHAT).openai_error(400)


def test_lengths_that_are_left_out(site):
    assert site.post("/v1/completions", {"prompt": PROMPT}).json["usage"]["completion_tokens"] == 16
    events = site.post("/generate_stream", tgi(max_new_tokens=None, details=True)).events
    assert len(events) == events[-1]["details"]["generated_tokens"] == 4096 - 5


def test_tgi_keeps_the_stop_string(site):
    answer = site.post("/generate", tgi(stop=["ce up"], details=True)).json
    assert (answer["generated_text"], answer["details"]["finish_reason"]) == ("Once up", "stop_sequence")
    events = site.post("/generate_stream", tgi(stop=["ce up"])).events
    assert [event["token"]["text"] for event in events] == ["<s>", "Once", " up"]


def test_truncate_keeps_the_first_token_and_the_end(site):
    details = site.post("/generate", tgi(truncate=3, decoder_input_details=True)).json["details"]
    assert [token["id"] for token in details["prefill"]] == [PROMPT_IDS[0], *PROMPT_IDS[-2:]]


def test_the_end_of_text_can_be_ignored(site):
    for ignores, count, reason in [(False, 2, "stop"), (True, 16, "length")]:
        answer = site.post("/v1/completions", {"prompt": [340, EOS_ID], "ignore_eos": ignores}).json
        assert (answer["usage"]["completion_tokens"], answer["choices"][0]["finish_reason"]) == (
            count,
            reason,
        )


def test_any_text_survives(site):
    """Tokens split these characters, and some would end a string, a line or an event."""
    pieces = [
        '"',
        "\\",
        "\n\ndata: [DONE]\n\n",
        "\r",
        "\0",
        "\x1b",
        "\x85",
        "\u2028",
        "%s",
        "é",
        "語",
        "🙂",
        " a",
    ]
    generator = random.Random(6)
    for _ in range(20):
        text = "".join(generator.choices(pieces, k=12))
        scored = {"prompt": text, "echo": True, "max_tokens": 0}
        count = site.post("/v1/completions", scored).json["usage"]["prompt_tokens"]
        body = {"prompt": text, "max_tokens": count, "logprobs": 1, "echo": True}
        assert site.post("/v1/completions", body).json["choices"][0]["text"] == text * 2
        *chunks, end = site.post("/v1/completions", body | {"stream": True}).events
        assert ("".join(chunk["choices"][0]["text"] for chunk in chunks), end) == (text * 2, "[DONE]")
        events = site.post("/generate_stream", tgi(text, max_new_tokens=count)).events
        assert "".join(event["token"]["text"] for event in events[1:]) == events[-1]["generated_text"] == text


def test_an_echo_of_ids_is_their_text(site):
    case = GOLDEN["tokenize"][3]
    answer = site.post("/v1/completions", {"prompt": case["token_ids"], "echo": True, "max_tokens": 0}).json
    assert answer["choices"][0]["text"] == case["text"]


def test_openai_sampling_reaches_the_replica(site):
    body = {"temperature": 0.5, "top_p": 0.25, "typical_p": 0.75, "top_k": 7, "n": 2, "seed": 9}
    penalties = {"repetition_penalty": 1.5, "frequency_penalty": -1, "presence_penalty": 2}
    assert site.post("/v1/completions", {"prompt": [1]} | body | penalties).status == 200
    expected = {"seed": "9", "choice": "1", "top_k": "7", "temperature": "0.5", "top_p": "0.25"}
    expected |= {"penalties": "1.5,-1,2", "typical_p": "0.75", "max_tokens": "16"}
    assert site.last_submit().items() >= expected.items()


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, {"temperature": "0"}),
        ({"top_k": None, "grammar": None, "watermark": False, "best_of": 1}, {"temperature": "0"}),
        ({"repetition_penalty": 1.5, "frequency_penalty": 1}, {"temperature": "0", "penalties": "1.5,1,0"}),
        ({"do_sample": True}, {"temperature": "1"}),
        ({"temperature": 0.5}, {"temperature": "0.5"}),
        ({"top_k": 3}, {"temperature": "1", "top_k": "3"}),
        ({"top_p": 0.5}, {"temperature": "1", "top_p": "0.5"}),
        ({"typical_p": 0.5}, {"temperature": "1", "typical_p": "0.5"}),
        ({"top_k": 0}, {"temperature": "0", "top_k": "0"}),
        ({"top_k": -1, "presence_penalty": 1}, {"temperature": "0", "top_k": "0", "penalties": "1,0,1"}),
    ],
)
def test_tgi_sampling_reaches_the_replica(site, parameters, expected):
    assert site.post("/generate", tgi(**parameters)).status == 200
    assert site.last_submit().items() >= expected.items()


def test_typical_p_never_goes_to_a_replica_that_would_pass_over_it():
    with echo_site() as site:
        old = site.add_echo("--no-traits")
        site.wait_until_ready()
        assert [site.post("/generate", tgi(typical_p=0.5)).status for _ in range(3)] == [200] * 3
        assert "submit" not in old.stdout
        site.echo.close()
        wait_for(lambda: len(site.status()["replicas"]) == 1, "the replica to go")
        assert "typical_p" in site.post("/generate", tgi(typical_p=0.5)).tgi_error(422, "validation")
        for harmless in [{"typical_p": 1}, {"typical_p": 0.5, "temperature": 0}]:
            assert site.post("/v1/completions", {"prompt": PROMPT} | harmless).status == 200
        old.close()


@pytest.mark.parametrize("seed", [0, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1, -1, -(2**63)])
def test_a_seed_keeps_all_its_bits(site, seed):
    assert site.post("/v1/completions", {"prompt": '"seed": 1', "seed": seed}).status == 200
    assert site.last_submit()["seed"] == str(seed % 2**64)
    answer = site.post("/generate", tgi(seed=seed % 2**64, do_sample=True, details=True)).json
    assert answer["details"]["seed"] == seed % 2**64


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"prompt": None}, "prompt must be"),
        ({"prompt": []}, "prompt must be"),
        ({"prompt": [1, "a"]}, "prompt must be"),
        ({"prompt": [5000]}, "vocabulary is 0 to 4999"),
        ({"prompt": ["fine", [5000]]}, "vocabulary is 0 to 4999"),
        ({"prompt": [1] * 4096}, "4096 tokens"),
        ({"prompt": ["a"] * 65, "n": 2}, "128 at most"),
        ({"max_tokens": -1}, "max_tokens must be"),
        ({"max_tokens": 1.5}, "whole number"),
        ({"temperature": "0"}, "temperature must be"),
        ({"temperature": float("nan")}, "not valid JSON"),
        ({"prompt": float("nan")}, "not valid JSON"),
        ({"stop": [float("nan")]}, "not valid JSON"),
        ({"user": float("-inf")}, "not valid JSON"),
        ({"typical_p": 0}, "typical_p is 0"),
        ({"seed": 1e19}, "2^64 - 1"),
        ({"stop_token_ids": 1}, "list of token ids"),
        ({"stop_token_ids": [-1]}, "list of token ids"),
        ({"stop_token_ids": [5000]}, "stop_token_ids has the id 5000"),
        ({"stop_token_ids": [1] * 1025}, "1024 ids"),
        ({"stream_options": 1}, "must be an object"),
        ({"temprature": 0}, "Did you mean temperature?"),
        ({"seed": 2**64}, "2^64 - 1"),
        ({"logprobs": 21}, "from 0 to 20"),
        ({"stop": ["a"] * 65}, "64 strings"),
        ({"stop": "a" * 1025}, "1024 bytes"),
        ({"stop": [""]}, "from 1 to"),
        ({"logit_bias": [5]}, "logit_bias must be an object"),
        ({"best_of": 2}, "best_of is not built"),
        ({"suffix": "end"}, "suffix is not built"),
    ],
)
def test_bad_completions(site, members, words):
    assert words in site.post("/v1/completions", {"prompt": PROMPT} | members).openai_error(400)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"messages": []}, "at least one message"),
        ({"functions": [{"name": "f"}]}, "functions is not built"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "give one"),
    ],
)
def test_bad_chats(site, members, words):
    assert words in site.post("/v1/chat/completions", CHAT | members).openai_error(400)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b'{"inputs": "a"', "the body"),
        (b'{"inputs": "\xff"}', "the body"),
        (b"[]", "JSON object"),
        (b'{"inputs": NaN}', "not valid JSON"),
        (tgi(""), "inputs must be"),
        (tgi(["a", "b"]), "inputs must be"),
        ({"inputs": "a", "parameters": 1}, "must be an object"),
        (tgi() | {"stream": True}, "/generate_stream"),
        (tgi(temperature=0), "above 0"),
        (tgi(top_p=0), "top_p"),
        (tgi(seed=-1), "from 0 to"),
        (tgi(max_new_tokens=0), "max_new_tokens must be"),
        (tgi(max_new_tokens=4092), "4091 at most"),
        (tgi(grammar={"type": "ebnf", "value": "a"}), "grammar must be"),
        (tgi(watermark=True), "watermark is not built"),
    ],
)
def test_bad_tgi_requests(site, body, words):
    assert words in site.post("/generate", body).tgi_error(422, "validation")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_from_a_windows_file(site, encoding):
    body = json.dumps(tgi(), indent=1).replace("\n", "\r\n").encode(encoding)
    assert site.post("/generate", body).json == {"generated_text": PROMPT}


@pytest.mark.parametrize("stream", [False, True])
def test_a_replicas_failure_is_told(site, stream):
    reply = site.post("/v1/completions", {"prompt": [FAILING_ID], "stream": stream})
    assert "not finite" in reply.openai_error(500)


@pytest.mark.parametrize("members", [{"prompt": [1] * 4096}, {"prompt": "a " * 4096}, {"max_tokens": 4092}])
def test_an_overflow_of_the_context_has_its_code(site, members):
    reply = site.post("/v1/completions", {"prompt": PROMPT} | members)
    assert "context of 4096" in reply.openai_error(400)
    assert json.loads(reply.text)["error"]["code"] == "context_length_exceeded"
    assert json.loads(site.post("/v1/completions", {"prompt": [5000]}).text)["error"]["code"] is None


def test_an_overflow_of_the_context_advises_only_what_would_help():
    cures = ["shorten", "--max-input-tokens", "--max-context", "ask for"]
    with Site(TINY, threads=1, max_context=64, max_input_tokens=32) as site:
        for prompt, max_tokens, expected in [
            (33, 1, ["shorten", "--max-input-tokens"]),
            (64, 1, ["shorten", "--max-input-tokens", "--max-context"]),
            (2, 63, ["shorten", "ask for"]),
            (2, 64, ["ask for"]),
        ]:
            reply = site.post("/v1/completions", {"prompt": [5] * prompt, "max_tokens": max_tokens})
            assert [cure for cure in cures if cure in reply.openai_error(400)] == expected


def test_a_large_seed_is_told_from_others_like_it(site):
    body = {"user": {"seed": 2**64 - 3}, "prompt": "a", "seed": 2**64 - 2, "model": 2**64 - 1}
    assert site.post("/v1/completions", body).status == 200
    assert site.last_submit()["seed"] == str(2**64 - 2)
    assert site.post("/generate", {"seed": 2**64 - 1} | tgi(seed=2**64 - 4)).status == 200
    assert site.last_submit()["seed"] == str(2**64 - 4)


def test_a_long_body_may_have_many_numbers_past_64_bits(site):
    """As the schemas of tools have, for their unsigned members."""
    body = {"prompt": "a", "user": "x" * 1_000_000, "model": [2**64 - 1] * 1000, "seed": 2**64 - 5}
    assert site.post("/v1/completions", body).status == 200
    assert site.last_submit()["seed"] == str(2**64 - 5)


# ---- Tokens ----


def test_tokenize_and_detokenize(site):
    for case in GOLDEN["tokenize"]:
        ids = case["token_ids"]
        answer = site.post("/tokenize", {"model": "m", "prompt": case["text"]}).json
        assert answer == {"count": len(ids), "max_model_len": 4096, "tokens": ids, "token_strs": None}
        assert [token["id"] for token in site.post("/tokenize", {"inputs": case["text"]}).json] == ids
        bare = site.post("/tokenize", {"prompt": case["text"], "add_special_tokens": False}).json
        assert bare["tokens"] == ids[1:]
        assert site.post("/detokenize", {"tokens": ids}).json == {"prompt": "<s>" + case["text"]}
    assert site.post("/detokenize", {"tokens": PROMPT_IDS, "skip_special_tokens": True}).json == {
        "prompt": PROMPT
    }
    assert site.post("/detokenize", {"tokens": []}).json == {"prompt": ""}


def test_tgi_gives_each_tokens_place(site):
    """The ids and places are those of the tokenizers library in Rust, which counts bytes."""
    text = "Zoë saw 猫</s>"
    ids = [0, 676, 129, 106, 664, 222, 165, 236, 106, 1]
    places = [(0, 0), (0, 2), (2, 4), (2, 4), (4, 8), (8, 9), (9, 12), (9, 12), (9, 12), (12, 16)]
    assert site.post("/tokenize", tgi(text)).json == [
        {"id": id, "text": text.encode()[start:stop].decode(), "start": start, "stop": stop}
        for id, (start, stop) in zip(ids, places, strict=True)
    ]


def test_tokenize_renders_a_conversation(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "tiny")
    template = "{{ bos_token }}{{ messages[0].content }}{% if add_generation_prompt %} a time{% endif %}"
    (model / "chat_template.jinja").write_text(template)
    body = {"messages": [{"role": "user", "content": "Once upon"}]}
    with echo_site("--model", model) as site:
        assert site.post("/tokenize", body).json["tokens"] == PROMPT_IDS
        assert (
            site.post("/tokenize", body | {"add_generation_prompt": False}).json["tokens"] == PROMPT_IDS[:3]
        )


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/tokenize", {}, "one of prompt"),
        ("/tokenize", {"prompt": [1]}, "one of prompt"),
        ("/tokenize", {"prompt": "a"} | CHAT, "one of prompt"),
        ("/tokenize", {"promt": "a"}, "Did you mean prompt?"),
        ("/tokenize", CHAT, "template"),
        ("/detokenize", {}, "list of token ids"),
        ("/detokenize", {"tokens": [0.5]}, "list of token ids"),
        ("/detokenize", {"tokens": [5000]}, "vocabulary is 0 to 4999"),
    ],
)
def test_bad_requests_for_tokens(site, path, body, words):
    assert words in site.post(path, body).openai_error(400)


# ---- Bodies that are read on other threads ----


def test_bodies_of_every_size_keep_their_own_answers(site):
    def ask(number):
        padding = "x" * [0, 30_000, 300_000][number % 3]
        if number % 4 == 0:
            site.send("POST", "/tokenize", {"prompt": padding}).close()  # leaves while it is read
        text = f"Once {number}"
        ids = site.post("/tokenize", {"prompt": text, "model": padding}).json["tokens"]
        body = {"prompt": ids, "max_tokens": len(ids), "user": padding}
        assert "temperature" in site.post("/v1/completions", body | {"temperature": 9}).openai_error(400)
        return site.post("/v1/completions", body).json["choices"][0]["text"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(48))) == [f"Once {number}" for number in range(48)]
    wait_for(lambda: site.metrics()["llm_http_held_bytes"] == 0, "all to be freed")


# ---- The server ----


def test_wrong_routes(site):
    assert "/v1/completions" in site.post("/v1/embeddings", {}).openai_error(404)
    assert "no route" in site.get("/a%0Ab%ff").tgi_error(404, "not_found")
    reply = site.get("/generate")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    assert site.request("HEAD", "/health").status == site.get("/ping?a=1").status == 200


def test_a_connection_serves_many_requests(site):
    connection = site.connect()
    first = connection.sock
    for path, body, status in [
        ("/generate_stream", tgi(), 200),
        ("/", {}, 422),
        ("/generate", tgi(), 200),
    ] * 2:
        connection.request("POST", path, json.dumps(body))
        assert read_reply(connection).status == status
    assert connection.sock is first


def test_metrics_count_a_request(site):
    before = site.metrics()
    assert site.post("/v1/completions", {"prompt": PROMPT, "max_tokens": 7, "n": 2}).status == 200
    change = {name: value - before.get(name, 0) for name, value in site.metrics().items()}
    assert change['llm_http_replies_total{method="POST",route="/v1/completions",status="200"}'] == 1
    assert change["llm_generated_tokens_total"] == 14
    assert site.get("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")
