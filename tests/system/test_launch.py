"""The processes that llm-cluster starts: where they run, how they end, and what the user is told.

Process.wait fails if a process or a temporary file is left, so every test here checks that too.
"""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from harness import (
    BIN,
    MPIRUN,
    SANITIZE,
    TINY,
    Cluster,
    Process,
    cli,
    mpi_version,
    refusal,
    start,
    wait_for,
    with_mpirun,
)
from served import free_endpoint, start_serving

IS_SYSTEM_MPI = str(MPIRUN.parent) == "/usr/bin"
PROMPT = {"prompt": "Once upon a time", "max_tokens": 8}
ENDLESS = '{"prompt": "Once", "ignore_eos": true}\n' * 500


def start_endless_run():
    process = start("run", TINY, n=3, input="-", stdin=ENDLESS, max_requests=2, quiet=True)
    wait_for(lambda: process.stdout or not process.running, "the first token")
    return process


# ---- Starting ----


def test_needs_no_ssh_and_no_shell_and_takes_any_path(tmp_path):
    model = tmp_path / "a model; $(false) 'x' \"y\" é"
    shutil.copytree(TINY, model)
    (tmp_path / "mpirun").symlink_to(MPIRUN)
    result = cli("run", model, n=os.cpu_count() % 8 + 3, env={"PATH": tmp_path}, **PROMPT)
    assert result.stdout == cli("run", TINY, **PROMPT).stdout


def test_with_no_mpirun_on_the_path_it_is_named_or_the_built_one_is_used(tmp_path):
    result = cli("run", TINY, env={"PATH": tmp_path}, expect=int(IS_SYSTEM_MPI), **PROMPT)
    assert ("Install Open MPI" in result.stderr) == IS_SYSTEM_MPI


@pytest.mark.parametrize(
    "version", ["HYDRA build details:\n    Version:    4.0.2", "mpirun (Open MPI) 3.1.6"]
)
def test_another_mpis_mpirun_is_passed_over_or_refused(tmp_path, version):
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "{version}"\n')
    (tmp_path / "mpirun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "on 2 ranks" in cli("run", TINY, n=2, env=env, **PROMPT).stderr
    if IS_SYSTEM_MPI:
        message = refusal("run", TINY, n=2, env={"PATH": tmp_path}, **PROMPT)
        assert " ".join(version.split()) in message and f"Open MPI {mpi_version()}" in message


def test_ranks_refuse_another_mpis_mpirun():
    """These are the variables that MPICH's gives each process."""
    ranks = [Process([BIN / "llm-worker", TINY], env={"PMI_SIZE": 2, "PMI_RANK": rank}) for rank in range(2)]
    first, second = (rank.wait(60, linger=10) for rank in ranks)
    assert (first.status, second.status, second.stderr) == (2, 2, "")
    assert re.fullmatch(f".*MPICH.* 2 processes.*Open MPI v{mpi_version()}.*\n", first.stderr)


def test_it_needs_no_home():
    """Nor an entry in /etc/passwd, where Open MPI would find one. A service may have neither."""
    nameless = ["unshare", "--user", "--map-user=54321", "env", "-u", "HOME"]
    if subprocess.run([*nameless, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a namespace")
    assert "on 2 ranks" in cli("run", TINY, n=2, under=nameless, **PROMPT).stderr
    assert Process([*nameless, BIN / "llm-worker", "--help"]).wait(linger=10).status == 0


def test_the_split_gives_the_rank_count():
    assert "4 ranks (tp 2, pp 2)" in cli("run", TINY, tp=2, pp=2, **PROMPT).stderr


@pytest.mark.parametrize("command", ["run", "serve"])
def test_a_workers_refusal_is_the_only_message(tmp_path, command):
    (tmp_path / "config.json").write_text('{"model_type": "abacus"}')
    options = PROMPT if command == "run" else {"coordinator": free_endpoint(), "http": "off"}
    assert "abacus" in refusal(command, tmp_path, n=3, **options)


def test_mpiruns_own_complaint_is_shown(tmp_path):
    program = with_mpirun(tmp_path, f"printf '%s\\n' {'-' * 74} 'Out of pipes.' {'-' * 74}; exit 1")
    log = cli("run", TINY, program=program, expect=1, quiet=True, **PROMPT).stderr
    assert log == "Out of pipes.\nllm-cluster: the replica ended with status 1\n"


# ---- Hostfiles ----


@pytest.mark.skipif(mpi_version() >= "5", reason="Open MPI 5 does not launch over loopback")
def test_ranks_run_on_a_second_host(tmp_path):
    """The second host is this one under another name, reached through a stand-in for ssh."""
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a namespace")
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nTMPDIR={tmp_path} exec unshare --uts sh -c "hostname second; $*"\n')
    agent.chmod(0o755)
    (tmp_path / "hosts").write_text("127.0.0.2 slots=2\nlocalhost slots=2\n")
    parameters = {
        "plm_rsh_agent": agent,
        "pml": "ob1",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
    }
    env = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
    result = cli("run", TINY, hostfile=tmp_path / "hosts", env=env, **PROMPT)
    assert "4 ranks (tp 2, pp 2)" in result.stderr
    assert result.stdout == cli("run", TINY, **PROMPT).stdout


def test_under_slurm_replicas_may_share_nodes(tmp_path):
    (tmp_path / "hosts").write_text("n1\nn2\n")
    program = with_mpirun(tmp_path, 'echo "overlap=$SLURM_OVERLAP $*"; exit 1')
    env = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "n2", "OMPI_MCA_oob_tcp_if_include": "lo"}
    log = cli("run", TINY, hostfile=tmp_path / "hosts", program=program, env=env, expect=1, **PROMPT).stderr
    assert "overlap=1 " in log and "--host n2:1,n1:1 " in log  # this node goes first


def test_a_hostfile_as_windows_saves_it(tmp_path):
    text = f"# ours\r\n\r\nLOCALHOST Slots = 2 # two\r\n{socket.gethostname()}\r\n"
    (tmp_path / "hosts").write_bytes(text.encode("utf-8-sig"))
    assert "3 ranks" in cli("run", TINY, hostfile=tmp_path / "hosts", **PROMPT).stderr


@pytest.mark.parametrize(
    ("ranks", "placement"),
    [(None, "localhost:2,b:3,c:1 -np 6"), (3, "localhost:2,b:1 -np 3"), (9, "localhost:4,b:4,c:1 -np 9")],
)
def test_ranks_fill_the_slots_in_order(tmp_path, ranks, placement):
    (tmp_path / "hosts").write_text("b:2\nlocalhost slots=2\nc\nb\n")
    program = with_mpirun(tmp_path, 'echo "$@"; exit 1')
    env = {"OMPI_MCA_oob_tcp_if_include": "lo"}  # so no name is looked up
    log = cli(
        "run", TINY, hostfile=tmp_path / "hosts", n=ranks, program=program, env=env, expect=1, **PROMPT
    ).stderr
    assert f"--host {placement} " in log and "--bind-to none" in log
    assert log.count("oob_tcp_if_include") == log.count("oob_tcp_if_include lo")
    assert not re.search("--mca (pml|btl|mtl|osc) |btl_tcp_if_include", log)  # InfiniBand stays on


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "names no host"),
        ("localhost\nb slots=many\n", 'line 2: slots: "many"'),
        ("localhost 8\n", '"8" is not slots=N'),
        ("localhost,b\n", "not a host's name"),
        ("me@b\n", "names a user"),
        ("localhost slots=1 max_slots=2\n", "max_slots=2"),
        ("".join(f"node{i}\n" for i in range(1025)), "limit of 1024 hosts"),
    ],
    ids=range(7),
)
def test_bad_hostfiles(tmp_path, text, message):
    (tmp_path / "hosts").write_text(text)
    assert message in refusal(
        "run", TINY, hostfile=tmp_path / "hosts", n=3, program=with_mpirun(tmp_path, "exit 1"), **PROMPT
    )


