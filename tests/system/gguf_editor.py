"""Reads a GGUF file and writes it again, so that a test can change one thing in it."""

import io
import struct
from dataclasses import dataclass

FORMATS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))
STRING, ARRAY, ALIGNMENT = 8, 9, 32
TYPES = {bool: 7, int: 11, float: 6, str: STRING}  # integers are written wider than the converter's


@dataclass
class Tensor:
    sizes: list  # innermost first
    type: int
    data: bytearray
    offset: int | None = None  # overrides its true one


def floats(values):
    return Tensor([len(values)], 0, bytearray(struct.pack(f"<{len(values)}f", *values)))


def _take(stream, kind):
    if kind == STRING:
        return stream.read(_take(stream, 10)).decode()
    if kind == ARRAY:
        item, count = _take(stream, 4), _take(stream, 10)
        return [_take(stream, item) for _ in range(count)]
    return struct.unpack("<" + FORMATS[kind], stream.read(struct.calcsize(FORMATS[kind])))[0]


def _kind(value):
    return ARRAY if isinstance(value, list) else TYPES[type(value)]


def _packed(value):
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return struct.pack("<IQ", _kind(value[0]), len(value)) + b"".join(map(_packed, value))
    return struct.pack("<" + FORMATS[_kind(value)], value)


class Gguf:
    def __init__(self, path):
        raw = path.read_bytes()
        stream = io.BytesIO(raw)
        _, _, tensors, keys = struct.unpack("<IIQQ", stream.read(24))
        self.keys = {_take(stream, STRING): _take(stream, _take(stream, 4)) for _ in range(keys)}
        self.tensors, offsets = {}, []
        for _ in range(tensors):
            name, sizes = _take(stream, STRING), [_take(stream, 10) for _ in range(_take(stream, 4))]
            self.tensors[name] = Tensor(sizes, _take(stream, 4), bytearray())
            offsets.append(_take(stream, 10))
        data = raw[stream.tell() + -stream.tell() % ALIGNMENT :]
        for tensor, begin, end in zip(
            self.tensors.values(), offsets, [*offsets[1:], len(data)], strict=False
        ):
            tensor.data += data[begin:end]

    def save(self, path):
        """Leaves out the keys that are None."""
        keys = {name: value for name, value in self.keys.items() if value is not None}
        header, data = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(keys)), b""
        for name, value in keys.items():
            header += _packed(name) + struct.pack("<I", _kind(value)) + _packed(value)
        for name, tensor in self.tensors.items():
            offset, rank = len(data) if tensor.offset is None else tensor.offset, len(tensor.sizes)
            header += _packed(name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.sizes, tensor.type, offset)
            data += tensor.data + bytes(-len(tensor.data) % ALIGNMENT)
        path.write_bytes(header + bytes(-len(header) % ALIGNMENT) + data)
        return path
