"""Two hosts: the same bits as one rank, hosts that differ, a cut link, and `llm-cluster doctor`."""

import json
import os
import re
import shutil
import signal
import time

import pytest
from folders import read_tensors, write_tensors
from harness import BIN, BUILD, GPUSIM, MPIRUN, TINY, cli, mpi_version, refusal, wait_for, with_mpirun
from hosts import IP, stop, two_hosts

PROMPT = "Once upon a time, there was a little fox. " * 30  # enough rows for a sum of several rounds
REPLICA = {"dtype": "int8", "device": "cpu"}
REQUEST = {"prompt": PROMPT, "max_tokens": 12, "temperature": 1, "seed": 3, "json": True}


@pytest.fixture
def hosts():
    with two_hosts() as both:
        yield both


@pytest.fixture(scope="module")
def answer():
    return cli("run", TINY, **REPLICA, **REQUEST).stdout


@pytest.mark.parametrize(
    ("slots", "split", "logged"),
    [
        ((3, 2), {}, "tp 3, pp 2"),  # by default, stages follow hosts
        ((3, 2), {"tp": 5, "interface": "link0"}, "tp 5, pp 1"),
        ((1, 1), {"tp": 2, "interface": "10.77.0.0/16"}, "tp 2, pp 1"),
        ((1, 4), {"pp": 3}, "tp 2, pp 3"),
    ],
)
def test_the_same_bits_despite_docker0(hosts, answer, slots, split, logged):
    hosts.add_docker0()
    options = {"hostfile": hosts.hostfile(*slots), **split, **REPLICA, **REQUEST}
    result = hosts.start("node-a", "run", TINY, **options).wait(linger=10)
    assert logged in result.stderr and result.stdout == answer, result.stderr


def test_plain_mpirun(hosts, answer):
    coordinator = hosts.start("node-a", program=BIN / "llm-coordinator", http="off")
    words = ["--allow-run-as-root", "--mca", "plm_rsh_agent", hosts.agent, "--hostfile", hosts.hostfile(2, 1)]
    job = hosts.start(
        "node-a", *words, BIN / "llm-worker", TINY, program=MPIRUN, interface="link0", **REPLICA
    )
    assert hosts.start("node-a", "generate", **REQUEST).wait().stdout == answer
    coordinator.signal(signal.SIGUSR1)
    assert (job.wait(linger=10).status, coordinator.wait().status) == (0, 0)


def test_run_from_a_host_that_has_no_rank(hosts, answer, tmp_path):
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# one host\r\n\r\nnode-b slots=2 # both\r\n")
    result = hosts.start("node-a", "run", TINY, hostfile=tmp_path / "hosts", **REPLICA, **REQUEST).wait(
        linger=10
    )
    assert result.stdout == answer, result.stderr


def test_serve_makes_keys_for_other_hosts_and_lets_no_one_else_in(hosts, answer):
    server = hosts.serve(
        hostfile=hosts.hostfile(1, 1), n=1, replicas=2, replica_address="10.77.0.1:5556", **REPLICA
    )
    wait_for(lambda: "on node-b" in server.stderr, "the coordinator's log", 20)
    assert "warning" not in server.stderr, server.stderr
    assert hosts.start("node-a", "generate", **REQUEST).wait().stdout == answer
    assert "key" in hosts.start("node-b", "status", coordinator="node-a:5556").wait().stderr
    assert hosts.start("node-b", "status", coordinator="node-a:5555").wait().status == 1
    stop(server)


def test_a_host_that_cannot_be_entered_gets_a_short_message(hosts):
    hosts.on_boot("node-b", "sh", "-c", "echo Permission denied >&2; exit 255")
    result = hosts.start("node-a", "run", TINY, hostfile=hosts.hostfile(1, 1), quiet=True, prompt="a").wait()
    cause, advice = result.stderr.splitlines()
    assert result.status == 1 and cause == "Permission denied" and "llm-cluster doctor" in advice


