"""Small random episodes, and what an audit says of a dataset of them."""

import numpy as np

import specguard
from specguard.sources import Request, open_source


def episode(seed, length=None):
    random = np.random.default_rng(seed)
    length = 5 + seed % 4 if length is None else length
    return {
        "obs/joints": random.normal(size=(length, 3)).astype(np.float32),
        "actions": random.normal(size=(length, 2)).astype(np.float32),
        "rewards": random.normal(size=length).astype(np.float32),
    }


SPEC = "fields: {obs: {fields: {joints: 'float32[3]'}}, actions: 'float32[2]', rewards: float32}"


def findings(source, level="violations", **options):
    """The episodes of each finding, by its code and dotted path."""
    document = specguard.audit(source, **options).to_dict()
    return {(v["code"], ".".join(map(str, v["path"]))): v.get("episodes", []) for v in document[level]}


def episodes_read(source):
    """The id and the length of each episode, in the order of reading."""
    with open_source(str(source), Request()) as opened:
        blocks = (b for part in range(len(opened.dataset.sizes)) for b in opened.dataset.read(part))
        return [pair for block in blocks for pair in zip(block.episodes, block.lengths, strict=True)]


def make_the_hdf5_library_loop(file):
    content = bytearray(file.read_bytes())
    first = content.index(b"GCOL") + 16  # an entry of size 0, which the library never gets past
    content[first : first + 16] = bytes(16)
    file.write_bytes(content)
