"""llm-cluster's subcommands, as a user types them. test_launch.py covers the processes behind them."""

import json
import math
import shutil
import signal

import pytest
from harness import BIN, MODELS, TINY, Cluster, Process, cli, flags, refusal, run, start, wait_for

COMMANDS = ["run", "generate", "chat", "serve", "status", "tokenize", "perplexity", "bench"]
PROMPT = "Once upon a time"
STORY = "Once upon a time there was a fox.\nThe fox found a ball, and it was very happy.\n"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(TINY, n=2) as running:
        yield running


@pytest.fixture
def generate(cluster):
    return lambda **options: cli("generate", coordinator=cluster.endpoint, **options)


def token_ids(text):
    return cli("tokenize", TINY, stdin=text, json=True).json["token_ids"]


# ---- Usage and settings ----


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"  {command} " in cli("--help").stdout
    assert f"llm-cluster {command}" in cli(command, "--help").stdout.split("Example:")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["genrate"], "Did you mean generate?"),
        (["run", TINY, "--prompt=a", "--max-token=3"], "Did you mean --max-tokens?"),
        (["run", TINY, "--prompt=a", "--replicas=2"], "--replicas does not apply to llm-cluster run"),
        (["tokenize", TINY, "--dtype=int8"], "--dtype does not apply"),
        (["run", TINY, "--prompt=a", "--dtype=int3"], "auto, fp32, fp16, bf16, int8, int4, nf4, fp4, fp8"),
        (["run", TINY, "--prompt=a", "--group-size=32"], "--group-size has no effect on fp16"),
        (["run", TINY], "exactly one of --prompt"),
        (["run", TINY, "--prompt=a", "--prompt-ids=1"], "exactly one of --prompt"),
        (["run", TINY, "--prompt-ids=1,two"], "item 2"),
        (["run", TINY, "--prompt-ids=1,-2"], "item 2"),
        (["run", TINY, "--prompt-ids=1.5"], "item 1"),
        (["run", TINY, "--prompt-ids="], "no ids"),
        (["run", TINY, "--prompt=a", "--top-p=1.5"], "top_p is 1.5"),
        (["run", TINY, "--prompt=a", "--top-logprobs=2"], "Add --json"),
        (["run", TINY, "--input=-"], "stdin has no requests"),
        (["run", "--prompt=a"], "no model is given"),
        (["run", "/no/such/model", "--prompt=a"], "/no/such/model: No such file"),
        (["run", TINY / "config.json", "--prompt=a"], "is a file"),
        (["perplexity", TINY], "Give --text"),
        (["perplexity", TINY, "--text=-"], "too short"),
        (["tokenize", MODELS / "gpt2"], "tokenizer"),
    ],
)
def test_bad_usage_gets_one_message(words, message):
    assert message in refusal(*words)


def test_settings_reach_the_ranks_and_are_logged_with_their_origins(tmp_path):
    config = tmp_path / "my settings"
    config.write_text("max-context = 50\ndtype = fp32\nranks = 3\nreplicas = 2\n")
    env = {"LLM_MODEL": TINY, "LLM_DTYPE": "bf16", "LLM_RANKS": 1, "LLM_THREDS": 1}
    log = cli("run", config=config, env=env, n=2, prompt=PROMPT, max_tokens=1).stderr
    for words in [
        "max-context=50 (file)",
        "dtype=bf16 (LLM_DTYPE)",
        "ranks=2 (flag)",
        "device=auto (default)",
    ]:
        assert words in log
    assert "does not use replicas (file)" in log
    assert "Did you mean LLM_THREADS?" in log
    assert log.count("warning") == 2
    assert "in bf16" in log and "on 2 ranks" in log and "context 50" in log


