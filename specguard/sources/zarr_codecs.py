"""The codecs that a zarr array may name. Each is held to the size that its chunk should have.

The zarr library would load any codec that a file names, pickle among them, and unpack a chunk to any size.
"""

from __future__ import annotations

import bz2
import lzma
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import quote
from specguard.sources.base import SourceError, require

#: A codec's name and its settings.
Codec = tuple[str, Mapping[str, Any]]
_STREAMS: dict[str, Callable[[], Any]] = {
    "zlib": zlib.decompressobj,
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "bz2": bz2.BZ2Decompressor,
    "lzma": lambda: lzma.LZMADecompressor(memlimit=1 << 30),
}
_COMPRESSORS = ("blosc", "zstd", "lz4")
_CHECKSUMS = ("crc32", "adler32", "fletcher32", "crc32c")
_FILTERS = ("delta", "fixedscaleoffset", "quantize", "bitround", "astype", "packbits", "shuffle")
_TEXT = ("vlen-utf8", "vlen-bytes")
_ALLOWED = (*_STREAMS, *_COMPRESSORS, *_CHECKSUMS, *_FILTERS, *_TEXT, "bytes", "transpose")
_MOST_CODECS = 8
_MOST_TEXT_BYTES = 256 << 20


class ImageCodec(SourceError):
    """The array holds pictures in a codec of the imagecodecs package. The other arrays can still be read."""


def decoder(
    codecs: Sequence[Codec], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Callable[[bytes], NDArray[Any]]:
    """From a chunk's bytes to its values. `codecs` are in the order in which they were applied."""
    _allow(codecs, dtype)
    numcodecs = require("numcodecs", "zarr", "zarr")
    axes, stored = list(range(len(shape))), dtype
    # Each step with the most bytes that it may give, which is what went into its codec.
    steps: list[tuple[str, Any, int]] = []
    most = _MOST_TEXT_BYTES if dtype.hasobject else math.prod(shape) * dtype.itemsize
    for name, settings in codecs:
        if name == "transpose":
            axes = [axes[axis] for axis in settings["order"]]
        elif name == "bytes":
            stored = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
        elif name not in _TEXT:
            own = name in _STREAMS or name == "bitround"  # rounding leaves nothing to undo
            codec = None if own else numcodecs.get_codec({**settings, "id": name})
            steps.append((name, codec, most))
            if name in _FILTERS:
                most = _filtered_size(name, codec, most)
            else:
                most += 4 if name in _CHECKSUMS else most // 8 + 1024

    def decode(data: Any) -> NDArray[Any]:
        for name, codec, most in reversed(steps):
            data = _undone(name, codec, memoryview(data).cast("B"), most)
        if dtype.hasobject:
            if int.from_bytes(data[:4], "little") != math.prod(shape):
                raise SourceError("it holds another number of texts than its shape says")
            values = numcodecs.VLenBytes().decode(bytes(data))
        else:
            values = np.frombuffer(data, stored)
        return values.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))

    return decode


def _allow(codecs: Sequence[Codec], dtype: np.dtype[Any]) -> None:
    if len(codecs) > _MOST_CODECS:
        raise SourceError(f"it names more than {_MOST_CODECS} codecs")
    for name, settings in codecs:
        if name not in _ALLOWED:
            error = ImageCodec if name.startswith("imagecodecs_") else SourceError
            raise error(f"it needs the codec {quote(name)}, which specguard does not run")
        for key in ("dtype", "astype", "encode_dtype", "decode_dtype"):
            if settings.get(key) is not None and np.dtype(settings[key]).kind not in "biuf":
                raise SourceError(f"its codec {quote(name)} has a {key} that is no number")
        if name == "lzma" and settings.get("format") == lzma.FORMAT_RAW:
            raise SourceError("it needs raw lzma, which specguard does not run")
    if dtype.hasobject != any(name in _TEXT for name, _ in codecs):
        raise SourceError("its dtype and its codecs disagree on whether it holds text")


def _filtered_size(name: str, codec: Any, size: int) -> int:
    if name == "packbits":
        return size // 8 + 2
    if name in ("bitround", "shuffle"):
        return size
    before, after = (
        (codec.decode_dtype, codec.encode_dtype) if name == "astype" else (codec.dtype, codec.astype)
    )
    return size // before.itemsize * after.itemsize


def _undone(name: str, codec: Any, data: memoryview, most: int) -> Any:
    if name in _STREAMS:
        stream = _STREAMS[name]()
        unpacked = stream.decompress(data, most + 1)
        if not stream.eof:
            raise SourceError("it is cut short, or unpacks to more than its shape holds")
        return unpacked
    if name in _COMPRESSORS:
        size = _claimed_size(name, data)
        if size is not None and size > most:
            raise SourceError("it unpacks to more than its shape holds")
        return codec.decode(data, out=np.empty(most if size is None else size, np.uint8))
    if name in _FILTERS and len(data) > _filtered_size(name, codec, most):
        raise SourceError("it unpacks to more than its shape holds")
    if name in _CHECKSUMS and len(data) <= 4:
        raise SourceError("it is cut short")
    return data if codec is None else codec.decode(data)


def _claimed_size(name: str, data: memoryview) -> int | None:
    """What the header says that the data unpacks to. A zstd stream need not say."""

    def number(start: int, size: int) -> int:
        return int.from_bytes(data[start : start + size], "little")

    # Blosc reads as many bytes as its header says, whether they are there or not.
    if len(data) < 5 or (name == "blosc" and not 16 <= number(12, 4) <= len(data)):
        raise SourceError("it is cut short")
    if name != "zstd":
        return number(4 if name == "blosc" else 0, 4)
    flags = data[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return number(start, width) + 256 * (width == 2) if width else None
