"""Writes torch.save's files without torch.

    save({"weight": numpy.ones((2, 3), "f2"), "args": Namespace(layers=2)}, path)

An array of uint16 stands for bfloat16, and one in Fortran's order is saved as a transposed view. Arrays are
written a few rows at a time, so numpy.broadcast_to gives a file of any size in little memory.
"""

import math
import struct
import zipfile
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy

STORAGES = {"float32": "Float", "float16": "Half", "uint16": "BFloat16", "int8": "Char", "float64": "Double"}
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


@dataclass
class Opcodes:
    """A value that is pickled already."""

    data: bytes


def call(module, name, *arguments, storages=None):
    return f"c{module}\n{name}\n".encode() + encode(arguments, storages) + b"R"


def is_transposed(array):
    return array.flags.f_contiguous and not array.flags.c_contiguous


def encode_tensor(array, storages):
    key = str(len(storages))
    storages[key] = array.T if is_transposed(array) else array
    kind = Opcodes(f"ctorch\n{STORAGES[array.dtype.name]}Storage\n".encode())
    storage = Opcodes(encode(("storage", kind, key, "cpu", array.size)) + b"Q")
    shape = array.shape
    strides = tuple(
        math.prod(shape[:i] if is_transposed(array) else shape[i + 1 :]) for i in range(len(shape))
    )
    hooks = Opcodes(call("collections", "OrderedDict"))
    return call("torch._utils", "_rebuild_tensor_v2", storage, 0, shape, strides, False, hooks)


def encode(value, storages=None):
    """Pickle's opcodes for a value. Its arrays are added to `storages`."""

    def each(items):
        return b"(" + b"".join(encode(item, storages) for item in items)

    match value:
        case None | True | False:
            return {None: b"N", True: b"\x88", False: b"\x89"}[value]
        case int():
            size = value.bit_length() // 8 + 1
            return b"\x8a" + bytes([size]) + value.to_bytes(size, "little", signed=True)
        case float():
            return b"G" + struct.pack(">d", value)
        case str():
            return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
        case tuple():
            return each(value) + b"t"
        case list():
            return b"]" + each(value) + b"e"
        case dict():
            return b"}" + each(item for pair in value.items() for item in pair) + b"u"
        case Namespace():
            return b"cargparse\nNamespace\n)\x81" + encode(vars(value), storages) + b"b"
        case Opcodes():
            return value.data
    return encode_tensor(value, storages)


def pickled(value, storages=None):
    return b"\x80\x02" + encode(value, storages) + b"."


def write_array(array, file):
    rows = max((1 << 22) * len(array) // max(array.nbytes, 1), 1)
    for first in range(0, len(array), rows):
        file.write(numpy.ascontiguousarray(array[first : first + rows]).tobytes())


def save(value, path, legacy=False):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    storages = {}
    data = pickled(value, storages)
    if legacy:
        with open(path, "wb") as file:
            start = map(pickled, [LEGACY_MAGIC, 1001, {"little_endian": True}])
            file.writelines([*start, data, pickled(sorted(storages))])
            for key in sorted(storages):
                file.write(struct.pack("<q", storages[key].size))
                write_array(storages[key], file)
        return
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{path.stem}/data.pkl", data)
        for key, array in storages.items():
            with archive.open(f"{path.stem}/data/{key}", "w", force_zip64=True) as member:
                write_array(array, member)
        archive.writestr(f"{path.stem}/version", "3\n")
