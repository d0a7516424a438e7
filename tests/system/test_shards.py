"""`llm-cluster reshard`, the shards that it saves, and `llm-cluster inspect`."""

import contextlib
import ctypes
import json
import os
import random
import re
import shlex
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from folders import FAMILIES, copy_model, golden, read_tensors, write_tensors
from harness import BIN, FIXTURES, MODELS, TINY, Process, cli, refusal, run, start, thinned, wait_for
from pytest import approx

QWEN2 = MODELS / "qwen2"  # 14 heads share 2 KV heads
QUANTIZED = [{"dtype": "int8"}, {"dtype": "int4", "group_size": 32}, {"dtype": "nf4"}, {"dtype": "fp4"}]
OTHER_LAYOUTS = [
    path
    for kind in ("deepspeed-bloom", "torch", "quantized")
    for path in sorted((FIXTURES / kind).iterdir())
    if path.is_dir() and path.name not in ("bins", "legacy-bin")
]
ARRAY_NAME = re.compile(r"(.*)\[(\d+):(\d+),(\d+):(\d+)\]")


def answer(folder, **options):
    request = {"prompt_ids": [3, 7, 1, 20, 9, 9, 14, 2] * 3}
    return run(
        folder, [request], device="cpu", max_tokens=4, ignore_eos=True, prompt_logprobs=True, **options
    )


def reshard(source, out, **options):
    cli("reshard", source, out, **options)
    return out


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def saved(tmp_path):
    return reshard(QWEN2, tmp_path / "saved", tp=3, pp=2)


def test_any_degree_loads_at_any_other_with_the_same_bits(tmp_path):
    dice = random.Random(4)
    forms = [{}, {"dtype": "fp16"}, {"dtype": "bf16"}, *QUANTIZED]
    dice.shuffle(forms)
    for number, name in enumerate(thinned(FAMILIES, 2)):
        form, pp, n = forms[number % len(forms)], dice.randint(1, 2), dice.randint(1, 4)
        degree = {"tp": dice.choice([1, 2, 3, 5, 16]), "pp": pp}
        out = reshard(MODELS / name, tmp_path / name, **degree, **form)
        assert answer(out, n=n, pp=dice.randint(1, min(n, 2))) == answer(MODELS / name, **form), (
            name,
            degree,
            n,
        )


@pytest.mark.parametrize("form", [{}, {"dtype": "fp32"}, *QUANTIZED])
@pytest.mark.parametrize("name", ["qwen2", "bloom"])
def test_saving_again_loses_nothing_and_repeats_itself(name, form, tmp_path):
    direct = reshard(MODELS / name, tmp_path / "direct", tp=2, threads=1, **form)
    between = reshard(MODELS / name, tmp_path / "between", tp=5, pp=3, **form)
    assert contents(reshard(between, tmp_path / "again", tp=2, threads=3)) == contents(direct)


@pytest.mark.parametrize("source", OTHER_LAYOUTS, ids=lambda path: path.name)
def test_every_layout_and_encoding_is_saved_exactly(source, tmp_path):
    out = reshard(source, tmp_path / "out", tp=16 if "tp8" in source.name else 3)
    assert answer(out, n=2) == answer(source)
    assert cli("inspect", out, json=True).json["dtype"] == cli("inspect", source, json=True).json["dtype"]


def test_the_files_are_as_documented(saved):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    manifest = json.loads((saved / "shards.json").read_text())
    assert (manifest["version"], manifest["tp"], manifest["pp"], len(manifest["files"])) == (1, 3, 2, 6)
    key = np.zeros((12, 84), np.uint16)
    for number, entry in enumerate(manifest["files"]):
        raw = (saved / entry["name"]).read_bytes()
        assert len(raw) == entry["bytes"] and int(entry["header_checksum"], 16) == xxh3(
            raw, entry["header_bytes"]
        )
        arrays = read_tensors(saved / entry["name"])
        assert len(raw) == entry["header_bytes"] + sum(len(array["data"]) for array in arrays.values())
        checksums = np.frombuffer(arrays.pop(f"checksums.{number}")["data"], np.uint64)
        datas = [bytes(array["data"]) for array in arrays.values()]
        blocks = [data[at : at + 4096] for data in datas for at in range(0, len(data), 4096)]
        assert checksums.tolist() == [xxh3(block, len(block)) for block in blocks]
        for name, array in arrays.items():
            tensor, top, bottom, left, right = ARRAY_NAME.fullmatch(name).groups()
            if tensor == "layers.2.key.weight":
                values = np.frombuffer(array["data"], np.uint16).reshape(array["shape"])
                key[int(top) : int(bottom), int(left) : int(right)] += values
    source = read_tensors(QWEN2 / "model.safetensors")["model.layers.2.self_attn.k_proj.weight"]
    assert key.tobytes() == source["data"]


