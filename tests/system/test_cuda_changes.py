"""An answer on gpusim's GPUs outlasts a failover, a scaling and an upgrade."""

import contextlib
import os
import re
import signal

import pytest
from changes import Served, answers_of
from harness import TINY, run, wait_for
from simulated import TOLERANCE, gpus, mean_error, needs_gpusim

pytestmark = needs_gpusim

# On GPUs a replay rounds differently, and could tip a near tie. So the long answer is held to one text.
STORY = (
    ", there was a little fox named Mia. She lived by the river. Mia had a red kite, and she took it"
    " everywhere. One morning, the kite was gone! At last they found the red kite under the bridge."
)
REQUESTS = [
    {"prompt": "Lily saw", "max_tokens": 4},
    {"prompt": "Once upon a time", "max_tokens": 100, "regex": STORY.replace(".", re.escape("."))},
]


def serve(tmp_path, gpu_count, **shape):
    options = {"device": "cuda", "dtype": "fp16", "max_context": 128, "max_requests": 2}
    return Served(tmp_path / "serve", **options, **shape, **gpus(gpu_count))


def expect_the_cpu_s_answer(client):
    found, expected = answers_of(client)[-1], run(TINY, REQUESTS, dtype="fp32")[-1]
    assert (found["text"], found["token_ids"]) == (STORY, expected["token_ids"])
    assert mean_error(found["logprobs"], expected["logprobs"]) < TOLERANCE


def test_a_killed_replica_gets_its_gpus_back(tmp_path):
    served = serve(tmp_path, 2, n=2)
    client, frozen = served.freeze_in_mid_answer(REQUESTS)
    os.kill(frozen, signal.SIGKILL)
    expect_the_cpu_s_answer(client)
    assert served.cli("status", json=True).json["failovers"] == 1
    served.stop()


def test_a_new_shape_takes_the_old_one_s_gpus(tmp_path):
    served = serve(tmp_path, 2, n=1)
    client, frozen = served.freeze_in_mid_answer(REQUESTS)
    (old,) = served.replicas()
    assert old["active_requests"] == 1
    scale = served.start("scale", n=2)
    wait_for(
        lambda: not any(r["active_requests"] for r in served.replicas() if r["id"] == old["id"]),
        "the request to leave the old replica",
    )
    with contextlib.suppress(ProcessLookupError):  # serve may have ended it by now
        os.kill(frozen, signal.SIGCONT)
    result = scale.wait()
    assert result.status == 0 and "requests will wait" in result.stderr, result.stderr
    expect_the_cpu_s_answer(client)
    assert [len(replica["ranks"]) for replica in served.replicas()] == [2]
    served.stop()


@pytest.mark.parametrize(("gpu_count", "notice"), [(1, "new requests will wait"), (2, "will not pause")])
def test_an_upgrade_lets_the_old_version_finish(tmp_path, gpu_count, notice):
    served = serve(tmp_path, gpu_count, n=1)
    client, frozen = served.freeze_in_mid_answer(REQUESTS)
    load = served.start("load", TINY, dtype="int8")
    wait_for(lambda: "waiting for" in load.stderr or not load.running, "the old version to retire")
    os.kill(frozen, signal.SIGCONT)
    result = load.wait()
    assert result.status == 0 and notice in result.stderr, result.stderr
    expect_the_cpu_s_answer(client)
    (replica,) = served.replicas()
    assert replica["dtype"] == "int8" and replica["device"].startswith("cuda")
    assert served.generate(REQUESTS)[-1]["text"] == STORY
    served.stop()
