"""How calls, thoughts and constraints are asked for and worded. The replica says back a script, whatever the
grammar; test_agents.py has a real one."""

import contextlib
import json

import pytest
from callers import QUESTION, calls_of, chat, make_model, named, record, schema_format, tool
from harness import cli, wait_for
from web import echo_site

TOOLS = [tool("weather", record(city={"type": "string"})), tool("time")]
WEATHER = '<tool_call>\n{"name": "weather", "arguments": {"city": "Zürich \\"old\\""}}\n</tool_call>'
TIME = '<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>'
THOUGHT = "<think>\nLet me see.\n</think>\n\n"
PLACES = 16  # on the echoing replica


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("agents") / "model")


def scripted_site(model, *words, **coordinator):
    return echo_site("--model", model, "--end-id", 1, *words, **coordinator)


@pytest.fixture(scope="module")
def site(model):
    with scripted_site(model) as site:
        yield site


def saying(script):
    return {"chat_template_kwargs": {"script": script + "</s>"}}


def count_tokens(site, text):
    return site.post("/tokenize", {"prompt": text, "add_special_tokens": False}).json["count"]


def test_parallel_calls_follow_text_and_thoughts(site):
    choice = chat(site, tools=TOOLS, **saying(f"{THOUGHT}One moment.\n{WEATHER}\n{TIME}"))
    message = choice["message"]
    assert calls_of(message) == [("weather", {"city": 'Zürich "old"'}), ("time", {})]
    assert len({call["id"] for call in message["tool_calls"]}) == 2
    assert (message["content"].strip(), choice["finish_reason"]) == ("One moment.", "tool_calls")
    assert message["reasoning"].strip() == message["reasoning_content"].strip() == "Let me see."


def test_a_call_alone_has_no_content(site):
    assert chat(site, tools=TOOLS, **saying(TIME))["message"]["content"] is None


def test_an_answer_with_no_call_stops(site):
    choice = chat(site, tools=TOOLS, **saying("Sunny."))
    assert choice["message"] == {"role": "assistant", "refusal": None, "content": "Sunny."}
    assert choice["finish_reason"] == "stop"


def test_a_call_that_is_cut_anywhere_leaks_no_markup(site):
    for count in range(count_tokens(site, "<tool_call>") + 1, count_tokens(site, WEATHER), 3):
        choice = chat(site, tools=TOOLS, max_tokens=count, **saying(WEATHER))
        assert choice["finish_reason"] == "length"
        assert not choice["message"]["content"]
    choice = chat(site, tools=TOOLS, stop="rich", **saying(WEATHER))
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["function"]["arguments"].endswith('"Zü')


def test_a_released_request_keeps_its_text(site):
    choice = chat(site, tools=TOOLS, tool_choice="none", min_p=0, **saying(THOUGHT + TIME))
    assert choice["message"] == {"role": "assistant", "refusal": None, "content": THOUGHT + TIME}
    counted = choice["usage"]["completion_tokens_details"]["reasoning_tokens"]
    assert count_tokens(site, THOUGHT.strip()) <= counted <= count_tokens(site, THOUGHT)
    assert site.last_submit()["grammar"] == "0"


@pytest.mark.parametrize(("reasoning", "is_apart"), [("separate", [True, True]), ("inline", [False, False])])
def test_the_setting_places_thoughts(site, model, reasoning, is_apart):
    def are_apart(site):
        messages = [chat(site, **more, **saying(THOUGHT + "Hi"))["message"] for more in ({}, {"min_p": 0.5})]
        assert all(m["content"] == ("Hi" if "reasoning" in m else THOUGHT + "Hi") for m in messages)
        return ["reasoning" in message for message in messages]

    assert are_apart(site) == [False, True]
    with scripted_site(model, reasoning=reasoning) as other:
        assert are_apart(other) == is_apart


