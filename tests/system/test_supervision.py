"""What must not stop `serve`: its log's reader, a hangup, a start that hangs, and a host short of room."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from folders import read_tensors, write_tensors
from harness import BIN, SANITIZE, TINY, Cluster, Process, cli, flags, refusal, start, wait_for, with_mpirun
from hosts import two_hosts
from served import SHORT, expect_undisturbed, free_endpoint, mid_answer, start_serving, undisturbed


def ready_ranks(endpoint):
    result = cli("status", coordinator=endpoint, json=True, expect=None)
    replicas = result.json["replicas"] if result.status == 0 else []
    return [rank["pid"] for replica in replicas if replica["state"] == "ready" for rank in replica["ranks"]]


def expect_service(endpoint):
    assert cli("generate", coordinator=endpoint, json=True, **SHORT[0]).json == undisturbed()[0]


def stop(server):
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


def in_shell(commands):
    """A value for `under`."""
    return ["sh", "-c", f'{commands} && exec "$@"', "-"]


# ---- The log ----


@pytest.fixture
def log_pipe(tmp_path):
    """A pipe's path and its reading end."""
    os.mkfifo(tmp_path / "log")
    with open(
        tmp_path / "log", "rb", 0, opener=lambda path, mode: os.open(path, mode | os.O_NONBLOCK)
    ) as reader:
        yield tmp_path / "log", reader


def fill(path):
    writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n")
    os.close(writer)


@pytest.mark.parametrize("fate", ["leaves", "stalls", "was never there"])
def test_serve_goes_on_when_the_logs_reader(log_pipe, fate):
    path, reader = log_pipe
    if fate == "stalls":
        fill(path)
    endpoint = free_endpoint()
    under = in_shell("exec 2>&-" if fate == "was never there" else f"exec 2>{path}")
    server = start("serve", TINY, n=2, threads=1, coordinator=endpoint, http="off", under=under)
    first = wait_for(lambda: ready_ranks(endpoint), "the replica", 60)
    # A failure ends serve until it has seen that too, and only then does it answer orders.
    assert "no model is called" in cli("unload", "absent", coordinator=endpoint, expect=2).stderr
    if fate == "leaves":
        reader.close()
    os.kill(first[1], signal.SIGKILL)
    wait_for(lambda: not server.running or ready_ranks(endpoint) not in ([], first), "the next replica")
    expect_service(endpoint)
    stop(server)


def test_a_reader_who_returns_gets_whole_lines_and_a_count_of_the_lost(log_pipe, tmp_path):
    path, reader = log_pipe
    fill(path)
    lines = 20000
    launcher = with_mpirun(tmp_path, f"seq -f 'line %060g' {lines}; touch {tmp_path}/said; exec sleep 600")
    options = flags(coordinator=free_endpoint(), http="off", quiet=True, silence_timeout=600)
    server = Process([*in_shell(f"exec 2>{path}"), launcher, "serve", TINY, *options])
    wait_for((tmp_path / "said").exists, "the lines to be taken", 60)
    log = bytearray()

    def accounts_for_all():
        log.extend(reader.read(1 << 20) or b"")
        kept = re.findall(rb"^line \d{60}\n", log, re.MULTILINE)
        lost = sum(map(int, re.findall(rb"fell behind, and (\d+) lines were lost\n", log)))
        return lost > 0 and len(kept) + lost == lines

    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 1 << 20)
    wait_for(accounts_for_all, "the log", 60)
    server.signal(signal.SIGINT)
    server.wait()


def test_a_coordinator_and_a_rank_go_on_when_their_log_stalls(log_pipe):
    path, _ = log_pipe
    fill(path)
    endpoint, under = free_endpoint(), in_shell(f"exec 2>{path}")
    coordinator = Process([*under, BIN / "llm-coordinator", *flags(coordinator=endpoint, http="off")])
    rank = Process([*under, BIN / "llm-worker", TINY, *flags(coordinator=endpoint)])
    wait_for(lambda: ready_ranks(endpoint), "the replica", 60)
    expect_service(endpoint)
    for process in (rank, coordinator):
        process.signal(signal.SIGHUP)
        assert process.wait(linger=10).status == 0


# ---- SIGHUP ----


