"""OpenAI's Responses API. The forms are held to the types of OpenAI's own client."""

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

ROUTE = "/v1/responses"
HELLO = {"model": "any", "input": "Hello"}
WEATHER = {"type": "function", "name": "weather", "description": "Tells it.", "parameters": CITY}
LARK = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "patch", "description": "Edits.", "format": LARK}
FILES = {
    "type": "namespace",
    "name": "mcp__files",
    "description": "A disk.",
    "tools": [
        {"type": "function", "name": "read"},
        {"type": "function", "name": "list", "description": "Lists."},
    ],
}
TOOLS = {"tools": [WEATHER, PATCH, FILES]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with scripted_site(tmp_path_factory) as site:
        yield site


@pytest.fixture(scope="module")
def openai():
    return import_client("openai")


@pytest.fixture(scope="module")
def tiny(openai, tmp_path_factory):
    with (
        tiny_site(tmp_path_factory) as site,
        openai.OpenAI(base_url=f"{site.url}/v1", api_key="none") as client,
    ):
        yield client


@pytest.fixture(scope="module")
def trip():
    class Trip(import_client("pydantic").BaseModel):
        city: Literal["Oslo", "Lima"]
        by_air: bool

    return Trip


def message(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text} for text in texts]}


def stream(site, body):
    events = parse_named_events(site.post(ROUTE, body | {"stream": True}).text)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def without_ids(items):
    return [{key: value for key, value in item.items() if key != "id"} for item in items]


# ---- Requests ----


def test_what_codex_sends(site):
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm."}],
    }
    body = {
        "model": "gpt-codex",
        "instructions": "You code.",
        "input": [
            message("developer", "Sandbox: none."),
            message("user", "<environment>"),
            message("user", "Fix it.", "Now."),
            thought | {"encrypted_content": None},
            message("assistant", "Looking."),
            {
                "type": "function_call",
                "call_id": "a",
                "namespace": "mcp__files",
                "name": "read",
                "arguments": '{"n":1}',
            },
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": '+ "x"\n'},
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "y"}]},
            message("developer", "Approved."),
            {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
            {
                "type": "additional_tools",
                "role": "developer",
                "tools": [{"type": "function", "name": "late"}],
            },
        ],
        "tools": [WEATHER | {"strict": False}, PATCH, FILES, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "client_metadata": {"id": "1"},
        "max_output_tokens": 10**6,
    }
    reply = site.post(ROUTE, body)
    assert ignored(reply) == {"web_search", "format", "summary", "include", "client_metadata"}
    item = reply.json["output"][0]
    calls = [shown_call("a", "mcp__files__read", n=1), shown_call("b", "patch", input='+ "x"\n')]
    text = {
        "type": "object",
        "properties": {"input": {"type": "string"}},
        "required": ["input"],
        "additionalProperties": False,
    }
    assert json.loads(item["content"][0]["text"]) == {
        "messages": [
            {"role": "system", "content": "You code.\n\nSandbox: none."},
            {"role": "user", "content": "<environment>\n\nFix it.\n\nNow."},
            {
                "role": "assistant",
                "content": "Looking.",
                "reasoning_content": "Hm.",
                "thinking": "Hm.",
                "tool_calls": calls,
            },
            {"role": "tool", "tool_call_id": "a", "name": "mcp__files__read", "content": "y"},
            {"role": "tool", "tool_call_id": "b", "name": "patch", "content": "Done"},
            {"role": "user", "content": "Approved."},
        ],
        "tools": [
            shown_tool("weather", "Tells it.", CITY),
            shown_tool("patch", "Edits.\n\nThe input must follow this grammar:\n\nstart: /.+/", text),
            shown_tool("mcp__files__read", "A disk."),
            shown_tool("mcp__files__list", "Lists."),
            shown_tool("late"),
        ],
        "thinks": True,
        "effort": "medium",
    }
    assert [tool["name"] for tool in reply.json["tools"]] == ["weather", "patch", "mcp__files", "late"]
    assert (reply.json["instructions"], reply.json["parallel_tool_calls"]) == ("You code.", False)
    usage = reply.json["usage"]
    count = usage[
        "output_tokens"
    ]  # the replica has repeated the prompt, and counts its whole pages as cached
    assert (usage["input_tokens"], usage["total_tokens"]) == (count, 2 * count)
    assert usage["input_tokens_details"]["cached_tokens"] == count // 16 * 16


