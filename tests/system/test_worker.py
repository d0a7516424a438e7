"""llm-worker as a running job."""

import os
import signal
import time
from pathlib import Path

from harness import BIN, TINY, Cluster, Process, cli, wait_for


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
