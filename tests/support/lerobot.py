"""Changing copies of the LeRobot datasets in fixtures/, which LeRobot wrote: episodes of 10, 13 and 9 steps."""

import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.commands import FIXTURES

TOP, WRIST = "observation.images.top", "observation.images.wrist"


class Copy:
    def __init__(self, version, path):
        self.is_v3, self.path = version == "v30", shutil.copytree(FIXTURES / f"lerobot_{version}", path)

    def data(self, episode):
        name = "file-000" if self.is_v3 else f"episode_{episode:06d}"
        return self.path / f"data/chunk-000/{name}.parquet"

    def video(self, episode):
        name = f"{TOP}/chunk-000/file-000" if self.is_v3 else f"chunk-000/{TOP}/episode_{episode:06d}"
        return self.path / f"videos/{name}.mp4"

    def edit_info(self, edit):
        file = self.path / "meta/info.json"
        info = json.loads(file.read_text())
        edit(info)
        file.write_text(json.dumps(info))

    def edit_episodes(self, edit):
        if self.is_v3:
            return edit_rows(self.path / "meta/episodes/chunk-000/file-000.parquet", edit)
        edit_lines(self.path / "meta/episodes.jsonl", edit)

    def set_cell(self, episode, step, name, value):
        def edit(rows):
            next(r for r in rows if (r["episode_index"], r["frame_index"]) == (episode, step))[name] = value

        edit_rows(self.data(episode), edit)


def edit_lines(file, edit):
    lines = list(map(json.loads, file.read_text().splitlines()))
    edit(lines)
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))


def edit_rows(file, edit):
    """Lists lose their fixed size, as they do when someone edits a dataset with pandas."""
    table = pq.read_table(file)
    rows = table.to_pylist()
    edit(rows)
    kinds = (pa.list_(t.value_type) if pa.types.is_fixed_size_list(t) else t for t in table.schema.types)
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(zip(table.column_names, kinds, strict=True))), file)


def write_video(file, frames, size=(64, 64), rate=20, codec="libx264", format="mp4", **options):
    """Frame n is noise around the brightness 20 + 6n. `frames` lists the numbers of those to write."""
    with av.open(str(file), "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = size
        for n in frames:
            noise = np.random.default_rng(n).integers(-15, 16, (*size, 1)).repeat(3, 2)
            frame = av.VideoFrame.from_ndarray((20 + 6 * n + noise).astype(np.uint8), format="rgb24")
            frame.pts = n
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
