"""Damage in any layout gets exit status 2 and one message that names the file."""

import json
import shutil
import struct
import zipfile

import layouts
import numpy
import pytest
from harness import FIXTURES, cli, refusal
from torch_files import Opcodes, save

ZIP = "torch/bins/pytorch_model-00002-of-00002.bin"
LEGACY = "torch/legacy-bin/pytorch_model.bin"
# For each layout: the family, the writer and its options, and the file of the second of two ranks.
WRITERS = {
    "deepspeed": ("bloom", layouts.write_deepspeed, {"flat": True}, "tp_01.pt"),
    "meta": ("llama", layouts.write_meta, {}, "consolidated.01.pth"),
    "megatron-deepspeed": (
        "bloom",
        layouts.write_megatron_deepspeed,
        {},
        "layer_03-model_01-model_states.pt",
    ),
    "megatron": ("llama", layouts.write_megatron, {"pp": 1}, "iter_0000007/mp_rank_01/model_optim_rng.pt"),
}


def check_refused(folder, file, *words, **options):
    message = refusal("run", folder, prompt_ids=[1], **options)
    assert all(word in message for word in [file, *words]), message


def copy_fixture(path, tmp_path):
    """Returns the copy of the file."""
    return shutil.copytree((FIXTURES / path).parent, tmp_path / "model") / (FIXTURES / path).name


def small_model(family, seed=0):
    return layouts.random_model(family, hidden=16, heads=4, mlp=64, layers=1, vocabulary=20, seed=seed)


def write(layout, folder, model=None, tp=2, **more):
    """Returns the second rank's file, relative to the folder."""
    family, writer, options, file = WRITERS[layout]
    writer(model or small_model(family), folder, tp=tp, **options | more)
    return file


def down_name(layout):
    return {"deepspeed": "output_w", "meta": "w2.weight"}.get(layout, "4h_to_h.weight")


def flip(raw, at):
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]


@pytest.mark.parametrize(
    ("path", "damage", "words"),
    [
        (ZIP, lambda raw: b"", "is empty"),
        (ZIP, lambda raw: raw[:-1], "incomplete"),
        (ZIP, lambda raw: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (ZIP, lambda raw: b"\n<!DOCTYPE html><html></html>", "web page"),
        (ZIP, lambda raw: bytes(len(raw)), "does not start as"),
        (ZIP, lambda raw: raw[:5000] + bytes(2000) + raw[7000:], "damaged"),
        (ZIP, lambda raw: flip(raw, raw.index(b"q_proj")), "its pickle has a bad checksum"),
        (ZIP, lambda raw: flip(raw, raw.index(b"/data/0") + 200), "q_proj.weight has a bad checksum"),
        (LEGACY, lambda raw: raw[:500], "incomplete"),
        (LEGACY, lambda raw: raw[:-1], "incomplete"),
        (LEGACY, lambda raw: raw.replace(b"little_endianq\x02\x88", b"little_endianq\x02\x89"), "big-endian"),
    ],
)
def test_containers(tmp_path, path, damage, words):
    file = copy_fixture(path, tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    check_refused(file.parent, file.name, words)


def test_inspect_compares_the_checksums_of_large_storages(tmp_path):
    file = copy_fixture("deepspeed-bloom/int8-tp8/non-tp.pt", tmp_path)
    file.write_bytes(flip(file.read_bytes(), 30_000))
    message = cli("inspect", file.parent, expect=2).stderr
    assert file.name in message and "bad checksum" in message


def test_a_compressed_archive(tmp_path):
    file = copy_fixture(ZIP, tmp_path)
    with zipfile.ZipFile(FIXTURES / ZIP) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    check_refused(file.parent, file.name, "compressed")


def view_past_its_storage():
    storage = b"(X\x07\0\0\0storagectorch\nHalfStorage\nX\x01\0\0\x000NK\x04tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x01K\x04\x85K\x01\x85tR"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"]" * 100_000 + b"a" * 99_999, "deeper than the limit of 32"),
        (lambda: b"N0" * 2**20 + b"N", "limit of 2097152 opcodes"),
        (lambda: b"B" + struct.pack("<I", 2**26) + bytes(2**26), "limit of 64"),
        (lambda: b"Nr\xff\xff\xff\xff", "makes no sense"),
        (lambda: b"Vtext\n", "makes no sense"),
        (view_past_its_storage, "do not agree"),
    ],
)
def test_pickles(tmp_path, make, words):
    file = copy_fixture(LEGACY, tmp_path)
    save({"value": Opcodes(make())}, file)
    check_refused(file.parent, file.name, words)


def test_a_pickle_that_doubles_at_each_level_is_walked_once(tmp_path):
    file = copy_fixture(LEGACY, tmp_path)
    save({"wide": Opcodes(b"]q\0" + b"0(".join([b""] + [b"h\0" * 50 + b"tq\0"] * 25))}, file)
    check_refused(file.parent, file.parent.name, "lack transformer.wte.weight")