@pytest.mark.parametrize(
    ("listed", "planned"),
    [("node-a\nnode-b:2", "1 on node-a, 2 on node-b"), ("10.77.0.2:3", "3 on 10.77.0.2")],
)
def test_ranks_that_land_on_other_hosts_than_planned_are_refused(hosts, tmp_path, listed, planned):
    """This mpirun keeps every rank to itself, as one does that knows Slurm's nodes by other names."""
    (tmp_path / "hosts").write_text(listed)
    script = 'until [ "$1" = -np ]; do shift; done; exec "$MPIRUN" --allow-run-as-root --oversubscribe "$@"'
    options = {"program": with_mpirun(tmp_path, script), "hostfile": tmp_path / "hosts", "quiet": True}
    result = hosts.start("node-a", "run", TINY, prompt="a", **options).wait(linger=10)
    (message,) = result.stderr.splitlines()
    assert result.status == 2 and f"{planned}, but mpirun started 3 on node-a." in message


def test_an_unknown_interface_is_refused():
    assert "It has lo (127.0.0.0/8)" in refusal("run", TINY, prompt="Once", interface="eth99")


# ---- Hosts that differ ----


def give_another_model(hosts, tmp_path):
    """One tensor of a middle layer differs."""
    tensors = read_tensors(TINY / "model.safetensors")
    tensors["model.layers.2.mlp.up_proj.weight"] = tensors["model.layers.1.mlp.up_proj.weight"]
    write_tensors(tmp_path / "other", tensors)
    hosts.on_boot("node-b", "mount", "--bind", tmp_path / "other", TINY / "model.safetensors")


def give_another_worker(hosts, tmp_path):
    program = shutil.copy(BIN / "llm-worker", tmp_path)
    code, count = re.subn(rb"(?<=\d\+)[0-9a-f]{12}\0", b"0" * 12 + b"\0", (BIN / "llm-worker").read_bytes())
    assert count == 1
    (tmp_path / "llm-worker").write_bytes(code)
    hosts.on_boot("node-b", "mount", "--bind", program, BIN / "llm-worker")


def doctor(hosts, *words, slots=(1, 1), **options):
    """The exit status, and {(host, check): "result: detail"}."""
    options = {"hostfile": hosts.hostfile(*slots), "json": True} | options
    result = hosts.start("node-a", "doctor", *words, **options).wait(linger=10)
    checks = {(c["host"], c["check"]): f"{c['result']}: {c['detail']}" for c in result.json["checks"]}
    assert result.json["ok"] == (result.status == 0)
    return result.status, checks


@pytest.mark.parametrize(
    ("change", "check", "words"),
    [(give_another_model, "model", "not the same model"), (give_another_worker, "versions", "+000000000000")],
)
def test_a_host_that_differs_is_named(hosts, tmp_path, change, check, words):
    change(hosts, tmp_path)
    options = {"hostfile": hosts.hostfile(1, 2), "http": "off", "quiet": True}
    result = hosts.start("node-a", "serve", TINY, **options).wait(linger=10)
    (message,) = result.stderr.splitlines()
    assert result.status == 2 and words in message and "on node-b" in message
    status, checks = doctor(hosts, TINY)
    assert status == 1 and checks["node-b", check].startswith("failed") and words in checks["node-b", check]


# ---- doctor ----


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"hidden_act": "gelu"}, "activation"),
        ("tokenizer_config.json", {"chat_template": "{{ messages[0].content }}"}, "chat template"),
        ("config.json", {"transformers_version": "1.0"}, None),
    ],
)
def test_doctor_compares_what_decides_a_models_answers(hosts, tmp_path, file, change, named):
    other = shutil.copytree(TINY, tmp_path / "other")
    (other / file).write_text(json.dumps(json.loads((other / file).read_text()) | change))
    hosts.on_boot("node-b", "mount", "--bind", other, TINY)
    verdict = doctor(hosts, TINY)[1]["node-b", "model"]
    assert re.match(rf"failed: .*not the same model as on node-a \({named}: " if named else "ok", verdict)


