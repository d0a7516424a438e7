"""Anthropic's Messages API. The forms are held to the types of Anthropic's own client."""

import itertools
import json
from typing import Literal

import pytest
from clients import import_client, strictly
from scripted import (
    CITY,
    CONTEXT,
    call,
    ignored,
    parse_named_events,
    read_events,
    saying,
    scripted_site,
    shown_call,
    shown_tool,
    tiny_site,
)
from web import STORY

ROUTE, KEY = "/v1/messages", "sk-test"
HELLO = {"model": "any", "max_tokens": 32000, "messages": [{"role": "user", "content": "Hello"}]}
WEATHER = {"name": "weather", "description": "Tells it.", "input_schema": CITY}
TOOLS = {"tools": [WEATHER, {"name": "time", "input_schema": {"type": "object"}}]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with scripted_site(tmp_path_factory) as site:
        yield site


@pytest.fixture(scope="module")
def anthropic():
    return import_client("anthropic")


@pytest.fixture(scope="module")
def tiny(anthropic, tmp_path_factory):
    with (
        tiny_site(tmp_path_factory, api_key=KEY) as site,
        anthropic.Anthropic(base_url=site.url, api_key=KEY) as client,
    ):
        yield client


def text(words, **more):
    return {"type": "text", "text": words} | more


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def shown(reply):
    """The conversation that the template was given."""
    return json.loads(reply.json["content"][0]["text"])


def error_of(reply, status, kind):
    body = json.loads(reply.text)
    assert (reply.status, body["type"], body["error"]["type"]) == (status, "error", kind), body
    return body["error"]["message"]


# ---- Requests ----


def test_what_claude_code_sends(site):
    cached = {"cache_control": {"type": "ephemeral"}}
    uses = [
        {"type": "tool_use", "id": f"toolu_{city}", "name": "weather", "input": {"city": city}}
        for city in "AB"
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_A", "content": [text("sun"), text("wind")]},
        {"type": "tool_result", "tool_use_id": "toolu_B", "content": "no such city", "is_error": True}
        | cached,
    ]
    thought = {"type": "thinking", "thinking": "Both.", "signature": "x"}
    body = {
        "model": "claude",
        "max_tokens": 32000,
        "system": [
            text("x-anthropic-billing-header: cch=1f2;"),
            text("You code.", **cached),
            text("Be brief."),
        ],
        "messages": [
            {"role": "user", "content": [text("<reminder>"), text("Weather?")]},
            {
                "role": "assistant",
                "content": [thought, {"type": "redacted_thinking", "data": ""}, text("Wait."), *uses],
            },
            {"role": "system", "content": "It is late."},
            {"role": "user", "content": [text("Hurry."), *results]},
        ],
        "tools": [
            WEATHER | cached | {"defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": []},
        "metadata": {"user_id": "someone"},
    }
    reply = site.post(ROUTE + "?beta=true", body)
    assert ignored(reply) == {
        "context_management",
        "defer_loading",
        "web_search_20250305",
        "redacted_thinking",
    }
    calls = [shown_call(f"toolu_{city}", "weather", city=city) for city in "AB"]
    assert shown(reply) == {
        "messages": [
            {"role": "system", "content": "You code.\n\nBe brief."},
            {"role": "user", "content": "<reminder>\n\nWeather?"},
            {
                "role": "assistant",
                "content": "Wait.",
                "reasoning_content": "Both.",
                "thinking": "Both.",
                "tool_calls": calls,
            },
            {"role": "tool", "tool_call_id": "toolu_A", "name": "weather", "content": "sun\n\nwind"},
            {"role": "tool", "tool_call_id": "toolu_B", "name": "weather", "content": "Error: no such city"},
            {"role": "user", "content": "It is late.\n\nHurry."},
        ],
        "tools": [shown_tool("weather", "Tells it.", CITY)],
        "thinks": True,
        "effort": "high",
    }
    usage = reply.json["usage"]
    count = usage[
        "output_tokens"
    ]  # the replica has repeated the prompt, and counts its whole pages as cached
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (count % 16, count // 16 * 16)
    assert site.post(ROUTE + "/count_tokens?beta=true", body | {"stream": True}).json == {
        "input_tokens": count
    }


@pytest.mark.parametrize(
    ("given", "thinks"),
    [
        ({}, False),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}, False),
    ],
)
def test_a_model_thinks_if_it_is_asked_to(site, given, thinks):
    assert shown(site.post(ROUTE, HELLO | given))["thinks"] is thinks


def test_a_last_message_of_the_assistant_is_continued(site):
    messages = [*HELLO["messages"], {"role": "assistant", "content": "It is"}]
    count = site.post(ROUTE + "/count_tokens", {"messages": messages}).json["input_tokens"]
    (block,) = site.post(ROUTE, {"messages": messages, "max_tokens": count}).json["content"]
    assert block["text"].endswith('{"role": "assistant", "content": "It is')


def test_sampling_reaches_the_replica(site):
    assert site.post(
        ROUTE, HELLO | {"temperature": 0.5, "top_k": 7, "top_p": 0.25, "seed": 3, "max_tokens": 2}
    ).json
    wanted = {"temperature": "0.5", "top_k": "7", "top_p": "0.25", "seed": "3", "max_tokens": "2"}
    assert wanted.items() <= site.last_submit().items()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            user(text("See"), {"type": "image", "source": {}}),
            'messages[0]: content[1]: content of type "image"',
        ),
        (
            user({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "document"}]}),
            "read only text",
        ),
        (user({"type": "tool_use", "id": "a", "name": "f", "input": {}}), "belongs in an assistant's"),
        (user({"type": "text"}), "text is missing"),
        (user(7), "must be an object"),
        ({"messages": []}, "at least one message"),
        ({"messages": [{"role": "tool", "content": ""}]}, "role must be"),
        ({"system": 1}, "system must be"),
        ({"tools": [{"input_schema": {}}]}, "tools[0]: name is missing"),
        ({"tool_choice": {"type": "any"}}, "tools has none"),
        ({"tool_choice": {"type": "tool", "name": "absent"}} | TOOLS, "absent"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type must be"),
        ({"thinking": {}}, "thinking.type is missing"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": {"$ref": "#/no"}}}},
            "output_config.format",
        ),
    ],
)
def test_bad_requests(site, given, words):
    assert words in error_of(site.post(ROUTE, HELLO | {"stream": True} | given), 400, "invalid_request_error")


