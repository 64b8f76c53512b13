"""Reads a model's file but for its large weights, which protobuf would copy twice.

Their `raw_data` is replaced by a reference to where it lies in the file, as external data.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import onnx

#: Smaller weights cost less to copy than to find again.
SKIPPED_BYTES = 64 << 10

_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
#: The path from a model to the bytes of its initializers.
_PATH = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)


class Field(NamedTuple):
    number: int
    start: int
    #: Where its contents begin, after its tag and length.
    contents: int
    stop: int


def skim(file: BinaryIO, size: int, location: str) -> bytes:
    """The serialized model. Raises ValueError if the file is not protobuf."""

    def read(start: int, stop: int) -> bytes:
        file.seek(start)
        return file.read(stop - start)

    def message(start: int, stop: int, path: tuple[int, ...]) -> bytes:
        parts, reference = [], b""
        for field in list(_large_fields(file, start, stop, path[0])):
            parts.append(read(start, field.start))
            if path[1:]:
                inner = message(field.contents, field.stop, path[1:])
                parts += [
                    _varint(field.number << 3 | _LENGTH_DELIMITED),
                    _varint(len(inner)),
                    inner,
                ]
            else:
                reference = _reference(location, field)
            start = field.stop
        # The reference goes last, as a tensor may go on to spell out its default location.
        return b"".join([*parts, read(start, stop), reference])

    return message(0, size, _PATH)


def _large_fields(file: BinaryIO, start: int, stop: int, number: int) -> Iterator[Field]:
    while start < stop:
        file.seek(start)
        tag = _read_varint(file)
        kind = tag & 7
        if kind == _LENGTH_DELIMITED:
            length = _read_varint(file)
        elif kind in _FIXED_BYTES:
            length = _FIXED_BYTES[kind]
        elif kind == 0:
            _read_varint(file)
            length = 0
        else:
            raise ValueError("unknown wire type")
        contents = file.tell()
        if contents + length > stop:
            raise ValueError("a field runs past its message")
        if length >= SKIPPED_BYTES and tag >> 3 == number:
            yield Field(number, start, contents, contents + length)
        start = contents + length


def _reference(location: str, data: Field) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    entries = {"location": location, "offset": data.contents, "length": data.stop - data.contents}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number does not end")


def _varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
