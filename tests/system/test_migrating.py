"""`serve` on other servers' settings. unit/test_aliases.c covers each of them."""

import json
import shutil
import signal
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from harness import FIXTURES, TINY, cli, refusal, start, wait_for
from served import free_port


@pytest.fixture
def endpoint():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        yield f"ipc://{folder}/socket"


def serve(endpoint, *words, **options):
    """The process, and its replica once that is ready."""
    server = start("serve", *words, coordinator=endpoint, **options)
    wait_for(lambda: "serving at" in server.stderr or not server.running, "the server")
    assert server.running, server.stderr
    return server, cli("status", coordinator=endpoint, json=True).json["replicas"][0]


def stop(server):
    server.signal(signal.SIGTERM)
    result = server.wait(linger=10)
    assert result.status == 0, result.stderr
    return result.stderr


def post(port, key, **body):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), headers
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_variables_of_sagemaker_and_tgi(endpoint):
    port = free_port()
    env = {"HF_MODEL_ID": TINY, "HF_MODEL_QUANTIZE": "bitsandbytes", "SM_NUM_GPUS": 2, "SPECULATE": 2}
    env |= {"PORT": port, "API_KEY": "open-sesame", "MAX_TOTAL_TOKENS": 64, "MAX_CONCURRENT_REQUESTS": 2}
    server, replica = serve(endpoint, env=env)
    assert (replica["dtype"], len(replica["ranks"]), replica["max_context"]) == ("int8", 2, 64)
    assert post(port, "wrong", prompt="a") == 401
    assert [post(port, "open-sesame", prompt="a", max_tokens=1, n=n) for n in (2, 3, 2)] == [200, 429, 200]
    assert b"open-sesame" not in Path(f"/proc/{replica['ranks'][0]['pid']}/environ").read_bytes()
    log = stop(server)
    assert "dtype=int8 (HF_MODEL_QUANTIZE)" in log and "speculate=auto (SPECULATE)" in log
    assert "open-sesame" not in log


def test_serving_properties_in_the_model_folder(endpoint, tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    text = (FIXTURES / "serving.properties").read_text()
    (model / "serving.properties").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    server, replica = serve(endpoint, model, http="off")
    assert [replica[key] for key in ("dtype", "tp", "max_context", "max_requests")] == ["int8", 2, 96, 4]
    assert "option.save_mp_checkpoint_path has no effect" in stop(server)


def test_what_cannot_be_honoured_stops_the_start(endpoint):
    message = refusal("serve", TINY, env={"QUANTIZE": "exl2"}, coordinator=endpoint, http="off")
    assert 'QUANTIZE: "exl2" is not supported' in message