def test_other_errors_have_the_same_form(site):
    assert "POST" in error_of(site.get(ROUTE), 405, "invalid_request_error")
    assert "no route" in error_of(site.post(ROUTE + "/batches", {}), 404, "not_found_error")
    body = HELLO | saying("<s>" * CONTEXT)
    message = error_of(site.post(ROUTE, body | {"stream": True}), 400, "invalid_request_error")
    assert message.startswith(f"prompt is too long: {CONTEXT + 1} tokens > {CONTEXT - 1} maximum")


# ---- Answers ----

TURN = saying("<think>Où?</think>Let me \u2028see.", call("weather", city="Oslo"), call("time"))


def test_the_order_of_events(site):
    events = parse_named_events(site.post(ROUTE, HELLO | TOOLS | TURN | {"stream": True}).text)
    steps = [(event.get("delta", {}).get("type", event["type"]), event.get("index")) for event in events]
    blocks = [
        ["thinking_delta", "signature_delta"],
        ["text_delta"],
        ["input_json_delta"],
        ["input_json_delta"],
    ]
    assert [step for step, _ in itertools.groupby(steps)] == [
        ("message_start", None),
        *(
            (kind, i)
            for i, deltas in enumerate(blocks)
            for kind in ["content_block_start", *deltas, "content_block_stop"]
        ),
        ("message_delta", None),
        ("message_stop", None),
    ]