@pytest.mark.parametrize(
    ("header", "words"), [(b"[" * 100_000, "depth"), (b"[]", "no JSON object")], ids=[0, 1]
)
def test_safetensors_headers(tmp_path, header, words):
    layouts.write_huggingface(small_model("llama"), tmp_path)
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    check_refused(tmp_path, "model.safetensors", words)


@pytest.mark.parametrize("layout", WRITERS)
class TestShards:
    def replace(self, layout, tmp_path, model=None, **options):
        """The second rank's file comes from another checkpoint."""
        file = write(layout, tmp_path / "model")
        write(layout, tmp_path / "other", model, **options)
        shutil.copy(tmp_path / "other" / file, tmp_path / "model" / file)
        return tmp_path / "model", file

    def test_missing(self, tmp_path, layout):
        file = write(layout, tmp_path)
        (tmp_path / file).unlink()
        check_refused(tmp_path, file, "incomplete", n=2)

    def test_of_another_training_run(self, tmp_path, layout):
        other = small_model(WRITERS[layout][0], seed=1)
        check_refused(*self.replace(layout, tmp_path, other), "different checkpoints")

    def test_of_another_degree(self, tmp_path, layout):
        words = "tensor_model_parallel_size" if layout == "megatron" else "has the shape"
        check_refused(*self.replace(layout, tmp_path, tp=4), words)

    def test_without_a_tensor(self, tmp_path, layout):
        file = write(layout, tmp_path)
        name = down_name(layout).encode()
        with zipfile.ZipFile(tmp_path / file) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        with zipfile.ZipFile(tmp_path / file, "w") as archive:
            for member, data in members.items():
                archive.writestr(member, data.replace(name, name.upper()))
        check_refused(tmp_path, f"{file} lacks", name.decode())

    def test_with_an_infinite_weight(self, tmp_path, layout):
        model = small_model(WRITERS[layout][0])
        down = next(
            v for name, v in model.tensors.items() if name.endswith(("4h_to_h.weight", "down_proj.weight"))
        )
        down[-1, -1] = numpy.inf
        check_refused(tmp_path, write(layout, tmp_path, model), down_name(layout), "an infinity", n=3)


@pytest.mark.parametrize("layout", ["deepspeed", "meta", "megatron-deepspeed"])
def test_one_shard_copied_over_another(tmp_path, layout):
    file = write(layout, tmp_path)
    shutil.copy(tmp_path / file.replace("01", "00"), tmp_path / file)
    check_refused(tmp_path, file, "overlaps")


def test_a_shard_too_many(tmp_path):
    shutil.copy(tmp_path / write("meta", tmp_path), tmp_path / "consolidated.02.pth")
    check_refused(tmp_path, "consolidated.02.pth", "overlaps")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda files: files[:-1], "leaves a gap"),
        (lambda files: files[:-1] + files[-2:-1], "twice"),
        (lambda files: [*files[:-1], "../tp_07_07.pt"], "no file of this folder"),
    ],
)
def test_deepspeed_s_manifest(tmp_path, edit, words):
    file = copy_fixture("deepspeed-bloom/int8-tp8/ds-inference_config.json", tmp_path)
    manifest = json.loads(file.read_text())
    manifest["checkpoints"]["tp"] = edit(manifest["checkpoints"]["tp"])
    file.write_text(json.dumps(manifest))
    check_refused(file.parent, file.name, words)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda scales: scales * 0, "all zero"),
        (lambda scales: scales * numpy.nan, "NaN"),
        (lambda scales: scales[:, :2].copy(), "lost its true scales"),
        (lambda scales: scales[:7], "no scales that fit"),
    ],
)
def test_deepspeed_s_scales(tmp_path, monkeypatch, edit, words):
    def quantize(shard, groups, right=layouts.quantize):
        codes, scales = right(shard, groups)
        return [codes, edit(scales)]

    monkeypatch.setattr(layouts, "quantize", quantize)
    write("deepspeed", tmp_path, int8=True, flat=False, parts=1)
    check_refused(tmp_path, "tp_00_00.pt", "attn_qkvw", words)


def test_megatron_s_ranks_from_two_iterations(tmp_path):
    check_refused(*TestShards().replace("megatron", tmp_path, iteration=8), '"iteration"')


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"num_experts": 8}, "num_experts"),
        ({"swiglu": False}, "no supported family"),
        ({"num_layers": 2}, "1 layers"),
    ],
)
def test_megatron_s_arguments(tmp_path, arguments, words):
    write("megatron", tmp_path, **arguments)
    check_refused(tmp_path, "model_optim_rng.pt", words)
