"""Runs the examples of docs/python.md on the real Granite mixture, which chooses its tools by itself."""

import json
import re

import pytest
from clients import import_client
from harness import ROOT, SANITIZE
from test_real_models import CACHE, HUB_MODELS
from web import Site

ADDRESS = "http://localhost:8080"
SECTIONS = (ROOT / "docs/python.md").read_text().split("\n## ")[1:]
EXAMPLES = {
    section.partition("\n")[0]: "".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL))
    for section in SECTIONS
}

PERSON = "name='Ada' age=36"
WEATHER = r"(?s)(?=.*Oslo)(?=.*\b17\b)"  # only the tool knows that number
# For each example, the module that it needs and the patterns of what it prints.
EXPECTED = {
    "A streamed chat": ("openai", ["Paris"]),
    "An extraction": ("openai", [PERSON]),
    "A tool loop": ("openai", [WEATHER]),
    "Responses": ("openai", [WEATHER]),
    "Anthropic's client": ("anthropic", [WEATHER]),
    "LangChain": ("langchain_openai", [PERSON, WEATHER]),
    "Pydantic AI": ("pydantic_ai", [PERSON, WEATHER]),
    "OpenAI's Agents SDK": ("agents", [WEATHER]),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Every run gets the same answers: the model's own default is greedy, and its date is fixed."""
    name = HUB_MODELS["granite"]
    if SANITIZE:
        pytest.skip(f"{name} is too slow under sanitizers")
    if not (CACHE / name).is_dir():
        pytest.skip(f"{name} is not in {CACHE}; run deploy/fetch-model.sh {name}")
    model = tmp_path_factory.mktemp("granite")
    for file in (CACHE / name).iterdir():
        if file.name != "generation_config.json":
            (model / file.name).symlink_to(file)
    (model / "generation_config.json").write_text(json.dumps({"do_sample": False, "max_new_tokens": 100}))
    template = json.loads((model / "tokenizer_config.json").read_text())["chat_template"]
    assert not (model / "chat_template.jinja").exists()
    (model / "chat_template.jinja").write_text(template.replace("%B %d, %Y", "May 01, 2025"))
    with Site(model, dtype="int8", max_context=1024, coordinator={"sampling_defaults": "model"}) as site:
        yield site


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example(site, title, capsys, monkeypatch):
    module, patterns = EXPECTED[title]
    if module in ("openai", "anthropic"):
        import_client(module)
    else:
        pytest.importorskip(module, reason=f"the agent framework {module} is optional; see docs/testing.md")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    assert EXAMPLES[title].count(ADDRESS) == 1
    exec(EXAMPLES[title].replace(ADDRESS, site.url), {"__name__": "example"})
    printed = capsys.readouterr().out
    assert all(re.search(pattern, printed) for pattern in patterns), printed
