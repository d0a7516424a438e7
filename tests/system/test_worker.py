"""llm-worker as a running job."""

import json
import os
import signal
import time
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path

import pytest
from harness import BIN, TINY, Cluster, Process, cli, refusal, wait_for


def processor_seconds(pids):
    """Of all their threads. Load on the machine does not add to it."""
    files = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    assert files
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def rank_pids(cluster):
    return [rank["pid"] for rank in cluster.status()["replicas"][0]["ranks"]]


def test_sixteen_idle_ranks_sleep_and_wake():
    request = {"prompt": "Once upon a time", "max_tokens": 4}
    with Cluster(TINY, n=16, pp=2, threads=2) as cluster:
        before = cluster.generate([request])
        pids = rank_pids(cluster)
        used, start = processor_seconds(pids), time.monotonic()
        time.sleep(2)
        assert (processor_seconds(pids) - used) / (time.monotonic() - start) < 0.05
        assert cluster.generate([request]) == before


def test_a_frozen_rank_ends_the_job_and_the_client_hears_why():
    with Cluster(TINY, n=2, step_timeout=3, coordinator={"replica_wait": 1}) as cluster:
        os.kill(rank_pids(cluster)[1], signal.SIGSTOP)
        result = cli("generate", coordinator=cluster.endpoint, prompt="Once", expect=1)
        assert "--step-timeout" in result.stderr
        wait_for(lambda: not cluster.replicas[0].running, "mpirun to end")
        assert cluster.replicas[0].popen.returncode == 1


def test_help_needs_no_mpirun():
    result = Process([BIN / "llm-worker", "--help"]).wait()
    assert result.status == 0 and "mpirun -np 16" in result.stdout


def test_a_trace_shows_what_each_rank_did(tmp_path):
    """A rank waits only if it is first at a sum, so it takes many steps to be sure that each does."""
    cli(
        "run",
        TINY,
        n=4,
        pp=2,
        prompt_ids=[5, 6, 7],
        max_tokens=40,
        ignore_eos=True,
        speculate="off",
        trace=tmp_path / "t.json",
    )
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert [name.split(" on ")[0] for name in names.values()] == [f"rank {rank}" for rank in range(4)]
    for rank, pid in enumerate(names):
        spans = [event for event in events if event["ph"] == "X" and event["pid"] == pid]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(spans))
        assert {"compute", "all-reduce", "wait"} <= {span["name"] for span in spans}
        handovers = [name for name, _ in groupby(s["name"] for s in spans if s["name"] != "wait")]
        assert handovers.count("send" if rank < 2 else "receive") == 40
        assert [rows for rows, _ in groupby(s["args"]["rows"] for s in spans if s["name"] == "compute")] == [
            3,
            1,
        ]


def test_ranks_send_a_residual_but_not_their_logits(tmp_path):
    options = {
        "prompt_ids": [5, 6, 7],
        "max_tokens": 6,
        "ignore_eos": True,
        "temperature": 1,
        "speculate": "off",
    }
    cli("run", TINY, n=4, pp=2, device="cpu", trace=tmp_path / "t.json", **options)
    config = json.loads((TINY / "config.json").read_text())
    sent = Counter()
    for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]:
        sent[event["pid"] - 1, event["name"]] += event["args"].get("bytes", 0)
    assert sent[1, "send"] == (3 + 5) * config["hidden_size"] * 4
    assert 0 < sent[3, "gather"] <= 6 * 72 < 6 * config["vocab_size"] // 2 * 4


def test_a_trace_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    assert "cannot write the trace" in refusal("run", TINY, n=2, prompt="a", trace=tmp_path / "no" / "t.json")


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="this needs cores 0 and 1")
@pytest.mark.parametrize(
    ("ranks", "threads", "cores"),
    [(2, 1, [{0}, {1}]), (4, 1, [{0}, {0}, {1}, {1}]), (1, 2, [{0, 1}]), (2, 2, None)],
)
def test_ranks_are_dealt_to_numa_nodes(ranks, threads, cores):
    """hwloc is told that the two cores are two nodes. A rank with too many threads for one stays free."""
    nodes = ["env", "--unset=HWLOC_COMPONENTS", "HWLOC_SYNTHETIC=node:2 pu:1", "HWLOC_THISSYSTEM=1"]
    with Cluster(TINY, n=ranks, threads=threads, wrapper=nodes) as cluster:
        found = [os.sched_getaffinity(rank["pid"]) for rank in cluster.status()["replicas"][0]["ranks"]]
    assert found == (cores or [os.sched_getaffinity(0)] * ranks)
