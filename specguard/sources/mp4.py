"""One MP4 file: the times of its frames, found without decoding them, and single frames."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from specguard.report.text import escape, quote
from specguard.sources.base import SourceError, require
from specguard.sources.cameras import MOST_PIXELS, TOO_LARGE

MOST_FRAMES = 1 << 24
_DECODERS = ("libdav1d", "libaom-av1", "av1", "h264", "hevc", "vp9", "libvpx-vp9", "mpeg4", "mjpeg")
#: The file is handed over open, so FFmpeg needs no protocol, and can open nothing that the file names.
_OPTIONS = {
    "protocol_whitelist": "none",
    "codec_whitelist": ",".join(_DECODERS),
    "enable_drefs": "0",
    "max_pixels": str(MOST_PIXELS),
}
#: How Matroska, AVI and GIF files begin.
_OTHER_CONTAINERS = (b"\x1aE\xdf\xa3", b"RIFF", b"GIF8")
_MOST_BOXES = 1 << 20


class Damaged(Exception):
    """The argument says how."""


@contextlib.contextmanager
def opened(path: str, extra: str) -> Iterator[Video]:
    av = require("av", extra, "video")
    with open(path, "rb") as file:
        if file.read(4) in _OTHER_CONTAINERS:
            raise SourceError(f"the video {quote(os.path.basename(path))} is not MP4, which alone is read")
        is_whole = _is_whole(file)
        file.seek(0)
        with _blaming_the_file("" if is_whole else "it is cut short, or is no MP4 file"):
            container = av.open(file, "r", format="mp4", options=_OPTIONS, metadata_errors="replace")
        with container:
            with _blaming_the_file():
                video = Video(container, is_whole)
            yield video


@contextlib.contextmanager
def _blaming_the_file(cause: str = "") -> Iterator[None]:
    import av

    try:
        yield
    except MemoryError:
        raise
    except (av.FFmpegError, OverflowError) as error:
        raise Damaged(cause or escape(getattr(error, "strerror", error))) from None
    except OSError as error:
        if error.errno != 22:  # EINVAL: the file led FFmpeg to seek before its start
            raise
        raise Damaged(cause or "it points to data outside itself") from None


def _is_whole(file: BinaryIO) -> bool:
    """Whether each of the boxes that make up the file ends inside it."""
    end, at = os.fstat(file.fileno()).st_size, 0
    for _ in range(_MOST_BOXES):
        if at + 8 > end:
            break
        file.seek(at)
        size, _, large = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        at += max({0: end - at, 1: large}.get(size, size), 8)
    return 0 < at <= end


class Video:
    def __init__(self, container: Any, is_whole: bool) -> None:
        if not container.streams.video or not container.streams.video[0].time_base:
            raise Damaged("it holds no video" if is_whole else "it is cut short")
        self._container, self._stream = container, container.streams.video[0]
        self.is_whole = is_whole
        codec = self._stream.codec_context
        #: Height and width, if FFmpeg knows the codec.
        self.size = (codec.height, codec.width) if codec is not None and codec.width else None
        #: Why its frames are not decoded, if they are not.
        self.obstacle = None
        if codec is None or codec.name not in _DECODERS:
            self.obstacle = "only AV1, H.264, HEVC, VP9, MPEG-4 and Motion JPEG are decoded"
        elif codec.height * codec.width > MOST_PIXELS:
            self.obstacle = TOO_LARGE
        else:
            codec.thread_count = 1  # more threads would decode ahead of the one frame that is wanted
            codec.options = {"max_pixels": str(MOST_PIXELS)}

    def times(self, count: int, fps: float) -> NDArray[np.float64]:
        """When each frame is shown, in seconds and in order. `count` and `fps` are what is expected."""
        stream, tick = self._stream, float(self._stream.time_base)
        if stream.frames > MOST_FRAMES:
            raise SourceError(f"a video claims more than {MOST_FRAMES:,} frames")
        lasts_as_expected = abs((stream.duration or 0) * tick * fps - stream.frames) < 0.25
        if self.is_whole and stream.frames == count and lasts_as_expected and not stream.start_time:
            return np.arange(stream.frames) / fps  # the header is enough, and the frames stay unread
        stamps = []
        with contextlib.suppress(Damaged), _blaming_the_file():  # the frames before the damage count
            for packet in self._container.demux(stream):
                if packet.pts is not None and not packet.is_corrupt and not packet.is_discard:
                    stamps.append(packet.pts)
                if len(stamps) > MOST_FRAMES:
                    raise SourceError(f"a video has more than {MOST_FRAMES:,} frames")
        return np.sort(np.array(stamps, np.float64)) * tick

    def frame(self, time: float, tolerance: float) -> NDArray[Any]:
        """The frame that is shown at `time`, as [height, width, 3]."""
        with _blaming_the_file():
            # Some codecs can show a frame only from the key frame before its own.
            for lead in (0.0, 1.0, time):
                self._container.seek(round(max(time - lead, 0) / self._stream.time_base), stream=self._stream)
                for frame in self._container.decode(self._stream):
                    if frame.time is not None and frame.time > time + tolerance:
                        break
                    if frame.time is not None and frame.time >= time - tolerance:
                        return frame.to_ndarray(format="rgb24")
        raise Damaged(f"no frame at {time:.3f} s")
