"""`llm-cluster load` and `unload`, and what a kill in the middle of a change leaves."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from changes import Served, Traffic, answers_of
from folders import read_tensors, write_tensors
from harness import TINY, cli, run, thinned, wait_for

REQUESTS = [{"prompt": "Lily saw", "max_tokens": 4}] + [
    {"prompt": f"On day {i}, a fox", "max_tokens": 300, "ignore_eos": True, "temperature": i, "seed": i}
    for i in range(2)
]
PROBE = [{"prompt": "Tom saw", "max_tokens": 12}]


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """A version in which one tensor differs."""
    folder = shutil.copytree(TINY, tmp_path_factory.mktemp("versions") / "second")
    tensors = read_tensors(TINY / "model.safetensors")
    tensors["model.layers.2.mlp.up_proj.weight"] = tensors["model.layers.1.mlp.up_proj.weight"]
    write_tensors(folder / "model.safetensors", tensors)
    return folder


@pytest.fixture(scope="module")
def answers(second):
    """Each version's, to REQUESTS and then PROBE."""
    both = {model: run(model, REQUESTS + PROBE, dtype="int8") for model in (TINY, second)}
    assert all(old != new for old, new in zip(*both.values(), strict=True))
    return both


@pytest.mark.parametrize("has_room", thinned([True, False], 2))
def test_an_upgrade_fails_no_request_and_mixes_no_answer(tmp_path, second, answers, has_room):
    served = Served(tmp_path / "serve", n=2, dtype="int8", served_model_name="story", kv_tokens=1024)
    if not has_room:
        served.free.write_text("1000")
    with Traffic(served, PROBE) as traffic:
        client, frozen = served.freeze_in_mid_answer(REQUESTS)
        load = served.start("load", "second", served_model_name="story", cwd=second.parent)
        wait_for(lambda: "waiting for" in load.stderr or not load.running, "the old version to retire")
        os.kill(frozen, signal.SIGCONT)
        result = load.wait()
        assert result.status == 0, result.stderr
        assert ("will not pause" if has_room else "new requests will wait") in result.stderr
    assert answers_of(client) == answers[TINY][:-1]
    versions = [[answers[TINY][-1:], answers[second][-1:]].index(batch) for batch in traffic.batches]
    assert versions == sorted(versions) and (versions[0], versions[-1]) == (0, 1)
    (replica,) = served.expect_shape(2)
    assert (replica["model"], replica["dtype"]) == (str(second), "int8")
    served.stop()


def test_a_version_that_fails_leaves_the_old_one_serving(tmp_path, answers):
    """The check finds a bad tokenizer. Only loading finds a changed weight."""
    garbled, broken = shutil.copytree(TINY, tmp_path / "garbled"), tmp_path / "broken"
    (garbled / "tokenizer.json").write_text("{")
    cli("reshard", TINY, broken, tp=1, dtype="int8")
    shard = max(broken.iterdir(), key=lambda path: path.stat().st_size)
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    served = Served(tmp_path / "serve", n=1, dtype="int8", replica_wait=0.1, kv_tokens=1024)
    before = served.rank_pids()
    assert "config.json" in served.cli("load", tmp_path, expect=2).stderr
    message = served.cli("load", garbled, expect=2).stderr
    assert "tokenizer.json" in message and "undone" not in message
    with Traffic(served, PROBE) as traffic:
        message = served.cli("load", broken, expect=2).stderr
        assert "undone" in message and shard.name in message and served.rank_pids() == before
        served.free.write_text("1000")
        message = served.cli("load", broken, expect=2).stderr
        assert "will wait" in message and "undone" in message
        served.expect_shape(1)
    assert all(batch == answers[TINY][-1:] for batch in traffic.batches)
    served.stop()


