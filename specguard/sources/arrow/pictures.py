"""Columns of encoded pictures, as Hugging Face's `datasets` writes them: struct<bytes, path>."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Violation
from specguard.report.text import dotted, escape
from specguard.sources import cameras
from specguard.sources.arrow.files import Rows
from specguard.sources.base import require
from specguard.sources.cameras import Camera
from specguard.sources.episodes import EpisodeId, Found, Frames

#: How TIFF, BMP, GIF, WebP, WAV, FLAC, Ogg and MP3 files begin. They are sound, but are not decoded.
_OTHER_FORMATS = (b"II*\0", b"MM\0*", b"BM", b"GIF8", b"RIFF", b"fLaC", b"OggS", b"ID3")


def holds_pictures(kind: Any) -> bool:
    return kind.num_fields == 2 and str(kind) in {
        f"struct<bytes: {large}binary, path: {long}string>"
        for large in ("", "large_")
        for long in ("", "large_")
    }


class Pictures:
    """One column, read from its first row to its last. Only one batch of it is in memory."""

    def __init__(self, file: Rows, camera: Camera, count: int, skipped: dict[str, str], extra: str) -> None:
        self._camera, self._count, self._skipped = camera, count, skipped
        self._image = require("PIL.Image", extra, "pictures") if count else None
        self._batches = file.batches([camera.name])
        self._batch: Sequence[Any] = ()
        #: The rows at which the batch, and the next episode, begin.
        self._batch_start = self._episode_start = 0

    def sample(self, episode: EpisodeId, length: int) -> Iterator[Found | Frames]:
        """Some frames of the next episode, and what is wrong with them."""
        start, self._episode_start = self._episode_start, self._episode_start + length
        frames = dict[int, NDArray[Any]]()
        for step in cameras.spread(length, self._count):
            outcome = self._decode(self._cell(start + step))
            if isinstance(outcome, Violation):
                yield Found(outcome, episode=episode, steps=[step])
            elif outcome is not None:
                frames[step] = outcome
        yield from cameras.as_frames(self._camera, episode, frames)

    def _cell(self, row: int) -> dict[str, Any]:
        while row >= self._batch_start + len(self._batch):
            self._batch_start += len(self._batch)
            self._batch = next(self._batches).column(0)
        return self._batch[row - self._batch_start].as_py() or {}

    def _decode(self, cell: dict[str, Any]) -> NDArray[Any] | Violation | None:
        assert self._image is not None
        data, path = cell.get("bytes"), self._camera.path
        if data is None and not cell.get("path"):
            return Violation("missing_field", path, "a picture", "null", problem="no value in some rows")
        if data is None or data.startswith(_OTHER_FORMATS):
            return self._skip(
                "its pictures lie in other files" if data is None else "only PNG and JPEG are decoded"
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                picture = self._image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
                if fault := cameras.wrong_size(self._camera, picture.height, picture.width):
                    return fault
                if picture.height * picture.width > cameras.MOST_PIXELS:
                    return self._skip(cameras.TOO_LARGE)
                if picture.mode.startswith(("I", "F")):
                    return self._skip("only the size of a picture with more than 8 bits is checked")
                return np.asarray(picture.convert("RGB"))
        except self._image.DecompressionBombError:
            return self._skip(cameras.TOO_LARGE)
        except self._image.UnidentifiedImageError:
            return cameras.undecodable(self._camera, "bytes that are neither PNG nor JPEG")
        except (OSError, SyntaxError, ValueError) as error:
            return cameras.undecodable(self._camera, escape(str(error)[:100]))

    def _skip(self, reason: str) -> Any:
        self._skipped[dotted(self._camera.path)] = reason
