"""Keeps llm-cluster, or llama.cpp's server, running on this host, and asks it for completions."""

import contextlib
import json
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from engines import Ours

SECONDS = 600  # for a server to start, or to answer
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
DICE = Random(0)


def random_ids(count: int) -> list[int]:
    """A prompt that no cache has seen, and that fits any vocabulary. These ids are mostly ASCII:
    after stray bytes a model says more of them, which llama.cpp's server fails to parse."""
    return [DICE.randrange(20, 90) for _ in range(count)]


@dataclass
class Server:
    url: str

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError), DIRECT.open(f"{self.url}/health", timeout=5):
            return True
        return False

    def post(self, route: str, body: dict[str, Any]) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, json.dumps(body).encode(), headers)
        try:
            with DIRECT.open(request, timeout=SECONDS) as response:
                return json.load(response)
        except urllib.error.HTTPError as failure:
            sys.exit(f"{request.full_url}: {failure.read().decode(errors='replace')}")

    def complete(self, prompt: int, new: int) -> None:
        """Has it make exactly `new` tokens after `prompt` random ones."""
        body = {"prompt": random_ids(prompt), "max_tokens": new, "temperature": 0, "ignore_eos": True}
        made = self.post("/v1/completions", body)["usage"]["completion_tokens"]
        if made != new:
            sys.exit(f"{self.url} made {made} tokens, and not {new}")


@contextlib.contextmanager
def running(command: list[str], is_ready: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Its output is shown only if it fails to become ready."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + SECONDS
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{shlex.join(command)} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.05)
            yield
        finally:
            process.send_signal(signal.SIGINT)


def free_port() -> int:
    """One below those that the kernel hands out, which any other connection could take before it is used."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextlib.contextmanager
def our_server(ours: Ours, **options: object) -> Iterator[Server]:
    address = f"127.0.0.1:{free_port()}"
    server = Server(f"http://{address}")
    options = {"coordinator": f"127.0.0.1:{free_port()}", "http": address} | options
    with running(ours.command("serve", json=None, **options), server.is_ready):
        yield server


@contextlib.contextmanager
def peer_server(command: str, threads: int, requests: int = 1) -> Iterator[Server]:
    """`command` is llama-server's, with its model."""
    port = free_port()
    server = Server(f"http://127.0.0.1:{port}")
    flags = f"--host 127.0.0.1 --port {port} -t {threads} -np {requests} -c {2048 * requests} --cache-ram 0"
    with running(shlex.split(f"{command} {flags}"), server.is_ready):
        yield server
