"""The HTTP server's limits, keys and TLS, and what it does when a client or a replica goes."""

import contextlib
import http.client
import json
import os
import resource
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from harness import BIN, SANITIZE, TINY, Process, flags, start, wait_for
from web import STORY, Client, Site, address, echo_site, hold_port, parse_events, read_reply

MIB = 2**20
SHORT = {"inputs": STORY["prompt"], "parameters": {"max_new_tokens": 5}}
ENDLESS = {"prompt": [340], "max_tokens": 999_999}
STREAM = ENDLESS | {"stream": True}


def wait_for_metric(site, name, value):
    wait_for(lambda: site.metrics()[name] == value, f"{name} to be {value}")


def wait_for_log(process, word, count=1):
    wait_for(lambda: process.stdout.count(word) == count, f"{count} of {word}")


def padded(size):
    return json.dumps(SHORT).encode().ljust(size)


def nested(depth):
    return json.dumps(SHORT)[:-1] + ', "options": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


# ---- Limits ----


def test_limits_on_a_body():
    with echo_site() as site:
        assert site.post("/generate", padded(4 * MIB)).status == 200
        assert "4 MiB" in site.post("/generate", padded(4 * MIB + 1)).tgi_error(413, "validation")
        assert site.post("/generate", iter([padded(MIB), b" " * MIB])).status == 200  # chunked
        assert "4 MiB" in site.post("/v1/completions", iter([b" " * MIB] * 5)).openai_error(413)
        assert site.post("/generate", None, headers={"Content-Length": str(2**40)}).status == 413
        assert site.post("/generate", nested(64)).status == 200
        assert "limit of 64" in site.post("/generate", nested(65)).tgi_error(422, "validation")
        assert "65536" in site.post("/generate", SHORT | {"options": [{}] * 65536}).tgi_error(
            422, "validation"
        )
        assert site.get("/health", headers={"Cookie": "a" * 70_000}).status == 431
        wait_for_metric(site, "llm_http_held_bytes", 0)


def test_a_full_queue_is_refused():
    with echo_site("--pause-at", 1, max_queue=2) as site:  # the replica holds 16 at once
        assert "queue is full" in site.post("/v1/completions", ENDLESS | {"n": 19}).openai_error(429)
        holder = site.send("POST", "/v1/completions", ENDLESS | {"n": 18})
        wait_for_log(site.echo, "submit", 16)
        reply = site.post("/generate", SHORT)
        assert "--max-queue" in reply.tgi_error(429, "overloaded") and reply.headers["Retry-After"] == "1"
        holder.close()
        wait_for_log(site.echo, "cancel", 16)
        assert site.post("/v1/completions", {"prompt": [1], "max_tokens": 0}).status == 200


def test_too_many_connections_are_refused_but_probes_pass():
    with echo_site(max_connections=3) as site:
        idle = [site.connect() for _ in range(3)]
        wait_for_metric(site, "llm_http_connections", 4)
        assert "--max-connections" in site.post("/generate", SHORT).tgi_error(429, "overloaded")
        assert site.get("/ping").status == 200
        idle[0].close()
        wait_for(lambda: site.post("/generate", SHORT).status == 200, "room")


@pytest.mark.parametrize(
    "opening", [b"", b"POST /generate HTTP/1.1\r\n", b"GET /ping HTTP/1.1\r\nContent-Length: 9\r\n\r\n"]
)
def test_probes_and_refusals_outlast_any_number_of_stalled_connections(opening):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with echo_site("--pause-at", 3, max_connections=3) as site, contextlib.ExitStack() as stack:
        running = site.send("POST", "/generate", SHORT)
        wait_for_metric(site, "llm_generated_tokens_total", 3)
        stalled = []
        for _ in range(1500):  # more than the server ever holds
            stalled.append(stack.enter_context(socket.create_connection(("127.0.0.1", site.port))))
            stalled[-1].sendall(opening)
        probe = site.send("GET", "/health")
        probe.sock.settimeout(30)  # less than it takes the others to time out
        assert read_reply(probe).status == 200
        for body in [SHORT, padded(4 * MIB)]:
            assert "--max-connections" in site.post("/generate", body).tgi_error(429, "overloaded")
        assert opening or stalled[0].recv(99).startswith(b"HTTP/1.1 429")
        site.echo.close()
        site.echo = site.add_echo()
        assert read_reply(running).json == {"generated_text": STORY["prompt"]}


