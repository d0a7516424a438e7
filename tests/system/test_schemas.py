"""Random walks through the grammars of random schemas, judged by python3-jsonschema."""

import json
import os
import re
import subprocess

import pytest
from harness import BUILD, FIXTURES, TIMEOUT

pytest.importorskip("jsonschema", reason="python3-jsonschema is not installed")
from random_schemas import VALUES, is_valid, random_schema, read_answer

# A longer search: TEST_SCHEMAS=20000.
SEEDS = range(int(os.environ.get("TEST_SCHEMAS", "200")))
WALKS = [f"walk {seed}" for seed in range(8)]


def drive(descriptions, commands):
    """Gives each description's refusal or None, with its answers to the commands as (word, rest)."""
    script = "".join(
        f"{line}\n" for each in descriptions for line in [f"compile {json.dumps(each)}", *commands]
    )
    program = BUILD / "bench/bench-schema-driver"
    output = subprocess.run(
        [program], input=script.encode(), stdout=subprocess.PIPE, check=True, timeout=TIMEOUT
    )
    lines = iter(output.stdout.decode(errors="replace").split("\n"))
    for _ in descriptions:
        word, _, rest = next(lines).partition(" ")
        assert word in ("ok", "refused"), rest
        yield None if word == "ok" else rest, [next(lines).partition(" ")[::2] for _ in commands]


def finished(walks, context):
    """The texts of the walks that ended by themselves. None may have met a dead end."""
    assert all(word != "failed" for word, _ in walks), (context, walks)
    return [bytes.fromhex(rest).decode() for word, rest in walks if word == "finished"]


def test_every_finished_walk_is_valid():
    schemas = [random_schema(seed) for seed in SEEDS]
    count = 0
    for schema, (refusal, walks) in zip(
        schemas, drive([{"schema": each} for each in schemas], WALKS), strict=True
    ):
        for text in [] if refusal else finished(walks, schema):
            assert is_valid(schema, read_answer(text)), f"{text} against {json.dumps(schema)}"
            count += 1
    assert count > 0.6 * len(schemas) * len(WALKS)


def test_plain_values_are_taken_exactly_where_they_are_valid():
    """Walks cannot show that too little is allowed. These values have no members to put in order."""
    values = [value for value in VALUES if value != {"a": 1}] + [
        6,
        21,
        -100,
        0.25,
        1.5,
        "abc",
        "b00",
        ["a", "a"],
    ]
    tries = [f"try {json.dumps(json.dumps(value, ensure_ascii=False))}" for value in values]
    schemas = [random_schema(seed) for seed in SEEDS]
    for schema, (refusal, answers) in zip(
        schemas, drive([{"schema": each} for each in schemas], tries), strict=True
    ):
        if refusal and "allows no answer" not in refusal:
            continue
        for value, (word, _) in zip(values, answers, strict=True):
            assert (word == "accepted") == is_valid(schema, value), f"{value!r} against {json.dumps(schema)}"


def test_tagged_members_are_valid():
    def tags(middle):
        return [[{"text": "<"}], [{"text": middle}], [{"text": "/"}]]

    schemas = [random_schema(seed, kind="object") for seed in SEEDS[::2]]
    descriptions = [{"tagged": each, "string": tags(">raw "), "other": tags(">json ")} for each in schemas]
    member = re.compile(r"<([^>]*)>(raw|json) (.*?)/", re.DOTALL)
    count = 0
    for schema, (refusal, walks) in zip(schemas, drive(descriptions, WALKS), strict=True):
        for text in [] if refusal else finished(walks, schema):
            assert not member.sub("", text)
            found = member.findall(text)
            value = {key: raw if form == "raw" else read_answer(raw) for key, form, raw in found}
            assert is_valid(schema, value), f"{text!r} against {json.dumps(schema)}"
            count += 1
    assert count > 0.4 * len(schemas) * len(WALKS)


@pytest.mark.parametrize("path", sorted((FIXTURES / "schemas").glob("*.json")), ids=lambda path: path.stem)
def test_what_libraries_send(path):
    schema = json.loads(path.read_text())
    ((refusal, walks),) = drive([{"schema": schema}], [f"walk {seed}" for seed in range(24)])
    assert refusal is None
    texts = finished(walks, path.name)
    assert texts
    for text in texts:
        assert is_valid(schema, read_answer(text)), text
