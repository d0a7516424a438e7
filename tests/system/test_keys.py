"""`llm-cluster keygen`, and who may do what with its keys."""

import re
import select
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest
from harness import BIN, TINY, Process, cli, flags, refusal, start, wait_for
from hosts import two_hosts
from served import free_endpoint, start_serving, status

PROMPT = {"prompt": "Once upon a time, a zebra", "max_tokens": 8}
KEY = re.compile("[0-9a-f]{64}")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets") / "keys"
    cli("keygen", folder)
    return folder


@pytest.fixture(scope="module")
def answer():
    return cli("run", TINY, **PROMPT).stdout


def serve(**options):
    endpoint = free_endpoint()
    server = start_serving(endpoint, **options)
    server.endpoint = endpoint
    yield server
    server.signal(signal.SIGINT)
    assert server.wait().status == 0


@pytest.fixture(scope="module")
def guarded(keys):
    yield from serve(n=2, key_file=keys / "coordinator.key")


@pytest.fixture(scope="module")
def unguarded():
    yield from serve()


def start_worker(endpoint, key_file):
    return Process([BIN / "llm-worker", TINY, *flags(coordinator=endpoint, key_file=key_file, quiet=True)])


def test_keygen_writes_private_files_and_never_replaces_one(keys):
    before = {path.name: path.read_text() for path in keys.iterdir()}
    assert sorted(before) == ["client.key", "coordinator.key", "worker.key"]
    assert all(path.stat().st_mode & 0o077 == 0 for path in [keys, *keys.iterdir()])
    assert len({KEY.search(text)[0] for text in before.values()}) == 3
    assert "never replaced" in refusal("keygen", keys)
    assert "cannot name a key" in refusal("keygen", keys, "--client=new", "--client=../x")
    assert "no folder" in refusal("keygen")
    assert before == {path.name: path.read_text() for path in keys.iterdir()}


def test_a_client_with_its_key_is_served(guarded, keys, answer):
    result = cli("generate", coordinator=guarded.endpoint, key_file=keys / "client.key", **PROMPT)
    assert result.stdout == answer


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_as_windows_saves_it(guarded, keys, tmp_path, encoding):
    text = "\n" + (keys / "client.key").read_text().upper().replace(" = ", "=\t")
    (tmp_path / "key").write_bytes(text.replace("\n", " \r\n").encode(encoding))
    assert status(guarded.endpoint, key_file=tmp_path / "key")["replicas"]


def test_keygen_does_not_add_bytes_to_a_list_in_utf_16(keys, tmp_path):
    saved = (keys / "coordinator.key").read_text().encode("utf-16")
    (tmp_path / "coordinator.key").write_bytes(saved)
    assert "Save it as UTF-8" in refusal("keygen", tmp_path, "--client=new")
    assert (tmp_path / "coordinator.key").read_bytes() == saved


def test_a_worker_with_its_key_joins(guarded, keys):
    worker = start_worker(guarded.endpoint, keys / "worker.key")
    wait_for(lambda: len(status(guarded.endpoint, key_file=keys / "client.key")["replicas"]) == 2, "it")
    worker.signal(signal.SIGTERM)
    assert worker.wait().status == 0


def test_a_key_serves_only_its_own_role(guarded, keys):
    result = start_worker(guarded.endpoint, keys / "client.key").wait()
    assert result.status == 2 and "cannot join as a replica" in result.stderr
    message = refusal("generate", coordinator=guarded.endpoint, key_file=keys / "worker.key", **PROMPT)
    assert "cannot send requests" in message


def test_a_key_that_is_not_listed_is_refused(guarded, keys, tmp_path):
    """These are added to a copy of the list, so they know the right coordinator."""
    shutil.copy(keys / "coordinator.key", tmp_path)
    cli("keygen", tmp_path)
    assert "does not list this key" in refusal(
        "status", coordinator=guarded.endpoint, key_file=tmp_path / "client.key"
    )
    result = start_worker(guarded.endpoint, tmp_path / "worker.key").wait()
    assert result.status == 2 and "does not list this key" in result.stderr
    wait_for(lambda: "refused a key that is not listed, from 127.0.0.1" in guarded.stderr, "the log")


def test_keys_are_added_and_revoked(tmp_path):
    cli("keygen", tmp_path, client="kept")
    cli("keygen", tmp_path, "--client=gone", "--client=added")
    listed = tmp_path / "coordinator.key"
    listed.write_text(re.sub(".*gone.key", "", listed.read_text()))
    endpoint = free_endpoint()
    Process([BIN / "llm-coordinator", *flags(coordinator=endpoint, http="off", key_file=listed)])
    for name in ("kept", "added"):
        assert status(endpoint, key_file=tmp_path / f"{name}.key")["replicas"] == []
    assert "does not list" in refusal("status", coordinator=endpoint, key_file=tmp_path / "gone.key")