def test_doctor_measures_the_link_and_warns_of_docker0(hosts):
    hosts.add_docker0()
    status, checks = doctor(hosts, TINY)
    assert status == 0, checks
    assert re.match(r"ok: from node-a: TCP over link0, \d+ µs, [\d.]+ Gbit/s", checks["node-b", "link"])
    assert re.match("warning: docker0 .*btl_tcp_if_include 10.77.0.0/24", checks.pop(("node-b", "network")))
    assert {check for _, check in checks} == {
        "launch",
        "versions",
        "GPUs",
        "memory",
        "shared memory",
        "model",
        "link",
    }
    assert all(verdict.startswith("ok") for verdict in checks.values())


def test_doctor_gives_up_on_a_network_that_hangs(hosts):
    hosts.add_docker0()
    status, checks = doctor(hosts, interface="docker0", timeout=4)
    assert status == 1 and checks["node-a", "launch"].startswith("ok")
    assert checks["node-b", "launch"].startswith("failed") and "--interface" in checks["node-b", "launch"]


def test_doctor_finds_a_small_dev_shm_and_a_model_that_no_host_has(hosts):
    hosts.on_boot("node-b", "mount", "-t", "tmpfs", "-o", "size=20M", "small", "/dev/shm")
    for host in ("node-a", "node-b"):
        hosts.on_boot(host, "mount", "-t", "tmpfs", "empty", TINY)
    _, checks = doctor(hosts, TINY, slots=(1, 8))
    need = 40 if mpi_version().startswith("4.") else 136
    assert re.match(f"failed: .* 8 ranks need {need}.0 MiB", checks["node-b", "shared memory"])
    assert re.match("failed: .*config.json", checks["node-b", "model"])


def test_doctor_sees_infiniband_that_is_not_used(hosts, tmp_path):
    port = tmp_path / "class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (tmp_path / "class/net").mkdir()
    (tmp_path / "class/net/link0").symlink_to("/sys/devices/virtual/net/link0")
    for host in ("node-a", "node-b"):
        hosts.on_boot(host, "mount", "--bind", tmp_path / "class", "/sys/class")
    assert re.match("warning: .*TCP.*The hosts have InfiniBand", doctor(hosts)[1]["node-b", "link"])


@pytest.mark.skipif(
    not (GPUSIM.exists() and (BUILD / "lib/libllm_cuda.so").exists()), reason="no CUDA backend"
)
def test_doctor_counts_gpus(tmp_path):
    (tmp_path / "hosts").write_text("localhost slots=3")
    machine = {"under": [GPUSIM, "--gpus=2"], "env": {"CUDA_VISIBLE_DEVICES": "0,1"}}
    table = cli("doctor", hostfile=tmp_path / "hosts", expect=1, **machine).stdout
    assert re.search("localhost +GPUs +failed +2 for 3 slots", table)


def test_a_small_dev_shm_on_the_second_host_gets_one_message(hosts):
    hosts.on_boot("node-b", "mount", "-t", "tmpfs", "-o", "size=2M", "small", "/dev/shm")
    options = {"hostfile": hosts.hostfile(1, 3), "quiet": True, "prompt": "a"}
    (message,) = hosts.start("node-a", "run", TINY, **options).wait(linger=10).stderr.splitlines()
    assert "on node-b: /dev/shm has 2.0 MiB free" in message


# ---- Failing over ----

LONG = {"prompt": "Once", "max_tokens": 400, "ignore_eos": True}


@pytest.fixture(scope="module")
def long_answer():
    return cli("run", TINY, **REPLICA, **LONG).stdout


def read_status(hosts):
    return hosts.start("node-a", "status", json=True).wait().json