def test_a_refusal_arrives_however_many_refused_clients_stay():
    with echo_site(max_connections=1) as site, contextlib.ExitStack() as stack:
        stack.callback(site.connect().close)
        for _ in range(200):
            staying = stack.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            staying.sendall(b"POST /generate HTTP/1.1\r\nContent-Length: 9\r\n\r\n")
            assert staying.recv(99).startswith(b"HTTP/1.1 429")
        assert site.post("/generate", padded(4 * MIB)).status == 429


def read_status(process, key):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers add memory of their own")
@pytest.mark.parametrize("size", [3, 1024])
def test_stop_strings_take_little_memory(size):
    body = ENDLESS | {"n": 128, "stop": [str(i).rjust(size, "z") for i in range(64)]}
    with echo_site("--pause-at", 1) as site:
        before = read_status(site.coordinator, "VmRSS")
        connections = [site.send("POST", "/v1/completions", body) for _ in range(20)]
        wait_for(lambda: site.status()["waiting_requests"] == 20 * 128 - 16, "the requests")
        assert read_status(site.coordinator, "VmRSS") - before < 20 * 1024  # KiB, for 2,560 answers
        for connection in connections:
            connection.close()


def count_ticks(process):
    """The processor time of its main thread, and of the others."""
    ticks = {}
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        fields = Path(f"/proc/{process.pid}/task/{thread}/stat").read_text().rpartition(")")[2].split()
        ticks[int(thread)] = int(fields[11]) + int(fields[12])
    return ticks.pop(process.pid), sum(ticks.values())


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/completions", {"prompt": [5] * 1_300_000}, 400),
        ("/tokenize", {"inputs": "Once upon a time " * 100_000}, 200),
        ("/detokenize", {"tokens": [5] * 1_300_000}, 200),
    ],
)
def test_large_bodies_are_not_the_work_of_the_thread_that_relays_tokens(path, body, status):
    with echo_site() as site:
        before = count_ticks(site.coordinator)
        assert [site.post(path, body).status for _ in range(2)] == [status] * 2
        after = count_ticks(site.coordinator)
    assert after[0] - before[0] < after[1] - before[1]


# ---- Clients and replicas that go ----


@pytest.mark.parametrize("body", [ENDLESS, STREAM])
def test_a_client_that_leaves_frees_its_slots(body):
    """The replica is silent by then, so no failed write can be what tells the server."""
    with echo_site("--pause-at", 2, "--gather", 3) as site:
        connection = site.send("POST", "/v1/completions", body | {"n": 3})
        wait_for_metric(site, "llm_generated_tokens_total", 6)
        connection.close()
        wait_for_log(site.echo, "cancel", 3)
        metrics = site.metrics()
        assert (metrics["llm_http_disconnects_total"], metrics["llm_http_held_bytes"]) == (1, 0)


def test_a_stream_that_nobody_reads_is_ended():
    with echo_site("--step-ms", 1) as site:
        stalled = site.send("POST", "/v1/completions", STREAM | {"logprobs": 20, "n": 7})
        wait_for(
            lambda: site.metrics()["llm_http_held_bytes"] > MIB or "cancel" in site.echo.stdout, "a backlog"
        )
        assert site.post("/generate", SHORT).json == {"generated_text": STORY["prompt"]}
        wait_for_log(site.echo, "cancel", 7)
        assert site.metrics()["llm_http_held_bytes"] < 4096
        *chunks, last = read_reply(stalled).events
        assert "stopped reading" in last["error"]["message"]
        scores = [
            c["choices"][0]["logprobs"]["token_logprobs"][0] for c in chunks if c["choices"][0]["index"] == 0
        ]
        assert scores and scores == [-(i + 1) / 8 for i in range(len(scores))]