def test_the_client_gets_the_same_whole_and_streamed(anthropic, site):
    request = HELLO | TOOLS | {"max_tokens": 999, "extra_body": TURN | {"seed": 1}}
    with anthropic.Anthropic(base_url=site.url, api_key="none") as client:
        whole = strictly(client.messages.create(**request))
        for event in client.messages.create(**request, stream=True):
            strictly(event)
        with client.messages.stream(**request) as stream:
            streamed = stream.get_final_message()
    for message in whole, streamed:
        thought, words, first, second = message.content
        assert (thought.thinking, words.text, message.stop_reason) == ("Où?", "Let me \u2028see.", "tool_use")
        assert [(use.name, use.input) for use in (first, second)] == [
            ("weather", {"city": "Oslo"}),
            ("time", {}),
        ]
        assert thought.signature and first.id != second.id
    assert whole.usage == streamed.usage
    assert 0 < whole.usage.output_tokens_details.thinking_tokens < whole.usage.output_tokens


@pytest.mark.parametrize(
    ("given", "reason", "sequence", "last"),
    [
        (saying("One. Two."), "end_turn", None, text("One. Two.")),
        (saying("One. Two.") | {"stop_sequences": ["x", " Tw"]}, "stop_sequence", " Tw", text("One.")),
        (saying("Once upon a time") | {"max_tokens": 2}, "max_tokens", None, text("Once upon")),
        (saying("Once", " a" * (CONTEXT - 3)), "model_context_window_exceeded", None, text("Once")),
        (
            saying(call("weather", city="Oslo").partition("slo")[0]),
            "max_tokens",
            None,
            {"name": "weather", "input": {}},
        ),
    ],
)
def test_how_an_answer_ends(site, given, reason, sequence, last):
    ending = {"stop_reason": reason, "stop_sequence": sequence}
    whole = site.post(ROUTE, HELLO | TOOLS | given).json
    assert ending.items() <= whole.items() and last.items() <= whole["content"][-1].items()
    assert (
        parse_named_events(site.post(ROUTE, HELLO | TOOLS | given | {"stream": True}).text)[-2]["delta"]
        == ending
    )


def test_a_quiet_stream_pings_and_a_failed_one_says_why(tmp_path_factory):
    with scripted_site(tmp_path_factory, "--pause-at", 0, stream_keep_alive=0.01, replica_wait=0.1) as site:
        response = site.send("POST", ROUTE, HELLO | {"stream": True}).getresponse()
        assert [event["type"] for event in read_events(response, 3)] == ["message_start", "ping", "ping"]
        site.echo.close()
        last = parse_named_events(response.read().decode())[-1]
        assert last["type"] == "error" and "replica" in last["error"]["message"]


# ---- The client, with a model ----


def test_client_tells_a_story(anthropic, tiny):
    request = {"model": "tiny", "messages": [{"role": "user", "content": "Tell me."}]}
    answer = tiny.messages.create(**request, max_tokens=3, extra_body={"top_k": 1})
    assert STORY["text"].startswith(answer.content[0].text) and answer.usage.output_tokens == 3
    assert tiny.messages.count_tokens(**request).input_tokens == answer.usage.input_tokens
    with pytest.raises(anthropic.AuthenticationError):
        tiny.with_options(api_key="sk-other").messages.count_tokens(**request)


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "weather"}]
)
def test_client_goes_round_a_tool_loop(tiny, choice):
    request = {"model": "tiny", "max_tokens": 300, "tools": [WEATHER | {"strict": True}]}
    messages = [{"role": "user", "content": "Weather?"}]
    answer = tiny.messages.create(**request, messages=messages, tool_choice=choice)
    (use,) = answer.content
    assert (answer.stop_reason, use.name) == ("tool_use", "weather") and use.input["city"] in ("Oslo", "Lima")
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "sun"}
    messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]
    answer = tiny.messages.create(**request, messages=messages, tool_choice={"type": "none"})
    assert [block.type for block in answer.content] == ["text"]


def test_client_parses(tiny):
    class Trip(import_client("pydantic").BaseModel):
        city: Literal["Oslo", "Lima"]
        by_air: bool

    answer = tiny.messages.parse(**HELLO | {"max_tokens": 300}, output_format=Trip)
    assert isinstance(answer.parsed_output, Trip)
