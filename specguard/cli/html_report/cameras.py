"""A few frames from each camera."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from specguard.auditing import Audit
from specguard.auditing.thumbnails import LONGEST_SIDE, MOST_CAMERAS, Thumbnail, shrunk
from specguard.cli.html_report import png
from specguard.cli.html_report.markup import Room, left_out, place, size, tag
from specguard.report.text import dotted

_SIDES = (LONGEST_SIDE, 96, 64, 48, 32, 24, 16)
#: In pixels. A picture with no longer side is shown as squares, and not blurred.
_TINY = 32


def albums(audit: Audit, room: Room) -> Iterator[str]:
    if not audit.albums:
        return
    yield tag("h3", "Cameras")
    missing = 0
    for count, (path, album) in enumerate(audit.albums.items()):
        name, allowed = tag("h4", dotted(path)), room.left["frames"] // (len(audit.albums) - count)
        if size(name) < allowed and (frames := row(album.frames, room, allowed - size(name))):
            yield name + frames if room.takes("frames", name) else frames
        else:
            missing += 1
    yield left_out(missing, "camera")
    if len(audit.albums) == MOST_CAMERAS:
        yield tag("p", f"At most {MOST_CAMERAS} cameras are shown.", "soft")


def row(frames: Sequence[Thumbnail], room: Room, allowed: int, marked: Sequence[bool] = ()) -> str:
    """The frames, as sharp as `allowed` bytes let them be. Nothing if there is no room at all."""
    for side in _SIDES:
        if any(size(_figure(frame, side, False)) * len(frames) > 2 * allowed for frame in frames[:1]):
            continue  # the first frame shows that this is far too sharp
        figures = (_figure(frame, side, any(marked[at : at + 1])) for at, frame in enumerate(frames))
        markup = f'<div class="frames">{"".join(figures)}</div>'
        if size(markup) <= allowed and room.takes("frames", markup):
            return markup
    return ""


def _figure(frame: Thumbnail, side: int, is_marked: bool) -> str:
    kind = " ".join(["marked"] * is_marked + ["tiny"] * (max(frame.pixels.shape) <= _TINY))
    picture = f'<img class="{kind}" alt="A frame" src="{png.data_url(shrunk(frame.pixels, side))}">'
    return f"<figure>{picture}{tag('figcaption', place(frame.place))}</figure>"
