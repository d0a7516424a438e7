"""Copies of the fixture models to change, and safetensors files by hand."""

import itertools
import json
import math
import shutil
import struct

from harness import MODELS, SANITIZE

FAMILIES = sorted(folder.name for folder in MODELS.iterdir() if folder.is_dir())


def families_with(values):
    """Each family with each value. Sanitized ranks start slowly, so there each family takes one, in turn."""
    if SANITIZE:
        return list(zip(FAMILIES, itertools.cycle(values), strict=False))
    return list(itertools.product(FAMILIES, values))


WITH_EXPERTS = ["gemma4_moe", "glm4_moe", "gpt_oss", "granitemoe", "minimax_m2", "mixtral", "qwen3_moe"]


def golden(name):
    return json.loads((MODELS / name / "golden.json").read_text())


def copy_model(name, tmp_path, without=(), **config):
    """Sets `config` in the copy's config.json, or in its text_config, and removes the keys in `without`."""
    folder = shutil.copytree(MODELS / name, tmp_path / name)
    settings = json.loads((folder / "config.json").read_text())
    settings.get("text_config", settings).update(config)
    (folder / "config.json").write_text(json.dumps({k: v for k, v in settings.items() if k not in without}))
    return folder


def read_tensors(path):
    """{name: {"dtype", "shape", "data"}}, the data being a bytearray."""
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    tensors = {name: entry for name, entry in json.loads(raw[8:start]).items() if name != "__metadata__"}
    for entry in tensors.values():
        begin, end = entry.pop("data_offsets")
        entry["data"] = bytearray(raw[start + begin : start + end])
    return tensors


def write_tensors(path, tensors):
    header, data = {}, bytearray()
    for name, entry in tensors.items():
        offsets = [len(data), len(data) + len(entry["data"])]
        header[name] = {"dtype": entry["dtype"], "shape": entry["shape"], "data_offsets": offsets}
        data += entry["data"]
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_hollow(path, shapes):
    """A file of fp32 tensors whose zeros take no room on the disk. Returns their bytes."""
    header, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    return end
