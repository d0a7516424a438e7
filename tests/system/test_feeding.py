"""Hosts that lack the model are fed it by one that has it. unit/test_feed.c has every layout and encoding."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from folders import write_hollow
from harness import BIN, FIXTURES, MODELS, MPIRUN, SANITIZE, TINY, cli, thinned, wait_for
from hosts import IP, three_hosts, two_hosts

REQUEST = {"device": "cpu", "threads": 1, "max_tokens": 4, "prompt_logprobs": True, "json": True}
IDS = {"prompt_ids": [1, 5, 9, 17]}


@pytest.fixture
def hosts():
    with two_hosts() as both:
        yield both


def hide(hosts, host, folder):
    hosts.on_boot(host, "mount", "-t", "tmpfs", "empty", folder)


def run(hosts, model, slots=(1, 1), **options):
    options = {"hostfile": hosts.hostfile(*slots)} | REQUEST | options
    return hosts.start("node-a", "run", model, **options).wait(linger=10)


@pytest.mark.parametrize(
    ("name", "split"),
    thinned(
        [
            ("deepspeed-bloom/int8-tp8", {"tp": 3}),
            ("gguf/q4_k_m/model-00001-of-00003.gguf", {}),
            ("shards-v2/every_type", {"tp": 3}),
            ("adapters/plain", {}),
        ],
        2,
    ),
)
def test_the_bits_of_a_local_load(hosts, name, split):
    hide(hosts, "node-b", FIXTURES)
    result = run(hosts, FIXTURES / name, (1, 2), **IDS, **split)
    assert result.stdout == cli("run", FIXTURES / name, **IDS, **REQUEST).stdout, result.stderr
    assert re.search(f"node-b lacks .*{name}.*, and is fed from node-a\n", result.stderr)


def test_the_hosts_that_have_the_model_share_the_feeding():
    with three_hosts() as hosts:
        hide(hosts, "node-c", TINY)
        result = run(hosts, TINY, (2, 1, 2), **IDS)
    assert result.stdout == cli("run", TINY, **IDS, **REQUEST).stdout, result.stderr
    assert re.findall(r"(node-.) lacks .* fed from (.*)", result.stderr) == [("node-c", "node-a, node-b")]


def start_job(hosts, model, **settings):
    """Rank 0 is on node-a, and the other on node-b."""
    words = ["--allow-run-as-root", "--mca", "plm_rsh_agent", hosts.agent, "--hostfile", hosts.hostfile(1, 1)]
    settings |= {"interface": "link0", "device": "cpu", "threads": 1}
    return hosts.start("node-a", *words, BIN / "llm-worker", model, program=MPIRUN, **settings)


def test_rank_0_is_fed_the_tokenizer_and_a_draft_model_too(hosts, tmp_path):
    model, draft = (shutil.copytree(TINY, tmp_path / name) for name in ("model", "draft"))
    (model / "serving.properties").write_text("option.dtype=fp32\n")
    hide(hosts, "node-a", tmp_path)
    hosts.on_boot(
        "node-b", "umount", tmp_path
    )  # it is entered from node-a, and starts with that host's mounts
    coordinator = hosts.start("node-a", program=BIN / "llm-coordinator", http="off")
    job = start_job(hosts, model, draft_model=draft)
    wait_for(lambda: "ready after" in job.stderr or not job.running, "the replica")
    assert job.running, job.stderr
    request = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0}
    answer = hosts.start("node-a", "generate", **request).wait().stdout
    coordinator.signal(signal.SIGUSR1)
    result = job.wait(linger=10)
    assert (result.status, coordinator.wait().status) == (0, 0)
    assert answer == cli("run", TINY, device="cpu", **request).stdout
    assert all(f"node-a lacks {folder}, and is fed from node-b" in result.stderr for folder in (model, draft))
    assert "serving.properties has no effect" in result.stderr


def test_half_a_copy_is_refused_and_not_made_whole(hosts, tmp_path):
    shutil.copy(TINY / "config.json", tmp_path)
    hosts.on_boot("node-b", "mount", "--bind", tmp_path, TINY)
    result = run(hosts, TINY, quiet=True, **IDS)
    (message,) = result.stderr.splitlines()
    assert result.status == 2 and "on node-b" in message and str(TINY) in message


def test_a_model_that_no_host_has(hosts, tmp_path):
    result = start_job(hosts, tmp_path / "absent").wait(linger=10)
    assert result.status == 2 and result.stderr.count("no host of this replica has all of the model") == 1


def test_doctor_says_what_feeding_would_take(hosts):
    hide(hosts, "node-b", TINY)
    result = hosts.start("node-a", "doctor", TINY, hostfile=hosts.hostfile(1, 1), json=True).wait(linger=10)
    (check,) = (c for c in result.json["checks"] if (c["host"], c["check"]) == ("node-b", "model"))
    found = re.search(r"would be fed from node-a: ([\d.]+) ([KM])iB, in about \d+ s", check["detail"])
    assert result.status == 0 and check["result"] == "ok" and found, check
    share = float(found[1]) * {"K": 2**10, "M": 2**20}[found[2]] / (TINY / "model.safetensors").stat().st_size
    assert 0.3 < share < 0.8


# ---- A model that takes a while ----


@pytest.fixture
def large(hosts, tmp_path):
    """Two layers of 100 MB of zeros each, which only node-a has."""
    hidden, mlp = 1024, 7168
    config = json.loads((MODELS / "llama" / "config.json").read_text())
    config |= {"hidden_size": hidden, "intermediate_size": mlp, "num_hidden_layers": 2, "vocab_size": 64}
    config |= {
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "tie_word_embeddings": True,
    }
    config |= {"attention_bias": False, "mlp_bias": False}
    layer = {f"self_attn.{part}_proj": [hidden, hidden] for part in "qkvo"}
    layer |= {"mlp.gate_proj": [mlp, hidden], "mlp.up_proj": [mlp, hidden], "mlp.down_proj": [hidden, mlp]}
    layer |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens.weight": [64, hidden], "model.norm.weight": [hidden]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_hollow(tmp_path / "model.safetensors", shapes)
    hide(hosts, "node-b", tmp_path)
    return tmp_path


def rank_on(job, hosts, host):
    listed = subprocess.check_output([IP, "netns", "pids", hosts.prefix + host], text=True).split()
    (pid,) = set(job.pids("llm-worker")) & set(map(int, listed))
    return pid


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers take memory of their own")
def test_a_fed_rank_holds_little_more_than_its_weights(hosts, large):
    job = start_job(hosts, large, dtype="int8", kv_tokens=64, max_batch_tokens=16)
    wait_for(lambda: "ready after" in job.stderr or not job.running, "the replica")
    assert job.running, job.stderr
    peaks = [
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{rank_on(job, hosts, host)}/status").read_text())[1])
        for host in ("node-a", "node-b")
    ]
    os.kill(rank_on(job, hosts, "node-a"), signal.SIGINT)
    assert job.wait(linger=10).status == 0
    assert abs(peaks[1] - peaks[0]) < 8 << 10, peaks  # in KiB. Each has one layer, and 100 MB have crossed


def change_the_file(job, hosts, model):
    os.utime(model / "model.safetensors")


def stop(job, hosts, model):
    os.kill(rank_on(job, hosts, "node-a"), signal.SIGINT)


def freeze_the_feeder(job, hosts, model):
    os.kill(rank_on(job, hosts, "node-a"), signal.SIGSTOP)


def kill_the_fed_rank(job, hosts, model):
    os.kill(rank_on(job, hosts, "node-b"), signal.SIGKILL)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (change_the_file, "model.safetensors changed while"),
        (stop, None),
        (freeze_the_feeder, "rank 0 on node-a has said nothing"),
        (kill_the_fed_rank, "signal 9"),
    ],
)
def test_a_mishap_in_mid_load_ends_the_start(hosts, large, mishap, words):
    """The link is so slow that the load would take minutes."""
    shaping = shlex.split("qdisc add dev link0 root tbf rate 8mbit burst 32kb latency 20ms")
    command = [IP, "netns", "exec", hosts.prefix + "node-a", Path(IP).with_name("tc"), *shaping]
    if subprocess.run(command, capture_output=True, check=False).returncode != 0:
        pytest.skip("cannot make network namespaces: tc cannot slow a link")
    job = start_job(hosts, large, dtype="int8", silence_timeout=3 if mishap is freeze_the_feeder else None)
    wait_for(lambda: "is fed from" in job.stderr or not job.running, "the load")
    mishap(job, hosts, large)
    result = job.wait(timeout=60, linger=10)
    assert "ready after" not in result.stderr
    assert result.stderr.count(words) == 1 if words else result.status == 0, result.stderr