def test_hangups_drain():
    endpoint = free_endpoint()
    server = start_serving(endpoint, threads=1, max_requests=1, drain_timeout=150, silence_timeout=150)
    (pid,) = server.pids("llm-worker")
    with mid_answer(endpoint, pid) as client:
        os.kill(pid, signal.SIGSTOP)
    server.signal(signal.SIGHUP)
    wait_for(lambda: "draining" in server.stderr or not server.running, "the drain")
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGHUP):
        server.signal(number)
        time.sleep(0.3)
    os.kill(pid, signal.SIGCONT)
    expect_undisturbed(client)
    assert server.wait().status == 0


def test_under_nohup_a_hangup_does_nothing():
    endpoint = free_endpoint()
    server = start_serving(endpoint, under=["nohup"])
    for pid in [server.pid, *server.pids("llm-coordinator")]:
        os.kill(pid, signal.SIGHUP)
    time.sleep(0.5)
    expect_service(endpoint)
    assert "restarting" not in server.stderr
    stop(server)


# ---- Starts that hang, and starts that are slow ----

WRAP_RANKS = """for word; do
    shift
    case $word in */llm-worker) set -- "$@" "$0.rank";; esac
    set -- "$@" "$word"
done"""
HANGS = {"mpirun": ("exec sleep 600", "has started none"), "rank": (WRAP_RANKS, "have started but not met")}
# The second rank says that it has been launched, as llm-worker would, and then stands still.
FROZEN_RANK = """#!/bin/sh
[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "$@"
echo "llm-sign: launched on $(uname -n) $(head -c 8 /proc/sys/kernel/random/boot_id)"
exec sleep 600
"""


@pytest.mark.parametrize(("what", "moment"), [("mpirun", "first"), ("rank", "later")])
def test_a_start_that_hangs_is_ended_and_tried_again(tmp_path, what, moment):
    hang, explanation = HANGS[what]
    trap = tmp_path / "trap"
    launcher = with_mpirun(tmp_path, f'if rm {trap} 2>/dev/null; then {hang}; fi\nexec "$MPIRUN" "$@"')
    (tmp_path / "mpirun.rank").write_text(FROZEN_RANK)
    (tmp_path / "mpirun.rank").chmod(0o755)
    if moment == "first":
        trap.touch()
    endpoint = free_endpoint()
    options = flags(n=2, threads=1, coordinator=endpoint, http="off", silence_timeout=3)
    server = Process([launcher, "serve", TINY, *options])
    wait_for(lambda: "serving at" in server.stderr, "the first replica")
    if moment == "later":
        trap.touch()
        victim, (coordinator,) = ready_ranks(endpoint)[1], server.pids("llm-coordinator")
        os.kill(coordinator, signal.SIGSTOP)  # so that it still lists the dead run when the next has begun
        os.kill(victim, signal.SIGKILL)
        time.sleep(0.45)
        os.kill(coordinator, signal.SIGCONT)
        wait_for(lambda: server.stderr.count(" is ready") == 2, "the next replica")
    assert re.search(f"stuck for over 5 s.*{explanation}", server.stderr), server.stderr
    expect_service(endpoint)
    stop(server)


def test_a_launch_that_is_only_slow_gets_more_time(tmp_path):
    """It takes longer than a first start is given on an idle host."""
    launcher = with_mpirun(tmp_path, 'sleep 6; exec "$MPIRUN" "$@"')
    result = Process([launcher, "run", TINY, *flags(silence_timeout=2, json=True, **SHORT[0])]).wait()
    assert result.status == 0 and result.json == undisturbed()[0], result.stderr


@contextlib.contextmanager
def opening_waits(path):
    """As on a disk that hangs: the kernel holds up whoever opens a file that is leased."""
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with open(path, "r+b") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as failure:
            pytest.skip(f"this file system has no leases: {failure}")
        yield
    signal.signal(signal.SIGIO, previous)