def test_a_model_is_found_in_the_hugging_face_cache(tmp_path):
    entry = tmp_path / "hub" / "models--some-org--tiny.v2"
    shutil.copytree(TINY, entry / "snapshots" / "abc123")
    options = {"env": {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": tmp_path}, "stdin": PROMPT}
    assert "hf download some-org/other" in refusal("tokenize", "some-org/other", **options)
    assert "no main revision" in refusal("tokenize", "some-org/tiny.v2", **options)
    (entry / "refs").mkdir()
    (entry / "refs" / "main").write_text("def456")
    assert "snapshot that is missing" in refusal("tokenize", "some-org/tiny.v2", **options)
    (entry / "refs" / "main").write_text("abc123\n")
    assert cli("tokenize", "some-org/tiny.v2", json=True, **options).json["token_ids"] == token_ids(PROMPT)


# ---- run and generate ----


def test_text_ids_and_json_agree(generate):
    answer = generate(prompt=PROMPT, max_tokens=12, json=True).json
    assert list(answer) == ["text", "token_ids", "logprobs", "prompt_tokens", "finish_reason"]
    assert len(answer["token_ids"]) == len(answer["logprobs"]) == 12
    assert answer["prompt_tokens"] == len(token_ids(PROMPT))
    assert answer["finish_reason"] == "length"

    ids = cli("tokenize", TINY, stdin=PROMPT).stdout
    assert generate(prompt_ids=ids, max_tokens=12, json=True).json == answer
    plain = cli("run", TINY, prompt=PROMPT, max_tokens=12, quiet=True)
    assert (plain.stdout, plain.stderr) == (answer["text"] + "\n", "")


def test_a_model_with_no_tokenizer_prints_ids():
    (answer,) = run(MODELS / "gpt2", [{"prompt_ids": [1, 2, 3]}], max_tokens=4)
    plain = cli("run", MODELS / "gpt2", prompt_ids="[1, 2, 3]", max_tokens=4)
    assert plain.stdout == ",".join(map(str, answer["token_ids"])) + "\n"


def test_alternatives_and_prompt_scores(generate):
    answer = generate(prompt=PROMPT, max_tokens=3, top_logprobs=2, json=True).json
    assert [len(top) for top in answer["top_logprobs"]] == [2, 2, 2]
    assert [top[0]["id"] for top in answer["top_logprobs"]] == answer["token_ids"]
    assert [top[0]["logprob"] for top in answer["top_logprobs"]] == answer["logprobs"]

    ids = token_ids(PROMPT) + answer["token_ids"]
    scored = generate(prompt_ids=ids, max_tokens=0, prompt_logprobs=True, json=True).json
    assert len(scored["prompt_logprobs"]) == len(ids) - 1
    assert scored["prompt_logprobs"][-3:] == answer["logprobs"]


def test_a_reported_seed_repeats_the_answer(cluster, generate):
    first = generate(prompt=PROMPT, max_tokens=20, temperature=2, json=True).json
    assert cluster.generate([{"prompt": PROMPT, "seed": first["seed"]}], max_tokens=20, temperature=2) == [
        first
    ]


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 0.5},
        {"top_k": 2},
        {"top_p": 0.3},
        {"seed": 2**63 - 1},
        {"repetition_penalty": 50},
        {"frequency_penalty": -2},
        {"presence_penalty": -2},
        {"stop": ["e", "a"]},
        {"max_tokens": 3},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_acts_alike_as_a_flag_and_in_a_line(cluster, generate, option):
    base = {"temperature": 2, "seed": 1, "max_tokens": 80, "ignore_eos": True}
    plain, changed = cluster.generate([{"prompt": PROMPT}, {"prompt": PROMPT, **option}], **base)
    assert changed["token_ids"] != plain["token_ids"]
    assert generate(prompt=PROMPT, json=True, **base | option).json == changed


def test_answers_keep_the_order_of_many_lines(cluster):
    lengths = [40] + [i % 3 for i in range(1100)]
    requests = [{"id": i, "prompt_ids": [5], "max_tokens": length} for i, length in enumerate(lengths)]
    answers = cluster.generate(requests, ignore_eos=True)
    assert [(answer["id"], len(answer["token_ids"])) for answer in answers] == list(enumerate(lengths))


def test_an_id_comes_back_as_it_was_written(generate):
    ids = [
        "18446744073709551615",
        "-" + "9" * 40,
        "1798516095.25",
        "1234567891.0",
        "0.12345678901234567890123",
    ]
    ids += ['{"a": [1e22, 18446744073709551614]}', '"\\u00e9 %s"', "0", "false"]
    lines = [f'{{"prompt": "\\"id\\": 1", "id" : {id} {more}}}' for id in ids for more in ["", ', "odd": 1']]
    result = generate(input="-", stdin="\n".join(lines), max_tokens=1, json=True, expect=2)
    assert ["error" in line for line in result.lines] == [False, True] * len(ids)
    echoed = [line.rpartition(', "id": ')[2] for line in result.stdout.splitlines()]
    assert echoed == [id + "}" for id in ids for _ in range(2)]


def test_a_bad_line_fails_alone(generate):
    bad = {
        '{"prompt": "a"': "JSON",
        '["a"]': "one JSON object",
        "{}": 'exactly one of "prompt", "prompt_ids" and "messages"',
        '{"prompt": NaN}': "not valid JSON",
        '{"prompt": "a", "stop_token_ids": [1, "2"]}': "item 2 of the stop token ids",
        '{"prompt": "a", "typical_p": 2}': "typical_p is 2",
        '{"prompt": 5}': "must be a string",
        '{"prompt": "a", "temprature": 1}': "Did you mean temperature?",
        '{"prompt": "a", "max_tokens": 1.5}': "max_tokens",
        '{"prompt": "a", "seed": 18446744073709551615}': "Put it in quotes",
        '{"prompt": "a", "input": "other"}': "unknown key",
        '{"messages": [{"role": "user", "content": "a"}]}': "no chat template",
        '{"prompt_ids": [1.0, 2.5]}': "item 2",
        '{"prompt_ids": [1000000]}': "1000000",
    }
    good = json.dumps({"prompt": PROMPT})
    result = generate(input="-", stdin="\n".join([good, *bad, good]), max_tokens=4, json=True, expect=2)
    first, *failures, last = result.lines
    assert first == last and len(first["token_ids"]) == 4
    assert len(failures) == len(result.stderr.splitlines()) == len(bad)
    for number, (failure, message) in enumerate(zip(failures, bad.values(), strict=True), start=2):
        assert message in failure["error"]
        assert f"stdin line {number}: {failure['error']}" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_input_as_windows_saves_it(generate, tmp_path, encoding):
    path = tmp_path / "requests.jsonl"
    path.write_bytes('{"Prompt": "Café", "top_k": null}\r\n \r\n{"prompt": "Café"} \r\n'.encode(encoding))
    assert generate(input=path, max_tokens=4).stdout == 2 * generate(prompt="Café", max_tokens=4).stdout


def test_a_nul_in_a_prompt_does_not_end_it(cluster):
    (answer,) = cluster.generate([{"prompt": "one\0two"}], max_tokens=0)
    assert answer["prompt_tokens"] == len(token_ids("one\0two")) > len(token_ids("one"))


def test_a_full_disk_is_an_error(cluster):
    words = [BIN / "llm-cluster", "generate", *flags(coordinator=cluster.endpoint, prompt=PROMPT)]
    result = Process(["sh", "-c", 'exec "$@" >/dev/full', "sh", *words]).wait()
    assert result.status == 1 and "cannot write to stdout" in result.stderr


def test_generate_waits_for_a_replica_and_can_be_interrupted():
    with Cluster(None) as empty:
        patient, impatient = (
            start("generate", coordinator=empty.endpoint, prompt=PROMPT, max_tokens=2) for _ in range(2)
        )
        wait_for(lambda: "waiting for a replica" in impatient.stderr, "a word of progress")
        impatient.signal(signal.SIGINT)
        assert impatient.wait().status == -signal.SIGINT
        empty.add_replica(TINY)
        assert patient.wait().status == 0


def test_requests_that_fail_alike_are_logged_once():
    with Cluster(TINY, max_requests=1) as doomed:
        lines = '{"prompt": "Once", "ignore_eos": true}\n' * 200
        client = start("generate", coordinator=doomed.endpoint, input="-", stdin=lines, json=True)
        wait_for(lambda: client.stdout, "an answer")
        doomed.coordinator.close()
        result = client.wait()
    assert result.status == 1 and len(result.lines) == 200 and "error" in result.lines[-1]
    assert len(result.stderr.splitlines()) == 2 and "more failed in the same way" in result.stderr


def test_an_absent_coordinator_is_an_error(tmp_path):
    assert "nobody" in cli("status", coordinator="ipc://nobody", cwd=tmp_path, expect=1).stderr


# ---- status, perplexity and bench ----


def test_status_names_the_ranks(cluster):
    (replica,) = cluster.status()["replicas"]
    pids = cluster.replicas[0].pids("llm-worker")
    assert (replica["state"], replica["tp"], replica["pp"]) == ("ready", 2, 1)
    assert [rank["rank"] for rank in replica["ranks"]] == [0, 1]
    assert sorted(rank["pid"] for rank in replica["ranks"]) == pids
    table = cli("status", coordinator=cluster.endpoint).stdout
    assert all(str(pid) in table for pid in pids) and replica["ranks"][0]["host"] in table


@pytest.mark.parametrize("last_window", [1, 5])
def test_perplexity_scores_each_window_but_its_first_token(cluster, last_window):
    ids = token_ids(STORY)
    context = len(ids) - last_window
    windows = [{"prompt_ids": ids[:context]}, {"prompt_ids": ids[context:]}]
    scores = sum(
        (a["prompt_logprobs"] for a in cluster.generate(windows, max_tokens=0, prompt_logprobs=True)), []
    )
    saved = "\ufeff" + STORY.replace("\n", "\r\n")
    result = cli("perplexity", TINY, text="-", stdin=saved, context=context, json=True).json
    assert result["tokens"] == len(ids) - 2
    assert result["perplexity"] == pytest.approx(math.exp(-sum(scores) / len(scores)), rel=1e-6)


def test_perplexity_windows_may_fill_the_context_but_not_pass_it():
    options = {"text": "-", "stdin": STORY * 20, "max_context": 16}
    count = len(token_ids(STORY * 20))
    assert cli("perplexity", TINY, context=16, json=True, **options).json["tokens"] == count - math.ceil(
        count / 16
    )
    assert "--context is 17" in refusal("perplexity", TINY, context=17, **options)


def test_bench_reports_the_median_round():
    result = cli(
        "bench", MODELS / "llama", prompt_tokens=8, new_tokens=4, concurrency=2, repeat=3, json=True
    ).json
    for key in ["prefill_tokens_per_s", "decode_tokens_per_s", "ttft_ms"]:
        assert 0 < result[key] == sorted(measured[key] for measured in result["rounds"])[1]


def test_bench_refuses_what_it_cannot_measure():
    assert "context of 32" in refusal("bench", TINY, max_context=32, prompt_tokens=30, new_tokens=3)
    assert "Raise --max-requests" in refusal("bench", TINY, max_requests=2, concurrency=3)
    assert "not both" in refusal("bench", TINY, input="-", prompt_tokens=8)
    assert "stdin has no requests" in refusal("bench", TINY, input="-")
    good = '{"prompt": "a"}\n\n'
    assert "stdin line 3: unknown key" in refusal("bench", TINY, input="-", stdin=good + '{"promt": "a"}')
    unknown_id = good + '{"prompt_ids": [999999]}'
    assert "stdin line 3: " in refusal("bench", TINY, input="-", new_tokens=1, stdin=unknown_id)


def test_bench_times_lines_and_counts_their_drafts():
    lines = [{"prompt": STORY * 4, "max_tokens": 40}, {"prompt": PROMPT, "temperature": 1}, {"prompt": STORY}]

    def bench(lines, **options):
        text = "".join(json.dumps(line | {"ignore_eos": True}) + "\n" for line in lines)
        return cli("bench", TINY, input="-", stdin=text, new_tokens=9, json=True, **options).json

    def hashes(result):
        return {measured["answers_hash"] for measured in result["rounds"]}

    # The second wave is filled up with the first line.
    drafted, plain = bench(lines, concurrency=2, repeat=2), bench(lines, concurrency=2, speculate="off")
    assert drafted["answer_tokens"] == 2 * plain["answer_tokens"] == 2 * (40 + 9 + 9 + 40)
    assert 0 < drafted["accepted_tokens"] <= drafted["draft_tokens"] and plain["draft_tokens"] == 0
    assert drafted["answer_tokens_per_s"] > 0 and hashes(drafted) == hashes(plain)
    lines[1]["seed"] = 77
    assert hashes(bench(lines, concurrency=2, speculate="off")) != hashes(plain)


def test_bench_guesses_the_answers_to_random_prompts_only_when_asked():
    options = {"prompt_tokens": 64, "new_tokens": 64, "json": True}
    plain, drafted = cli("bench", TINY, **options).json, cli("bench", TINY, speculate="auto", **options).json
    assert plain["draft_tokens"] == 0 < drafted["draft_tokens"]
