"""`llm-cluster scale` under running answers, and who may give it. unit.supervisor covers the decisions."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from changes import Served, answers_of
from harness import BIN, BUILD, FIXTURES, GPUSIM, SANITIZE, TINY, Cluster, cli, run, thinned, wait_for
from served import SHORT, free_endpoint

BLOOM = FIXTURES / "deepspeed-bloom" / "int8-tp8"
REQUESTS = [{"prompt_ids": [5, 9], "max_tokens": 2}] + [
    {"prompt_ids": [3, 7, 1 + i], "max_tokens": 250, "ignore_eos": True, "temperature": i % 2, "seed": i}
    for i in range(3)
]
NOBODY = 65534


@pytest.mark.parametrize("has_room", thinned([False, True], 2))
def test_eight_shards_go_to_sixteen_ranks_and_then_to_three(tmp_path, has_room):
    undisturbed = run(BLOOM, REQUESTS)
    served = Served(tmp_path / "serve", BLOOM, n=8, replica_wait=300 if has_room else 0.1)
    if not has_room:
        served.free.write_text("1000")
    for ranks in [3] if SANITIZE else [16, 3]:
        client, frozen = served.freeze_in_mid_answer(REQUESTS)
        (old,) = served.replicas()
        assert old["active_requests"] > 0
        scale = served.start("scale", n=ranks)
        wait_for(
            lambda: not any(r["active_requests"] for r in served.replicas() if r["id"] == old["id"]),  # noqa: B023
            "the requests to leave the old replica",
        )
        late = served.start_batch(REQUESTS[:1])
        with contextlib.suppress(ProcessLookupError):  # serve may have ended it by now
            os.kill(frozen, signal.SIGCONT)
        result = scale.wait()
        assert result.status == 0, result.stderr
        assert ("will not pause" if has_room else "requests will wait") in result.stderr
        (new,) = served.expect_shape(ranks)
        assert (new["dtype"], new["max_context"]) == (old["dtype"], old["max_context"])
        assert answers_of(client) == undisturbed and answers_of(late) == undisturbed[:1]
    assert "warning" not in served.server.stderr and "restarting" not in served.server.stderr
    served.stop()


@pytest.mark.skipif(bool(SANITIZE), reason="it only waits, which shows the sanitizers nothing")
def test_a_client_that_starts_in_a_long_pause_waits(tmp_path):
    """With no replica on its way, it would give up after 30 s."""
    served = Served(tmp_path / "serve", n=1, replica_wait=0.1)
    served.free.write_text("1000")
    served.gate.touch()
    scale = served.start("scale", n=2)
    wait_for(lambda: not served.replicas(), "the old replica to go")
    client = served.start_batch(SHORT)
    time.sleep(32)
    served.gate.unlink()
    assert answers_of(client) == run(TINY, SHORT)
    assert scale.wait().status == 0
    served.stop()


def test_replicas_come_and_go_and_refusals_change_nothing(tmp_path):
    served = Served(tmp_path / "serve", n=1)
    first = served.rank_pids()
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbflocalhost slots=1 max_slots=2\r\n")
    served.cli("scale", replicas=2, hostfile="hosts", cwd=tmp_path)
    served.expect_shape(1, 1)
    assert set(first) < set(served.rank_pids())
    served.cli("scale", replicas=1)
    for options, words in [
        ({}, "no new shape"),
        ({"n": 3}, "max_slots=2"),
        ({"memory": "100K"}, "--memory"),
        ({"hostfile": "missing"}, "missing"),
        ({"n": 2, "served_model_name": "other"}, f"Name one of these: {TINY}"),
    ]:
        assert words in served.cli("scale", expect=2, **options).stderr
    served.expect_shape(1)
    assert served.rank_pids() == first
    served.stop()


@pytest.mark.skipif(
    not (GPUSIM.exists() and (BUILD / "lib/libllm_cuda.so").exists()), reason="no CUDA backend"
)
def test_a_new_shape_takes_idle_gpus(tmp_path):
    machine = {"under": [GPUSIM, "--gpus=3"], "env": {"CUDA_VISIBLE_DEVICES": "0,1,2"}}
    served = Served(tmp_path / "serve", n=1, device="cuda", max_context=64, **machine)
    assert "would need 4 GPUs, and has 3" in served.cli("scale", n=4, expect=2).stderr
    assert "will not pause" in served.cli("scale", pp=2).stderr
    (replica,) = served.replicas()
    assert replica["device"].startswith("cuda") and len(replica["ranks"]) == 2
    assert b"--first-gpu=1" in Path(f"/proc/{served.rank_pids()[0]}/cmdline").read_bytes()
    assert len(served.generate([{"prompt": "Once", "max_tokens": 2}])[0]["token_ids"]) == 2
    served.stop()


# ---- Who may ----


def test_only_an_admin_key_or_the_same_user_may(tmp_path):
    keys = tmp_path / "keys"
    cli("keygen", keys)
    cli("keygen", keys, admin="ops")
    served = Served(tmp_path / "serve", n=1, key_file=keys / "coordinator.key")
    for name in ("client", "worker"):
        for words in (["scale", "-n", 2], ["load", TINY], ["unload", TINY]):
            assert "admin key" in served.cli(*words, key_file=keys / f"{name}.key", expect=2).stderr
    assert len(served.server.pids("llm-worker")) == 1
    assert "2 ranks" in served.cli("scale", n=2, key_file=keys / "ops.key").stderr
    assert "1 rank " in served.cli("scale", n=1).stderr
    assert served.generate(SHORT, key_file=keys / "ops.key") == run(TINY, SHORT)
    secrets = [
        line.split()[2] for path in keys.iterdir() for line in path.open() if line.startswith("secret")
    ]
    assert len(secrets) == 4 and not any(secret in served.server.stderr for secret in secrets)
    served.stop()


# Whether the desk hangs up on a visitor, which a command that is not ours would not find out by itself.
VISIT = """import os, select, socket, sys
os.setuid(int(sys.argv[2]))
line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
line.connect("\\0llm-cluster-desk/" + sys.argv[1])
line.send(b"LLM\\x01\\xf2\\x01\\x0b\\x09" + bytes(8) + b"\\x10\\x00")  # asks after the order of id 0
try:
    print("answered" if line.recv(4096) else "hung up")