def test_a_stream_goes_on_when_its_replica_is_killed():
    with echo_site("--pause-at", 3) as site:
        response = site.send("POST", "/generate_stream", SHORT).getresponse()
        beginning = b"".join(response.readline() for _ in range(6))
        site.echo.close()
        site.echo = site.add_echo()
        events = parse_events((beginning + response.read()).decode())
        assert [event["token"]["id"] for event in events] == STORY["prompt_ids"]


def test_a_quiet_stream_gets_comments_and_a_refused_one_its_status():
    comment = b": keep-alive\n\n"
    with echo_site("--pause-at", 0, stream_keep_alive=0.01) as site:
        response = site.send("POST", "/generate_stream", SHORT).getresponse()
        assert (response.status, response.read(2 * len(comment))) == (200, 2 * comment)
        assert "context" in site.post("/v1/completions", STREAM | {"max_tokens": 10**7}).openai_error(400)
        site.echo.close()
        site.echo = site.add_echo()
        events = parse_events(response.read().replace(comment, b"").decode())
        assert [event["token"]["id"] for event in events] == STORY["prompt_ids"]


def test_with_no_replica_it_is_unavailable():
    with Site(None, coordinator={"replica_wait": 0.1, "stream_keep_alive": 0.01}) as site:
        assert [site.get(path).status for path in ("/health", "/ping", "/info", "/v1/models")] == [503] * 4
        assert "no replica" in site.post("/tokenize", SHORT).tgi_error(503, "unavailable")
        assert "start llm-worker" in site.post("/generate", SHORT).tgi_error(503, "unavailable")
        assert "start llm-worker" in site.post("/generate_stream", SHORT).tgi_error(503, "unavailable")
        loading = site.add_echo("--hold")
        wait_for(lambda: site.get("/info").status == 200, "the replica")
        assert site.get("/ping").status == 503
        loading.signal(signal.SIGUSR1)
        wait_for(lambda: site.get("/ping").status == 200, "the replica to load")
        site.replicas.pop().close()


def test_a_drain_finishes_answers_and_refuses_new_ones():
    with echo_site("--pause-at", 3) as site:
        running = site.send("POST", "/generate", SHORT)
        wait_for_metric(site, "llm_generated_tokens_total", 3)
        site.coordinator.signal(signal.SIGTERM)
        wait_for(lambda: site.get("/ping").status == 503, "the drain")
        assert "stopping" in site.post("/v1/completions", ENDLESS).openai_error(503)
        site.echo.close()
        site.echo = site.add_echo()
        assert read_reply(running).json == {"generated_text": STORY["prompt"]}
        assert site.coordinator.wait().status == 0


def test_a_stop_tells_every_client():
    with echo_site("--pause-at", 3, "--gather", 2) as site:
        whole = site.send("POST", "/generate", SHORT)
        stream = site.send("POST", "/v1/completions", STREAM)
        wait_for_metric(site, "llm_generated_tokens_total", 6)
        site.coordinator.signal(signal.SIGINT)
        assert "stopped" in read_reply(whole).tgi_error(424, "generation")
        *chunks, last = read_reply(stream).events
        assert len(chunks) == 3 and "stopped" in last["error"]["message"]
        assert site.coordinator.wait().status == 0


# ---- Keys and TLS ----


def test_a_key_guards_all_but_the_probes():
    with echo_site(api_key="open-sesame") as site:
        for path in [
            "/",
            "/generate",
            "/generate_stream",
            "/invocations",
            "/tokenize",
            "/detokenize",
            "/v1/completions",
            "/v1/chat/completions",
        ]:
            assert site.post(path, SHORT).status == 401
        assert [site.get(path).status for path in ("/info", "/v1/models", "/v1/models/a")] == [401] * 3
        assert [site.get(path).status for path in ("/health", "/ping", "/metrics")] == [200] * 3
        for value in [
            "Bearer ",
            "Bearer open",
            "Bearer open-sesamE",
            "Bearer " + "open-sesame" * 2,
            "open-sesame",
        ]:
            reply = site.post("/generate", SHORT, headers={"Authorization": value})
            assert reply.tgi_error(401, "unauthorized") and reply.headers["WWW-Authenticate"] == "Bearer"
        assert site.post("/generate", SHORT, headers={"authorization": "bearer open-sesame"}).status == 200
        for key, status in [("open-sesame", 200), ("open", 401), ("", 401)]:
            for others in {}, {"Authorization": "Bearer wrong"}:
                assert site.post("/generate", SHORT, headers={"X-Api-Key": key} | others).status == status


