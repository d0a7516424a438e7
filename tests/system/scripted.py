"""Clusters for the tests of /v1/responses and /v1/messages.

On a scripted site the replica repeats its prompt, and the template makes that prompt: either what the
request tells the model to say, or the conversation itself, as JSON. The rest of the template shows how this
model writes thoughts and calls.
"""

import contextlib
import json
import shutil

from harness import TINY
from web import Site

SCRIPTED = """
{%- if say is defined %}{{ say }}
{%- elif not_used is defined %}<think></think>
{%- else %}{{ dict(messages=messages, tools=tools, thinks=enable_thinking | default(none),
                   effort=reasoning_effort | default(none)) | tojson }}
    {%- for message in messages %}{% for call in message.tool_calls %}
        {{- '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}
    {%- endfor %}{% endfor %}
{%- endif %}</s>"""
# The tiny model tells its stories, whatever it is asked, but for what a grammar makes it write.
STORYTELLER = "{{ bos_token }}Once upon a time"
CONTEXT = 4000
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def copy_tiny(tmp_path_factory, template):
    model = shutil.copytree(TINY, tmp_path_factory.mktemp("models") / "tiny")
    (model / "chat_template.jinja").write_text(template)
    return model


@contextlib.contextmanager
def scripted_site(tmp_path_factory, *words, **coordinator):
    site = Site(None, coordinator=coordinator)
    site.script = ["--model", copy_tiny(tmp_path_factory, SCRIPTED), "--end-id", 1, "--context", CONTEXT]
    site.echo = site.add_echo(*site.script, *words)
    with site:
        yield site
        site.replicas.clear()
        site.echo.close()


def tiny_site(tmp_path_factory, **coordinator):
    model = copy_tiny(tmp_path_factory, STORYTELLER)
    return Site(model, threads=1, coordinator=coordinator)


def saying(*parts):
    """What to add to a body, so that the model answers with these parts."""
    return {"chat_template_kwargs": {"say": "".join(parts)}}


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def shown_tool(name, description="", parameters=None, **more):
    """A tool in the form of OpenAI's chats."""
    parameters = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function | more}


def shown_call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def parse_named_events(text):
    """Every event must be its name, and one line of data that has the same type."""
    *chunks, rest = text.split("\n\n")
    assert rest == "", text
    events = []
    for chunk in chunks:
        name, data = chunk.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def read_events(response, count):
    return parse_named_events(b"".join(response.readline() for _ in range(3 * count)).decode())


def ignored(reply):
    return set(filter(None, reply.headers.get("X-Ignored-Fields", "").split(", ")))
