"""Cameras for test datasets. Each frame shows `frame_number(episode, frame, camera)`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.datasets import edit_info, edit_table, episode_file, set_column
from tests.support.video import numbered_png, write_video

_PER_EPISODE = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_SHARED = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def frame_number(episode, frame, camera=0):
    return camera * 10_000 + episode * 100 + frame


def video_file(root, key, episode):
    """A v2 episode's video."""
    return root / _PER_EPISODE.format(episode_chunk=0, video_key=key, episode_index=episode)


def add_video(root, key, camera=0, size=(64, 64), **video):
    """Give a dataset from `make_dataset` a video camera: one file per episode, or one in v3.0."""
    info = json.loads((root / "meta/info.json").read_text())
    numbers, fps = _numbers(root, camera), info["fps"]
    shared = info["codebase_version"] == "v3.0"
    if shared:
        path = root / _SHARED.format(video_key=key, chunk_index=0, file_index=0)
        write_video(path, [n for episode in numbers for n in episode], fps=fps, size=size, **video)
        edit_table(_episode_table(root), lambda table: _with_pointers(table, key, fps))
    else:
        for episode, shown in enumerate(numbers):
            write_video(video_file(root, key, episode), shown, fps=fps, size=size, **video)
    feature = {"dtype": "video", "shape": [*size, 3]}
    edit_info(root, video_path=_SHARED if shared else _PER_EPISODE, features={key: feature})
    return root


def add_embedded_images(root, key, camera=0, size=(48, 64)):
    """Give a dataset from `make_dataset` a camera whose PNG files lie in its parquet files."""
    cells = [
        [{"bytes": numbered_png(number, size), "path": None} for number in episode]
        for episode in _numbers(root, camera)
    ]
    if _episode_table(root).exists():
        joined = [cell for episode in cells for cell in episode]
        set_column(root / "data/chunk-000/file-000.parquet", key, joined)
    else:
        for episode, own in enumerate(cells):
            set_column(episode_file(root, episode), key, own)
    edit_info(root, features={key: {"dtype": "image", "shape": [*size, 3]}})
    return root


def _episode_table(root):
    return root / "meta/episodes/chunk-000/file-000.parquet"


def _numbers(root, camera):
    if _episode_table(root).exists():
        lengths = pq.read_table(_episode_table(root))["length"].to_pylist()
    else:
        lines = (root / "meta/episodes.jsonl").read_text().splitlines()
        lengths = [json.loads(line)["length"] for line in lines]
    return [[frame_number(e, f, camera) for f in range(n)] for e, n in enumerate(lengths)]


def _with_pointers(table, key, fps):
    # Offsets are slightly off, as in files that were joined from many short ones.
    columns = {
        "chunk_index": [0] * len(table),
        "file_index": [0] * len(table),
        "from_timestamp": table["dataset_from_index"].to_numpy() / fps + 2e-3,
        "to_timestamp": table["dataset_to_index"].to_numpy() / fps + 2e-3,
    }
    for name, values in columns.items():
        table = table.append_column(f"videos/{key}/{name}", pa.array(values))
    return table
