"""Datasets to merge, and reading the result back through robomix."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import robomix
from robomix import Mixture
from robomix.engine import LocalEngine
from robomix.media import recorded_size
from robomix.mixture.config import load_mixture
from robomix.sources.lerobot.language import TYPES
from robomix.tools.check import check_mixture
from tests.support.cameras import add_video
from tests.support.datasets import edit_info, make_dataset, set_column

TOP, WRIST = "observation.images.top", "observation.images.wrist"
TAGS = {"robot_type": "arm", "control_mode": "joint"}


def filmed(root, seed=0, lengths=(6, 8, 4), version="v2.1", fps=10, keys=(TOP,), **video):
    """A dataset whose pictures show `frame_number(episode, frame, 2 * seed + camera)`."""
    make_dataset(root, lengths=lengths, seed=seed, version=version, fps=fps)
    for camera, key in enumerate(keys):
        add_video(root, key, 2 * seed + camera, **video)
    return root


def message(style, content, **more):
    fields = {"role": "user", "content": content, "style": style, **more}
    return fields | {"camera": None, "tool_calls": ['{"name": "say"}'] if not more else None}


def annotated(root):
    """Give each episode three subtasks and, in frame 3, an event."""
    starts = {"wait": 0, "reach": 0.1, "grasp": 0.5}
    subtasks = [message("subtask", text, timestamp=start) for text, start in starts.items()]
    for path in root.glob("data/*/*.parquet"):
        frames = pq.read_table(path)["frame_index"].to_pylist()
        events = [[message("interjection", "stop")] * (frame == 3) for frame in frames]
        for name, cells in zip(TYPES, ([subtasks] * len(frames), events), strict=True):
            set_column(path, name, pa.array(cells, TYPES[name]))
    edit_info(root, features={name: {"dtype": "language", "shape": [1]} for name in TYPES})
    return root


def opened(*datasets, **fields):
    entries = [TAGS | (entry if isinstance(entry, dict) else {"root": entry}) for entry in datasets]
    return Mixture.open({"datasets": entries, "val_split_ratio": 0} | fields)


def merged(mixture, out, **options):
    """The record, and the entry that reads the result, which must have no fault or oddity."""
    record = robomix.merge(mixture, out, **options)
    [entry] = Mixture.open(out).entries
    assert not entry.info.oddities
    findings = check_mixture(load_mixture(out), LocalEngine(1), images=True).to_json()["findings"]
    assert not [f for f in findings if f["severity"] == "error" or "video" in f["kind"]]
    return record, entry


def pictures(entry, slot=0):
    """Every picture of a camera, at its own size."""
    clips = (entry.source.clip(e, entry.cameras[slot]) for e in entry.whole.episodes.tolist())
    return [image for c in clips for image in c.read(range(c.frames), recorded_size(c))]


def prompts(entry):
    return entry.prompts(np.arange(entry.whole.frames))


def meta(root, name):
    return json.loads((root / "meta" / name).read_text())


def contents(root):
    """Each file of a dataset, with its bytes."""
    paths = (p for part in ("data", "meta", "videos") for p in (root / part).rglob("*"))
    return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file()}
