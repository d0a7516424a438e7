"""The scripts in deploy/, against a mock hub on loopback and a mock apt."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
CONFIG = b'{"model_type": "llama"}'
SINGLE = {"config.json": CONFIG, "tokenizer.json": b"{}", "model.safetensors": b"weights"}
SHARDED = {
    "config.json": CONFIG,
    "generation_config.json": b"{}",
    "vocab.json": b"{}",
    "merges.txt": b"a b",
    "model.safetensors.index.json": b'{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors"}}',
    "m-1.safetensors": b"one",
    "m-2.safetensors": b"two",
}
KIMI = {
    "config.json": CONFIG,
    "tiktoken.model": b"YQ== 0",
    "chat_template.jinja": b"Hi",
    "model.safetensors": b"w",
}
CUT_SHORT = "the connection closes in mid-file"
STALLS = "the transfer stops in mid-file"


class HubHandler(BaseHTTPRequestHandler):
    """Like the real hub, it answers a request for a file with a redirect."""

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        if not self.path.startswith("/storage/"):
            return self.answer(302, {"Location": "/storage" + self.path})
        model, _, name = self.path.removeprefix("/storage/").partition("/resolve/main/")
        content = self.server.models.get(model, {}).get(name, 404)
        if isinstance(content, int):
            return self.answer(content, {}, b"an error page")
        if isinstance(content, bytes):
            return self.answer(200, {}, content)
        self.answer(200, {"Content-Length": 1000}, b"the start")
        if content == STALLS:
            self.server.stalled.set()
            self.rfile.read()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub():
    """hub.models maps a model's name to its files: bytes, an HTTP status, CUT_SHORT or STALLS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.models, server.tokens, server.stalled = {}, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "a cache/llm-cluster/models"


@pytest.fixture
def env(hub, cache):
    return os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}/",
        "HF_TOKEN": "",
        "XDG_CACHE_HOME": str(cache.parents[1]),
        "no_proxy": "127.0.0.1",
    }


def run(script, *arguments, env):
    return subprocess.run([script, *arguments], env=env, capture_output=True, text=True, timeout=120)


def fetch(model, env):
    return run(ROOT / "deploy/fetch-model.sh", model, env=env)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("files", [SINGLE, SHARDED, KIMI], ids=["single", "sharded", "kimi"])
def test_a_model_is_fetched_once(hub, cache, env, files):
    hub.models["org/name"] = files
    for _ in range(2):
        result = fetch("org/name", env)
        assert (result.returncode, result.stdout) == (0, f"{cache}/org/name\n"), result.stderr
        assert contents(cache / "org/name") == files
        hub.models.clear()


@pytest.mark.parametrize("token", ["", "made-up"])
def test_a_token_is_sent_only_if_given(hub, env, token):
    hub.models["org/name"] = SINGLE
    assert fetch("org/name", env | {"HF_TOKEN": token}).returncode == 0
    assert set(hub.tokens) == {f"Bearer {token}" if token else None}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no config.json"),
        (SINGLE | {"config.json": 401}, "needs HF_TOKEN"),
        (SINGLE | {"config.json": b"<html>Log in</html>"}, "login page"),
        (SINGLE | {"tokenizer.json": 501}, "HTTP 501 for tokenizer.json"),
        (SINGLE | {"tokenizer.json": CUT_SHORT}, "could not download tokenizer.json"),
        (SINGLE | {"model.safetensors": CUT_SHORT}, "could not download model.safetensors"),
        (SINGLE | {"model.safetensors": 404}, "no safetensors weights"),
        (SHARDED | {"merges.txt": 404}, "has no merges.txt"),
        (SHARDED | {"m-2.safetensors": 404}, "has no m-2.safetensors"),
        (SHARDED | {"model.safetensors.index.json": b"{}"}, "names no weight files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_download_leaves_nothing(hub, cache, env, files, message):
    hub.models["org/name"] = files
    result = fetch("org/name", env)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert contents(cache) == {}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_download_does_not_pass_for_a_whole_one(hub, cache, env, signal_number):
    hub.models["org/name"] = SINGLE | {"model.safetensors": STALLS}
    command = [ROOT / "deploy/fetch-model.sh", "org/name"]
    with subprocess.Popen(command, env=env, start_new_session=True) as process:
        stalled = hub.stalled.wait(60)
        os.killpg(process.pid, signal_number)
    assert stalled
    assert not (cache / "org/name").exists()

    hub.models["org/name"] = SINGLE
    assert fetch("org/name", env).returncode == 0
    assert contents(cache / "org/name") == SINGLE


@pytest.mark.parametrize("name", ["", "gpt2", "a/b/c", "../b", "a/..", "a/b c"])
def test_a_bad_model_name_is_refused(hub, env, name):
    result = fetch(name, env)
    assert result.returncode == 2
    assert "ORG/NAME" in result.stderr
    assert not hub.tokens


@pytest.fixture
def checkout(tmp_path):
    """A copy of deploy/ that installs and builds nothing, so that the build under test is left alone."""
    root = tmp_path / "a checkout"
    shutil.copytree(ROOT / "deploy", root / "deploy")
    write_script(root / "deploy/packages.sh", "true")
    write_script(root / "deploy/build.sh", "true")
    (root / "models").symlink_to(ROOT / "models")
    return root


def test_quickstart_with_no_hub_says_so_and_tells_a_story(checkout, env):
    (checkout / "build").symlink_to(Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build")).resolve())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env["HF_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        result = run(checkout / "deploy/quickstart.sh", env=env)
    assert result.returncode == 0, result.stderr
    assert "no model could be fetched" in result.stderr
    story = json.loads((ROOT / "tests/fixtures/tiny.json").read_text())["greedy"][0]
    assert story["text"] in result.stdout


@pytest.mark.parametrize("models", [[SMOLLM2, GPT2], [GPT2]])
def test_quickstart_runs_the_best_model_on_two_ranks(checkout, hub, cache, env, models):
    hub.models = dict.fromkeys(models, SINGLE)
    write_script(checkout / "build/bin/llm-cluster", r'printf "%s\n" "$@"')
    prompt = 'It\'s $HOME and * "here"'
    arguments = run(checkout / "deploy/quickstart.sh", prompt, env=env).stdout.splitlines()
    assert arguments[:4] == ["run", str(cache / models[0]), "-n", "2"]
    assert arguments[-2:] == ["--prompt", prompt]


@pytest.mark.parametrize("missing", ["", "libcmocka-dev"])
def test_only_missing_packages_are_installed(tmp_path, missing):
    write_script(tmp_path / "dpkg-query", f'[ "$3" != "{missing}" ] && echo installed')
    write_script(tmp_path / "apt-get", 'echo "apt-get $*"')
    write_script(tmp_path / "sudo", 'exec "$@"')
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = run(ROOT / "deploy/packages.sh", "build", "test", env=env)
    assert result.returncode == 0
    if missing:
        assert result.stderr.endswith(f"install --yes --no-install-recommends {missing}\n")
    else:
        assert result.stderr == ""
