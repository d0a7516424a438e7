"""What an operator can see of who sent what: the log's times, the access log, request ids and named keys."""

import codecs
import json
import os
import pty
import re
import signal
import subprocess
import time
from datetime import UTC, datetime

import pytest
from harness import BIN, BUILD, FIXTURES, TINY, Process, cli, flags, wait_for
from served import free_endpoint, start_serving
from web import Client, Site, address, echo_site, hold_port

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
KEYS = (FIXTURES / "api-keys.txt").read_text()
BILLING, ADA, BILLINGS_NEXT = re.findall(r"test-key\S+", KEYS)
SHARED, NEW = "shared-secret", "test-key-of-a-newcomer-4"
PROMPT = {"prompt": [11, 12, 13, 14, 15], "max_tokens": 3}


def holding(key, **headers):
    return {"Authorization": f"Bearer {key}"} | headers


def read_log(path):
    """Its whole lines."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def find_entry(path, **wanted):
    def find():
        return next((entry for entry in read_log(path) if wanted.items() <= entry.items()), None)

    return wait_for(find, f"a line with {wanted}")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    keys, log = folder / "keys", folder / "access.log"
    keys.write_text(KEYS)
    words = ["--served-name", "story", "--pause-at", 20]
    with echo_site(*words, api_key=SHARED, api_key_file=keys, access_log=log) as site:
        site.keys, site.log = keys, log
        yield site


# ---- The log ----


def test_serve_gives_each_line_one_time_and_leaves_stdout_to_the_access_log():
    with hold_port() as holder:
        server = start_serving(free_endpoint(), http=address(holder), access_log="-", env={"TZ": "EAST-9"})
        banner = "-" * 74  # which on the coordinator's stderr would pass for one of Open MPI's
        reply = Client(holder.getsockname()[1]).post(
            "/v1/completions", PROMPT, headers={"X-Request-Id": banner}
        )
    server.signal(signal.SIGTERM)
    result = server.wait()
    assert (result.json["id"], result.json["prompt_tokens"]) == (banner, reply.json["usage"]["prompt_tokens"])
    lines = [re.fullmatch(f"(llm-\\w+): ({TIME}): (?!{TIME}).+", line) for line in result.stderr.splitlines()]
    assert all(lines), result.stderr
    assert {line[1] for line in lines} >= {"llm-cluster", "llm-coordinator"}
    assert all(
        abs((datetime.now(UTC) - datetime.fromisoformat(line[2])).total_seconds()) < 3600 for line in lines
    )


def test_a_terminal_gets_no_times_even_from_children():
    screen, terminal = pty.openpty()
    command = [BIN / "llm-cluster", "serve", TINY, *flags(coordinator=free_endpoint(), http="off")]
    with subprocess.Popen(command, stderr=terminal) as server:
        os.close(terminal)
        try:
            shown = b""
            while b"serving at" not in shown or b"listening on" not in shown:  # in either order
                shown += os.read(screen, 4096)
        finally:
            server.send_signal(signal.SIGINT)
    os.close(screen)
    assert b"llm-coordinator: listening on" in shown
    assert not re.search(TIME.encode(), shown)


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ("", {}, "has no key"),
        (f"{NEW}\n", {}, "line 1: write a name, a space and a key"),
        (f"\n{NEW} ada\n", {}, "line 2: a key must have 16"),
        (f"ada {NEW}\nbob {NEW}\n", {}, "lines 1 and 2 give one key two names"),
        (KEYS, {"access_log": "missing/log"}, "--access-log: cannot write to missing/log"),
    ],
)
def test_a_bad_start_is_one_message_with_no_time_and_no_key(tmp_path, keys, options, words):
    (tmp_path / "keys").write_text(keys)
    with hold_port() as holder:
        own = flags(coordinator=free_endpoint(), http=address(holder), api_key_file="keys", **options)
        result = Process([BIN / "llm-coordinator", *own], cwd=tmp_path).wait()
    assert result.status == 2 and re.fullmatch("llm-coordinator: --.*\n", result.stderr), result.stderr
    assert words in result.stderr and NEW not in result.stderr


# ---- Request ids and the access log ----


def test_a_request_id_is_echoed_bounded_or_made(site):
    def id_of(given):
        return site.get("/nowhere", headers={"X-Request-Id": given}).headers["X-Request-Id"]

    assert id_of('a "b" \\n {c}') == 'a "b" \\n {c}'
    assert id_of(b"\x1b[2J\xff" + b"x" * 9000) == "?[2J?" + "x" * 123
    assert len({id_of(""), id_of(""), site.get("/health").headers["X-Request-Id"], ""}) == 4
    entry = find_entry(site.log, id='a "b" \\n {c}')
    assert (entry["route"], entry["status"], entry["outcome"]) == ("other", 404, "refused")


def test_a_line_agrees_with_its_reply_and_has_no_text(site):
    body = {"prompt": ["A secret plan", "Another secret"], "n": 2, "max_tokens": 3, "user": "secret"}
    began = time.monotonic()
    reply = site.post("/v1/completions?secret", body, headers={"x-api-key": ADA})
    entry = find_entry(site.log, id=reply.headers["X-Request-Id"])
    assert 0 <= entry.pop("first_token_seconds") <= entry.pop("seconds") <= time.monotonic() - began
    assert re.fullmatch(TIME, entry.pop("time"))
    assert entry == {
        "id": reply.headers["X-Request-Id"],
        "via": "http",
        "key": "ada@example.org",
        "method": "POST",
        "route": "/v1/completions",
        "model": "story",
        "status": 200,
        "outcome": "done",
        "prompt_tokens": reply.json["usage"]["prompt_tokens"],
        "cached_tokens": 0,
        "generated_tokens": 12,
    }
    site.post("/v1/completions", body | {"model": "secret"}, headers=holding(SHARED))
    assert find_entry(site.log, key="--api-key", status=404)["model"] is None
    site.post("/v1/completions", body, headers=holding("a-wrong-secret"))
    assert find_entry(site.log, status=401)["key"] is None
    assert not re.search("secret|test-key|/health", site.log.read_text() + site.coordinator.stderr)


def test_a_client_that_leaves_is_logged_once_with_its_tokens(site):
    body = PROMPT | {"max_tokens": 99, "stream": True}
    connection = site.send("POST", "/v1/completions", body, holding(BILLING, **{"X-Request-Id": "leaver"}))
    assert connection.getresponse().headers["X-Request-Id"] == "leaver"
    connection.close()
    entry = find_entry(site.log, id="leaver")
    assert (entry["key"], entry["status"], entry["outcome"]) == ("billing", 200, "cancelled")
    assert entry["prompt_tokens"] == 5 and 0 < entry["generated_tokens"] <= 20

    cli("generate", coordinator=site.endpoint, prompt_ids=[11, 12], max_tokens=4)
    entry = find_entry(site.log, via="zeromq")
    assert [entry[name] for name in ("model", "outcome", "prompt_tokens", "generated_tokens")] == [
        "story",
        "done",
        2,
        4,
    ]
    assert [entry["id"] for entry in read_log(site.log)].count("leaver") == 1


def test_the_log_follows_a_rotation(site):
    old = site.log.rename(site.log.with_suffix(".1"))
    site.get("/v1/models", headers=holding(ADA, **{"X-Request-Id": "after the move"}))
    find_entry(site.log, id="after the move")
    os.truncate(site.log, 0)
    site.get("/v1/models", headers=holding(ADA, **{"X-Request-Id": "after the cut"}))
    find_entry(site.log, id="after the cut")
    assert "after the" not in old.read_text()


def test_a_reader_that_stalls_holds_up_no_request(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with Site(None, coordinator={"access_log": tmp_path / "pipe"}) as site:
        connection = site.connect()
        for _ in range(1400):  # more than the pipe and the spool hold
            connection.request("GET", "/nowhere", headers={"X-Request-Id": '"' * 128})
            assert connection.getresponse().read()
        connection.close()
        os.close(reader)
        wait_for(lambda: "warning: the access log has lost" in site.coordinator.stderr, "the warning")


# ---- Named keys ----


def test_keys_change_without_a_restart_and_a_broken_file_changes_nothing(site):
    def let_in():
        keys = ["", SHARED, BILLING, BILLINGS_NEXT, ADA, ADA[:-1], NEW, "billing"]
        return {key for key in keys if site.get("/v1/models", headers=holding(key)).status == 200}

    def change(write, news):
        seen = len(site.coordinator.stderr)
        write()
        wait_for(lambda: re.search(news, site.coordinator.stderr[seen:]), news)
        return let_in()

    first, kept = {SHARED, BILLING, BILLINGS_NEXT, ADA}, "the old API keys stay in force: .*"
    assert let_in() == first
    half = KEYS[: KEYS.index(ADA) + len(ADA) - 1]
    assert change(lambda: site.keys.write_text(half), kept + "in the middle of a key") == first
    assert change(site.keys.unlink, kept + "cannot open") == first
    as_saved = codecs.BOM_UTF8 + f"new {NEW} \r\n\r\nbilling\t{BILLINGS_NEXT}".encode()
    assert change(lambda: site.keys.write_bytes(as_saved), "now gives 2 API keys") == {
        SHARED,
        BILLINGS_NEXT,
        NEW,
    }
    assert change(lambda: site.keys.write_text(KEYS), "now gives 3 API keys") == first


def test_a_zeromq_client_is_logged_under_its_keys_name(tmp_path):
    cli("keygen", tmp_path)
    cli("keygen", tmp_path, client="billing.eu")
    endpoint, log = free_endpoint(), tmp_path / "log"
    own = flags(coordinator=endpoint, http="off", key_file=tmp_path / "coordinator.key", access_log=log)
    Process([BIN / "llm-coordinator", *own])
    echo = flags(coordinator=endpoint, model=TINY, key_file=tmp_path / "worker.key")
    Process([BUILD / "tests/bin/fake_replica", *echo])
    cli("generate", coordinator=endpoint, key_file=tmp_path / "billing.eu.key", prompt="Once", max_tokens=1)
    assert find_entry(log, via="zeromq")["key"] == "billing.eu"


def test_a_keys_name_is_its_client_in_the_queue(site):
    def client_of(key, user):
        site.post("/v1/completions", PROMPT | {"user": user}, headers=holding(key, **{"User-Agent": user}))
        return site.last_submit()["client"]

    assert client_of(BILLING, "a") == client_of(BILLINGS_NEXT, "b") != client_of(ADA, "a")
    assert client_of(SHARED, "a") != client_of(SHARED, "b")
