"""Batches: saving and resuming, the server's limits, and OpenAI's format."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest
from clients import import_client
from harness import BIN, TIMEOUT, TINY, cli, flags, refusal, start, wait_for
from scripted import CITY, call, saying, scripted_site, shown_tool
from web import FAILING_ID, STORY, echo_site

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def write(path, requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def echoes(count):
    """The echoing replica answers each of these with its own ids."""
    return [{"id": i, "prompt_ids": [10 + i % 400, 7], "max_tokens": 2} for i in range(count)]


def posted(custom_id, url=COMPLETIONS, **body):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "any"} | body}


def posted_echoes(count):
    return [posted(f"r{i}", prompt=[10 + i % 400, 7], max_tokens=2) for i in range(count)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with scripted_site(tmp_path_factory) as site:
        yield site


@pytest.fixture
def job(site, tmp_path):
    return {"coordinator": site.endpoint, "input": tmp_path / "in", "output": tmp_path / "out"}


def finished(site):
    """Counts once the site is idle, since a batch that fails leaves requests which may yet finish."""

    def idle_status():
        status = site.status()
        return status["waiting_requests"] == status["replicas"][0]["active_requests"] == 0 and status

    return wait_for(idle_status, "the site to be idle")["finished_requests"]


# ---- Saving and resuming ----


def test_answers_behind_a_slow_line_outlive_a_signal(tmp_path):
    slow = {"prompt_ids": [9] * 5000, "max_tokens": 5000}
    out = tmp_path / "out"
    job = {"input": write(tmp_path / "in", [slow, *echoes(30)])}
    with echo_site("--step-ms", 30) as site:
        job["coordinator"] = site.endpoint
        for number in (signal.SIGKILL, signal.SIGINT):
            out.unlink(missing_ok=True)
            batch = start("generate", output=out, **job)
            wait_for(lambda: count_lines(out) == 30, "the quick lines")
            assert "another run is writing" in refusal("generate", output=out, **job)
            batch.signal(number)
            result = batch.wait()
            assert (result.status, result.stdout, count_lines(out)) == (-number, "", 30)
        assert "30 of 31 answered" in result.stderr and "asks for the other 1" in result.stderr

    with echo_site() as site:
        job["coordinator"] = site.endpoint
        out.chmod(0o600)
        assert (
            "31 of 31 answered (30 earlier), 0 failed; 5000 tokens"
            in cli("generate", output=out, **job).stderr
        )
        assert finished(site) == 1
        cli("generate", output=tmp_path / "whole", **job)
    assert out.read_bytes() == (tmp_path / "whole").read_bytes() and out.stat().st_mode & 0o777 == 0o600
    assert [(line["line"], line["token_ids"]) for line in read(out)] == [
        (number, request["prompt_ids"]) for number, request in enumerate(read(job["input"]), 1)
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out", "whole"]


@pytest.mark.parametrize("make", [echoes, posted_echoes])
def test_a_full_disk_and_a_torn_line_lose_nothing(make, site, job):
    write(job["input"], make(20))
    cli("generate", **job)
    whole = job["output"].read_bytes()
    job["output"].unlink()
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 3; exec "$@"', "sh"]
    assert "File too large" in cli("generate", under=limited, expect=1, **job).stderr
    kept, before = count_lines(job["output"]), finished(site)
    assert 0 < kept < 20 and not job["output"].read_bytes().endswith(b"\n")
    cli("generate", **job)
    assert (job["output"].read_bytes(), finished(site) - before) == (whole, 20 - kept)

    last = whole.rindex(b"\n", 0, -1) + 1
    for torn in (whole[:3], whole[: last + 1], whole[:-1], whole[:last] + bytes(50)):
        job["output"].write_bytes(torn)
        cli("generate", **job)
        assert job["output"].read_bytes() == whole
    cli("generate", **job | {"coordinator": f"ipc://{job['input']}.absent"})  # nothing is left to ask


def test_failed_lines_are_asked_again_and_may_be_mended(site, job):
    requests = [*echoes(2), {"promt": "x"}, *echoes(2)]
    write(job["input"], requests)
    for _ in range(2):
        said = cli("generate", expect=2, **job).stderr
        assert "line 3: unknown key" in said and "4 of 5 answered" in said
        assert ["error" in line for line in read(job["output"])] == [False, False, True, False, False]
    before = finished(site)
    requests[2] = echoes(9)[8]
    write(job["input"], requests)
    cli("generate", timeout=TIMEOUT, **job)
    assert [line["id"] for line in read(job["output"])] == [0, 1, 8, 0, 1] and finished(site) == before + 1


def test_a_file_that_is_not_this_batchs_is_left_alone(job, tmp_path):
    write(job["input"], echoes(3))
    cli("generate", **job)
    own = job["output"].read_bytes()

    def check(words, content=own, command=("generate",), **changes):
        job["output"].write_bytes(content)
        assert words in refusal(*command, **job | changes)
        assert job["output"].read_bytes() == content

    check("other options", stop="x")
    check("another input: line 2", input=write(tmp_path / "other", echoes(3)[::2]))
    check("another input: line 3", input=write(tmp_path / "other", echoes(2)))
    check("line 1 is not a result", input=write(tmp_path / "other", posted_echoes(3)))
    for foreign in (b"notes", b'{"text": "no newline"}', job["input"].read_bytes(), b"\n" + own):
        check("line 1 is not a result", foreign)
    check("line 4 is not a result", own + b"notes")
    fewer = own[: own.index(b"\n") + 1]
    check("another model", fewer, ("run", TINY), coordinator=None, threads=1)
    assert "not a plain file" in refusal("generate", **job | {"output": os.devnull})
    assert "--output saves" in refusal("generate", **job | {"input": None, "prompt": "x"})


def test_a_terminal_shows_progress(job):
    write(job["input"], echoes(5))
    screen, terminal = pty.openpty()
    subprocess.run(
        [BIN / "llm-cluster", "generate", *flags(**job)], stderr=terminal, check=True, timeout=TIMEOUT
    )
    os.close(terminal)
    shown = ""
    with contextlib.suppress(OSError):  # The kernel hands the text over in pieces, and then fails the read.
        while piece := os.read(screen, 1 << 16):
            shown += piece.decode()
    os.close(screen)
    assert "\r0 of 5 answered, 0 failed" in shown and "5 of 5 answered, 0 failed; 10 tokens in" in shown


# ---- The server's limits ----


def refused(site):
    return sum(value for name, value in site.metrics().items() if '"refused"' in name)


@pytest.mark.parametrize("limit", [{"max_concurrent_requests": 8}, {"max_queue": 4}])
def test_a_batch_leaves_room_for_others(limit, tmp_path):
    with echo_site("--step-ms", 1, **limit) as site:
        batch = start(
            "generate", coordinator=site.endpoint, input=write(tmp_path / "in", echoes(600)), json=True
        )
        while batch.running:
            assert site.post(COMPLETIONS, {"prompt": [5], "max_tokens": 1}).status == 200
        result = batch.wait()
        assert (result.status, result.stderr, refused(site)) == (0, "", 0)
        assert [line["token_ids"] for line in result.lines] == [line["prompt_ids"] for line in echoes(600)]


def test_a_line_waits_while_another_client_fills_the_server(tmp_path):
    with echo_site("--step-ms", 20, max_concurrent_requests=2) as site:
        other = site.send("POST", COMPLETIONS, {"prompt": [5] * 5000, "max_tokens": 5000, "n": 2})
        wait_for(lambda: site.status()["replicas"][0]["active_requests"] == 2, "the other client")
        job = {"coordinator": site.endpoint, "json": True}
        late = cli("generate", input=write(tmp_path / "own", echoes(3)), timeout=0.1, expect=1, **job)
        assert "the queue is full" in late.stderr
        before = refused(site)
        too_many = posted("many", prompt="x", n=3)
        own = start("generate", input=tmp_path / "own", **job)
        openai = start("generate", input=write(tmp_path / "openai", [*posted_echoes(2), too_many]), **job)
        wait_for(lambda: refused(site) >= before + 4, "refusals")
        other.close()
        assert [line["token_ids"] for line in own.wait().lines] == [[10, 7], [11, 7], [12, 7]]
        assert [line["response"]["status_code"] for line in openai.wait().lines] == [200, 200, 429]


def test_a_saved_batch_stops_when_its_server_does(tmp_path):
    out = tmp_path / "out"
    with echo_site("--step-ms", 20, max_concurrent_requests=2) as site:
        batch = start(
            "generate", coordinator=site.endpoint, input=write(tmp_path / "in", echoes(5000)), output=out
        )
        wait_for(lambda: count_lines(out) > 0, "an answer")
        site.coordinator.signal(signal.SIGTERM)
        result = batch.wait()
    assert result.status == 1 and "The same command asks" in result.stderr and count_lines(out) < 5000


# ---- OpenAI's format ----


def test_bodies_are_answered_as_over_http(site, job):
    types = import_client("openai.types")
    user = [{"role": "user", "content": "Hello"}]
    tools = [shown_tool("weather", parameters=CITY)]
    shape = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    large = [{"role": "user", "content": "long " * 5000}]  # which is read on another thread
    requests = [
        posted("call", CHAT, messages=user, tools=tools, seed=1.0, **saying(call("weather", city="Oslo"))),
        posted("shape", CHAT, messages=user, response_format=shape, **saying('{"city": "Lima"}')),
        posted("large", CHAT, messages=large, logprobs=True, **saying("é")),
        posted("two", prompt="Once upon", n=2, max_tokens=2, logprobs=0, seed=2**64 - 1),
        posted("bad", prompt="x", temperature=-1),
        posted("stream", prompt="x", stream=True),
    ]
    write(job["input"], requests)
    assert "line 5: temperature" in cli("generate", expect=2, **job).stderr
    results = read(job["output"])
    assert cli("generate", expect=2, **job | {"output": None}).lines == results
    assert [line["custom_id"] for line in results] == [request["custom_id"] for request in requests]
    assert len({line["id"] for line in results}) == len(results)
    for request, line in zip(requests[:-1], results, strict=False):
        assert (list(line), line["error"]) == (["id", "custom_id", "response", "error"], None)
        assert list(line["response"]) == ["status_code", "request_id", "body"]
        reply, body = site.post(request["url"], request["body"]), line["response"]["body"]
        expected = json.loads(reply.text)
        if reply.status == 200:
            (types.chat.ChatCompletion if request["url"] == CHAT else types.Completion).model_validate(body)
            del expected["usage"]["prompt_tokens_details"]
            expected |= {"id": body["id"], "created": 0}
        assert (line["response"]["status_code"], body) == (reply.status, expected)
    messages = [line["response"]["body"]["choices"][0]["message"] for line in results[:2]]
    assert json.loads(messages[0]["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}
    assert json.loads(messages[1]["content"]) == {"city": "Lima"}
    assert results[-1]["response"]["body"]["error"]["param"] == "stream"


def test_failures_have_their_status_and_their_line_in_the_access_log(tmp_path):
    log = tmp_path / "log"
    requests = [*posted_echoes(1), posted("a", prompt=[FAILING_ID]), posted("b")]
    with echo_site(access_log=log) as site:
        results = cli("generate", coordinator=site.endpoint, input=write(tmp_path / "in", requests), expect=1)
        assert [line["response"]["status_code"] for line in results.lines] == [200, 500, 400]
        wait_for(lambda: count_lines(log) == 3, "the log")
    logged = {line["outcome"]: line["generated_tokens"] for line in read(log)}
    assert logged == {"done": 2, "failed": 0, "refused": 0}


def test_a_killed_batchs_bodies_are_cancelled(tmp_path):
    slow = [posted(f"r{i}", prompt=[9] * 9000, max_tokens=9000, n=2) for i in range(3)]
    with echo_site("--step-ms", 30) as site:
        batch = start("generate", coordinator=site.endpoint, input=write(tmp_path / "in", slow))
        wait_for(lambda: site.status()["replicas"][0]["active_requests"] == 6, "the requests")
        batch.signal(signal.SIGKILL)
        wait_for(lambda: site.status()["replicas"][0]["active_requests"] == 0, "their end")


def test_run_takes_the_format_with_no_http(tmp_path):
    lines = write(tmp_path / "in", [posted("a", prompt=STORY["prompt"], temperature=0, max_tokens=200)])
    cli("run", TINY, threads=1, input=lines, output=tmp_path / "out")
    assert read(tmp_path / "out")[0]["response"]["body"]["choices"][0]["text"] == STORY["text"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"custom_id": "r0"}, "also that of line 1"),
        ({"custom_id": None}, "needs a custom_id"),
        ({"custom_id": 7}, "needs a custom_id"),
        ({"url": "/v1/embeddings"}, "its url must be"),
        ({"method": "GET"}, "POST"),
        ({"body": "text"}, "needs a body"),
        ({"seed": 1}, 'unknown key "seed"'),
    ],
)
def test_a_bad_line_is_refused_before_anything_runs(change, words, tmp_path):
    lines = write(tmp_path / "in", [*posted_echoes(2), posted("c", prompt="x") | change])
    said = refusal("run", tmp_path / "no model", input=lines, output=tmp_path / "out")
    assert "line 3: " in said and words in said and not (tmp_path / "out").exists()


def test_a_flag_that_no_body_would_heed_is_refused(job):
    write(job["input"], posted_echoes(1))
    assert "--temperature does not apply" in refusal("generate", temperature=0, **job)
    assert "--served-model-name does not apply" in refusal("generate", served_model_name="a", **job)
