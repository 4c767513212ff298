"""Parsing an ONNX file without its weights.

Parsed whole, a weight is in memory three times on its way to an array. So the large ones are cut out of protobuf's wire
format first, and marked as external data that lies in the model's own file, from where they are read straight in.
"""

import os
from collections.abc import Sequence
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

OWN_FILE = "\0"
"""The location of such data. No file can have this name."""

_LARGE = 4096
_WEIGHTS = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class CutShort(DecodeError):  # type: ignore[misc]
    pass


def parse(file: BinaryIO) -> onnx.ModelProto:
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    model: onnx.ModelProto = onnx.ModelProto.FromString(_without(_WEIGHTS, file, end))
    return model


def _without(path: Sequence[int], file: BinaryIO, end: int) -> bytes:
    """The message from here to `end`, with a reference in the place of each large field that `path` leads to."""
    kept, reference = [], b""
    start = position = file.tell()
    while position < end:
        tag = _read_varint(file)
        number, kind = divmod(tag, 8)
        if kind in (_VARINT, _SIZED):
            size = _read_varint(file) * (kind == _SIZED)
        elif not (size := _FIXED_SIZES.get(kind, 0)):
            raise DecodeError
        contents = file.tell()
        if contents + size > end:
            raise CutShort
        if number == path[0] and size >= _LARGE:
            file.seek(start)
            kept.append(file.read(position - start))
            start = file.seek(contents) + size
            if path[1:]:
                inner = _without(path[1:], file, start)
                kept += [_varint(tag), _varint(len(inner)), inner]
            else:
                reference = _reference(contents, size)
        position = file.seek(contents + size)
    file.seek(start)
    return b"".join([*kept, file.read(end - start), reference])  # last, to override the tensor's own location


def _reference(offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": OWN_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise CutShort
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
