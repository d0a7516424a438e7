"""What the tests of `scale`, `load` and `unload` share."""

import json
import os
import signal
import threading

from harness import TINY, cli, start, wait_for, with_mpirun
from served import Leash, free_endpoint

# The second rank of a replica waits while the file `gate` exists, and so holds a change in mid-load.
# While the file `free` exists, every host says that it has so many bytes free.
MPIRUN_SCRIPT = r"""here=$(dirname "$0")
case "$*" in *--probe-host*)
    [ -e "$here/free" ] || exec "$MPIRUN" "$@"
    "$MPIRUN" "$@" | sed "s/\"free_bytes\":[0-9]*/\"free_bytes\":$(cat "$here/free")/"
    exit;;
esac
for word; do
    shift
    case $word in */llm-worker) set -- "$@" "$0.rank";; esac
    set -- "$@" "$word"
done
exec "$MPIRUN" "$@"
"""
RANK_SCRIPT = """#!/bin/sh
while [ "$OMPI_COMM_WORLD_RANK" = 1 ] && [ -e "$(dirname "$0")/gate" ]; do sleep 0.1; done
exec "$@"
"""


class Served:
    """`llm-cluster serve`, which takes nothing for frozen, with the two files above in `folder`."""

    def __init__(self, folder, model=TINY, **options):
        folder.mkdir()
        program = with_mpirun(folder, MPIRUN_SCRIPT)
        (folder / "mpirun.rank").write_text(RANK_SCRIPT)
        (folder / "mpirun.rank").chmod(0o755)
        self.gate, self.free = folder / "gate", folder / "free"
        self.endpoint = free_endpoint()
        usual = {"http": "off", "threads": 1, "silence_timeout": 300, "replica_wait": 300}
        self.server = start("serve", model, program=program, coordinator=self.endpoint, **(usual | options))
        wait_for(lambda: "serving at" in self.server.stderr or not self.server.running, "the cluster")
        assert self.server.running, self.server.stderr

    def start(self, *words, **options):
        return start(*words, coordinator=self.endpoint, **options)

    def cli(self, *words, **options):
        return cli(*words, coordinator=self.endpoint, **options)

    def start_batch(self, requests, **options):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        return self.start("generate", input="-", json=True, stdin=lines, **options)

    def generate(self, requests, **options):
        return answers_of(self.start_batch(requests, **options))

    def replicas(self):
        result = self.cli("status", json=True, expect=None)
        return result.json["replicas"] if result.status == 0 else []

    def rank_pids(self):
        return sorted(rank["pid"] for replica in self.replicas() for rank in replica["ranks"])

    def expect_shape(self, *sizes):
        """These replicas are ready, and no other process or folder is there."""
        replicas = self.replicas()
        assert [(len(replica["ranks"]), replica["state"]) for replica in replicas] == [
            (size, "ready") for size in sizes
        ], self.server.stderr
        programs = ["llm-cluster", "llm-coordinator", "llm-keeper"] + ["llm-keeper", "mpirun"] * len(sizes)
        programs = sorted(programs + ["llm-worker"] * sum(sizes))
        # The call on the hosts that follows a death may still be under way.
        wait_for(lambda: sorted(self.server.family().values()) == programs, "other processes to end", 20)
        wait_for(lambda: len(self.server.files()) == 1 + len(sizes), "other folders to go", 20)
        return replicas

    def freeze_in_mid_answer(self, requests, **options):
        """The first request is short, and the others long. Returns the client, and the rank to thaw."""
        pid = self.replicas()[0]["ranks"][0]["pid"]  # not always the lowest, since ids wrap around
        with Leash(pid) as leash:
            client = self.start_batch(requests, **options)
            # They start together, so the long ones have begun when the short one ends.
            wait_for(
                lambda: client.stdout or self.replicas()[0]["active_requests"] >= len(requests),
                "the requests to reach the replica",
            )
            leash.creep_until(lambda: client.stdout or not client.running, "the short answer")
            os.kill(pid, signal.SIGSTOP)
        assert client.running, client.stderr
        return client, pid

    def stop(self):
        self.server.signal(signal.SIGINT)
        assert self.server.wait().status == 0


def answers_of(client):
    result = client.wait()
    assert result.status == 0, result.stderr
    return result.lines


class Traffic:
    """Sends one batch after another for as long as it is entered, and then one more."""

    def __init__(self, served, requests):
        self.batches, self.failure, self.is_over = [], None, False
        self.thread = threading.Thread(target=self.send, args=(served, requests))

    def send(self, served, requests):
        try:
            while not self.is_over:
                self.batches.append(served.generate(requests))
            self.batches.append(served.generate(requests))
        except AssertionError as failure:
            self.failure = failure

    def __enter__(self):
        self.thread.start()
        wait_for(lambda: self.batches or self.failure, "the first answers")
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.thread.join()
        assert not self.failure, self.failure