# ---- Ending ----


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
@pytest.mark.parametrize("moment", ["starting", "answering"])
def test_a_signal_leaves_nothing_behind(moment, number):
    if moment == "starting":
        process = start("run", TINY, n=3, input="-", stdin=ENDLESS, quiet=True)
        wait_for(lambda: process.pids("llm-worker"), "a rank")
    else:
        process = start_endless_run()
        assert process.files()
    os.killpg(process.pid, number)
    result = process.wait(linger=30 if number == signal.SIGKILL else 0)
    assert (result.status, result.stderr) == (-number, "")


def test_frozen_processes_are_ended_too():
    process = start_endless_run()
    for pid in process.pids("llm-worker") + process.pids("mpirun"):
        os.kill(pid, signal.SIGSTOP)
    process.signal(signal.SIGINT)
    assert process.wait().status == -signal.SIGINT


@pytest.mark.parametrize("victim", ["llm-worker", "mpirun", "llm-coordinator"])
def test_run_fails_when_its_cluster_dies(victim):
    process = start_endless_run()
    os.kill(process.pids(victim)[-1], signal.SIGKILL)
    result = process.wait()
    assert result.status == 1
    assert len(result.stderr.splitlines()) == 1 and "signal 9" in result.stderr, result.stderr


@pytest.mark.skipif("address" not in SANITIZE, reason="needs LeakSanitizer")
def test_the_ranks_free_their_own_memory(tmp_path):
    """Other tests leave this out: telling Open MPI's leaks from ours takes slow, whole stack traces."""
    libraries = ["libmpi", "libopen-pal", "libopen-rte", "libpmix", "libevent", "libhwloc"]
    (tmp_path / "known").write_text("".join(f"leak:{name}\n" for name in libraries))
    env = {
        "ASAN_OPTIONS": "fast_unwind_on_malloc=0",
        "LSAN_OPTIONS": f"suppressions={tmp_path}/known:print_suppressions=0",
    }
    with Cluster(TINY, n=2, env=env) as cluster:
        cluster.generate([PROMPT])


# ---- serve ----


def test_serve_restarts_what_dies():
    endpoint = free_endpoint()
    server = start_serving(endpoint, n=2)
    answer = cli("generate", coordinator=endpoint, **PROMPT).stdout
    for count, victim in enumerate(["llm-worker", "mpirun", "llm-coordinator"], start=1):
        os.kill(server.pids(victim)[-1], signal.SIGKILL)
        wait_for(lambda count=count: server.stderr.count(" is ready") > count, "the replica to be back")
        assert server.stderr.count("restarting") == count
        assert cli("generate", coordinator=endpoint, **PROMPT).stdout == answer
    server.signal(signal.SIGTERM)
    assert server.wait().status == 0


def test_replicas_share_the_hosts_cores():
    endpoint = free_endpoint()
    server = start_serving(endpoint, replicas=2)
    replicas = cli("status", coordinator=endpoint, json=True).json["replicas"]
    threads = [rank["threads"] for replica in replicas for rank in replica["ranks"]]
    assert len(threads) == 2 and sum(threads) <= max(len(os.sched_getaffinity(0)), 2)
    assert "already" in refusal("serve", TINY, coordinator=endpoint)
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


def test_serve_gives_up_if_its_port_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = cli("serve", TINY, coordinator=f"127.0.0.1:{port}", quiet=True, expect=None)
    assert result.status in (1, 2) and str(port) in result.stderr
