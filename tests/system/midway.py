"""Catches a replica amid its answers, which a small model may finish while the test is held up."""

import json
import os
import signal
from pathlib import Path

from harness import start, wait_for


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def kill_after_the_first_answer(cluster, requests, unfinished=1, **options):
    """Starts a client, and kills the only replica while that still holds `unfinished` requests or more.

    Returns the client. The replica is frozen first, and if it has got too far, the requests are sent again.
    """
    leader = cluster.status()["replicas"][0]["ranks"][0]["pid"]
    lines = "".join(json.dumps(request) + "\n" for request in requests)

    def catch():
        client = start("generate", coordinator=cluster.endpoint, input="-", json=True, stdin=lines, **options)
        wait_for(lambda: client.stdout or not client.running, "the first answer")
        os.kill(leader, signal.SIGSTOP)
        wait_for(lambda: is_stopped(leader), "the leader to stop")
        if cluster.status()["replicas"][0]["active_requests"] >= unfinished:
            return client
        os.kill(leader, signal.SIGCONT)
        result = client.wait()
        assert result.status == 0, result.stderr
        return None

    client = wait_for(catch, "the replica to be caught with unfinished answers")
    os.kill(leader, signal.SIGKILL)
    return client
