"""A small model that takes tools and thinks, and chats that are read as OpenAI's client reads them."""

import json
import shutil

from harness import TINY

CONTEXT = 4096

# Hermes's format. With the variable `script` it gives only that, which the echoing replica then says back.
TEMPLATE = """\
{%- if script %}{{ script }}{% else %}
{%- for tool in tools or [] %}{{ tool.function | tojson }} {% endfor %}
{%- for message in messages %}{{ message.role }}: {% if message.reasoning_content %}<think>
{{ message.reasoning_content }}
</think>

{% endif %}{{ message.content }}
{%- for call in message.tool_calls or [] %}{{ '\\n' if not loop.first }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}</s>
{% endfor %}
{%- if reasoning_effort %}effort: {{ reasoning_effort }} {% endif %}
{%- if add_generation_prompt %}assistant: {% if enable_thinking is false %}<think>

</think>

{% endif %}{% endif %}{% endif %}"""

QUESTION = [{"role": "user", "content": "What is the weather?"}]


def make_model(folder):
    shutil.copytree(TINY, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": CONTEXT}))
    return folder


def record(**members):
    """The schema of an object with just these members."""
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters or record()} | more}


def named(name):
    return {"type": "function", "function": {"name": name}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def join_deltas(chunks):
    """The message that a stream's first choice adds up to, checked against the rules for streamed calls."""
    message, calls = {}, []
    for chunk in chunks:
        delta = dict(chunk["choices"][0]["delta"])
        for part in delta.pop("tool_calls", []):
            if part["index"] == len(calls):
                assert (set(part), set(part["function"])) == (
                    {"index", "id", "type", "function"},
                    {"name", "arguments"},
                )
                calls.append({"id": part["id"], "type": part["type"], "function": dict(part["function"])})
            else:
                assert (set(part), set(part["function"])) == ({"index", "function"}, {"arguments"})
                assert part["index"] == len(calls) - 1
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
        for key, text in delta.items():
            message[key] = message.get(key, "") + (text or "")
    if calls:
        message |= {"tool_calls": calls, "content": message["content"] or None}
    return message | {"refusal": None}


def chat(site, **members):
    """Asks for a whole answer and a stream, which must agree. Returns the choice, with the usage in it."""
    body = {"messages": QUESTION, "seed": 1} | members
    whole = site.post("/v1/chat/completions", body).json
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, usage, done = site.post("/v1/chat/completions", body | streaming).events
    (choice,) = whole["choices"]
    assert join_deltas(chunks) == choice["message"]
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in chunks]
    assert (reasons, done) == ([None] * (len(chunks) - 1) + [choice["finish_reason"]], "[DONE]")
    assert usage["usage"]["completion_tokens_details"] == whole["usage"]["completion_tokens_details"]
    return choice | {"usage": whole["usage"]}


def calls_of(message):
    """[(name, arguments)]"""
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]
