"""Pixels as a PNG inside the page. It needs no imaging library."""

from __future__ import annotations

import base64
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_GREY, _COLOUR, _MINUS_ROW_ABOVE = 0, 2, 2


def data_url(pixels: NDArray[np.uint8]) -> str:
    """A `data:` URL for [height, width, 1 or 3]."""
    height, width, channels = pixels.shape
    rows = np.diff(pixels.reshape(height, -1), axis=0, prepend=np.uint8(0))
    header = struct.pack(">IIBBBBB", width, height, 8, _GREY if channels == 1 else _COLOUR, 0, 0, 0)
    data = zlib.compress(np.insert(rows, 0, _MINUS_ROW_ABOVE, axis=1).tobytes())
    pieces = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    body = b"".join(
        struct.pack(">I", len(own) - 4) + own + struct.pack(">I", zlib.crc32(own)) for own in pieces
    )
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()