except ConnectionError:
    print("hung up")
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="this user cannot make a namespace, or become another user")
def test_another_user_of_the_host_may_not(tmp_path):
    served = Served(tmp_path / "serve", n=1)
    for user, outcome in [(0, "answered"), (NOBODY, "hung up")]:
        visit = [sys.executable, "-c", VISIT, served.endpoint, str(user)]
        result = subprocess.run(visit, capture_output=True, text=True)
        assert outcome in result.stdout or (user and "BrokenPipe" in result.stderr), result.stderr
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        command = [
            shutil.copy(BIN / "llm-cluster", folder),
            "scale",
            "-n",
            "2",
            "--coordinator",
            served.endpoint,
        ]
        result = subprocess.run(command, user=NOBODY, capture_output=True, text=True, env={})
    assert result.returncode == 2 and "belongs to the user root" in result.stderr, result.stderr
    served.expect_shape(1)
    served.stop()


def ask_in_role(endpoint, role):
    """Asks after an order as a ZMTP 3.0 peer whose handshake has the property that holds a role."""
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY" + b"".join(
        bytes([len(name)]) + name + len(value).to_bytes(4, "big") + value
        for name, value in [(b"Socket-Type", b"DEALER"), (b"User-Id", b"%d" % role)]
    )
    order = b"LLM\x01\xf2\x01\x0b\x09" + bytes(8) + b"\x10\x00"
    host, port = endpoint.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as peer, peer.makefile("rb") as replies:
        peer.sendall(greeting + bytes([4, len(ready)]) + ready)
        replies.read(len(greeting))
        replies.read(replies.read(2)[1])
        peer.sendall(bytes([0, len(order)]) + order)
        is_long = replies.read(1)[0] & 2
        return replies.read(int.from_bytes(replies.read(8 if is_long else 1), "big"))


def test_no_role_that_a_peer_claims_makes_it_an_admin(tmp_path):
    """Only the replicas' address has keys, as whenever a rank 0 is on another host."""
    served = Served(tmp_path / "serve", n=1, replica_address=free_endpoint())
    for role in range(8):
        assert b"admin key may change" in ask_in_role(served.endpoint, role), role
    served.stop()


def test_a_coordinator_with_no_serve_says_so():
    with Cluster(None) as cluster:
        message = cli("scale", n=2, coordinator=cluster.endpoint, expect=2).stderr
    assert "no `llm-cluster serve` behind it" in message
    assert "no coordinator answers" in cli("unload", "a", coordinator=free_endpoint(), expect=1).stderr
