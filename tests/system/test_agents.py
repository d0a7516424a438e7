"""Constraints and tool calls from end to end. The weights are random, so all sense is the grammar's."""

import contextlib
import json
import os
import re
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from callers import (
    CONTEXT,
    QUESTION,
    calls_of,
    chat,
    join_deltas,
    make_model,
    named,
    record,
    schema_format,
    tool,
)
from folders import read_tensors, write_tensors
from harness import SANITIZE, TIMEOUT, cli, wait_for
from random_schemas import is_valid, random_schema, read_answer
from served import Leash
from web import Site, read_reply

SMALL = record(sure={"type": "boolean"}, colour={"enum": ["red", "grün"]})
TOOLS = [tool(name, SMALL, strict=True) for name in ("paint", "print", "pray")]
SHORT_PROMPT = {"chat_template_kwargs": {"script": "Go"}}  # whatever the tools


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = make_model(tmp_path_factory.mktemp("agents") / "model")
    tensors, generator = read_tensors(folder / "model.safetensors"), np.random.default_rng(1)
    for entry in tensors.values():
        if len(entry["shape"]) == 2:
            entry["data"] = generator.normal(0, 0.04, entry["shape"]).astype(np.float16).tobytes()
    write_tensors(folder / "model.safetensors", tensors)
    return folder


@pytest.fixture(scope="module")
def site(model):
    # A stream that waits for a new replica is to have no comments among its events.
    with Site(model, n=2, tp=2, threads=1, coordinator={"stream_keep_alive": TIMEOUT}) as site:
        yield site


@pytest.fixture(scope="module")
def favouring(site):
    """Makes a logit_bias for the tokens of single characters."""

    def make(characters, amount):
        return {site.post("/tokenize", {"prompt": one}).json["tokens"][-1]: amount for one in characters}

    return make


@pytest.fixture(scope="module")
def brief(favouring):
    """Left alone, the model would seldom end a string, a list, a thought or its answer."""
    return {"logit_bias": favouring('"]},', 5) | {1: 20}, "max_tokens": 400, "reasoning_effort": "none"}


def complete(site, **members):
    body = {"prompt": "Once", "seed": 1, "max_tokens": 400} | members
    return site.post("/v1/completions", body).json["choices"][0]


def test_answers_match_random_schemas(site, brief):
    def ends_validly(seed):
        schema = random_schema(seed)
        body = {"messages": QUESTION, "seed": seed, "n": 2, "response_format": schema_format(schema)} | brief
        reply = site.post("/v1/chat/completions", body)
        if reply.status != 200:  # some allow nothing, or cannot be enforced
            assert "response_format" in reply.openai_error(400)
            return 0
        choices = reply.json["choices"]
        ended = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
        assert all(is_valid(schema, read_answer(text)) for text in ended), (schema, ended)
        return len(ended)

    count = 8 if SANITIZE else 40
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(ends_validly, range(count))) >= count


@pytest.mark.parametrize(
    "members",
    [
        {"response_format": schema_format(SMALL)},
        {"response_format": {"type": "json_object", "schema": SMALL}},
        {"response_format": {"type": "json", "value": SMALL}},
        {"structured_outputs": {"json": SMALL}},
        {"guided_json": json.dumps(SMALL), "prompt": [5, 6]},
    ],
)
def test_each_way_to_give_a_schema(site, members):
    jsonschema.validate(json.loads(complete(site, **members)["text"]), SMALL)


def test_objects_patterns_and_choices(site, brief):
    assert isinstance(
        json.loads(chat(site, response_format={"type": "json_object"}, **brief)["message"]["content"]), dict
    )
    pattern, choices = r'\d{3}-"[a-f]{2}', ["yes", 'n"o\n']
    for members in [{"guided_regex": pattern}, {"structured_outputs": {"regex": pattern}}]:
        assert re.fullmatch(pattern, complete(site, **members)["text"])
    for members in [{"guided_choice": choices}, {"structured_outputs": {"choice": choices}}]:
        assert complete(site, **members)["text"] in choices
    by_pattern, by_choice = site.generate(
        [{"prompt": "a"}, {"prompt": "a", "choice": choices[1:]}], regex=pattern
    )
    assert re.fullmatch(pattern, by_pattern["text"]) and by_choice["text"] == choices[1]


def test_tgi_grammars(site):
    def text(kind, value):
        body = {"inputs": "Once", "parameters": {"grammar": {"type": kind, "value": value}}}
        return site.post("/generate", body).json["generated_text"]

    assert re.fullmatch("[0-9]{4}", text("regex", "[0-9]{4}"))
    for kind, value in [("json", SMALL), ("json_schema", {"name": "answer", "schema": SMALL})]:
        jsonschema.validate(json.loads(text(kind, value)), SMALL)


def test_a_schema_file_as_editors_save_it(site, tmp_path):
    path = tmp_path / "schema.json"
    path.write_bytes(json.dumps(SMALL, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    plain = cli("generate", coordinator=site.endpoint, prompt="Once", json_schema=path).stdout
    jsonschema.validate(json.loads(plain), SMALL)
    lines = [{"prompt": "Once"}, {"prompt": "Once", "json_schema": {"const": 7}}]
    assert [json.loads(line["text"]) for line in site.generate(lines, json_schema=path)] == [
        json.loads(plain),
        7,
    ]


def test_each_tool_choice_binds(site, brief):
    def called(**members):
        """The tools that each of some answers calls."""
        body = {"messages": QUESTION, "tools": TOOLS, "seed": 1, "n": 8} | brief | SHORT_PROMPT | members
        choices = site.post("/v1/chat/completions", body).json["choices"]
        assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
        calls = [calls_of(choice["message"]) for choice in choices]
        assert all(is_valid(SMALL, call[1]) for some in calls for call in some)
        return [tuple(name for name, _ in some) for some in calls]

    serial = called(tool_choice="required", parallel_tool_calls=False)
    assert {len(names) for names in serial} == {1} and len(set(serial)) > 1
    assert set(called(tool_choice=named("print"))) == {("print",)}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[::2]}}
    assert {name for names in called(tool_choice=allowed) for name in names} == {"paint", "pray"}


