"""`llm-cluster serve` on a private endpoint, and requests that stay in flight long enough to be disturbed."""

import contextlib
import ctypes
import functools
import json
import os
import re
import secrets
import socket
import time
from pathlib import Path

from harness import SANITIZE, TINY, cli, run, start, wait_for

LONG_TOKENS = 200 if SANITIZE else 900
STEPS_UNDER_WAY = 24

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


class Leash:
    """Holds a rank's main thread while it is entered. To the other threads that is a long computation.

    Left to itself, rank 0 may end all of its answers between two looks of a test. Where this user may not
    trace a process, it is left to itself.
    """

    SEIZE, INTERRUPT, TO_SYSTEM_CALL, DETACH, ANY_CHILD = 0x4206, 0x4207, 24, 17, 0x40000000

    def __init__(self, pid):
        self.pid = pid

    def _trace(self, request):
        return ctypes.CDLL(None).ptrace(request, self.pid, None, None) == 0

    def _run(self, request):
        if self.holds and self._trace(request):
            os.waitpid(self.pid, self.ANY_CHILD)

    def _step(self):
        self._run(self.TO_SYSTEM_CALL)
        time.sleep(0.0005)

    def creep_until(self, condition, what):
        """Lets it go from one system call to the next, and rank 0 makes several for each token."""
        wait_for(condition, what, pause=self._step)

    def count_writes(self):
        """Rank 0 makes one to hand each step's tokens to the thread that sends them."""
        counts = Path(f"/proc/{self.pid}/task/{self.pid}/io").read_text()
        return int(re.search(r"syscw: (\d+)", counts)[1])

    def __enter__(self):
        self.holds = self._trace(self.SEIZE)
        self._run(self.INTERRUPT)
        return self

    def __exit__(self, *_):
        if self.holds and not self._trace(self.DETACH):
            # It has been killed, and its parent hears of that only after its tracer.
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, self.ANY_CHILD)


@contextlib.contextmanager
def mid_answer(endpoint, leader):
    """Gives a client whose long answers are under way. Those of the rank 0 `leader` stand still meanwhile."""
    lines = "".join(json.dumps(request) + "\n" for request in SHORT + LONG)
    with Leash(leader) as leash:
        client = start("generate", coordinator=endpoint, input="-", json=True, stdin=lines)
        leash.creep_until(
            lambda: client.stdout.count("\n") >= len(SHORT) or not client.running, "the short answers"
        )
        # A long one may only now have got a place, and a replay is to have tokens to replay.
        enough = leash.count_writes() + STEPS_UNDER_WAY
        leash.creep_until(lambda: leash.count_writes() >= enough or not client.running, "the long answers")
        yield client


def expect_undisturbed(client):
    """Tokens, text and log-probabilities, to the bit."""
    result = client.wait()
    assert result.status == 0, result.stderr
    assert result.lines == undisturbed()


# A socket named after each port keeps other tests from choosing it while nothing listens there.
PORT_CLAIMS = []


def free_port():
    """One below those that the kernel hands out, which any other connection could take before it is used."""
    claim = socket.socket(socket.AF_UNIX)
    PORT_CLAIMS.append(claim)
    while True:
        port = 20000 + secrets.randbelow(12000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            claim.bind(f"\0llm-test-port/{port}")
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
