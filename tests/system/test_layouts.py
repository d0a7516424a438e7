"""Any layout, written for any degree, loads on any number of ranks and gives the same answer."""

import json
import os
import random
import shutil
import zipfile

import layouts
import numpy
import pytest
import torch_files
from harness import FIXTURES, run
from pytest import approx

DEEPSPEED = FIXTURES / "deepspeed-bloom"
TORCH = FIXTURES / "torch"
SEEDS = range(int(os.environ.get("TEST_LAYOUT_SEEDS", 2)))


def check(folder, key, tolerance, root, **options):
    expected = json.loads((root / "expected.json").read_text())
    request = {"prompt_ids": expected["prompt_ids"], "max_tokens": len(expected[key]["token_ids"])}
    (answer,) = run(folder, [request], ignore_eos=True, **options)
    assert answer["token_ids"] == expected[key]["token_ids"]
    assert answer["logprobs"] == approx(expected[key]["logprobs"], abs=tolerance)
    return answer


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 2e-4), ("auto", 0.02)])
@pytest.mark.parametrize(("name", "key"), [("int8-tp8", "int8-tp8"), ("fp16-tp8-v0.7.2", "source")])
def test_deepspeed_s_own_files(name, key, dtype, tolerance):
    options = {"dtype": dtype, "device": "cpu"}
    first, *others = [
        check(DEEPSPEED / name, key, tolerance, DEEPSPEED, n=n, **options) for n in (1, 3, 8, 16)
    ]
    assert others == [first] * 3


@pytest.mark.parametrize("name", sorted(path.name for path in TORCH.iterdir() if path.is_dir()))
def test_torch_s_own_files(name):
    check(TORCH / name, name, 2e-4, TORCH, n=3, dtype="fp32")


def answer(folder, **options):
    request = {"prompt_ids": [1, 7, 3, 3, 0, 9, 4, 2, 8], "max_tokens": 4}
    return run(folder, [request], ignore_eos=True, prompt_logprobs=True, device="cpu", **options)


def pick_case(layout, seed, dice):
    """Returns the families that it suits, the writer, and the writer's options."""
    tp, flip, odd = dice.choice([2, 3, 4, 8][: 4 - seed % 2]), dice.random() < 0.5, seed % 2 == 1
    stages = {"tp": dice.randint(1, 4), "pp": dice.randint(1, 3), "chunks": 1 + odd}
    return {
        "bins": (
            "llama bloom gpt2",
            layouts.write_bins,
            {"files": 3 if odd else 1, "legacy": flip, "transposed": odd},
        ),
        "deepspeed": ("bloom", layouts.write_deepspeed, {"tp": tp, "flat": odd}),
        "deepspeed-int8": (
            "bloom",
            layouts.write_deepspeed,
            {"tp": tp, "int8": True, "groups": 32 if odd else None},
        ),
        "meta": ("llama", layouts.write_meta, {"tp": tp, "llama3": odd}),
        "mistral": ("mistral", layouts.write_meta, {"safetensors": odd}),
        "megatron-deepspeed": (
            "gpt2" if odd else "bloom",
            layouts.write_megatron_deepspeed,
            {"tp": tp, "step": "global_step9" * flip},
        ),
        "megatron-gpt": ("bloom gpt2", layouts.write_megatron, stages | {"version": seed % 4, "core": flip}),
        "megatron-llama": ("llama", layouts.write_megatron, stages | {"core": not odd}),
    }[layout]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "layout",
    [
        "bins",
        "deepspeed",
        "deepspeed-int8",
        "meta",
        "mistral",
        "megatron-deepspeed",
        "megatron-gpt",
        "megatron-llama",
    ],
)
def test_random_models_at_random_degrees(tmp_path, layout, seed):
    dice = random.Random(f"{layout} {seed}")
    families, write, options = pick_case(layout, seed, dice)
    family, tp, int8 = dice.choice(families.split()), options.get("tp", 1), options.get("int8")
    kv_heads = tp * dice.randint(1, 2)
    heads = kv_heads * (1 if family in layouts.BLOCKS else dice.randint(1, 3))
    model = layouts.random_model(
        family,
        hidden=heads * dice.choice([8, 16, 24] if int8 else [2, 6, 16]),
        heads=heads,
        kv_heads=1 if layout == "meta" and seed % 4 == 1 else kv_heads,  # which every rank then has a copy of
        mlp=tp * 4 * dice.randint(5, 40),
        layers=options.get("pp", 1) * options.get("chunks", 1) + dice.randint(1, 2),
        vocabulary=dice.randint(10, 40) * (tp if layout == "meta" else 1),
        dtype="float16" if int8 else dice.choice(["float16", "bfloat16", "float32"]),
        seed=seed,
    )
    folder, plain = tmp_path / "sharded", tmp_path / "plain"
    write(model, folder, **options)
    n = dice.choice([n for n in range(2, 8) if n != tp])
    dtype = "auto" if int8 else dice.choice(["auto", "auto", "fp32", "int8"])
    alone = answer(folder, n=1, dtype=dtype)
    assert answer(folder, n=n, pp=dice.randint(1, 2), dtype=dtype) == alone
    if int8:
        model, dtype = layouts.dequantized(model, tp, options["groups"]), "fp32"
        alone = answer(folder, n=n, dtype=dtype)
    layouts.write_huggingface(model, plain)
    assert answer(plain, n=1, dtype=dtype) == alone


