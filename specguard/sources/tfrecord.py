"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

from __future__ import annotations

import functools
import importlib.util
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from specguard.sources.base import SourceError, require

#: The most that protobuf parses.
MOST_BYTES = (1 << 31) - 1
_HEADER = struct.Struct("<QI")
#: For each message its fields: name, number, type and whether it repeats. `PackedFloats` reads a `FloatList` as
#: raw bytes, which spares a Python object for each number.
_MESSAGES = {
    "Example": [("features", 1, "Features", False)],
    "Features": [("feature", 1, "Entry", True)],
    "Entry": [("key", 1, "bytes", False), ("value", 2, "Feature", False)],
    "Feature": [
        ("texts", 1, "BytesList", False),
        ("floats", 2, "PackedFloats", False),
        ("ints", 3, "Int64List", False),
    ],
    "BytesList": [("value", 1, "bytes", True)],
    "PackedFloats": [("value", 1, "bytes", True)],
    "FloatList": [("value", 1, "float", True)],
    "Int64List": [("value", 1, "int64", True)],
}


class BrokenFile(Exception):
    """No more records can be found. The argument says what the file is like."""


def has_checksums() -> bool:
    return importlib.util.find_spec("google_crc32c") is not None


def records(file: IO[bytes]) -> Iterator[bytes | None]:
    """Each record, or None for one that fails its checksum."""
    size, verify = os.fstat(file.fileno()).st_size, has_checksums()
    while header := file.read(_HEADER.size):
        if len(header) < _HEADER.size:
            raise BrokenFile("a file that is cut short")
        length, checksum = _HEADER.unpack(header)
        if verify and _checksum(header[:8]) != checksum:
            raise BrokenFile("a record whose length fails its checksum")
        if length + 4 > size - file.tell():
            raise BrokenFile("a file that is cut short")
        if length > MOST_BYTES:
            raise SourceError("an episode takes more than 2 GiB, which is the most that protobuf reads")
        data, checksum = file.read(length), int.from_bytes(file.read(4), "little")
        yield None if verify and _checksum(data) != checksum else data


def features(record: bytes) -> dict[str, Any]:
    """The features of an example, by key."""
    entries = message_type("Example").FromString(record).features.feature
    return {entry.key.decode(errors="replace"): entry.value for entry in entries}


def numbers(feature: Any) -> NDArray[Any] | None:
    """float32 or int64, or None if the feature holds neither."""
    if feature.HasField("ints"):
        return np.fromiter(feature.ints.value, np.int64, len(feature.ints.value))
    if not feature.HasField("floats"):
        return None
    if packed := feature.floats.value:
        return np.frombuffer(b"".join(packed), "<f4")
    return np.array(
        message_type("FloatList").FromString(feature.floats.SerializeToString()).value, np.float32
    )


def _checksum(data: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.cache
def message_type(name: str) -> Any:
    factory = require("google.protobuf.message_factory", "rlds", "RLDS")
    from google.protobuf import descriptor_pb2, descriptor_pool

    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="specguard")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field_name, number, kind, repeats in fields:
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".specguard.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return factory.GetMessages([file], descriptor_pool.DescriptorPool())[f"specguard.{name}"]
