"""Three hosts, of which only the first has the model: one is lost for good, and comes back."""

import os
import re
import signal
import time

import pytest
from harness import TINY, cli, wait_for
from hosts import stop, three_hosts
from served import Leash

REPLICA = {"dtype": "int8", "device": "cpu", "threads": 1}
LONG = {"prompt": "Once", "max_tokens": 400, "ignore_eos": True, "temperature": 1, "seed": 5}
SHORT = LONG | {"max_tokens": 8}


@pytest.fixture
def hosts():
    with three_hosts() as three:
        yield three


def replicas(hosts):
    return hosts.start("node-a", "status", json=True).wait().json["replicas"]


def placement(hosts):
    return [[rank["host"] for rank in replica["ranks"]] for replica in replicas(hosts)]


def test_an_answer_goes_on_without_a_host_and_the_cluster_grows_back(hosts):
    for host in ("node-b", "node-c"):
        hosts.on_boot(host, "mount", "-t", "tmpfs", "empty", TINY)
    undisturbed = cli("run", TINY, **REPLICA, **LONG).stdout
    server = hosts.serve(hostfile=hosts.hostfile(1, 1, 1), tp=3, replica_wait=300, **REPLICA)
    with Leash(replicas(hosts)[0]["ranks"][0]["pid"]) as leash:
        client = hosts.start("node-a", "generate", **LONG)
        leash.creep_until(lambda: len(client.stdout) > 60, "the first words")
        hosts.cut_off("node-c", server)
    assert client.running
    assert client.wait().stdout == undisturbed
    wait_for(lambda: "without 1 lost host" in server.stderr, "the old replica to go")
    assert placement(hosts) == [["node-a", "node-b"]]

    returned = time.monotonic()
    hosts.ip("node-c", "link", "set", "link0", "up")
    wait_for(lambda: "taking back node-c" in server.stderr, "the host to be trusted")
    assert time.monotonic() - returned >= 10
    client = hosts.start("node-a", "generate", **LONG)
    wait_for(lambda: "1 replica of 3 ranks (tp 3, pp 1)" in server.stderr, "the cluster to grow")
    assert placement(hosts) == [["node-a", "node-b", "node-c"]]
    assert client.wait().stdout == undisturbed
    stop(server)
    hosts.sweep_after_cut("node-c")


def test_requests_do_not_wait_for_ever_on_survivors_that_cannot_load(hosts):
    """Only the host that is lost had the model, apart from the first, which has no rank."""
    hosts.on_boot("node-b", "mount", "-t", "tmpfs", "empty", TINY)
    (hosts.folder / "others").write_text("node-b\nnode-c\n")
    server = hosts.serve(hostfile=hosts.folder / "others", silence_timeout=5, replica_wait=6, **REPLICA)
    hosts.on_boot("node-c", "exit", "255")
    os.kill(server.pids("llm-worker")[0], signal.SIGKILL)
    wait_for(lambda: "doing without node-c" in server.stderr, "the first try")
    assert hosts.start("node-a", "generate", **SHORT).wait(90).status == 1
    # A try fails before it comes to the model if node-b is slow to answer the call.
    wait_for(lambda: re.search("doing without node-c .* has failed: .*config.json", server.stderr), "why")
    stop(server)


def test_a_replica_on_a_new_host_reaches_a_coordinator_that_began_on_loopback(hosts):
    answer = cli("run", TINY, **REPLICA, **SHORT).stdout
    server = hosts.serve(**REPLICA)
    (hosts.folder / "other").write_text("node-b\n")
    result = hosts.start("node-a", "scale", hostfile=hosts.folder / "other").wait()
    assert result.status == 0, result.stderr + server.stderr
    assert placement(hosts) == [["node-b"]]
    assert hosts.start("node-a", "generate", **SHORT).wait().stdout == answer

    hosts.on_boot("node-c", "sh", "-c", "echo Permission denied >&2; exit 255")
    result = hosts.start("node-a", "scale", hostfile=hosts.hostfile(1, 1, 1)).wait()
    assert result.status == 1 and "node-c does not answer (Permission denied" in result.stderr
    hosts.on_boot("node-b", "mount", "-t", "tmpfs", "empty", TINY)
    result = hosts.start("node-a", "scale", n=2).wait()
    assert result.status == 2 and "no host with the model" in result.stderr
    assert placement(hosts) == [["node-b"]]
    stop(server)