def test_the_effort_reaches_the_template(site):
    def prompt_tokens(**members):
        return chat(site, max_tokens=1, **members)["usage"]["prompt_tokens"]

    opening = "user: What is the weather?</s>\n"
    assert prompt_tokens(reasoning_effort="high") == count_tokens(site, opening + "effort: high assistant: ")
    assert (
        prompt_tokens(reasoning_effort="none")
        > prompt_tokens()
        == count_tokens(site, opening + "assistant: ")
    )


def test_min_tokens_holds_back_stops(site):
    def text(**members):
        body = {"prompt": [ids[0], ids[1]], "max_tokens": 9} | members
        return site.post("/v1/completions", body).json["choices"][0]["text"]

    ids = [site.post("/tokenize", {"prompt": letter}).json["tokens"][-1] for letter in "xz"]
    assert [text(stop="zx", min_tokens=count) for count in (2, 3, 9)] == ["x", "xzx", "xzxzxzxzx"]
    assert [text(stop_token_ids=ids[1:], min_tokens=count) for count in (1, 2)] == ["x", "xzx"]


def test_options_reach_the_replica(site):
    def submitted(**members):
        assert site.post("/v1/completions", {"prompt": "a"} | members).status == 200
        return site.last_submit()

    options = {"min_p": 0.25, "min_tokens": 3, "priority": -2, "logit_bias": {"9": 1.5, "7": -100}}
    expected = {"min_p": "0.25", "min_tokens": "3", "priority": "-2", "biases": "7:-100,9:1.5,"}
    expected["cache_space"] = "eacf018fbf1678ba"  # FIPS 180's digest of "abc" begins ba 78 16 bf 8f 01 cf ea
    assert submitted(**options, cache_salt="abc").items() >= expected.items()
    site.generate([{"prompt": "a", "max_tokens": 3, "temperature": 1, "cache_salt": "abc"} | options])
    assert site.last_submit().items() >= expected.items()
    flags = options | {"logit_bias": "9=1.5,7=-100", "cache_salt": "abc"}
    site.generate([{"prompt": "a", "max_tokens": 3, "temperature": 1}], **flags)
    assert site.last_submit().items() >= expected.items()
    assert submitted().items() >= {"min_p": "0", "biases": ",", "cache_space": "0", "grammar": "0"}.items()


BAD_SCHEMA = {"type": "array", "uniqueItems": True}