@pytest.fixture(scope="module")
def bloom(tmp_path_factory):
    """A model, and its answer."""
    model = layouts.random_model(
        "bloom", hidden=24, heads=4, mlp=96, layers=1, vocabulary=20, dtype="float32"
    )
    folder = tmp_path_factory.mktemp("plain")
    layouts.write_huggingface(model, folder)
    return model, answer(folder)


@pytest.mark.parametrize(
    ("family", "version"), [("qwen2", 3), ("qwen3", 3), ("gpt_neox", 2), ("gpt2", 1), ("bloom", 0)]
)
def test_megatron_s_arguments_choose_the_family(tmp_path, family, version):
    kv_heads = 4 if family in layouts.BLOCKS else 2
    model = layouts.random_model(
        family, hidden=32, heads=4, mlp=48, layers=2, vocabulary=21, kv_heads=kv_heads
    )
    layouts.write_megatron(model, tmp_path / "sharded", tp=2, pp=1, core=version == 3, version=version)
    layouts.write_huggingface(model, tmp_path / "plain")
    assert answer(tmp_path / "sharded") == answer(tmp_path / "plain")


def test_zip64_sizes_and_offsets(tmp_path, monkeypatch, bloom):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    layouts.write_bins(bloom[0], tmp_path)
    assert b"\xff" * 8 in (tmp_path / "pytorch_model.bin").read_bytes().partition(b"PK\1\2")[2]
    assert answer(tmp_path) == bloom[1]


def test_a_pickle_s_calls_are_not_made(tmp_path, bloom):
    layouts.write_bins(bloom[0], tmp_path)
    note = torch_files.Opcodes(torch_files.call("os", "mkdir", str(tmp_path / "made")))
    torch_files.save(bloom[0].tensors | {"note": note}, tmp_path / "pytorch_model.bin")
    assert answer(tmp_path) == bloom[1] and not (tmp_path / "made").exists()


def test_megatron_deepspeed_s_copies_that_drifted_are_averaged(tmp_path, bloom):
    model, expected = bloom
    layouts.write_megatron_deepspeed(model, tmp_path, tp=2)
    norm = model.under("ln_f.")
    for rank, sign in enumerate([1, -1]):
        steps = numpy.int32(sign * 2**12)  # of the last bit, so that the mean is exact
        copy = {name: (value.view("int32") + steps).view("float32") for name, value in norm.items()}
        torch_files.save(copy, tmp_path / f"layer_05-model_{rank:02}-model_states.pt")
    assert answer(tmp_path, n=2) == expected


def test_a_deepspeed_manifest_may_list_hugging_face_files(tmp_path, bloom):
    layouts.write_json(tmp_path / "config.json", bloom[0].config)
    torch_files.save(bloom[0].tensors, tmp_path / "weights.bin")
    manifest = {"type": "BLOOM", "checkpoints": ["/the/writer/weights.bin"], "version": 1.0}
    layouts.write_json(tmp_path / "ds_inference_config.json", manifest)
    assert answer(tmp_path) == bloom[1]


@pytest.mark.parametrize(
    ("root", "name"),
    [(DEEPSPEED, "int8-tp8"), (TORCH, "meta"), (TORCH, "megatron-core")],
    ids=lambda x: str(x)[-8:],
)
def test_a_name_in_the_hub_s_cache_with_text_as_editors_save_it(tmp_path, root, name):
    entry = tmp_path / "models--org--name"
    snapshot = shutil.copytree(root / name, entry / "snapshots/0123abc")
    for folder in ("blobs", "refs"):
        (entry / folder).mkdir()
    (entry / "refs/main").write_text("0123abc")
    for number, path in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        if path.suffix in (".json", ".txt"):
            text = path.read_text().replace("non_tp", "non-tp")
            path.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
        blob = path.rename(entry / f"blobs/{number}")
        path.symlink_to(os.path.relpath(blob, path.parent))
    check("org/name", name, 2e-4, root, dtype="fp32", env={"HF_HUB_CACHE": tmp_path})