def test_models_are_added_and_unloaded(tmp_path, second, answers):
    served = Served(tmp_path / "serve", n=2, dtype="int8", served_model_name="first")
    served.cli("load", second, served_model_name="second")
    assert [replica["dtype"] == "int8" for replica in served.expect_shape(2, 1)] == [True, False]
    served.cli("load", second, served_model_name="second", dtype="int8")
    assert served.generate(PROBE) == answers[TINY][-1:]
    assert served.generate(PROBE, served_model_name="second") == answers[second][-1:]
    assert "first, second" in served.cli("unload", "third", expect=2).stderr

    client, frozen = served.freeze_in_mid_answer(REQUESTS)
    unload = served.start("unload", "first")
    wait_for(lambda: "waiting for" in unload.stderr or not unload.running, "the drain")
    assert "first" in served.cli("generate", prompt="a", served_model_name="first", expect=2).stderr
    os.kill(frozen, signal.SIGCONT)
    assert answers_of(client) == answers[TINY][:-1] and unload.wait().status == 0
    served.expect_shape(1)
    assert served.generate(PROBE) == answers[second][-1:]
    served.cli("unload", "second")
    served.expect_shape()
    served.stop()


# ---- Kills ----


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def hold_in_mid_load(served, *words):
    """Returns the command, and the processes by the names that the test gives them."""
    old = served.rank_pids()
    served.gate.touch()
    command = served.start(*words)
    wait_for(
        lambda: " fit" in command.stderr and "checking" not in command.stderr.splitlines()[-1], "the check"
    )

    def find_new_rank():
        ranks = set(served.server.pids("llm-worker")) - set(old)
        return min(ranks, default=None)

    rank = wait_for(find_new_rank, "the new ranks")
    (coordinator,) = served.server.pids("llm-coordinator")
    return command, {
        "command": command.pid,
        "rank": rank,
        "mpirun": parent_of(rank),
        "keeper": parent_of(parent_of(rank)),
        "old rank": old[0],
        "coordinator": coordinator,
    }


# Each victim, whether the change still comes about, and whether there is room for both sides.
KILLS = [
    ("coordinator", "load", True, True),
    ("command", "scale", True, True),
    ("rank", "scale", False, False),
    ("mpirun", "load", False, True),
    ("keeper", "scale", False, True),
    ("old rank", "load", True, True),
    ("coordinator", "scale", True, False),
]


def test_a_kill_in_mid_change_ends_in_the_old_state_or_the_new(tmp_path, second, answers):
    served = Served(tmp_path / "serve", n=2, dtype="int8", kv_tokens=1024)
    model, ranks = TINY, 2
    for victim, verb, comes_about, has_room in thinned(KILLS, 2):
        served.free.write_text(str(1 << 32 if has_room else 1000))
        wanted = (model, 5 - ranks) if verb == "scale" else (second if model == TINY else TINY, ranks)
        words = ["scale", "-n", wanted[1]] if verb == "scale" else ["load", wanted[0]]
        command, pids = hold_in_mid_load(served, *words)
        os.kill(pids[victim], signal.SIGKILL)
        if victim == "command":
            assert "under way: scaling" in served.cli("scale", n=1, expect=1).stderr
        done = served.server.stderr.count("done in")
        if not comes_about:
            wait_for(lambda: pids["mpirun"] not in served.server.family(), "the job to end")  # noqa: B023
        served.gate.unlink()
        status = command.wait().status
        assert status == (-signal.SIGKILL if victim == "command" else int(not comes_about)), victim
        if comes_about:
            wait_for(lambda: served.server.stderr.count("done in") > done, "the change")  # noqa: B023
            model, ranks = wanted
        wait_for(lambda: len(served.server.pids("llm-worker")) == ranks, "ranks with no mpirun to end")  # noqa: B023
        wait_for(lambda: len(served.replicas()) == 1, "the coordinator to notice")
        served.expect_shape(ranks)
        assert served.generate(PROBE) == answers[model][-1:], victim

    served.free.unlink()
    command, _ = hold_in_mid_load(served, "scale", "-n", 5 - ranks)
    command.signal(signal.SIGINT)
    assert "called off" in command.wait().stderr
    served.expect_shape(ranks)

    command, _ = hold_in_mid_load(served, "scale", "-n", 5 - ranks)
    served.server.signal(signal.SIGKILL)
    assert "`serve` has ended" in command.wait().stderr
    served.server.wait(linger=20)