@pytest.mark.parametrize("form", ["bf16", "int8", "int4", "nf4", "scattered"])
def test_version_1_still_opens(form):
    """These files are never written again: a later format gets fixtures of its own."""
    expected = json.loads((FIXTURES / "shards-v1" / "expected.json").read_text())[form]
    request = {"prompt_ids": expected["prompt_ids"], "max_tokens": 0}
    (found,) = run(FIXTURES / "shards-v1" / form, [request], n=3, dtype="fp32", prompt_logprobs=True)
    assert found["prompt_logprobs"] == approx(expected["prompt_logprobs"], abs=2e-4)


def test_the_config_and_the_tokenizer_go_along(tmp_path):
    out = reshard(TINY, tmp_path / "out", tp=2, dtype="int8")
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        assert (out / name).read_bytes() == (TINY / name).read_bytes()
    assert json.loads((out / "config.json").read_text()) == json.loads((TINY / "config.json").read_text())
    for path in out.glob("*.safetensors"):
        path.unlink()
    assert cli("plan", out, json=True).json["dtype"] == "int8"


def test_a_head_that_the_files_untied_stays_so(tmp_path):
    source = copy_model("qwen2", tmp_path, tie_word_embeddings=True)
    case = golden("qwen2")["cases"][-1]
    out = reshard(source, tmp_path / "out")
    (found,) = run(
        out, [{"prompt_ids": case["prompt_ids"]}], dtype="fp32", max_tokens=0, prompt_logprobs=True
    )
    assert found["prompt_logprobs"] == approx(case["prompt_logprobs"], abs=2e-4)


# ---- inspect ----


def test_inspect_describes_a_checkpoint(saved):
    parameters = sum(len(array["data"]) // 2 for array in read_tensors(QWEN2 / "model.safetensors").values())
    common = {"family": "qwen2", "dtype": "bf16", "parameters": parameters, "kv_heads": 2, "damage": None}
    for folder, own in [
        (QWEN2, {"layout": "huggingface", "shards": 1}),
        (saved, {"layout": "llm-cluster", "shards": 6, "tp": 3, "pp": 2}),
    ]:
        assert (common | own).items() <= cli("inspect", folder, json=True).json.items()
    assert re.search(r"shards +6 \(tp 3, pp 2\).*damage +none", cli("inspect", saved).stdout, re.DOTALL)


def test_a_nan_is_found_and_is_never_saved(tmp_path):
    source, name = copy_model("qwen2", tmp_path), "model.layers.1.mlp.down_proj.weight"
    tensors = read_tensors(source / "model.safetensors")
    tensors[name]["data"][-2:] = b"\xc0\x7f"
    write_tensors(source / "model.safetensors", tensors)
    assert name in cli("inspect", source, json=True, expect=2).json["damage"]
    assert "not read" in cli("inspect", source, quick=True).stdout
    assert name in refusal("reshard", source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


# ---- Damage ----


def flip(path, offset):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


@pytest.mark.parametrize("dtype", ["bf16", "int4"])
def test_any_flipped_bit_is_found(dtype, tmp_path):
    out = reshard(QWEN2, tmp_path / "out", tp=2, dtype=dtype)
    dice = random.Random(2)
    for path in [*out.glob("*.safetensors"), out / "shards.json"]:
        size = path.stat().st_size
        for offset in [0, size - 2, *(dice.randrange(size) for _ in range(8))]:
            flip(path, offset)
            assert path.name in refusal("inspect", out), offset
            flip(path, offset)
    cli("inspect", out)


def test_a_loading_rank_checks_what_it_reads(saved):
    path = saved / "shard-0004.safetensors"
    flip(path, path.stat().st_size - 300)
    assert re.search(r"shard-0004.* fails its checksum", refusal("run", saved, n=2, prompt_ids=[1]))


def test_a_shard_of_another_checkpoint_is_refused(saved, tmp_path):
    source = copy_model("qwen2", tmp_path)
    tensors = read_tensors(source / "model.safetensors")
    tensors["model.layers.0.input_layernorm.weight"]["data"][0] ^= 1
    write_tensors(source / "model.safetensors", tensors)
    shutil.copy(reshard(source, tmp_path / "other", tp=3, pp=2) / "shard-0000.safetensors", saved)
    assert re.search("shard-0000.* of another checkpoint", refusal("inspect", saved, quick=True))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("shard-0003.safetensors", None),
        ("shard-0003.safetensors", lambda data: b""),
        ("shard-0003.safetensors", lambda data: data[:-1]),
        ("shard-0003.safetensors", lambda data: data + b"\0"),
        ("shard-0003.safetensors", lambda data: struct.pack("<Q", 2) + b"{}"),
        ("shards.json", None),
        ("shards.json", lambda data: data[:100]),
        ("shards.json", lambda data: data.replace(b'"tp": 3', b'"tp": 2')),
        ("config.json", lambda data: data.replace(b'"num_hidden_layers": 3', b'"num_hidden_layers": 2')),
        ("config.json", lambda data: data.replace(b'"vocab_size": 173', b'"vocab_size": 170')),
        ("config.json", lambda data: data.replace(b'"vocab_size": 173', b'"vocab_size": 180')),
    ],
)
def test_damage_is_refused_by_name(saved, name, damage):
    if damage:
        (saved / name).write_bytes(damage((saved / name).read_bytes()))
    else:
        (saved / name).unlink()
    assert name in refusal("inspect", saved, quick=True)