@pytest.mark.parametrize(
    ("given", "parameter", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"conversation": "conv_1"}, "conversation", "stores nothing"),
        ({"background": True}, "background", "not built"),
        ({"input": []}, "input", "at least one item"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input", "stores no items"),
        ({"input": [{"type": "compaction"}]}, "input", '"compaction" cannot be served'),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input",
            'input[0]: content[0]: content of type "input_image"',
        ),
        ({"input": [{"type": "function_call", "name": "f", "arguments": ""}]}, "input", "call_id is missing"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools", "tools[0]: name is missing"),
        ({"tools": [FILES, {"type": "function", "name": "mcp__files__read"}]}, "tools", "two tools"),
        ({"tools": [FILES | {"tools": [FILES]}]}, "tools", "function or custom"),
        (
            {"tools": [{"type": "function", "name": f"f{i}"} for i in range(1025)]},
            "tools",
            "1024 tools at most",
        ),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice", "tools has none"),
        ({"tool_choice": {"type": "web_search"}} | TOOLS, "tool_choice", "must be auto"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "with a schema"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort", "must be none"),
        (saying("<s>" * CONTEXT), "input", "(context_length_exceeded)"),
    ],
)
def test_bad_requests(site, given, parameter, words):
    reply = site.post(ROUTE, HELLO | {"stream": True} | given)
    assert words in reply.openai_error(400) and json.loads(reply.text)["error"]["param"] == parameter


def test_as_many_tools_as_real_agents_have(site):
    schema = {
        "type": "object",
        "properties": {f"p{i}": {"type": "string", "description": "word " * 45} for i in range(10)},
    }
    tools = [{"type": "function", "name": f"f{i}", "parameters": schema} for i in range(200)]
    body = HELLO | {"tools": [FILES | {"tools": tools}]} | saying(call("mcp__files__f199", p9="x"))
    assert len(json.dumps(body)) > 500_000
    (item,) = stream(site, body)[-1]["response"]["output"]
    assert (item["namespace"], item["name"], json.loads(item["arguments"])) == (
        "mcp__files",
        "f199",
        {"p9": "x"},
    )


def test_a_long_name_is_not_copied_into_each_result(site):
    made = {"type": "function_call", "call_id": "a", "name": "f" * 100_000, "arguments": ""}
    results = 200 * [{"type": "function_call_output", "call_id": "a", "output": ""}]
    assert site.post(ROUTE, {"input": [made, *results]} | saying("Done")).json["status"] == "completed"


# ---- Answers ----

DIFF = '*** é\n+  "x"\\\n'
TURN = saying("<think>Où?</think>Let me \u2028see.", call("mcp__files__read", n=1), call("patch", input=DIFF))