def test_a_model_that_loves_white_space_still_ends(site, favouring):
    choice = complete(site, response_format=schema_format(SMALL), logit_bias=favouring(" \n\t", 100))
    assert choice["finish_reason"] == "stop"
    jsonschema.validate(json.loads(choice["text"]), SMALL)


@pytest.mark.parametrize(("count", "size"), [(58, 100_000), (200, 500_000)])
def test_many_large_tools(site, brief, count, size):
    text = {"type": "string", "maxLength": 65536, "description": "Some words. " * (size // count // 48)}
    schemas = [record(**{f"{name}{i}": text for name in "abcd"}) for i in range(count)]
    tools = [tool(f"t{i}", schema, strict=True) for i, schema in enumerate(schemas)]
    assert len(json.dumps(tools)) > size
    choice = chat(
        site, tools=tools, tool_choice="required", parallel_tool_calls=False, **brief, **SHORT_PROMPT
    )
    ((name, arguments),) = calls_of(choice["message"])
    jsonschema.validate(arguments, schemas[int(name[1:])])


def test_an_agent_can_recognize_a_full_context(site):
    body = {"messages": [{"role": "user", "content": "x " * CONTEXT}], "tools": TOOLS, "stream": True}
    reply = site.post("/v1/chat/completions", body)
    assert (reply.status, json.loads(reply.text)["error"]["code"]) == (400, "context_length_exceeded")


def test_biases_min_p_and_min_tokens_steer(site, favouring):
    assert complete(site, logit_bias=favouring("z", 100), max_tokens=3)["text"] == "zzz"
    ending = complete(site, logit_bias=favouring("z", 50) | {1: 100}, min_tokens=4)
    assert (ending["text"], ending["finish_reason"]) == ("zzzz", "stop")
    greedy = complete(site, temperature=0, max_tokens=8)["text"]
    assert complete(site, min_p=1, max_tokens=8)["text"] == greedy != complete(site, max_tokens=8)["text"]


def test_tenants_share_no_cached_prefix(site):
    def cached(**members):
        body = {"prompt": list(range(100, 133)), "max_tokens": 1} | members
        return site.post("/v1/completions", body).json["usage"]["prompt_tokens_details"]["cached_tokens"]

    tenants = [{"cache_salt": "Ann"}, {"cache_salt": "Bob"}, {}]
    assert [cached(**tenant) for tenant in tenants * 2] == [0, 0, 0, 32, 32, 32]


def test_tools_and_schemas_are_never_logged(site, brief):
    chat(
        site,
        tools=[tool("secret_tool", record(secret_key={"const": "secret"}))],
        tool_choice="required",
        **brief,
    )
    bad = schema_format(record(secret_key={"secret": 1, "uniqueItems": True}))
    site.post("/v1/chat/completions", {"messages": QUESTION, "response_format": bad}).openai_error(400)
    assert not any(
        "secret" in process.stderr + process.stdout for process in [site.coordinator, *site.replicas]
    )


def test_a_call_and_json_survive_a_dead_rank(site, model, brief):
    """It leaves the cluster with another replica, so it comes last."""
    long = record(numbers={"type": "array", "items": {"enum": [1, 22, 333]}, "minItems": 60, "maxItems": 60})
    common = (
        {"messages": QUESTION, "seed": 5, "stream": True, "logprobs": True} | brief | {"max_tokens": None}
    )
    bodies = [
        common | {"tools": [tool("count", long, strict=True)], "tool_choice": named("count")},
        common | {"response_format": schema_format(long)},
    ]

    def send():
        return [site.send("POST", "/v1/chat/completions", body) for body in bodies]

    def is_in_the_list(connection):
        has_come = select.select([connection.sock], [], [], 0)[0]
        return has_come and b'"token":"2' in connection.sock.recv(1 << 20, socket.MSG_PEEK)

    def read(connection):
        with contextlib.closing(connection):
            return [{"choices": event["choices"]} for event in read_reply(connection).events[:-1]]

    leader, victim = (rank["pid"] for rank in site.status()["replicas"][0]["ranks"])
    undisturbed = list(map(read, send()))
    with Leash(leader) as leash:
        if not leash.holds:
            pytest.skip("this user may not trace a process")
        sent = send()
        wait_for(lambda: site.metrics()["llm_requests_running"] == 2, "both requests")
        leash.creep_until(lambda: all(map(is_in_the_list, sent)), "both lists to begin")
        os.kill(victim, signal.SIGKILL)
    site.add_replica(model, n=2, pp=2, threads=1)
    assert list(map(read, sent)) == undisturbed
    site.replicas.pop(0).close()
    assert site.metrics()["llm_failovers_total"] == 2
    jsonschema.validate(calls_of(join_deltas(undisturbed[0]))[0][1], long)
    jsonschema.validate(json.loads(join_deltas(undisturbed[1])["content"]), long)