@pytest.mark.parametrize(
    ("slots", "shape"),
    [((2, 2), {}), ((1, 1), {"tp": 2}), ((2, 2), {"n": 2, "replicas": 2})],
    ids=["stages", "tensor", "replicas"],
)
def test_a_rank_on_the_second_host_is_killed_and_the_answer_goes_on(hosts, long_answer, slots, shape):
    server = hosts.serve(
        hostfile=hosts.hostfile(*slots), replica_wait=300, silence_timeout=60, **shape, **REPLICA
    )
    replicas = read_status(hosts)["replicas"]
    victim = [rank["pid"] for replica in replicas for rank in replica["ranks"] if rank["host"] == "node-b"][
        -1
    ]
    os.kill(victim, signal.SIGSTOP)  # so that its request cannot end first
    clients = [hosts.start("node-a", "generate", **LONG) for _ in replicas]  # equal replicas take turns

    def has_a_request():
        busy = [replica for replica in read_status(hosts)["replicas"] if replica["active_requests"]]
        return victim in [rank["pid"] for replica in busy for rank in replica["ranks"]]

    wait_for(has_a_request, "a request to reach it")
    os.kill(victim, signal.SIGKILL)
    assert [client.wait().stdout for client in clients] == [long_answer] * len(clients)
    wait_for(lambda: server.stderr.count(" is ready") > len(replicas), "the replica to be back")
    assert read_status(hosts)["failovers"] > 0
    assert re.search("signal 9|has lost a rank", server.stderr), server.stderr
    stop(server)


def test_a_start_that_a_cut_link_leaves_hanging_is_tried_again(hosts, answer, tmp_path):
    """The stand-in for ssh gets through, and then what it has started finds the link dead."""
    server = hosts.serve(hostfile=hosts.hostfile(1, 1), silence_timeout=3, min_ranks=2, **REPLICA)
    hosts.on_boot(
        "node-b", "sh", "-c", f"if rm {tmp_path}/cut 2>/dev/null; then {IP} link set link0 down; fi"
    )
    (tmp_path / "cut").touch()
    os.kill(read_status(hosts)["replicas"][0]["ranks"][1]["pid"], signal.SIGKILL)
    wait_for(lambda: server.stderr.count("restarting") >= 2, "the start to be given up")
    hosts.ip("node-b", "link", "set", "link0", "up")
    wait_for(lambda: server.stderr.count(" is ready") == 2, "the replica to be back")
    assert hosts.start("node-a", "generate", **REQUEST).wait().stdout == answer
    stop(server)
    hosts.sweep_after_cut("node-b")


def test_a_cut_link_ends_the_job_on_both_hosts_and_service_returns(hosts, answer, long_answer):
    server = hosts.serve(hostfile=hosts.hostfile(2, 2), tp=4, min_ranks=4, replica_wait=300, **REPLICA)
    job = {pid for pid, name in server.family().items() if name in ("llm-worker", "orted", "mpirun")}
    files = [path for path in hosts.shared_files() if path.is_file()]
    client = hosts.start("node-a", "generate", **LONG)
    wait_for(lambda: client.stdout, "the first token")

    cut = time.monotonic()
    hosts.cut_off("node-b", server)
    wait_for(lambda: not job & set(server.family()), "the job to end", timeout=30)
    wait_for(
        lambda: re.search("has lost node-b|on node-b has said nothing", server.stderr), "the message", 30
    )
    assert files and time.monotonic() - cut < 30
    hosts.sweep_after_cut("node-b")
    wait_for(lambda: not any(path.exists() for path in files), "its files to go", timeout=5)

    wait_for(lambda: "and --min-ranks is 4" in server.stderr, "the refusal to shrink")
    hosts.ip("node-b", "link", "set", "link0", "up")
    assert client.wait().stdout == long_answer
    assert hosts.start("node-a", "generate", **REQUEST).wait().stdout == answer
    stop(server)
