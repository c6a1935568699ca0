"""Reading the HTML report back."""

import base64
import html.parser
import re
import struct
import zlib

import numpy as np

from tests.support.commands import command

_TAGS = """html head meta title style body h1 h2 h3 h4 p b code pre span div dl dt dd details summary table tr th td
figure figcaption img svg g rect path text"""
_ATTRIBUTES = """lang charset http-equiv content name class open alt src role viewbox preserveaspectratio x y width
height d transform text-anchor textlength lengthadjust"""


class Page(html.parser.HTMLParser):
    def __init__(self, folder, *arguments, verb="check"):
        super().__init__()
        self.tags, self.texts = [], []
        self.status = command(verb, *arguments, "--report", folder / "out.html").status
        self.source = (folder / "out.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = "".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.tags[-1][0] if self.tags else "", data))

    def of_class(self, name):
        return [attributes for _, attributes in self.tags if attributes.get("class") == name]

    def of_tag(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def texts_in(self, name):
        return [text for tag, text in self.texts if tag == name and text.strip()]

    def foreign(self):
        """The tags and attributes that the page has no use for, and all that could make a request."""
        found = [tag for tag, _ in self.tags if tag not in _TAGS.split()]
        found += [name for _, own in self.tags for name in own if name not in _ATTRIBUTES.split()]
        found += [own["src"] for _, own in self.tags if not own.get("src", "data:").startswith("data:")]
        return found + re.findall(r"url\(|@import|https?:", self.source)

    def pictures(self):
        return [_decoded(base64.b64decode(own["src"].partition(",")[2])) for own in self.of_tag("img")]


def _decoded(png):
    """Each row of the page's pictures is stored as its difference from the row above."""
    width, height = struct.unpack(">II", png[16:24])
    rows = np.frombuffer(zlib.decompressobj().decompress(png[41:]), np.uint8).reshape(height, -1)
    assert set(rows[:, 0]) == {2}
    return np.cumsum(rows[:, 1:], axis=0, dtype=np.uint8).reshape(height, width, -1)