def test_a_missing_or_foreign_key_is_named(guarded, unguarded, keys, tmp_path):
    """Whichever side first sees that only one encrypts hangs up, so the words differ from run to run."""
    cli("keygen", tmp_path)
    for server, key in [
        (guarded, None),
        (guarded, tmp_path / "client.key"),
        (unguarded, keys / "client.key"),
    ]:
        result = cli("generate", coordinator=server.endpoint, key_file=key, expect=None, **PROMPT)
        assert result.status in (1, 2) and "--key-file" in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("coordinator.key", str, "the coordinator's own key"),
        ("client.key", lambda text: text[:-5], "line 3: this is not KIND = 64 hexadecimal digits"),
        ("client.key", lambda text: text * 2, "line 5: there is a key of this kind already"),
        ("client.key", lambda text: text.replace("secret", "password"), "the kind of key must be"),
        ("client.key", lambda text: "", "has no secret key"),
    ],
)
def test_a_bad_key_file_is_named_and_not_shown(keys, tmp_path, name, change, message):
    (tmp_path / "key").write_text(change((keys / name).read_text()))
    shown = refusal("status", coordinator=f"ipc://{tmp_path}/s", key_file=tmp_path / "key")
    assert message in shown and not re.search("[0-9a-f]{16}", shown)


def test_the_coordinator_takes_only_its_own_key(keys):
    options = {"coordinator": free_endpoint(), "http": "off"}
    assert "give coordinator.key" in refusal("serve", TINY, key_file=keys / "worker.key", **options)
    assert "contradict" in refusal("serve", TINY, key_file=keys / "coordinator.key", insecure=True, **options)


def traffic_of_a_request(endpoint, **options):
    """The bytes that pass between a client and our coordinator, through a relay."""
    seen = bytearray()

    def relay(listener):
        host, port = endpoint.split(":")
        with listener.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                seen.extend(data)
                (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, args=[listener], daemon=True)
        thread.start()
        cli("generate", coordinator=f"127.0.0.1:{listener.getsockname()[1]}", **PROMPT, **options)
        thread.join()
    return seen


def test_keys_encrypt_the_traffic(guarded, unguarded, keys):
    assert b"zebra" in traffic_of_a_request(unguarded.endpoint)
    assert b"zebra" not in traffic_of_a_request(guarded.endpoint, key_file=keys / "client.key")


def test_no_key_or_prompt_reaches_a_log_or_a_command_line(guarded, keys):
    cli("generate", coordinator=guarded.endpoint, key_file=keys / "client.key", **PROMPT)
    family = guarded.family()
    assert {"llm-coordinator", "mpirun", "llm-worker"} <= set(family.values())
    for text in [guarded.stderr, *(Path(f"/proc/{pid}/cmdline").read_text() for pid in family)]:
        assert not KEY.search(text) and "zebra" not in text


def test_a_prompt_leaves_its_own_command_line():
    endpoint = free_endpoint()
    Process([BIN / "llm-coordinator", *flags(coordinator=endpoint, http="off")])
    client = start("generate", coordinator=endpoint, **PROMPT)
    shown = Path(f"/proc/{client.pid}/cmdline")
    wait_for(lambda: "--prompt\0\0" in shown.read_text(), "the prompt to go", timeout=15)
    assert "zebra" not in shown.read_text()


def test_serve_hands_a_key_to_a_replica_on_another_host(keys, answer):
    with two_hosts() as hosts:
        options = {"hostfile": hosts.hostfile(1, 1), "n": 1, "replicas": 2, "http": "off"}
        server = hosts.start(
            "node-a", "serve", TINY, coordinator="0.0.0.0:5555", key_file=keys / "coordinator.key", **options
        )
        wait_for(lambda: "serving at" in server.stderr or not server.running, "the cluster")
        # The coordinator's lines pass through serve, and may come after those of serve itself.
        wait_for(lambda: "on node-b" in server.stderr or not server.running, "the other host's replica")
        assert "on node-b" in server.stderr and "warning" not in server.stderr, server.stderr
        client = hosts.start(
            "node-b", "generate", coordinator="node-a:5555", key_file=keys / "client.key", **PROMPT
        )
        assert client.wait().stdout == answer
        assert not any(KEY.search(Path(f"/proc/{pid}/cmdline").read_text()) for pid in server.family())
        server.signal(signal.SIGINT)
        assert server.wait(linger=10).status == 0
