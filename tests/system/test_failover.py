"""Real ranks are killed and frozen in mid-answer. unit.failover covers the router's choices."""

import os
import signal
import time
import urllib.request

import pytest
from harness import TINY, Cluster, cli, start, wait_for
from served import (
    LONG,
    LONG_TOKENS,
    SHORT,
    Leash,
    expect_undisturbed,
    free_endpoint,
    mid_answer,
    start_serving,
    status,
    undisturbed,
)

SILENCE = 3  # seconds, in place of the default 10


@pytest.fixture(scope="module", autouse=True)
def reference():
    undisturbed()


def rank_pids(replica):
    return [rank["pid"] for rank in replica["ranks"]]


@pytest.mark.parametrize(
    ("shape", "victim", "number", "logged"),
    [
        ({"n": 3, "tp": 3}, 2, signal.SIGKILL, ""),
        ({"n": 2, "pp": 2}, 0, signal.SIGKILL, ""),
        ({"n": 2, "tp": 2}, "mpirun", signal.SIGKILL, ""),
        ({"n": 3, "pp": 2}, 2, signal.SIGSTOP, "rank 2"),
        ({"n": 2, "tp": 2}, 0, signal.SIGSTOP, "rank 0"),
    ],
    ids=["kill-rank", "kill-leader", "kill-mpirun", "freeze-rank", "freeze-leader"],
)
def test_answers_continue_on_a_replica_of_another_shape(shape, victim, number, logged):
    """Each replica runs two requests at a time, so the victim always has some that it has not begun."""
    limits = {"threads": 1, "max_requests": 2, "silence_timeout": SILENCE}
    cluster = Cluster(TINY, coordinator={"silence_timeout": SILENCE}, max_batch_tokens=7, **limits)
    doomed = cluster.add_replica(TINY, replica_name="doomed", **shape, **limits)
    with cluster:
        (replica,) = [replica for replica in cluster.status()["replicas"] if replica["name"] == "doomed"]
        pid = doomed.pid if victim == "mpirun" else rank_pids(replica)[victim]
        with mid_answer(cluster.endpoint, rank_pids(replica)[0]) as client:
            os.kill(pid, number)
        expect_undisturbed(client)
        wait_for(lambda: not doomed.running and not doomed.family(), "the job to end")
        if logged:
            assert logged in doomed.stderr and f"has said nothing for {SILENCE} s" in doomed.stderr
        if victim != "mpirun":  # whose ranks may finish their answers before they notice
            assert cluster.status()["failovers"] > 0


def test_a_long_step_is_no_freeze():
    timeout = {"silence_timeout": SILENCE}
    with Cluster(TINY, n=2, threads=1, coordinator=timeout, **timeout) as cluster:
        leader, follower = rank_pids(cluster.status()["replicas"][0])
        with Leash(leader) as leash, Leash(follower):
            if not leash.holds:
                pytest.skip("this user may not trace a process")
            client = start("generate", coordinator=cluster.endpoint, json=True, **SHORT[0])
            wait_for(lambda: cluster.status()["replicas"][0]["active_requests"], "the request")
            time.sleep(2 * SILENCE)
            assert client.running
        assert client.wait().json == undisturbed()[0]
        assert cluster.status()["failovers"] == 0


def test_a_replica_drains_and_the_next_takes_over():
    with Cluster(TINY, n=2, threads=1, max_requests=2, drain_timeout=150) as cluster:
        with mid_answer(cluster.endpoint, rank_pids(cluster.status()["replicas"][0])[0]) as client:
            cluster.replicas[0].signal(signal.SIGUSR1)
        assert cluster.replicas.pop().wait(linger=10).status == 0
        assert cluster.status()["failovers"] == 0
        cluster.add_replica(TINY, threads=1)
        cluster.wait_until_ready()  # even if mpirun passed the signal on so late that no answer needs it
        expect_undisturbed(client)