@pytest.mark.parametrize(
    ("members", "field", "words"),
    [
        ({"response_format": schema_format(BAD_SCHEMA)}, "response_format.json_schema.schema", "uniqueItems"),
        (
            {"response_format": schema_format(1)},
            "response_format.json_schema.schema",
            "must be a JSON Schema",
        ),
        ({"response_format": {"type": "yaml"}}, "response_format", "text or json_object"),
        ({"guided_regex": "(a"}, "guided_regex", "guided_regex"),
        ({"guided_regex": "(a", "tools": TOOLS}, "guided_regex", "guided_regex"),
        ({"guided_json": "{"}, "guided_json", "not valid JSON"),
        ({"guided_choice": []}, "guided_choice", "one or more strings"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "give one"),
        ({"guided_grammar": "root ::= 'a'"}, "guided_grammar", "not built"),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "grammar", "not built"),
        ({"tools": [tool("f", record(a=BAD_SCHEMA), strict=True)]}, "tools", "tools[0].function.parameters"),
        ({"tools": [tool(f"f{i}") for i in range(1025)]}, "tools", "1024"),
        ({"tools": TOOLS, "tool_choice": named("absent")}, "tools", "absent"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", '"required"'),
        ({"tool_choice": "required"}, "tool_choice", "there are no tools"),
        ({"reasoning_effort": "some"}, "reasoning_effort", "low, medium"),
        ({"logit_bias": {"a": 1}}, "logit_bias", "no token id"),
        ({"logit_bias": {"1": 101}}, "logit_bias", "-100 to 100"),
        ({"logit_bias": {"1": 1, "01": 2}}, None, "twice"),
        ({"logit_bias": {"5000": 1}}, None, "vocabulary"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias", "1024"),
        ({"min_tokens": 3, "max_tokens": 2}, None, "max_tokens is only 2"),
        ({"cache_salt": ""}, "cache_salt", "1 to 1024"),
    ],
)
def test_what_cannot_be_done_is_refused_before_it_runs(site, members, field, words):
    submitted = site.echo.stdout.count("submit")
    body = {"messages": QUESTION, "stream": True} | saying("Hi") | members
    for _ in range(2):  # a refusal must not be remembered as a success
        reply = site.post("/v1/chat/completions", body)
        assert words in reply.openai_error(400)
        assert json.loads(reply.text)["error"]["param"] == field
    assert site.echo.stdout.count("submit") == submitted


def test_a_constraint_on_ids_is_checked_too(site):
    assert "guided_regex" in site.post("/v1/completions", {"prompt": [5], "guided_regex": "("}).openai_error(
        400
    )


def test_a_large_agent_fits_the_body(site):
    members = {f"field_{i}": {"type": "string", "description": "Some words. " * 6} for i in range(20)}
    tools = [tool(f"tool_{i}", record(**members)) for i in range(200)]
    assert len(json.dumps(tools)) > 500_000
    call = {"id": "a", "type": "function", "function": {"name": "tool_0", "arguments": '{"a": [1, 2]}'}}
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "b" * 900},
    ]
    body = {"messages": QUESTION + turn * 2000, "tools": tools} | saying("Done.")
    assert site.post("/v1/chat/completions", body).json["choices"][0]["message"]["content"] == "Done."


def test_lines_get_calls_and_thoughts(site):
    line = {"messages": QUESTION, "tools": TOOLS} | saying(f"{THOUGHT}{WEATHER}\n{TIME}")
    short = count_tokens(site, THOUGHT + WEATHER.partition("rich")[0])
    auto = {"tool_choice": "auto"}
    whole, cut, unread, apart = site.generate(
        [line | auto, line | auto | {"max_tokens": short}, line, line | {"separate_thoughts": True}]
    )
    assert calls_of(whole) == [("weather", {"city": 'Zürich "old"'}), ("time", {})]
    assert (whole["text"], whole["reasoning"].strip(), whole.get("cut_short")) == ("", "Let me see.", None)
    assert cut["cut_short"] is True
    assert unread["text"] == f"{THOUGHT}{WEATHER}\n{TIME}" and not {"reasoning", "tool_calls"} & set(unread)
    assert apart["text"] == f"{WEATHER}\n{TIME}"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"regex": "a", "choice": "b"}, "only one of"),
        ({"json_schema": "absent.json"}, "--json-schema: "),
        ({"logit_bias": "7=1,8"}, "item 2 of the biases"),
        ({"tool_choice": "auto"}, "Add --json"),
        ({"separate_thoughts": True}, "give messages"),
    ],
)
def test_bad_flags(site, options, words):
    assert words in cli("generate", coordinator=site.endpoint, prompt="a", expect=2, **options).stderr


def test_a_batch_on_many_connections_is_one_client(model):
    def ask(running, waiting, headers=None, **members):
        body = {"prompt": "a", "ignore_eos": True} | members
        stack.enter_context(contextlib.closing(site.send("POST", "/v1/completions", body, headers)))
        wanted = {"llm_requests_running": running, "llm_requests_waiting": waiting}
        wait_for(lambda: site.metrics().items() >= wanted.items(), f"{wanted}", timeout=30)

    with scripted_site(model, "--pause-at", 1) as site, contextlib.ExitStack() as stack:
        ask(PLACES, 4, n=PLACES + 4)
        ask(PLACES, 5)
        ask(PLACES + 1, 5, user="Ann")
        ask(PLACES + 2, 5, {"User-Agent": "another"})
        ask(PLACES + 3, 5, priority=-1)
