"""Ranks on two hosts give the bits that one rank does."""

import json
import shlex

import pytest
from harness import BIN, TINY, Process, flags, run
from hosts import two_hosts

PROMPT = "Once upon a time, there was a little fox. " * 30  # enough rows for a sum of several rounds
OPTIONS = {"dtype": "int8", "device": "cpu", "max_tokens": 12, "temperature": 1, "seed": 3}


@pytest.mark.parametrize(
    ("slots", "split", "logged"),
    [
        ((3, 2), {}, "tp 3, pp 2"),  # by default, stages follow hosts
        ((3, 2), {"tp": 5}, "tp 5, pp 1"),
        ((1, 1), {"tp": 2}, "tp 2, pp 1"),
        ((1, 4), {"pp": 3}, "tp 2, pp 3"),
    ],
)
def test_two_hosts(slots, split, logged):
    with two_hosts() as hosts:
        words = flags(hostfile=hosts.hostfile(*slots), prompt=PROMPT, json=True, **split, **OPTIONS)
        command = shlex.join([str(BIN / "llm-cluster"), "run", str(TINY), *words])
        result = Process([hosts.agent, "node-a", f"exec {command}"], env=hosts.env).wait(linger=10)
    assert result.status == 0 and logged in result.stderr, result.stderr
    assert [json.loads(result.stdout)] == run(TINY, [{"prompt": PROMPT}], **OPTIONS)
