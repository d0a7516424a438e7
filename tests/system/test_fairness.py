"""A short request does not wait for a long prompt, or for another client's batch."""

import contextlib
import json
import shutil

from harness import TINY, start, wait_for
from web import Site

SHORT = {"prompt": "Hi", "max_tokens": 1}
DONE = 'llm_requests_total{outcome="done"}'


def test_a_short_request_passes_a_long_prompt(tmp_path):
    """The long one would take minutes, and is never finished."""
    model = shutil.copytree(TINY, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 200000}))
    with Site(model, threads=1, kv_tokens=200000, max_batch_tokens=64) as site:
        long = {"prompt": [5, 6, 7] * 50000, "max_tokens": 1}
        with contextlib.closing(site.send("POST", "/v1/completions", long)):
            wait_for(lambda: site.status()["replicas"][0]["kv_pages_used"], "the long prompt to start")
            assert site.post("/v1/completions", SHORT).json["usage"]["completion_tokens"] == 1
            assert site.metrics()[DONE] == 1


def test_a_short_request_passes_another_clients_batch():
    line = json.dumps({"prompt": "Once", "max_tokens": 900, "ignore_eos": True, "temperature": 1}) + "\n"
    with Site(TINY, threads=1, max_requests=2) as site:
        batch = start("generate", coordinator=site.endpoint, input="-", stdin=line * 1000)
        before = wait_for(lambda: site.metrics()[DONE], "the batch to start")
        assert site.post("/v1/completions", SHORT).status == 200
        assert site.metrics()[DONE] - before < 50  # of the thousand that came first
        batch.close()