def read_metrics(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = opener.open(f"http://{address}/metrics").read().decode().splitlines()
    return {name: float(value) for name, value in (line.split() for line in lines if line[0] != "#")}


def test_answers_wait_for_the_restarted_replica_and_the_metrics_add_up():
    endpoint, http = free_endpoint(), free_endpoint()
    server = start_serving(endpoint, n=2, threads=1, max_requests=2, kv_tokens=2048, http=http)
    leader, follower = rank_pids(status(endpoint)["replicas"][0])
    with mid_answer(endpoint, leader) as client:
        os.kill(follower, signal.SIGKILL)
    expect_undisturbed(client)
    assert server.stderr.count("restarting the replica") == 1

    metrics, answers = read_metrics(http), undisturbed()
    tokens = sum(len(answer["token_ids"]) for answer in answers)
    assert tokens > len(LONG) * LONG_TOKENS
    assert metrics["llm_generated_tokens_total"] == tokens
    assert metrics["llm_prompt_tokens_total"] == sum(answer["prompt_tokens"] for answer in answers)
    assert metrics['llm_requests_total{outcome="done"}'] == len(SHORT + LONG)
    for name in ("queue", "time_to_first_token", "request"):
        assert metrics[f"llm_{name}_seconds_count"] == len(answers)
    assert metrics['llm_time_per_token_seconds_bucket{le="+Inf"}'] == tokens - len(answers)
    assert metrics["llm_replicas_lost_total"] == 1
    assert 1 <= metrics["llm_failovers_total"] == status(endpoint)["failovers"] <= 4
    assert metrics["llm_kv_cache_tokens"] == 2048 and metrics['llm_replicas{state="ready"}'] == 1
    assert metrics["llm_requests_waiting"] == metrics["llm_requests_running"] == 0

    for _ in range(2):
        cli("generate", coordinator=endpoint, prompt_ids=list(range(100, 140)), max_tokens=1)
    cached = read_metrics(http)["llm_cached_prompt_tokens_total"] - metrics["llm_cached_prompt_tokens_total"]
    assert cached == 32  # the whole pages of the second prompt
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


def test_serve_replaces_a_frozen_replica_of_one_rank():
    endpoint = free_endpoint()
    server = start_serving(endpoint, threads=1, max_requests=2, silence_timeout=SILENCE)
    (pid,) = server.pids("llm-worker")
    with mid_answer(endpoint, pid) as client:
        os.kill(pid, signal.SIGSTOP)
    expect_undisturbed(client)
    assert "has been away from the coordinator" in server.stderr and pid not in server.family()
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_clients_hear_of_a_lost_coordinator_and_the_same_ranks_serve_again(number):
    endpoint = free_endpoint()
    server = start_serving(endpoint, n=2, threads=1, max_requests=1, silence_timeout=SILENCE)
    ranks, (coordinator,) = server.pids("llm-worker"), server.pids("llm-coordinator")
    with mid_answer(endpoint, rank_pids(status(endpoint)["replicas"][0])[0]) as client:
        os.kill(coordinator, number)
    result = client.wait()
    assert result.status == 1 and "lost the connection to the coordinator" in result.stderr
    wait_for(lambda: server.stderr.count(" is ready") == 2, "the replica to rejoin")
    answer = cli("generate", coordinator=endpoint, json=True, **SHORT[0]).json
    assert answer == undisturbed()[0]
    assert server.pids("llm-worker") == ranks
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


def test_sigterm_drains_serve_even_through_a_failover():
    endpoint = free_endpoint()
    server = start_serving(endpoint, threads=1, max_requests=1, drain_timeout=150, silence_timeout=150)
    (pid,) = server.pids("llm-worker")
    with mid_answer(endpoint, pid) as client:
        os.kill(pid, signal.SIGSTOP)
    server.signal(signal.SIGTERM)
    wait_for(lambda: "draining" in server.stderr, "the drain")
    assert "takes no new request" in cli("generate", coordinator=endpoint, prompt="Hi", expect=1).stderr
    os.kill(pid, signal.SIGKILL)
    expect_undisturbed(client)
    assert server.wait().status == 0


def test_a_second_signal_ends_the_drain():
    endpoint = free_endpoint()
    server = start_serving(endpoint, threads=1, max_requests=1, drain_timeout=1000, silence_timeout=1000)
    (pid,) = server.pids("llm-worker")
    with mid_answer(endpoint, pid) as client:
        os.kill(pid, signal.SIGSTOP)
    server.signal(signal.SIGTERM)
    wait_for(lambda: "draining" in server.stderr, "the drain")
    server.signal(signal.SIGTERM)
    assert server.wait().status == 0
    assert "the coordinator was stopped" in client.wait().stderr
