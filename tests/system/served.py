"""`llm-cluster serve` on a private endpoint, and requests that stay in flight long enough to be disturbed."""

import contextlib
import functools
import json
import secrets
import socket

from harness import SANITIZE, TINY, cli, run, start, wait_for

LONG_TOKENS = 200 if SANITIZE else 900

# The short ones end first, and show that the rest are under way. Half of those are sampled.
SHORT = [{"prompt": f"{name} saw", "max_tokens": 8} for name in ("Lily", "Tom")]
LONG = [
    {"prompt": f"On day {i}, a fox", "max_tokens": LONG_TOKENS, "ignore_eos": True}
    | ({"temperature": 1, "seed": i, "frequency_penalty": 0.2} if i % 2 else {})
    for i in range(8)
]


@functools.cache
def undisturbed():
    return run(TINY, SHORT + LONG)


def start_answers(endpoint, **options):
    """Returns the client, in mid-answer."""
    lines = "".join(json.dumps(request) + "\n" for request in SHORT + LONG)
    client = start("generate", coordinator=endpoint, input="-", json=True, stdin=lines, **options)
    wait_for(lambda: client.stdout.count("\n") >= len(SHORT) or not client.running, "the short answers")
    return client


def expect_undisturbed(client):
    """Tokens, text and log-probabilities, to the bit."""
    result = client.wait()
    assert result.status == 0, result.stderr
    assert result.lines == undisturbed()


def free_port():
    """One below those that the kernel hands out, which any other connection could take before it is used."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def free_endpoint():
    return f"127.0.0.1:{free_port()}"


def start_serving(endpoint, **options):
    process = start("serve", TINY, coordinator=endpoint, **({"http": "off"} | options))
    wait_for(lambda: "serving at" in process.stderr or not process.running, "the cluster")
    assert process.running, process.stderr
    return process


def status(endpoint, **options):
    return cli("status", coordinator=endpoint, json=True, **options).json
