"""Each template gets a conversation in the form that it reads. The expected prompts are transformers',
recorded by `tests/chat/compare_templates.py tests/fixtures/chat/forms --record`."""

import json
import shutil
import subprocess

import pytest
from harness import BUILD, FIXTURES

FORMS = FIXTURES / "chat/forms"
ROWS = [json.loads(line) for line in (FORMS / "expected.jsonl").read_text().rstrip("\n").split("\n")]


@pytest.mark.parametrize("template", sorted(FORMS.glob("*.jinja")), ids=lambda path: path.stem)
def test_the_prompt_is_that_of_transformers(template, tmp_path):
    folder = shutil.copytree(FIXTURES / "tokenizers/llama2", tmp_path / "model")
    shutil.copy(template, folder / "chat_template.jinja")
    requests = "".join(json.dumps(row["request"]) + "\n" for row in ROWS)
    program = BUILD / "tests/bin/render-chats"
    lines = subprocess.check_output([program, folder], input=requests, text=True).splitlines()
    assert len(lines) == len(ROWS) > 0
    for row, ours in zip(ROWS, map(json.loads, lines), strict=True):
        theirs = row["results"][template.stem]
        if "error" in theirs:
            assert theirs["error"] in ours.get("error", ""), row["name"]
        else:
            assert ours.get("text") == theirs["text"], (row["name"], ours)
            lacks = [f"the model's chat template leaves {what} out of the prompt" for what in theirs["lacks"]]
            assert ours["warnings"] == lacks, row["name"]