def test_a_later_version_is_refused_and_an_editors_copy_is_not(saved):
    path = saved / "shards.json"
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    cli("inspect", saved)
    path.write_text(text.replace('"version": 1', '"version": 3'))
    assert "format version 3" in refusal("inspect", saved)


# ---- The folder ----


def test_nothing_is_written_over(saved, tmp_path):
    source = copy_model("qwen2", tmp_path)
    (tmp_path / "link").symlink_to(source)
    before = contents(source), contents(saved)
    for model, out in [(source, source), (source, tmp_path / "link"), (source, saved), (saved, saved)]:
        assert "already holds" in refusal("reshard", model, out)
    assert "new or empty folder" in refusal("reshard", source, source / "config.json")
    assert (contents(source), contents(saved)) == before
    assert "MODEL OUT" in refusal("reshard", source)
    assert "outnumber" in refusal("reshard", source, tmp_path / "out", pp=4)
    assert "limit of 4096" in refusal("reshard", source, tmp_path / "out", tp=4096, pp=2)
    assert not (tmp_path / "out").exists()


def start_held(tmp_path):
    """A reshard that waits to read a pipe, with some files written. Gives the pipe's other end too."""
    source, out = copy_model("qwen2", tmp_path), tmp_path / "out"
    (source / "generation_config.json").write_text("{}")
    os.mkfifo(source / "merges.txt")
    pipe = os.open(source / "merges.txt", os.O_RDWR)
    process = start("reshard", source, out)

    def has_opened_the_pipe():
        with contextlib.suppress(FileNotFoundError):  # It may close another file while we look.
            return any(
                link.samefile(source / "merges.txt") for link in Path(f"/proc/{process.pid}/fd").iterdir()
            )

    wait_for(has_opened_the_pipe, "the pipe to be opened")
    return process, out, pipe


def test_a_kill_leaves_nothing_that_looks_complete(saved, tmp_path):
    process, out, pipe = start_held(tmp_path)
    assert "another process" in refusal("reshard", QWEN2, out)
    process.signal(signal.SIGKILL)
    process.wait()
    os.close(pipe)
    assert "unfinished" in refusal("inspect", out)

    for path in [*saved.glob("*.safetensors"), saved / "config.json"]:  # as if it had all but finished
        shutil.copy(path, out)
    assert "unfinished" in refusal("run", out, prompt_ids=[1])
    (out / "notes.txt").write_text("mine")
    assert "notes.txt" in refusal("reshard", QWEN2, out)
    (out / "notes.txt").unlink()
    assert contents(reshard(QWEN2, out)) == contents(reshard(QWEN2, tmp_path / "fresh"))


def test_an_interrupt_leaves_nothing(tmp_path):
    process, out, pipe = start_held(tmp_path)
    process.signal(signal.SIGINT)
    os.close(pipe)
    assert process.wait().status == -signal.SIGINT and not out.exists()


def test_a_limit_on_file_size_leaves_nothing(tmp_path):
    command = ["prlimit", "--fsize=100000", BIN / "llm-cluster", "reshard", QWEN2, tmp_path / "out"]
    result = Process(command).wait()
    assert result.status == 1 and "Make room" in result.stderr and not (tmp_path / "out").exists()


def test_a_full_disk_leaves_nothing(tmp_path):
    mount = f"mount -t tmpfs -o size=200k tmpfs {shlex.quote(str(tmp_path))}"
    if subprocess.run(["unshare", "--mount", "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    command = shlex.join(map(str, [BIN / "llm-cluster", "reshard", QWEN2, tmp_path, "--tp", 3]))
    script = f"{mount}; {command}; echo $?; ls -A {shlex.quote(str(tmp_path))}"
    result = Process(["unshare", "--mount", "sh", "-c", script]).wait()
    assert result.stdout == "1\n" and "No space left" in result.stderr