def test_a_slow_disk_is_named_and_waited_for(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    with opening_waits(model / "config.json"):
        client = start("run", model, n=2, silence_timeout=2, json=True, **SHORT[0])
        wait_for(lambda: "opening the model has come no further in 2 s" in client.stderr, "the warning", 30)
        time.sleep(4)  # past the time that a start without signs gets
    result = client.wait()
    assert result.json == undisturbed()[0] and "restarting" not in result.stderr


def test_a_disk_that_hangs_ends_the_start(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    with opening_waits(model / "config.json"):
        result = start("run", model, silence_timeout=1.1, step_timeout=1, **SHORT[0]).wait(40)
    # One more line of progress may come before mpirun has ended.
    lines = [line for line in result.stderr.splitlines() if not line.endswith("waiting for a replica...")]
    assert result.status == 1 and "raise --step-timeout" in lines[-1], result.stderr


# ---- Room on the host ----


def with_dev_shm(size):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a namespace")
    return ["unshare", "--mount", *in_shell(f"mount -t tmpfs -o size={size} small /dev/shm")]


@pytest.mark.parametrize(("size", "shape"), [("4m", {"n": 16}), ("16m", {"n": 2, "replicas": 8})])
def test_a_small_dev_shm_gets_one_message(size, shape):
    message = refusal("serve", TINY, coordinator=free_endpoint(), under=with_dev_shm(size), **shape)
    assert re.search(r"/dev/shm has .* too little for 16 ranks\. Enlarge it", message)


def test_a_dev_shm_that_may_fill_up_gets_one_warning():
    result = cli("run", TINY, n=8, quiet=True, json=True, under=with_dev_shm("32m"), **SHORT[0])
    (warning,) = result.stderr.splitlines()
    assert "warning: /dev/shm has 32.0 MiB free" in warning and result.json == undisturbed()[0]


def test_a_low_limit_on_descriptors_is_raised_or_named():
    message = refusal("run", TINY, n=12, under=in_shell("ulimit -n 48"), **SHORT[0])
    needed = re.search(r"only 48 files, and this may need (\d+)\..*ulimit -n", message)[1]
    for limit in ("-S -n 24", f"-n {needed}"):
        result = cli("run", TINY, n=12, json=True, under=in_shell(f"ulimit {limit}"), **SHORT[0])
        assert result.json == undisturbed()[0] and "may open only" not in result.stderr


def test_a_limit_on_descriptors_that_is_tight_but_will_do_gets_a_warning():
    result = cli("run", TINY, n=12, json=True, under=in_shell("ulimit -n 90"), **SHORT[0])
    assert result.json == undisturbed()[0] and "warning: a process may open only 90 files" in result.stderr


def test_under_plain_mpirun_a_rank_names_the_limit():
    cluster = Cluster(None)
    with contextlib.closing(cluster):
        result = cluster.add_replica(TINY, n=3, wrapper=in_shell("ulimit -n 30")).wait(linger=10)
    assert result.status == 2 and result.stderr.count("ulimit -n") == 1, result.stderr


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers take shadow memory for the whole KV cache")
def test_two_clusters_that_plan_on_the_same_memory_are_told(tmp_path):
    """Its heads are so many that the KV cache is as large as memory allows. None of that is touched."""
    config = json.loads((TINY / "config.json").read_text())
    model, heads = shutil.copytree(TINY, tmp_path / "model"), 256
    config |= {"max_position_embeddings": 1 << 20, "num_attention_heads": heads, "num_key_value_heads": heads}
    (model / "config.json").write_text(json.dumps(config))
    tensors, width, hidden = (
        read_tensors(TINY / "model.safetensors"),
        heads * config["head_dim"],
        config["hidden_size"],
    )
    for name, tensor in tensors.items():
        if "self_attn" in name:
            shape = [hidden, width] if "o_proj" in name else [width, hidden]
            tensor.update(shape=shape, data=bytes(2 * width * hidden))
    write_tensors(model / "model.safetensors", tensors)

    with two_hosts() as hosts:  # whose claims no other test sees

        def log_of_run(folder):
            return hosts.start("node-a", "run", folder, **SHORT[0]).wait().stderr

        first = hosts.start("node-a", "serve", model, http="off")
        wait_for(lambda: "serving at" in first.stderr, "the first cluster")
        (pid,) = first.pids("llm-worker")
        assert f"others (such as pid {pid}) have yet" in log_of_run(model)
        assert "warning" not in log_of_run(TINY)
        stop(first)
        assert "others" not in log_of_run(model)