def test_the_order_of_events(site):
    events = stream(site, HELLO | TOOLS | TURN)
    steps = [(event["type"].removeprefix("response."), event.get("output_index")) for event in events]
    wanted = [("created", None), ("in_progress", None)]
    for i, content in enumerate(
        ["reasoning_text", "output_text", "function_call_arguments", "custom_tool_call_input"]
    ):
        inner = [f"{content}.delta", f"{content}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if content.endswith("text") else inner
        wanted += [(step, i) for step in ["output_item.added", *inner, "output_item.done"]]
    assert [step for step, _ in itertools.groupby(steps)] == [*wanted, ("completed", None)]

    items = events[-1]["response"]["output"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == items
    assert len({item["id"] for item in items}) == 4
    texts = [
        "".join(event.get("delta", "") for event in events if event.get("item_id") == item["id"])
        for item in items
    ]
    assert texts == ["Où?", "Let me \u2028see.", '{"n": 1}', DIFF]


def test_the_client_gets_the_same_whole_and_streamed(openai, site):
    request = HELLO | TOOLS | {"extra_body": TURN | {"seed": 1}}
    with openai.OpenAI(base_url=f"{site.url}/v1", api_key="none") as client:
        whole = strictly(client.responses.create(**request))
        for event in client.responses.create(**request, stream=True):
            strictly(event)
        with client.responses.stream(**request) as events:
            streamed = events.get_final_response()
    for response in whole, streamed:
        thought, _, read, patch = response.output
        assert (response.status, thought.content[0].text, response.output_text) == (
            "completed",
            "Où?",
            "Let me \u2028see.",
        )
        assert (read.type, read.namespace, read.name, read.arguments) == (
            "function_call",
            "mcp__files",
            "read",
            '{"n": 1}',
        )
        assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", DIFF)
        assert read.call_id != patch.call_id
    assert whole.usage == streamed.usage
    assert 0 < whole.usage.output_tokens_details.reasoning_tokens < whole.usage.output_tokens


@pytest.mark.parametrize(
    ("given", "last"),
    [
        (saying("Once upon a time") | {"max_output_tokens": 2}, {"type": "message"}),
        (saying(call("weather", city="Oslo").partition("slo")[0]), {"arguments": '{"city": "O'}),
        (saying(call("patch", input="Oslo").partition("slo")[0]), {"input": ""}),
    ],
)
def test_an_answer_that_is_cut_short(site, given, last):
    body = HELLO | TOOLS | given | {"seed": 1}
    whole, event = site.post(ROUTE, body).json, stream(site, body)[-1]
    assert (whole["status"], whole["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert (last | {"status": "incomplete"}).items() <= whole["output"][-1].items()
    assert event["type"] == "response.incomplete"
    assert without_ids(event["response"]["output"]) == without_ids(whole["output"])


def test_a_quiet_stream_has_events_and_a_failed_one_says_why(tmp_path_factory):
    words = ["--gather", 2, "--pause-at", 1]  # one token, once a second request has come
    with scripted_site(tmp_path_factory, *words, stream_keep_alive=0.01, replica_wait=0.1) as site:
        body = HELLO | saying("Once upon a time") | {"stream": True}
        response = site.send("POST", ROUTE, body).getresponse()
        types = [event["type"] for event in read_events(response, 4)]
        assert types == ["response.created"] + 3 * ["response.in_progress"]
        second = site.send("POST", ROUTE, body)
        while read_events(response, 1)[0].get("delta") != "Once":
            pass
        assert [event["delta"] for event in read_events(response, 2)] == ["", ""]
        site.echo.close()
        last = parse_named_events(response.read().decode())[-1]
        assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "server_error")
        second.close()


# ---- The client, with a model ----


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "Trip"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "Trip"}]},
    ],
)
def test_client_goes_round_a_tool_loop(openai, tiny, trip, choice):
    request = {"model": "tiny", "tools": [WEATHER | {"strict": True}, openai.pydantic_function_tool(trip)]}
    items = [{"role": "user", "content": "Where?"}]
    answer = tiny.responses.parse(**request, input=items, tool_choice=choice, parallel_tool_calls=False)
    (made,) = answer.output
    assert isinstance(made.parsed_arguments, trip)
    items += [made, {"type": "function_call_output", "call_id": made.call_id, "output": "Booked"}]
    answer = tiny.responses.parse(**request, input=items, tool_choice="none", max_output_tokens=20)
    assert [item.type for item in answer.output] == ["message"]


def test_a_custom_tool_keeps_to_its_pattern(tiny):
    tool = {
        "type": "custom",
        "name": "roll",
        "format": {"type": "grammar", "syntax": "regex", "definition": "d6|d20"},
    }
    (made,) = tiny.responses.create(
        **HELLO, tools=[tool], tool_choice={"type": "custom", "name": "roll"}
    ).output
    assert made.input in ("d6", "d20")


def test_client_parses(tiny, trip):
    assert isinstance(tiny.responses.parse(**HELLO, text_format=trip).output_parsed, trip)
    with tiny.responses.stream(**HELLO, text_format=trip) as events:
        assert isinstance(events.get_final_response().output_parsed, trip)


def test_client_parses_chats_too(openai, tiny, trip):
    request = {"model": "tiny", "messages": [{"role": "user", "content": "Where?"}]}
    assert isinstance(
        tiny.chat.completions.parse(**request, response_format=trip).choices[0].message.parsed, trip
    )
    tools = {
        "tools": [openai.pydantic_function_tool(trip)],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    with tiny.chat.completions.stream(**request, **tools) as events:
        (made,) = events.get_final_completion().choices[0].message.tool_calls
    assert isinstance(made.function.parsed_arguments, trip)