def test_serve_keeps_the_key_and_prompts_out_of_sight():
    with hold_port() as native, hold_port() as holder:
        server = start(
            "serve", TINY, api_key="open-sesame", threads=1, coordinator=address(native), http=address(holder)
        )
        wait_for(lambda: "serving at" in server.stderr or not server.running, "the cluster")
        client = Client(holder.getsockname()[1])
        assert client.post("/generate", SHORT).status == 401
        answer = client.post("/generate", SHORT, headers={"Authorization": "Bearer open-sesame"}).json
        assert answer == {"generated_text": ", there was a little"}
        assert "llm-coordinator" in server.family().values()
        assert not [pid for pid in server.family() if b"sesame" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        server.signal(signal.SIGINT)
        log = server.wait().stderr
        assert "sesame" not in log and STORY["prompt"] not in log


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with two certificates and their keys, a.* and b.*."""
    folder = tmp_path_factory.mktemp("pem")
    for name in "ab":
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test "
            f"-addext subjectAltName=IP:127.0.0.1 -out {name}.crt -keyout {name}.key"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def test_tls(pem, tmp_path):
    for name in ["a.crt", "a.key"]:
        (tmp_path / name).write_text((pem / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    context = ssl.create_default_context(cafile=pem / "a.crt")
    with echo_site(tls=context, tls_cert=tmp_path / "a.crt", tls_key=tmp_path / "a.key") as site:
        with socket.create_connection(("127.0.0.1", site.port)) as stalled:
            stalled.sendall(b"\x16\x03\x01")
            assert site.post("/generate", padded(MIB)).json == {"generated_text": STORY["prompt"]}
            assert len(site.post("/v1/completions", STREAM | {"max_tokens": 2000}).events) == 2002
        site.tls = None
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            site.get("/health")


def start_coordinator(folder, **settings):
    return Process([BIN / "llm-coordinator", *flags(coordinator="ipc://socket", **settings)], cwd=folder)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tls_cert": "a.crt"}, "add --tls-key"),
        ({"tls_cert": "a.crt", "tls_key": "missing"}, "missing"),
        ({"tls_cert": "a.key", "tls_key": "a.crt"}, "holds no CERTIFICATE"),
        ({"tls_cert": "a.crt", "tls_key": "b.key"}, "cannot use the certificate"),
        ({"api_key": "two words"}, "holds a space"),
        ({"http": "8080"}, "HOST:PORT"),
    ],
)
def test_bad_settings_are_refused(pem, settings, words):
    with hold_port() as holder:
        result = start_coordinator(pem, **{"http": address(holder)} | settings).wait()
    assert (result.status, len(result.stderr.splitlines())) == (2, 1) and words in result.stderr


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = start_coordinator(tmp_path, http=address(other)).wait()
    assert result.status == 2 and "already in use" in result.stderr


@pytest.mark.parametrize(
    ("host", "key", "warning"),
    [("127.0.0.1", None, None), ("0.0.0.0", None, "anyone who can reach"), ("0.0.0.0", "k", "unencrypted")],
)
def test_a_public_port_gets_a_warning(tmp_path, host, key, warning):
    with hold_port(host) as holder:
        process = start_coordinator(tmp_path, http=address(holder), api_key=key)
        wait_for(lambda: "listening on" in process.stderr or not process.running, "the coordinator")
        process.signal(signal.SIGINT)
        result = process.wait()
    assert result.status == 0
    assert warning in result.stderr if warning else "warning" not in result.stderr
